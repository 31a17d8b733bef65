"""Sums up what a policy does to a server's tools, in the lines that a proxy prints when it starts."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from mcp_secure_params.core.names import quote
from mcp_secure_params.core.suggestions import some_of
from mcp_secure_params.policy.engine import Closure, Engine, Verdict
from mcp_secure_params.policy.rules.never import NEVER

# A summary names this many tools of a kind, and counts the rest.
NAMED_TOOLS = 5
# It gives this many confined parameters a line each. A profile has dozens, which share one line.
NAMED_CONFINED = 5
# It gives this many tools' reasons for being hidden.
NAMED_PROBLEMS = 20

_CLOSED = {
    Closure.HIDDEN: "listed under hide",
    Closure.NOT_IN_ONLY: "not listed under only",
    Closure.NOT_READ_ONLY: "not marked as read-only",
    Closure.REQUIRES_NEVER: "in need of a parameter that is never allowed",
    Closure.OUTSIDE_SCOPE: "outside the scope",
}
_HOW_TO_OPEN = " (open one with --free TOOL, or all with --allow tools; a policy has the same keys)"


def summary(engine: Engine, verdicts: Sequence[Verdict]) -> list[str]:
    """The lines, which hold no value."""
    lines = [*_mode(engine), *_parameters(verdicts), *_closed(engine, verdicts), *_warnings(verdicts)]
    return [engine.masker.listing(line) for line in lines]


def why_closed(verdict: Verdict) -> str:
    """Why a tool is not offered, as a clause."""
    return f"it is {_CLOSED[verdict.closure]}" if verdict.closure in _CLOSED else verdict.problem


def count_of_tools(count: int) -> str:
    return "1 tool" if count == 1 else f"{count} tools"


def mentions(text: object, name: str) -> bool:
    """Whether `text`, which the model sees, has `name` as a word."""
    return isinstance(text, str) and re.search(rf"(?<![\w-]){re.escape(name)}(?![\w-])", text) is not None


def _mode(engine: Engine) -> Iterator[str]:
    if made_for := engine.policy.made_for:
        yield f"the profile {made_for.name} applies (--profile none turns it off)"
    if engine.policy.observe:
        yield "warning: observe is on, so what confine, keep and the scope would refuse is only logged"


def _parameters(verdicts: Sequence[Verdict]) -> Iterator[str]:
    counts: Counter[str] = Counter()
    confined: Counter[str] = Counter()
    for operation in filter(None, (verdict.operation for verdict in verdicts)):
        from_host = sorted(operation.tool.secure.names) if operation.tool.secure else []
        counts.update(f"{name} is bound" for name in operation.bound)
        counts.update(f"{name} comes from the host" for name in from_host)
        counts.update(["results are checked"] if operation.rules.keep else [])
        confined.update({each.path.name for each in operation.confined if NEVER not in each.confinement.rules})
    yield from (f"{what} on {count_of_tools(count)}" for what, count in counts.items())
    if len(confined) > NAMED_CONFINED:
        yield f"confined: {some_of(sorted(confined), NAMED_CONFINED)}"
    else:
        yield from (f"{name} is confined on {count_of_tools(count)}" for name, count in sorted(confined.items()))


def _closed(engine: Engine, verdicts: Sequence[Verdict]) -> Iterator[str]:
    for closure, why in _CLOSED.items():
        if closed := [each for each in verdicts if each.closure is closure]:
            tools = some_of(sorted(each.name for each in closed), NAMED_TOOLS)
            state = "would be closed" if closed[0].operation else "closed"
            advice = _HOW_TO_OPEN if closure is Closure.OUTSIDE_SCOPE else ""
            yield f"hidden: {tools}" if closure is Closure.HIDDEN else f"{state}, as {why}: {tools}{advice}"
    if not engine.doors.unknown_pass:
        yield f"closed: {', '.join([*engine.doors.closed, 'unknown methods'])} (--allow opens them)"


def _warnings(verdicts: Sequence[Verdict]) -> Iterator[str]:
    unsafe = [verdict for verdict in verdicts if verdict.problem]
    for verdict in unsafe[:NAMED_PROBLEMS]:
        yield f"warning: hiding {quote(verdict.name)}: {verdict.problem}"
    if rest := unsafe[NAMED_PROBLEMS:]:
        yield f"warning: hiding {count_of_tools(len(rest))} more"

    telling: dict[str, list[str]] = {}
    for operation in filter(None, (verdict.operation for verdict in verdicts)):
        for name in sorted({*operation.pins, *operation.own_secure}):
            if mentions(operation.tool.definition.get("description"), name):
                telling.setdefault(name, []).append(operation.name)
    for name, tools in telling.items():
        yield f"warning: the model can read the name {name} in the description of {some_of(tools, NAMED_TOOLS)}"
