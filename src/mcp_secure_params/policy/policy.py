"""One server's rules as they were written, whether in a file, as flags or in Python."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from mcp_secure_params.core.admission import OnCollision
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.protocol import without
from mcp_secure_params.policy.confinement import Confinement, joined
from mcp_secure_params.policy.keep import Keep
from mcp_secure_params.policy.requirement import Requirement
from mcp_secure_params.policy.sources import Source
from mcp_secure_params.policy.templates import Template


@dataclass(frozen=True, slots=True)
class Rules:
    """The rules for all of a server's tools, or for one. A parameter's name may be dotted."""

    pins: Mapping[str, Source] = field(default_factory=dict)
    """The parameters under `bind` and `expose`."""
    confine: Mapping[str, tuple[Confinement, ...]] = field(default_factory=dict)
    keep: tuple[Keep, ...] = ()
    require: tuple[Requirement, ...] = ()
    reviewed: frozenset[str] | None = None
    """The parameters that need no rule. Unless this is None, any other without a rule is `never`."""

    def with_rules(self, more: "Rules") -> "Rules":
        """Both sets of rules. A pin in `more` replaces any rule for its parameter; all else must pass together."""
        confine = without(self.confine, *more.pins)
        for name, confinements in more.confine.items():
            confine[name] = joined([*confine.get(name, ()), *confinements])
        reviewed = [each for each in (self.reviewed, more.reviewed) if each is not None]
        return Rules(
            pins={**self.pins, **more.pins},
            confine=confine,
            keep=self.keep + more.keep,
            require=self.require + more.require,
            reviewed=frozenset().union(*reviewed) if reviewed else None,
        )

    def without_parameters(self, names: Iterable[str]) -> "Rules":
        names = tuple(names)
        return replace(self, pins=without(self.pins, *names), confine=without(self.confine, *names))


@dataclass(frozen=True, slots=True)
class MadeFor:
    """What makes a policy a profile: the servers that it is for, and the values that its user must give."""

    name: str
    title: str
    servers: frozenset[str]
    needs: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Policy:
    """One server's rules. Lists of tools are patterns, in which `*` stands for any text."""

    rules: Rules = Rules()
    tools: Mapping[str, Rules] = field(default_factory=dict)
    values: Mapping[str, Source] = field(default_factory=dict)
    """The secure values that are no parameter."""
    only: tuple[frozenset[str], ...] = ()
    """A tool must be in each of these lists."""
    hide: frozenset[str] = frozenset()
    free: frozenset[str] = frozenset()
    read_only: bool = False
    allow: frozenset[str] = frozenset()
    resources: tuple[Template, ...] = ()
    prompts: frozenset[str] = frozenset()
    observe: bool = False
    on_collision: OnCollision | None = None
    shared: bool = False
    """Whether the server keeps no state, so that callers may share a session with it."""
    profile: "Policy | None" = None
    """The profile that was chosen, which applies once the server is reached."""
    finds_profile: bool = True
    """Whether a profile may apply by itself."""
    made_for: MadeFor | None = None
    places: Mapping[tuple[str, ...], str] = field(default_factory=dict, compare=False, repr=False)
    """Where each setting was written, by the keys that lead to it."""

    @property
    def sources(self) -> dict[str, Source]:
        """The values that every rule may use."""
        return {**self.values, **self.rules.pins}

    def all_sources(self) -> Iterator[tuple[str, Source]]:
        """Every value, with those of single tools."""
        yield from self.sources.items()
        for rules in self.tools.values():
            yield from rules.pins.items()

    def value_that_needs_token(self) -> str | None:
        """The name of a value or a required claim that only a verified token can give, if there is one."""
        required = (each for rules in (self.rules, *self.tools.values()) for each in rules.require)
        names = [name for name, source in self.all_sources() if source.needs_token]
        return next(iter([*names, *(claim for each in required for claim in each.claims)]), None)

    def rules_for(self, tool: str) -> Rules:
        """The server's rules with the tool's own, which take a parameter from a pin of the server's."""
        if (own := self.tools.get(tool)) is None:
            return self.rules
        return replace(self.rules, pins=without(self.rules.pins, *own.confine)).with_rules(own)

    def with_policy(self, more: "Policy") -> "Policy":
        """This policy and `more`, which must both pass. What `more` pins for all tools stays pinned on each."""
        tools = {name: rules.without_parameters(more.rules.pins) for name, rules in self.tools.items()}
        for name, rules in more.tools.items():
            tools[name] = tools.get(name, Rules()).with_rules(rules)
        return Policy(
            rules=self.rules.with_rules(more.rules),
            tools=tools,
            values={**self.values, **more.values},
            only=self.only + more.only,
            hide=self.hide | more.hide,
            free=self.free | more.free,
            read_only=self.read_only or more.read_only,
            allow=self.allow | more.allow,
            resources=self.resources + more.resources,
            prompts=self.prompts | more.prompts,
            observe=self.observe or more.observe,
            on_collision=more.on_collision or self.on_collision,
            shared=self.shared or more.shared,
            profile=more.profile or (self.profile if more.finds_profile else None),
            finds_profile=self.finds_profile and more.finds_profile,
            made_for=more.made_for or self.made_for,
            places={**self.places, **more.places},
        )

    def mistake(self, keys: tuple[str, ...], cause: str) -> SettingsError:
        """The error for the setting that `keys` lead to, with its place if it is in a file."""
        return SettingsError(f"{place}: {cause}" if (place := self.places.get(keys)) else cause)


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Whether `name` is in a list of tools or prompts."""
    return any(
        fnmatchcase(name, each.replace("[", "[[]").replace("?", "[?]")) if "*" in each else name == each
        for each in patterns
    )
