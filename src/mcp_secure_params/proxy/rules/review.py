"""Judges a policy against the live server before it is enforced, and sums up what it does."""

import re
from collections import Counter
from collections.abc import Iterator

from mcp_secure_params.core.errors import Refusal, SettingsError
from mcp_secure_params.core.listings import parameter_names
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.suggestions import some_of, suggestion
from mcp_secure_params.proxy.rules.policy import Policy, Verdict
from mcp_secure_params.transport.messages import TransportError, encode
from mcp_secure_params.upstream.handshake import OpenConnection
from mcp_secure_params.upstream.link import Link

# A summary names this many tools of a kind, and counts the rest.
NAMED_TOOLS = 5


async def review(policy: Policy, link: Link) -> list[str]:
    """The lines of the summary. Raises SettingsError for a rule that cannot do what it was meant to."""
    opened = await link.ready()
    try:
        await link.catalogue.refresh()
    except Refusal as refusal:
        raise TransportError(refusal.message) from None
    tools = link.catalogue.tools
    _check_matches(policy, tools)
    verdicts = await policy.judge_all(link.catalogue, tools.values())
    for verdict in verdicts:
        if verdict.misfit:
            raise SettingsError(f"{verdict.problem} in the tool {quote(verdict.listed['name'])}")
    policy.warns = True
    lines = [*_summary(policy, opened, verdicts), *_warnings(verdicts)]
    return [policy.sources.masker.message(line) for line in lines]


def mentions(shown: object, name: str) -> bool:
    """Whether a JSON value that the model sees has `name` as a word."""
    return re.search(rf"(?:(?<![\w-])|(?<=\\n)){re.escape(name)}(?![\w-])", encode(shown).decode()) is not None


def _check_matches(policy: Policy, tools: dict[str, Json]) -> None:
    # Misspelt, a rule would leave the real parameter with the model.
    settings = policy.settings
    for name in sorted({*settings.hide, *settings.tools} - tools.keys()):
        raise SettingsError(f"{settings.target} has no tool {quote(name)}{suggestion(name, tools)}")
    for tool, rules in ((None, settings.rules), *settings.tools.items()):
        names = set().union(*map(parameter_names, tools.values() if tool is None else [tools[tool]]))
        for name in sorted({*rules.bind, *rules.expose} - names):
            whose = f"no tool of {settings.target} has a" if tool is None else f"the tool {quote(tool)} has no"
            raise SettingsError(f"{whose} parameter {quote(name)}{suggestion(name, names)}")


def _summary(policy: Policy, opened: OpenConnection, verdicts: list[Verdict]) -> Iterator[str]:
    offered = [verdict.ruled for verdict in verdicts if verdict.ruled]
    server = " ".join(str(opened.server_info.get(key, ""))[:60] for key in ("name", "version")).strip()
    yield f"upstream {policy.settings.target} ({server}, MCP {opened.version}), {count_of_tools(len(verdicts))}"
    for name, count in Counter(name for ruled in offered for name in ruled.bind).items():
        yield f"{name} is bound on {count_of_tools(count)}"
    secure = (name for ruled in offered if ruled.tool.secure for name in sorted(ruled.tool.secure.names))
    for name, count in Counter(secure).items():
        yield f"{name} comes from the host on {count_of_tools(count)}"
    if policy.settings.hide:
        yield f"hidden: {some_of(sorted(policy.settings.hide), NAMED_TOOLS)}"
    if not policy.doors.unknown_pass:
        yield f"closed: {', '.join([*policy.doors.closed, 'unknown methods'])} (--allow opens them)"


def _warnings(verdicts: list[Verdict]) -> Iterator[str]:
    unsafe = [verdict for verdict in verdicts if verdict.problem]
    for verdict in unsafe[: 4 * NAMED_TOOLS]:
        yield f"warning: hiding {quote(verdict.listed['name'])}: {verdict.problem}"
    if rest := unsafe[4 * NAMED_TOOLS :]:
        yield f"warning: hiding {count_of_tools(len(rest))} more"
    telling: dict[str, list[str]] = {}
    for ruled in (verdict.ruled for verdict in verdicts if verdict.ruled and verdict.ruled.has_values):
        for name in sorted(ruled.tool.guarded.values()):
            if mentions(ruled.tool.definition.get("description"), name):
                telling.setdefault(name, []).append(ruled.tool.name)
    for name, tools in telling.items():
        yield f"warning: the model can read the name {name} in the description of {some_of(tools, NAMED_TOOLS)}"


def count_of_tools(count: int) -> str:
    return "1 tool" if count == 1 else f"{count} tools"
