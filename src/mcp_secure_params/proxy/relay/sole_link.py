"""The link of a stdio proxy, which is opened in the name of its one client."""

import asyncio
from collections import deque
from collections.abc import Hashable

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import MAX_BACKLOG, Session
from mcp_secure_params.proxy.relay.held_calls import HeldCalls
from mcp_secure_params.proxy.relay.links import attach
from mcp_secure_params.transport.messages import Message, notification
from mcp_secure_params.upstream.eras import MAY_ASK_FOR_INPUT, MODERN, Introduction, modern_introduction
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.upstream import Upstream

# A server that has asked for roots and takes this long to list its tools is waiting for the answer.
STUCK_SECONDS = 2.0


class SoleLink:
    """It is the `Peer` that owns the link."""

    def __init__(self, upstream: Upstream, introduction: Introduction, held_calls: HeldCalls) -> None:
        self._upstream, self._introduction = upstream, introduction
        self.held_calls: HeldCalls | None = held_calls
        self.main = Link(upstream, introduction, self)
        self.cancellation: Json = {}
        self._client: Session | HeldCalls = held_calls
        self._introduced = False
        # The server is initialized before a legacy client is answered, and what it says meanwhile is for that client.
        self._early: deque[Message] = deque(maxlen=MAX_BACKLOG)
        self._has_client = asyncio.Event()
        if introduction.version == MODERN:
            self._has_client.set()
        self._roots_missed = False

    async def choose(self, request: Request, scope: Hashable = None) -> Link:
        if request.session and request.session.link is None:
            if isinstance(self._client, Session):
                self.main.subscriptions.remove(self._client)  # it has sent initialize again
            self._client = request.session
            await self._use(request.session.introduction)
            attach(request.session, self.main)
        elif not self._introduced:
            introduction = modern_introduction(request.meta)
            if introduction.takes_questions and not (await self.main.ready()).modern:
                await self._use(introduction)
        self._introduced = True
        self._has_client.set()
        while self._early:
            await self._client.notify(self._early.popleft())
        if self._roots_missed and request.session is None and request.method in MAY_ASK_FOR_INPUT:
            await self._offer_roots()
        return self.main

    async def notify(self, message: Message) -> None:
        if self._has_client.is_set():
            await self._client.notify(message)
        else:
            self._early.append(message)

    async def ask(self, message: Message) -> Message:
        if message["method"] == "roots/list" and isinstance(self._client, HeldCalls) and not self._client.has_calls:
            return await self._hold_roots(message)
        return await self._ask(message)

    async def close(self) -> None:
        await self.main.close()

    async def _ask(self, message: Message) -> Message:
        await self._has_client.wait()
        return await self._client.ask(message)

    async def _hold_roots(self, message: Message) -> Message:
        """Keep the question until the client can be asked, unless the server lists no tools without an answer."""
        asking = asyncio.ensure_future(self._ask(message))
        listing = self.main.background.start(self.main.call("tools/list", {}))
        try:
            if (await asyncio.wait([asking, listing], timeout=STUCK_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                return await asking
            return {"jsonrpc": "2.0", "result": {"roots": []}}
        finally:
            if asking.cancel() or asking.cancelled():
                self._roots_missed = True

    async def _offer_roots(self) -> None:
        """Have the server ask again, now that there is a call to carry its question."""
        self._roots_missed = False
        if not (opened := await self.main.ready()).modern:
            await opened.connection.send(notification("notifications/roots/list_changed"))
            await self.main.call("ping", {})  # so that the question arrives before the call leaves

    async def _use(self, introduction: Introduction) -> None:
        # A legacy server hears who the client is only once, so it is started again for a client that came late.
        if introduction != self._introduction or (self._roots_missed and introduction.version != MODERN):
            unfit, self._introduction = self.main, introduction
            self.main = Link(self._upstream, introduction, self)
            self.main.wait_for(unfit.close())
