"""The links of a listener: one for many clients where that is safe, and one for a single session where it is not."""

import asyncio
from collections.abc import Callable, Container, Hashable

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import Session
from mcp_secure_params.proxy.relay.held_calls import HeldCalls
from mcp_secure_params.proxy.relay.links import attach
from mcp_secure_params.upstream.eras import LEGACY, Introduction
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.upstream import Upstream

# What a session hears after these is meant for it alone, and a shared process would not say whose it is.
_PERSONAL = frozenset({"logging/setLevel"})


class SharedLinks:
    """`make_room` drops one of the given sessions if it can, and says whether it did."""

    held_calls: HeldCalls | None = None

    def __init__(self, upstream: Upstream, make_room: Callable[[Container[object]], bool]) -> None:
        self._upstream, self._make_room = upstream, make_room
        self.main = Link(upstream, Introduction())
        self._legacy = Link(upstream, Introduction(LEGACY[-1]))
        self._is_command = upstream.is_process
        self._with_process: set[Session] = set()
        self._modern_only = False

    async def choose(self, request: Request, scope: Hashable = None) -> Link:
        session = request.session
        if session is None:
            return self.main
        link = session.link
        if link is None or (request.method in _PERSONAL and link.owner is None and not self._modern_only):
            link = attach(session, self._link_for(session, request.method))
        if link.opened is None and (await link.ready()).modern and link is not self.main:
            self._modern_only = True
            unneeded, link = link, attach(session, self.main)
            await unneeded.close()
        return link

    async def close(self) -> None:
        await asyncio.gather(self.main.close(), self._legacy.close())

    def _link_for(self, session: Session, method: str) -> Link:
        if self._modern_only:
            return self.main
        if not self._is_command:
            return Link(self._upstream, session.introduction, session)  # an HTTP session costs next to nothing
        if not session.introduction.takes_questions and method not in _PERSONAL:
            return self.main if self.main.opened and not self.main.opened.modern else self._legacy
        self._with_process = {each for each in self._with_process if each.link and not each.link.closed}
        limit = self._upstream.limits.processes
        if len(self._with_process) >= limit and not self._make_room(self._with_process):
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {limit} processes for single sessions")
        self._with_process.add(session)
        return Link(self._upstream, session.introduction, session)
