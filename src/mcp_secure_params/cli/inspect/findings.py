"""What a server's tools leave to the model, summed up over all of them."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field

from mcp_secure_params.cli.connecting import ReachedServer
from mcp_secure_params.cli.inspect.names import FreeForm, ScopeKind
from mcp_secure_params.cli.inspect.standing import ToolStanding, ToolState, standing_of
from mcp_secure_params.config import profiles
from mcp_secure_params.core.credentials import words_of
from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.names import fold
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema.document import reach, subschemas
from mcp_secure_params.core.tool import compile_tool
from mcp_secure_params.policy.doors import SIDE_DOORS
from mcp_secure_params.policy.policy import MadeFor, Policy
from mcp_secure_params.policy.summary import mentions
from mcp_secure_params.upstream.handshake import OpenConnection

# The server chooses the names, and only these mean the same to every shell and to --bind.
_PASTEABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")


@dataclass(frozen=True, slots=True)
class PinCandidate:
    """A parameter that the model sets, and perhaps should not."""

    name: str
    kind: ScopeKind
    tools: list[str]
    proposed: bool


@dataclass(frozen=True, slots=True)
class Unconfined:
    """A parameter that no pin would confine."""

    name: str
    kind: FreeForm
    tools: list[str]


@dataclass(frozen=True, slots=True)
class Giveaway:
    """A secure or proposed name in text that the model reads."""

    name: str
    secure: bool
    tools: list[str]
    instructions: bool


@dataclass(slots=True)
class Findings:
    """All that `inspect` has to say of one server."""

    policy: Policy
    """The one in force, with its profile."""
    tools: list[ToolStanding]
    candidates: list[PinCandidate]
    unconfined: list[Unconfined]
    side_doors: list[str]
    open_doors: list[str]
    """The side doors that `allow` opens past a scope."""
    fitting_profiles: list[MadeFor]
    """Those that are made for the server, if none is in force."""
    giveaways: list[Giveaway] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    """Open tools that have none of the secure or proposed parameters, although others do."""
    unsafe: dict[str, str] = field(default_factory=dict)
    """The tools that the proxy would hide, and why."""

    @property
    def proposed(self) -> list[PinCandidate]:
        return [candidate for candidate in self.candidates if candidate.proposed]

    @property
    def counts(self) -> dict[ToolState, int]:
        counts = Counter(tool.state for tool in self.tools)
        return {state: counts[state] for state in ToolState}

    @property
    def need_action(self) -> bool:
        is_open = self.counts[ToolState.OPEN] or self.open_doors
        return bool(is_open or self.unsafe or any(giveaway.secure for giveaway in self.giveaways))

    def as_json(self) -> Json:
        return {
            "profile": self.policy.made_for and self.policy.made_for.name,
            "fitting_profiles": [each.name for each in self.fitting_profiles],
            "counts": {state.value: count for state, count in self.counts.items()},
            "tools": [tool.as_json() for tool in self.tools],
            **{key: list(map(asdict, getattr(self, key))) for key in ("candidates", "giveaways", "unconfined")},
            **{key: getattr(self, key) for key in ("uncovered", "side_doors", "open_doors", "unsafe")},
        }


def examine(server: ReachedServer, opened: OpenConnection) -> Findings:
    engine, catalogue = server.view.engine, server.link.catalogue
    verdicts = [engine.verdict(listed, catalogue.tools, catalogue.ambiguous) for listed in catalogue.tools.values()]
    tools = [standing_of(verdict, server.view) for verdict in verdicts]
    doors = [door for door in SIDE_DOORS if door in opened.capabilities]
    may_choose = engine.policy.made_for is None and engine.policy.finds_profile
    fitting = profiles.fitting(str(opened.server_info.get("name", "")), catalogue.tools) if may_choose else []
    found = Findings(
        policy=engine.policy,
        tools=tools,
        candidates=_candidates(tools),
        unconfined=_unconfined(tools),
        side_doors=doors,
        open_doors=[door for door in doors if door in engine.doors.allowed and engine.scope.exists],
        fitting_profiles=[profiles.made_for(each) for each in fitting],
        unsafe={tool.name: tool.why for tool, verdict in zip(tools, verdicts, strict=True) if verdict.problem},
    )
    _try_proposed_pins(found, opened.result.get("instructions", ""))
    return found


def _candidates(tools: list[ToolStanding]) -> list[PinCandidate]:
    having: dict[str, list[str]] = {}
    kinds: dict[str, ScopeKind] = {}
    guarded = {fold(name) for tool in tools for name in tool.host}
    for tool in (tool for tool in tools if tool.state is ToolState.OPEN):
        reaching = {each.name: each.kind for each in tool.reaching}
        for name in tool.model:
            having.setdefault(name, []).append(tool.name)
            if isinstance(kind := reaching.get(name), ScopeKind):
                kinds.setdefault(name, kind)
            elif fold(name) in guarded:  # what one tool keeps from the model, another should too
                kinds.setdefault(name, ScopeKind.COORDINATE)
    # The proxy hides a tool that has a look-alike of a ruled name, so all spellings are proposed together.
    wanted = guarded | {fold(name) for name, kind in kinds.items() if _is_scope(name, kind, having[name], len(tools))}
    candidates = [
        PinCandidate(name, kind, having[name], fold(name) in wanted and bool(_PASTEABLE.fullmatch(name)))
        for name, kind in kinds.items()
    ]
    return sorted(candidates, key=lambda candidate: (not candidate.proposed, -len(candidate.tools)))


def _is_scope(name: str, kind: ScopeKind, having: list[str], all_tools: int) -> bool:
    # On one tool of many, `user_id` is more likely whom to look up than who is asking.
    return len(having) > 1 or all_tools <= 2 or kind is ScopeKind.CREDENTIAL or "tenant" in words_of(name)


def _unconfined(tools: list[ToolStanding]) -> list[Unconfined]:
    found: dict[tuple[str, FreeForm], list[str]] = {}
    for tool in tools:
        for each in tool.reaching:
            if isinstance(each.kind, FreeForm):
                found.setdefault((each.name, each.kind), []).append(tool.name)
    return [Unconfined(name, kind, having) for (name, kind), having in found.items()]


def _try_proposed_pins(found: Findings, instructions: object) -> None:
    """Note what the pins would miss, which tools they would make unsafe, and where the model could read their names."""
    pinned = {candidate.name for candidate in found.proposed}
    secure = {name for tool in found.tools for name in tool.host}
    told: dict[str, list[str]] = {}
    for tool in (tool for tool in found.tools if tool.operation):
        ruled = pinned.intersection(tool.model).union(tool.host)
        if not ruled and (pinned or secure) and not tool.in_scope:
            found.uncovered.append(tool.name)
        try:
            shown = compile_tool(tool.definition, bind=pinned).definition if pinned else tool.definition
        except SchemaError as error:
            found.unsafe[tool.name] = str(error)
            continue
        prose = json.dumps(list(_prose(shown))).replace("\\n", " ") if ruled else ""
        for name in (name for name in ruled if mentions(prose, name)):
            told.setdefault(name, []).append(tool.name)
    for name in sorted(pinned | secure):
        if (instructs := mentions(instructions, name)) or name in told:
            found.giveaways.append(Giveaway(name, name in secure, told.get(name, []), instructs))


def _prose(definition: Json) -> Iterator[object]:
    yield definition.get("description")
    yield from (node.get("description") for node in reach([definition["inputSchema"]], subschemas))
