"""Contenders are measured in turns, since a machine's speed drifts, and compared round by round."""

from dataclasses import dataclass
from statistics import median

# A JIT, a cache or a pool needs about this many rounds to settle.
WARM_UP_ROUNDS = 2
# What a library may cost, as a multiple of the plain SDK.
LIBRARY_TARGET = 1.25


@dataclass(frozen=True)
class Plan:
    seconds: float = 1.0
    rounds: int = 5

    def shorter(self, times):
        return Plan(self.seconds / times, self.rounds)

    def in_short_turns(self):
        """A ratio near 1 shows only if the turns are shorter than the machine's drift."""
        return Plan(self.seconds / 40, self.rounds * 12)


@dataclass
class Series:
    """One contender's figures, a dict for each round."""

    name: str
    rounds: list

    def median(self, figure):
        return median(each[figure] for each in self.rounds)


@dataclass
class Comparison:
    path: str
    figure: str
    ours: Series
    theirs: Series
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self):
        pairs = zip(self.ours.rounds, self.theirs.rounds, strict=True)
        return median(ours[self.figure] / theirs[self.figure] for ours, theirs in pairs)

    @property
    def met(self):
        """None where there is no target."""
        if self.at_least:
            return self.ratio >= self.at_least
        return self.ratio <= self.at_most if self.at_most else None


def order(names, rounds):
    """The names once a round, reversed in every other round."""
    for turn in range(rounds):
        yield from reversed(names) if turn % 2 else names


def in_turns(measures, rounds):
    """A Series for each of `measures`, which maps a name to a function that returns one round's figures."""
    series = {name: Series(name, []) for name in measures}
    for name in order(list(measures), rounds):
        series[name].rounds.append(measures[name]())
    return list(series.values())


def race(drivers, plan):
    """A Series for each driver, by name, after a warm-up."""
    for driver in drivers.values():
        driver.round(plan.seconds * WARM_UP_ROUNDS)
    return in_turns({name: lambda d=driver: d.round(plan.seconds) for name, driver in drivers.items()}, plan.rounds)


def cheapest(figure, *series):
    return min(series, key=lambda each: each.median(figure))
