"""The proxy as a desktop host runs it. Each figure is what the proxy adds to that of the upstream alone."""

import time
from functools import partial

from bench import peers
from bench.calls import Calls
from bench.stage import Stage, stdio_upstream
from bench.turns import Comparison, cheapest, in_turns, race
from tests.support.proxy import proxy_command
from tests.support.wire import LEGACY, MODERN

ERAS = {"modern": MODERN, "legacy": LEGACY}


def contenders(era):
    """A command and its calls, by name. The upstream alone is first."""
    upstream = stdio_upstream()
    proxies = {"Ours": proxy_command(upstream, "--bind", "tenant=t0"), **peers.fastmcp("stdio", *upstream)}
    return {"No proxy": (upstream, Calls(era, "arguments"))} | {
        name: (command, Calls(era, None)) for name, command in proxies.items()
    }


def added(figure, name, direct, *others):
    """`others`, each of whose rounds gains `name`: its `figure` less that of `direct`."""
    for series in others:
        for own, base in zip(series.rounds, direct.rounds, strict=True):
            own[name] = own[figure] - base[figure]
    return others


def stdio(stage, plan):
    """stdio to stdio, one call at a time, beside FastMCP's proxy"""
    for label, era in ERAS.items():
        drivers = {name: stage.stdio(*each) for name, each in contenders(era).items()}
        ours, *theirs = added("p50_ms", "added_ms", *race(drivers, plan.shorter(4)))
        for series in (ours, *theirs):
            series.name += f" ({label})"
        best = cheapest("added_ms", *theirs)
        for each in theirs:
            target = 0.1 if each is best else None
            yield Comparison(f"stdio to stdio, {label} client", "added_ms", ours, each, at_most=target)


def start(stage, plan):
    """start to the first call's answer over stdio, beside FastMCP's proxy"""

    def first_answer(command, calls):
        with Stage() as fresh:
            started = time.perf_counter()
            fresh.stdio(command, calls).call()
            return {"total_ms": (time.perf_counter() - started) * 1e3}

    for label, era in ERAS.items():
        measures = {name: partial(first_answer, *each) for name, each in contenders(era).items()}
        ours, *theirs = added("total_ms", "start_ms", *in_turns(measures, plan.rounds))
        best = cheapest("start_ms", *theirs)
        yield Comparison(f"Start to first answer, {label} client", "start_ms", ours, best, at_most=0.2)
