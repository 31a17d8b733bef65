"""The links of a stdio proxy, which are opened in the name of its one client, the host."""

import asyncio
from collections import deque
from collections.abc import Hashable

from mcp_secure_params.config.url_template import FilledUrl, UrlTemplate
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.view import View
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import MAX_BACKLOG, Attachment, Session
from mcp_secure_params.proxy.relay.held_calls import HeldCalls
from mcp_secure_params.proxy.relay.in_flight import InFlight
from mcp_secure_params.proxy.relay.link_pool import LinkGroup
from mcp_secure_params.proxy.relay.links import Links, Pick
from mcp_secure_params.transport.messages import Message, notification
from mcp_secure_params.upstream.eras import MAY_ASK_FOR_INPUT, MODERN, Introduction, modern_introduction
from mcp_secure_params.upstream.link import Link
from mcp_secure_params.upstream.upstream import Upstream

# A server that has asked for roots and takes this long to list its tools is waiting for the answer.
STUCK_SECONDS = 2.0


class StdioLinks(Links):
    """`introduction` is the host's, as far as it is known when the proxy starts."""

    def __init__(
        self,
        upstream: Upstream,
        template: UrlTemplate | None,
        introduction: Introduction,
        in_flight: InFlight,
        *,
        shared: bool,
    ) -> None:
        super().__init__(upstream, template, shared=shared)
        self._introduction, self._in_flight = introduction, in_flight
        self._session: Session | None = None
        self._introduced = False

    async def choose_for_review(self, view: View) -> Link:
        return await self.pool.for_lists(_group(self._target_of(view)), view.compartment)

    def held_calls(self, link: Link) -> HeldCalls:
        return _host_of(link).held_calls

    async def _choose(self, request: Request, compartment: Hashable, pick: Pick) -> Link:
        if request.session and request.session is not self._session:
            if self._session:
                self._session.detach()  # the host has sent initialize again
            self._session = request.session
            self._introduce(request.session.introduction)
        elif not self._introduced:
            introduction = modern_introduction(request.meta)
            if introduction.takes_questions:
                first = await self.pool.for_lists(_group(request.target), compartment)
                if not (await first.ready()).modern:
                    self._introduce(introduction)
        self._introduced = True
        link = request.use(await pick(_group(request.target), compartment))
        attachment = self._session.attach(link) if self._session else None
        request.attachment = None if request.modern else attachment
        await _host_of(link).meet(request, attachment)
        return link

    def _introduce(self, introduction: Introduction) -> None:
        # A legacy server hears who the client is only once, so it is started again for a client that came late.
        missed_roots = introduction.version != MODERN and any(_host_of(link).missed_roots for link in self.pool)
        if introduction != self._introduction or missed_roots:
            self._introduction = introduction
            for link in self.pool:
                self.pool.drop(link)

    def _new_link(self, group: LinkGroup, legacy: bool) -> Link:
        return _Host(self._upstream_of(group), self._introduction, self._in_flight, legacy=legacy).link


class _Host:
    """The host, as the server on one link reaches it: the `Peer` that owns that link."""

    def __init__(self, upstream: Upstream, introduction: Introduction, in_flight: InFlight, *, legacy: bool) -> None:
        self.link = Link(upstream, introduction, self, legacy=legacy)
        self.held_calls = HeldCalls(lambda: (request for request in in_flight if request.link is self.link))
        self.cancellation: Json = {}
        self.missed_roots = False
        """Whether the server was told that there are no roots, because the host could not be asked yet."""
        self._client: Attachment | HeldCalls = self.held_calls
        # The server is initialized before a legacy client is answered, and what it says meanwhile is for that client.
        self._early: deque[Message] = deque(maxlen=MAX_BACKLOG)
        self._has_client = asyncio.Event()
        if introduction.version == MODERN:
            self._has_client.set()

    async def meet(self, request: Request, attachment: Attachment | None) -> None:
        """Prepare for a request. `attachment` is that of the host's session, if the host is a legacy one."""
        self._client = attachment or self.held_calls
        self._has_client.set()
        while self._early:
            await self._client.notify(self._early.popleft())
        if self.missed_roots and request.modern and request.method in MAY_ASK_FOR_INPUT:
            await self._offer_roots()

    async def notify(self, message: Message) -> None:
        if self._has_client.is_set():
            await self._client.notify(message)
        else:
            self._early.append(message)

    async def ask(self, message: Message) -> Message:
        if message["method"] == "roots/list" and self._client is self.held_calls and not self.held_calls.has_calls:
            return await self._hold_roots(message)
        return await self._ask(message)

    async def _ask(self, message: Message) -> Message:
        await self._has_client.wait()
        return await self._client.ask(message)

    async def _hold_roots(self, message: Message) -> Message:
        """Keep the question until the client can be asked, unless the server lists no tools without an answer."""
        asking = asyncio.ensure_future(self._ask(message))
        listing = self.link.background.start(self.link.call("tools/list", {}))
        try:
            if (await asyncio.wait([asking, listing], timeout=STUCK_SECONDS, return_when=asyncio.FIRST_COMPLETED))[0]:
                return await asking
            return {"jsonrpc": "2.0", "result": {"roots": []}}
        finally:
            if asking.cancel() or asking.cancelled():
                self.missed_roots = True

    async def _offer_roots(self) -> None:
        """Have the server ask again, now that there is a call to carry its question."""
        self.missed_roots = False
        if not (opened := await self.link.ready()).modern:
            await opened.connection.send(notification("notifications/roots/list_changed"))
            await self.link.call("ping", {})  # so that the question arrives before the call leaves


def _group(target: FilledUrl | None) -> LinkGroup:
    return LinkGroup(target, "host", one_client=True)


def _host_of(link: Link) -> _Host:
    assert isinstance(link.owner, _Host)
    return link.owner
