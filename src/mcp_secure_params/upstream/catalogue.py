"""The tools that a server says it has, as the proxy fetched them itself."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_secure_params.core.errors import METHOD_NOT_FOUND, Reason, Refusal
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.transport.messages import Message, TransportError, encode

# Not every server announces changes, so the list is fetched again when it is this old.
MAX_AGE_SECONDS = 30.0
# Calls to unknown tools cause fetches at most this often.
MIN_AGE_SECONDS = 0.25
# For all the pages together.
FETCH_SECONDS = 60.0


class Catalogue:
    def __init__(self, call: Callable[[str, Json], Awaitable[Message]], limits: Limits) -> None:
        self._call, self._limits = call, limits
        self.tools: dict[str, Json] = {}
        self.ambiguous: set[str] = set()
        """Names that the server lists more than once, with different definitions."""
        self._lock = asyncio.Lock()
        self._fetched = self._changed = self._fresh_until = -MAX_AGE_SECONDS
        self._failure: TransportError | Refusal | None = None

    def fresh(self, name: str) -> Json | None:
        """The tool's definition, if it is known and can be relied on."""
        return self.tools.get(name) if time.monotonic() < self._fresh_until else None

    def expire(self) -> None:
        self._changed = self._fresh_until = time.monotonic()

    async def refresh(self) -> None:
        """Return once the list is no older than this call. Callers who wait together share one fetch."""
        asked = time.monotonic()
        async with self._lock:
            if self._fetched < asked:
                if asked < self._fresh_until:
                    await asyncio.sleep(self._fetched + MIN_AGE_SECONDS - time.monotonic())
                await self._fetch()
            if self._failure:
                raise self._failure.with_traceback(None)

    def learn(self, page: Json) -> list[Json]:
        """The tools in a page that a client asked for. From now on calls are judged by these definitions."""
        tools = _collect(page, {}, self.ambiguous)
        if len(self.tools.keys() | tools.keys()) > self._limits.tools:
            self.tools = {}
            self.expire()
            raise self._too_many()
        self.tools.update(tools)
        return list(tools.values())

    async def _fetch(self) -> None:
        started = time.monotonic()
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                self.tools, self.ambiguous = await self._all_pages()
        except TimeoutError:
            self._failure = TransportError(f"the server did not list its tools within {FETCH_SECONDS:g} s")
        except (TransportError, Refusal) as error:
            self._failure = error
        else:
            self._failure = None
            if self._changed <= started:
                self._fresh_until = started + MAX_AGE_SECONDS
        # Those who waited for a fetch that failed share its failure, and do not each wait for another.
        self._fetched = time.monotonic() if self._failure else started

    async def _all_pages(self) -> tuple[dict[str, Json], set[str]]:
        tools: dict[str, Json] = {}
        ambiguous: set[str] = set()
        cursor: Any = None
        size = 0
        for _ in range(self._limits.tools + 1):
            response = await self._call("tools/list", {} if cursor is None else {"cursor": cursor})
            error, page = object_at(response, "error"), object_at(response, "result")
            if "result" not in response and error.get("code") != METHOD_NOT_FOUND:
                raise TransportError(f"the server did not list its tools: {str(error.get('message'))[:200]}")
            if len(_collect(page, tools, ambiguous)) > self._limits.tools:
                break
            if cursor is not None and (size := size + len(encode(page))) > self._limits.reply_bytes:
                raise Refusal(Reason.LIMIT, f"The server's list is past the limit of {self._limits.reply_bytes} bytes")
            previous, cursor = cursor, page.get("nextCursor")
            if cursor is None or cursor == previous == "":
                return tools, ambiguous
            if cursor == previous:
                raise TransportError("the server's list of tools never ends: it repeats its cursor")
        raise self._too_many()

    def _too_many(self) -> Refusal:
        return Refusal(Reason.LIMIT, f"The server's list is past the limit of {self._limits.tools} tools or pages")


def _collect(page: Json, tools: dict[str, Json], ambiguous: set[str]) -> dict[str, Json]:
    listed = page.get("tools")
    for tool in listed if isinstance(listed, list) else ():
        name = tool.get("name") if isinstance(tool, dict) else None
        if isinstance(name, str) and tools.setdefault(name, tool) != tool:
            ambiguous.add(name)
    return tools
