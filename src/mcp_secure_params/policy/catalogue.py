"""The tools that a server says it has, by which calls are judged.

A definition is relied on until the server announces a change; then calls wait for a new list. Not every server
announces its changes, so a list also grows old, and is then fetched again beside the calls, which do not wait for it.

Nothing here belongs to one event loop: the user of a catalogue gives it a lock and a way to sleep.
"""

import itertools
import time
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, NamedTuple

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.protocol import Json

# A list is old after this long, or after its `ttlMs` if that is shorter.
MAX_AGE_SECONDS = 30.0
# Calls to unknown tools cause fetches at most this often.
MIN_AGE_SECONDS = 0.25
# A fetch that runs beside the calls, and fails or brings a list that is old at once, is repeated no sooner than this.
RENEW_SECONDS = 2.0
# For all the pages together.
FETCH_SECONDS = 60.0

FetchPage = Callable[[Any], Awaitable[Json]]
"""Takes a cursor, or None for the first page, and returns the result of `tools/list`."""


class _Stamp(NamedTuple):
    """When something was listed: the tick at which its request was sent, and the time at which it is old."""

    asked: int
    old_at: float


_NEVER = _Stamp(0, 0.0)


class Catalogue:
    """One server's tools, as one link or client sees them.

    `start` runs a coroutine as a task. Without it nothing can run beside the calls, so they wait for an old list too.
    """

    def __init__(
        self,
        fetch_page: FetchPage,
        limits: Limits,
        *,
        lock: AbstractAsyncContextManager[Any],
        sleep: Callable[[float], Awaitable[object]],
        start: Callable[[Coroutine[Any, Any, None]], object] | None = None,
    ) -> None:
        self._fetch_page, self._limits = fetch_page, limits
        self._lock, self._sleep, self._start = lock, sleep, start
        self.tools: dict[str, Json] = {}
        self.ambiguous: set[str] = set()
        """Names that the server lists more than once, with different definitions."""
        self.tick = itertools.count(1).__next__
        """Orders requests and changes, so that a list that was under way during a change is not relied on."""
        self._stamps: dict[str, _Stamp] = {}
        self._whole = _NEVER
        self._changed = self._doubted = self._fetched = 0
        self._fetched_at = self._renew_at = 0.0
        self._failure: Exception | None = None

    @property
    def is_current(self) -> bool:
        """Whether `tools` is the server's whole list, and neither changed nor old."""
        return self._whole.asked > self._changed and not self._is_old(self._whole)

    def fresh(self, name: str) -> Json | None:
        """The tool's definition, if it is known and a call need not wait for a newer one."""
        stamp = self._stamps.get(name, _NEVER)
        if stamp.asked <= self._changed:
            return None
        if self._is_old(stamp):
            if self._start is None:
                return None
            if time.monotonic() >= self._renew_at:
                self._renew_at = float("inf")
                self._start(self._renew())
        return self.tools[name]

    def expire(self) -> None:
        """Note that the list has changed, so that calls wait for a new one."""
        self._changed = self.tick()

    def doubt(self) -> None:
        """Note that a change may have gone unheard, so that the list counts as old."""
        self._doubted = self.tick()

    async def refresh(self) -> None:
        """Return once the list is no older than this call. Callers who wait together share one fetch."""
        asked = self.tick()
        async with self._lock:
            if self._fetched < asked:
                if self.is_current and (pause := self._fetched_at + MIN_AGE_SECONDS - time.monotonic()) > 0:
                    await self._sleep(pause)
                await self._fetch()
            if self._failure:
                raise self._failure.with_traceback(None)

    def learn(self, page: Json, asked: int | None = None, *, first: bool = False) -> list[Json]:
        """The tools in a page that someone else asked for. From now on calls are judged by these definitions.

        `asked` is a `tick()` from before that request was sent, and `first` is whether it had no cursor.
        """
        tools: dict[str, Json] = {}
        ambiguous: set[str] = set()
        _collect(page, tools, ambiguous)
        stamp = _Stamp(self.tick() if asked is None else asked, _old_at(page))
        self._take(tools, ambiguous, stamp, whole=first and not page.get("nextCursor"))
        return list(tools.values())

    def _is_old(self, stamp: _Stamp) -> bool:
        return stamp.asked < self._doubted or time.monotonic() >= stamp.old_at

    def _take(self, tools: dict[str, Json], ambiguous: set[str], stamp: _Stamp, *, whole: bool) -> None:
        """Keep these definitions, except where a later request has brought others."""
        newer = {name for name, known in self._stamps.items() if known.asked > stamp.asked}
        kept = newer if whole else self.tools.keys()
        if len(kept | tools.keys()) > self._limits.tools:
            self.tools, self._stamps, self.ambiguous, self._whole = {}, {}, set(), _NEVER
            raise self.too_many()
        taken = {name: tool for name, tool in tools.items() if name not in newer}
        known = self.tools | taken
        stamps = self._stamps | dict.fromkeys(taken, stamp)
        self.tools = {name: known[name] for name in (*tools, *kept)} if whole else known
        self._stamps = {name: stamps[name] for name in self.tools}
        self.ambiguous = self.ambiguous.intersection(kept) | ambiguous
        if whole:
            self._whole = max(self._whole, stamp)

    async def _renew(self) -> None:
        try:
            with suppress(Exception):  # the known list stays in use, and a call that needs a new one gets the error
                await self.refresh()
        finally:
            self._renew_at = time.monotonic() + RENEW_SECONDS

    async def _fetch(self) -> None:
        started, self._fetched_at = self.tick(), time.monotonic()
        try:
            await self._take_all_pages(started)
        except Exception as error:
            # Those who waited for this fetch share its failure, and do not each wait for another.
            self._failure, self._fetched = error, self.tick()
        else:
            self._failure, self._fetched = None, started

    async def _take_all_pages(self, started: int) -> None:
        tools: dict[str, Json] = {}
        ambiguous: set[str] = set()
        cursor, size, old_at = None, 0, float("inf")
        for _ in range(self._limits.tools + 1):
            page = await self._fetch_page(cursor)
            _collect(page, tools, ambiguous)
            if len(tools) > self._limits.tools:
                break
            if cursor is not None and (size := size + _size_of(page)) > self._limits.reply_bytes:
                raise Refusal(Reason.LIMIT, f"The server's list is past the limit of {self._limits.reply_bytes} bytes")
            old_at = min(old_at, _old_at(page))
            previous, cursor = cursor, page.get("nextCursor")
            if cursor is None or cursor == previous == "":
                return self._take(tools, ambiguous, _Stamp(started, old_at), whole=True)
            if cursor == previous:
                raise Refusal(Reason.LIMIT, "The server's list of tools never ends: it repeats its cursor")
            if time.monotonic() > self._fetched_at + FETCH_SECONDS:
                raise Refusal(Reason.LIMIT, f"The server's list is past the limit of {FETCH_SECONDS:g} seconds")
        raise self.too_many()

    def too_many(self) -> Refusal:
        return Refusal(Reason.LIMIT, f"The server's list is past the limit of {self._limits.tools} tools or pages")


def _collect(page: Json, tools: dict[str, Json], ambiguous: set[str]) -> None:
    listed = page.get("tools")
    for tool in listed if isinstance(listed, list) else ():
        name = tool.get("name") if isinstance(tool, dict) else None
        if isinstance(name, str) and tools.setdefault(name, tool) != tool:
            ambiguous.add(name)


def _old_at(page: Json) -> float:
    # A `ttlMs` of 0 is every server's default, and a list before each call would double the call's cost.
    ttl = page.get("ttlMs")
    seconds = min(ttl, 1000 * MAX_AGE_SECONDS) / 1000 if type(ttl) is int and ttl > 0 else MAX_AGE_SECONDS
    return time.monotonic() + seconds


def _size_of(page: Json) -> int:
    """About as many bytes as the page had on the wire."""
    return len(repr(page))
