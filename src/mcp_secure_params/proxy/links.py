"""Which link serves which client: one link for many where that is safe, and one of its own where it is not."""

import asyncio
from collections import deque
from collections.abc import Callable, Container
from dataclasses import replace
from typing import Protocol

from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.proxy.carrier import Carrier
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import MAX_BACKLOG, Session
from mcp_secure_params.proxy.eras import LEGACY, MAY_ASK_FOR_INPUT, MODERN, Hello, modern_hello
from mcp_secure_params.proxy.upstream.handshake import Dialer
from mcp_secure_params.proxy.upstream.link import Link
from mcp_secure_params.transport.messages import Message, notification
from mcp_secure_params.transport.targets import Command

# What a session hears after these is meant for it alone, and a shared process would not say whose it is.
_PERSONAL = frozenset({"logging/setLevel"})
# A server that has asked for roots and takes this long to list its tools is waiting for the answer.
STUCK_SECONDS = 2.0


class Links(Protocol):
    main: Link
    """The link by which the rules are checked, and readiness is judged."""
    carrier: Carrier | None

    async def choose(self, request: Request) -> Link: ...

    async def close(self) -> None: ...


class SharedLinks:
    """For an HTTP listener. `make_room` drops one of the given sessions if it can, and says whether it did."""

    carrier: Carrier | None = None

    def __init__(self, dialer: Dialer, make_room: Callable[[Container[object]], bool]) -> None:
        self._dialer, self._make_room = dialer, make_room
        self.main = Link(dialer, Hello())
        self._legacy = Link(dialer, Hello(LEGACY[-1]))
        self._is_command = isinstance(dialer.target, Command)
        self._with_process: set[Session] = set()
        # A process lingers after its session has ended, and its successor waits for that.
        self._rationed = replace(dialer, slots=asyncio.Semaphore(dialer.limits.processes))
        self._modern_only = False

    async def choose(self, request: Request) -> Link:
        session = request.session
        if session is None:
            return self.main
        link = session.link
        if link is None or (request.method in _PERSONAL and link.owner is None and not self._modern_only):
            link = _attach(session, self._link_for(session, request.method))
        if link.opened is None and (await link.ready()).modern and link is not self.main:
            self._modern_only = True
            unneeded, link = link, _attach(session, self.main)
            await unneeded.close()
        return link

    async def close(self) -> None:
        await asyncio.gather(self.main.close(), self._legacy.close())

    def _link_for(self, session: Session, method: str) -> Link:
        if self._modern_only:
            return self.main
        if not self._is_command:
            return Link(self._dialer, session.hello, session)  # an HTTP session costs next to nothing
        if not session.hello.takes_questions and method not in _PERSONAL:
            return self.main if self.main.opened and not self.main.opened.modern else self._legacy
        self._with_process = {each for each in self._with_process if each.link and not each.link.closed}
        limit = self._dialer.limits.processes
        if len(self._with_process) >= limit and not self._make_room(self._with_process):
            raise Refusal(Reason.LIMIT, f"The proxy is past the limit of {limit} processes for single sessions")
        self._with_process.add(session)
        return Link(self._rationed, session.hello, session)


class SoleLink:
    """For stdio: one client, and one link that was opened in its name. It is the `Peer` that owns that link."""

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
            _attach(request.session, self.main)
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


def _attach(session: Session, link: Link) -> Link:
    if session.link:
        link.subscriptions.take_over(session, session.link.subscriptions)
    session.link = link
    link.subscriptions.watchers.add(session)
    return link
