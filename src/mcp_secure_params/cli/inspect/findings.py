"""What a server's list of tools leaves to the model."""

import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from mcp_secure_params.cli.inspect.names import FreeForm, Scope, free_form_of, scope_of
from mcp_secure_params.core.credentials import words_of
from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.listings import parameter_names
from mcp_secure_params.core.names import fold
from mcp_secure_params.core.protocol import SECURE_SCHEMA, Json, object_at
from mcp_secure_params.core.schema.document import Document, members, reach, subschemas
from mcp_secure_params.core.tool import compile_tool
from mcp_secure_params.policy.catalogue import Catalogue
from mcp_secure_params.policy.doors import SIDE_DOORS
from mcp_secure_params.policy.summary import mentions
from mcp_secure_params.upstream.handshake import OpenConnection

# The server chooses the names, and only these mean the same to every shell and to --bind.
_PASTEABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,127}")


@dataclass(frozen=True, slots=True)
class View:
    """Who sets each parameter of a tool."""

    name: str
    model: list[str]
    host: list[str]


@dataclass(frozen=True, slots=True)
class Candidate:
    """A parameter that the model sets, and perhaps should not."""

    name: str
    kind: Scope
    tools: list[str]
    proposed: bool


@dataclass(frozen=True, slots=True)
class Unconfined:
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
    tools: list[View] = field(default_factory=list)
    candidates: list[Candidate] = field(default_factory=list)
    giveaways: list[Giveaway] = field(default_factory=list)
    unconfined: list[Unconfined] = field(default_factory=list)
    uncovered: list[str] = field(default_factory=list)
    """Tools that have none of the secure or proposed parameters, although others do."""
    side_doors: list[str] = field(default_factory=list)
    unsafe: dict[str, str] = field(default_factory=dict)
    """The tools that the proxy would hide, and why."""

    @property
    def proposed(self) -> list[Candidate]:
        return [candidate for candidate in self.candidates if candidate.proposed]

    @property
    def need_action(self) -> bool:
        return bool(self.proposed or self.unsafe or any(giveaway.secure for giveaway in self.giveaways))


def examine(opened: OpenConnection, catalogue: Catalogue) -> Findings:
    tools = catalogue.tools
    public = {name: _parameters(object_at(tool, "inputSchema")) for name, tool in tools.items()}
    views = [View(name, list(public[name]), list(_parameters(object_at(tools[name], SECURE_SCHEMA)))) for name in tools]
    secure = {name for view in views for name in view.host}
    found = Findings(views, _candidates(public, secure))
    pinned = {candidate.name for candidate in found.proposed}
    told: dict[str, list[str]] = {}
    for view in views:
        ruled = pinned.intersection(view.model).union(view.host)
        if not ruled and (pinned or secure):
            found.uncovered.append(view.name)
        try:
            if view.name in catalogue.ambiguous:
                raise SchemaError("the server lists it twice, with different definitions")
            prose = list(_prose(compile_tool(tools[view.name], bind=pinned).definition))
        except SchemaError as error:
            found.unsafe[view.name] = str(error)
        else:
            for name in (name for name in ruled if mentions(json.dumps(prose).replace("\\n", " "), name)):
                told.setdefault(name, []).append(view.name)
    for name in sorted(pinned | secure):
        if (instructs := mentions(opened.result.get("instructions", ""), name)) or name in told:
            found.giveaways.append(Giveaway(name, name in secure, told.get(name, []), instructs))
    found.unconfined = _unconfined(tools, public, pinned)
    found.side_doors = [door for door in SIDE_DOORS if door in opened.capabilities]
    return found


def _parameters(schema: Json) -> dict[str, Json]:
    """Each top-level name, in the server's order, with what the schema says of it."""
    described: dict[str, Json] = {}
    with suppress(SchemaError):  # compiling the tool will report it
        for node in Document(schema).in_place(schema):
            for name in members(node, "properties"):
                described[name] = object_at(node["properties"], name) | described.get(name, {})
    return described | {name: {} for name in sorted(parameter_names({"inputSchema": schema}) - described.keys())}


def _candidates(public: dict[str, dict[str, Json]], secure: set[str]) -> list[Candidate]:
    having: dict[str, list[str]] = {}
    kinds: dict[str, Scope] = {}
    guarded = set(map(fold, secure))
    for tool, parameters in public.items():
        for name, schema in parameters.items():
            having.setdefault(name, []).append(tool)
            # What one tool keeps from the model, another should too.
            if kind := scope_of(name, schema) or (Scope.COORDINATE if fold(name) in guarded else None):
                kinds.setdefault(name, kind)
    # The proxy hides a tool that has a look-alike of a ruled name, so all spellings are proposed together.
    wanted = guarded | {fold(name) for name, kind in kinds.items() if _is_scope(name, kind, having[name], public)}
    candidates = [
        Candidate(name, kind, having[name], fold(name) in wanted and bool(_PASTEABLE.fullmatch(name)))
        for name, kind in kinds.items()
    ]
    return sorted(candidates, key=lambda candidate: (not candidate.proposed, -len(candidate.tools)))


def _is_scope(name: str, kind: Scope, having: list[str], tools: Collection[str]) -> bool:
    # On one tool of many, `user_id` is more likely whom to look up than who is asking.
    return len(having) > 1 or len(tools) <= 2 or kind is Scope.CREDENTIAL or "tenant" in words_of(name)


def _unconfined(tools: dict[str, Json], public: dict[str, dict[str, Json]], pinned: set[str]) -> list[Unconfined]:
    found: dict[tuple[str, FreeForm], list[str]] = {}
    for tool, parameters in public.items():
        about = f"{' '.join(words_of(tool))} {tools[tool].get('description', '')}"
        for name, schema in parameters.items():
            if name not in pinned and (kind := free_form_of(name, schema, about)):
                found.setdefault((name, kind), []).append(tool)
    return [Unconfined(name, kind, having) for (name, kind), having in found.items()]


def _prose(definition: Json) -> Iterator[object]:
    yield definition.get("description")
    yield from (node.get("description") for node in reach([definition["inputSchema"]], subschemas))
