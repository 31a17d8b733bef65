"""What a client knows of its server's tools, taken from every `tools/list` that passes."""

import copy
import itertools
import logging
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio
from mcp.types import ListToolsResult, Tool

from mcp_secure_params.client.bindings import Scope
from mcp_secure_params.core.errors import Reason, Refusal, SchemaError
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.listings import RuledNames, parameter_names
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.protocol import EXTENSION, SECURE_SCHEMA, Json
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.core.tool import SecureTool, compile_tool

logger = logging.getLogger("mcp_secure_params.client")

# A server need not announce a change, and a list before each call would double its cost.
MAX_AGE_SECONDS = 60.0

FetchPage = Callable[[str | None], Awaitable[ListToolsResult]]


@dataclass(slots=True)
class Entry:
    """A listed tool. `tool` is None if it cannot be offered safely, and `problem` then says why."""

    listed: Json
    tool: SecureTool | None = None
    problem: str = ""
    shown: dict[str, str] = field(default_factory=dict)
    """The parameters that the model sees, by their folded spelling."""
    asked: int = 0
    """The tick at which the request that last listed it was sent."""
    expires: float = 0
    warned: str = ""

    def problem_in(self, scope: Scope) -> str:
        """Why a task with these bindings must not use the tool, or "" if it may."""
        if self.shown.keys().isdisjoint(scope.by_fold):
            return self.problem
        name = self.shown[min(self.shown.keys() & scope.by_fold.keys())]
        return (
            f"its inputSchema hands {quote(name)}, which the application binds, to the model. "
            f"To take it out and fill it from the bindings, pass pin=[{quote(name)}]"
        )


class _Whole(NamedTuple):
    """The tools of a walk, the tick at which it began, and the bound names by which they were filtered."""

    tools: list[Tool]
    asked: int
    bound: frozenset[str]


