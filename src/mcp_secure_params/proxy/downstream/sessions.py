"""The legacy sessions of an HTTP listener.

A session's id is its `initialize`, sealed to its caller. So any replica can take a session up, and one that was
dropped to make room comes back with its next request.
"""

import itertools
import secrets
import time
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Iterable, Iterator
from typing import TYPE_CHECKING, cast

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.sealing import Sealer
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.downstream.session import Session
from mcp_secure_params.proxy.enforcement import Enforcement
from mcp_secure_params.transport.messages import decode, encode
from mcp_secure_params.upstream.background import Background
from mcp_secure_params.upstream.eras import Introduction

if TYPE_CHECKING:  # a proxy on stdio starts faster without the HTTP server
    from mcp_secure_params.transport.http_exchange import Exchange

# Clients are told to start a new session after this long.
SESSION_SECONDS = 30 * 24 * 3600
# The id travels in a header, for which gateways allow about 8 KB.
MAX_INTRODUCTION_BYTES = 4096
# The rest of `initialize` stays in memory with the session. This leaves room for a few icons.
MAX_KEPT_BYTES = 128 * 1024
# This many ended sessions are remembered as ended. An older id works again, though only for its own caller.
MAX_ENDED = 10_000


class Sessions:
    def __init__(self, enforcement: Enforcement, sealer: Sealer, release: Callable[[Session], Awaitable[None]]) -> None:
        """`release` takes a session that has ended off its links."""
        self._enforcement, self._sealer, self._release = enforcement, sealer, release
        self._live: OrderedDict[str, Session] = OrderedDict()  # the longest unused first
        self._by_caller: dict[str, dict[str, None]] = {}
        self._ended: OrderedDict[str, None] = OrderedDict()
        self._closing = Background()

    def add(self, session: Session) -> str:
        """Keep a session whose `initialize` succeeded, and return its id."""
        introduction = session.introduction
        info = {key: str(introduction.info.get(key))[:100] for key in ("name", "version")}
        params = {"version": introduction.version, "capabilities": introduction.capabilities, "info": info}
        packed = encode({"jsonrpc": "2.0", "method": "initialize", "params": params})
        if len(packed) > MAX_INTRODUCTION_BYTES:
            raise Refusal(
                Reason.LIMIT, f"The client's capabilities are past the limit of {MAX_INTRODUCTION_BYTES} bytes"
            )
        if len(encode([introduction.info, introduction.params])) > MAX_KEPT_BYTES:
            raise Refusal(Reason.LIMIT, f"The initialize request is past the limit of {MAX_KEPT_BYTES} bytes")
        name = secrets.token_urlsafe(9)
        id = self._sealer.seal([name, packed.decode()], self._context(session.caller), SESSION_SECONDS)
        self._keep(id, session)
        return id

    def find(self, id: str, caller: Caller) -> Session | None:
        """None if there is no such session, or it is another caller's."""
        if session := self._live.get(id):
            if session.caller.id != caller.id:
                return None
            self._live.move_to_end(id)
            session.used = time.monotonic()
            return session
        try:
            name, packed = self._sealer.open(id, self._context(caller), "session")
        except Refusal:
            return None
        if name in self._ended:
            return None
        introduction = Introduction(**decode(packed.encode(), self._enforcement.engine.limits.nesting)["params"])
        session = Session(introduction, caller, self._enforcement)
        session.initialized = True
        self._keep(id, session)
        return session

    async def end(self, id: str) -> None:
        self._ended[self._sealer.open(id, self._context(self._live[id].caller), "session")[0]] = None
        if len(self._ended) > MAX_ENDED:
            self._ended.popitem(last=False)
        await self._close(self._remove(id))

    def drop_idle(self) -> None:
        oldest = time.monotonic() - self._enforcement.engine.limits.session_idle_seconds
        unused = itertools.takewhile(lambda id: self._live[id].used < oldest, self._live)
        for id in [id for id in unused if not self._live[id].busy]:
            self.discard(self._remove(id))

    def end_streams_of(self, is_meant: Callable[[Caller], bool]) -> None:
        """Hang up on the GET streams of some callers. One who may still have a stream opens another."""
        for session in self:
            if session.stream and is_meant(session.caller):
                cast("Exchange", session.stream).abandon()

    def discard(self, session: Session) -> None:
        """Close a session that is not kept here."""
        self._closing.start(self._close(session))

    def __iter__(self) -> Iterator[Session]:
        return iter(self._live.values())

    async def close(self) -> None:
        for id in list(self._live):
            self.discard(self._remove(id))
        await self._closing.finish()

    async def _close(self, session: Session) -> None:
        session.close()
        await self._release(session)

    def _keep(self, id: str, session: Session) -> None:
        limits, caller = self._enforcement.engine.limits, session.caller.id
        own = self._by_caller.get(caller, {}) if caller else {}
        if len(own) >= limits.sessions_per_caller and not self._drop_first(own):
            raise Refusal(Reason.LIMIT, f"The caller is past the limit of {limits.sessions_per_caller} sessions")
        if len(self._live) >= limits.sessions and not self._drop_first(self._live):
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {limits.sessions} sessions")
        self._live[id] = session
        if caller:
            self._by_caller.setdefault(caller, {})[id] = None

    def _drop_first(self, ids: Iterable[str]) -> bool:
        id = next((id for id in ids if not self._live[id].busy), None)
        if id is not None:
            self.discard(self._remove(id))
        return id is not None

    def _remove(self, id: str) -> Session:
        session = self._live.pop(id)
        if caller := session.caller.id:
            del self._by_caller[caller][id]
            if not self._by_caller[caller]:
                del self._by_caller[caller]
        return session

    def _context(self, caller: Caller) -> list[str | None]:
        return ["session", self._enforcement.engine.setting.server, caller.id]
