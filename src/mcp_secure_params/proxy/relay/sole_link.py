"""The link of a stdio proxy, which is opened in the name of its one client."""

import asyncio
from collections import deque

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import MAX_BACKLOG, Session
from mcp_secure_params.proxy.relay.carrier import Carrier
from mcp_secure_params.proxy.relay.links import attach
from mcp_secure_params.transport.messages import Message, notification
from mcp_secure_params.upstream.eras import MAY_ASK_FOR_INPUT, MODERN, Hello, modern_hello
from mcp_secure_params.upstream.handshake import Dialer
from mcp_secure_params.upstream.link import Link

# A server that has asked for roots and takes this long to list its tools is waiting for the answer.
STUCK_SECONDS = 2.0


class SoleLink:
    """It is the `Peer` that owns the link."""

    def __init__(self, dialer: Dialer, hello: Hello, carrier: Carrier) -> None:
        self._dialer, self._hello = dialer, hello
        self.carrier: Carrier | None = carrier
        self.main = Link(dialer, hello, self)
        self.cancellation: Json = {}
        self._client: Session | Carrier = carrier
        self._introduced = False
        # The server is initialized before a legacy client is answered, and what it says meanwhile is for that client.
        self._early: deque[Message] = deque(maxlen=MAX_BACKLOG)
        self._has_client = asyncio.Event()
        if hello.version == MODERN:
            self._has_client.set()
        self._roots_missed = False

    async def choose(self, request: Request) -> Link:
        if request.session and request.session.link is None:
            if isinstance(self._client, Session):
                self.main.subscriptions.remove(self._client)  # it has sent initialize again
            self._client = request.session
            await self._use(request.session.hello)
            attach(request.session, self.main)
        elif not self._introduced:
            hello = modern_hello(request.meta)
            if hello.takes_questions and not (await self.main.ready()).modern:
                await self._use(hello)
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
        if message["method"] == "roots/list" and isinstance(self._client, Carrier) and not self._client.has_calls:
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

    async def _use(self, hello: Hello) -> None:
        # A legacy server hears who the client is only once, so it is started again for a client that came late.
        if hello != self._hello or (self._roots_missed and hello.version != MODERN):
            unfit, self._hello = self.main, hello
            self.main = Link(self._dialer, hello, self)
            self.main.wait_for(unfit.close())