class Catalogue:
    """The compiled tools of one server."""

    def __init__(self, fetch_page: FetchPage, pins: frozenset[str], limits: Limits) -> None:
        self.entries: dict[str, Entry] = {}
        self._fetch_page = fetch_page
        self._pins = pins
        self._limits = limits
        self._pinned = RuledNames()
        self._lock = anyio.Lock()
        # Ticks order requests, walks and changes, so that a list that was under way during a change is not trusted.
        self.tick = itertools.count(1).__next__
        self._changed = 0
        self._walked = 0
        self._whole: _Whole | None = None
        self._expires = 0.0

    def invalidate(self) -> None:
        """Have the next call list the tools again."""
        self._changed = self.tick()

    async def tool(self, name: str, scope: Scope) -> SecureTool:
        """The tool as the server now defines it. Raises a refusal if it has none that is safe to call."""
        if not self._is_fresh(name):
            asked = self.tick()
            async with self._lock:
                if self._walked < asked and not self._is_fresh(name):
                    await self.walk(scope)
        entry = self.entries.get(name)
        if entry is None:
            raise Refusal(Reason.UNKNOWN_TOOL, f"The server lists no tool {quote(name)}")
        if (problem := entry.problem_in(scope)) or entry.tool is None:
            raise Refusal(Reason.UNKNOWN_TOOL, f"The tool {quote(name)} was dropped: {problem}")
        return entry.tool

    async def whole(self, scope: Scope) -> list[Tool]:
        """What `walk` returns, without asking if the last walk still holds."""
        if (tools := self._kept_for(scope)) is not None:
            return tools
        async with self._lock:
            tools = self._kept_for(scope)
            return await self.walk(scope) if tools is None else tools

    async def walk(self, scope: Scope) -> list[Tool]:
        """List every page, and forget the tools that are on none. `scope` is the running task's."""
        started, cursor, tools = self.tick(), None, {}
        for _ in range(self._limits.tools):
            page = await self._fetch_page(cursor)
            tools.update({tool.name: tool for tool in page.tools})
            if not (cursor := page.next_cursor):
                self._forget_before(started)
                self._walked = started
                self._whole = _Whole(list(tools.values()), started, frozenset(scope.by_fold))
                return self._whole.tools
        raise self._too_many()

    def absorb(self, page: Json, *, first: bool, asked: int, scope: Scope) -> Json:
        """Learn from a page of `tools/list`, and return what of it a model may see."""
        listed = page.get("tools")
        if not isinstance(listed, list):
            return page  # the SDK rejects it
        if len(listed) > self._limits.tools:
            raise self._too_many()
        ttl = page.get("ttlMs")
        age = min(ttl / 1000, MAX_AGE_SECONDS) if type(ttl) is int and ttl > 0 else MAX_AGE_SECONDS
        shown, self._whole, self._expires = [], None, time.monotonic() + age
        for each in listed:
            if isinstance(each, dict) and isinstance(each.get("name"), str):
                entry = self._entry(each, asked, self._expires)
                if (definition := _for_model(entry, each, scope)) is not None:
                    shown.append(definition)
        if first and not page.get("nextCursor"):
            self._forget_before(asked)
        if len(self.entries) > self._limits.tools:
            self.entries.clear()
            raise self._too_many()
        return {**page, "tools": shown}

    def check_pins(self) -> None:
        """Raise for a pin that no tool has: misspelt, it would leave the real parameter with the model."""
        names = {name for entry in self.entries.values() for name in parameter_names(entry.listed)}
        for pin in sorted(self._pins - names):
            raise ValueError(f"The server has no parameter {quote(pin)} to pin{suggestion(pin, names)}")

    def _is_fresh(self, name: str) -> bool:
        entry = self.entries.get(name)
        return entry is not None and entry.asked > self._changed and time.monotonic() < entry.expires

    def _kept_for(self, scope: Scope) -> list[Tool] | None:
        whole = self._whole
        if whole and whole.asked > self._changed and time.monotonic() < self._expires:
            return whole.tools if whole.bound == scope.by_fold.keys() else None
        return None

    def _entry(self, listed: Json, asked: int, expires: float) -> Entry:
        known = self.entries.get(listed["name"])
        entry = known if known and known.listed == listed else self._compile(listed)
        if known is None or known.asked <= asked:
            entry.asked, entry.expires = asked, expires
            self.entries[listed["name"]] = entry
        return entry

    def _compile(self, listed: Json) -> Entry:
        listed = copy.deepcopy(listed)  # the original goes on to the application, which may change it
        try:
            tool = compile_tool(listed, expose=self._pins)
            self._pinned.check_and_note(tool.name, self._pins.intersection(tool.guarded.values()), self._pins)
        except SchemaError as error:
            return Entry(listed, problem=str(error))
        names = tool.public_names or parameter_names(tool.definition)
        return Entry(listed, tool, shown={fold(name): name for name in names})

    def _forget_before(self, tick: int) -> None:
        self.entries = {name: entry for name, entry in self.entries.items() if entry.asked >= tick}

    def _too_many(self) -> Refusal:
        return Refusal(Reason.LIMIT, f"The server's list is past the limit of {self._limits.tools} tools or pages")


def _for_model(entry: Entry, listed: Json, scope: Scope) -> Json | None:
    if (problem := entry.problem_in(scope)) or entry.tool is None:
        if problem != entry.warned:
            entry.warned = problem
            logger.warning("Dropping the tool %s: %s", quote(listed["name"]), problem)
        return None
    definition: dict[str, Any] = {key: value for key, value in listed.items() if key != SECURE_SCHEMA}
    if entry.tool.moved:
        definition["inputSchema"] = copy.deepcopy(entry.tool.definition["inputSchema"])
    if isinstance(meta := definition.get("_meta"), dict):
        definition["_meta"] = {key: meta[key] for key in meta if not key.startswith((SECURE_SCHEMA, EXTENSION))}
    return definition
