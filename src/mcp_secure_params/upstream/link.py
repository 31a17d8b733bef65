"""Our MCP client, for the proxy and the commands: one session with a server, opened again when it is lost.

A link opens at its first request. It numbers the requests, and its router hands what else the server says to whoever
it is for. A request is sent a second time only if the server has certainly not run it.
"""

import asyncio
import itertools
import time
import weakref
from collections.abc import Awaitable, Callable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mcp_secure_params.core.errors import METHOD_NOT_FOUND
from mcp_secure_params.core.protocol import IDENTIFIERS, Json, object_at, with_extensions
from mcp_secure_params.policy.catalogue import FETCH_SECONDS, Catalogue
from mcp_secure_params.transport.connection import Reply
from mcp_secure_params.transport.messages import ConnectionLost, Message, SessionForgotten, TransportError, notification
from mcp_secure_params.upstream.background import Background, log
from mcp_secure_params.upstream.eras import Introduction, modern_headers, modern_params, with_meta
from mcp_secure_params.upstream.handshake import Handshake, OpenConnection, open_connection
from mcp_secure_params.upstream.parties import Peer
from mcp_secure_params.upstream.retrying import Backoff, first_answer
from mcp_secure_params.upstream.routing import Awaiting, Router
from mcp_secure_params.upstream.subscriptions import Subscriptions
from mcp_secure_params.upstream.upstream import Upstream

# The pause before opening a link again doubles from the first figure to the second. Starting a process costs more.
FIRST_PAUSE, MAX_PAUSE, MAX_PAUSE_FOR_PROCESS = 0.05, 1.0, 10.0
# A request waits for a pause that ends within this time, and otherwise fails at once.
MAX_WAIT_SECONDS = 2.0
# A cancellation that a server has not taken by then is not worth holding on to.
CANCEL_SECONDS = 5.0
# The pause before asking again about an era that is in doubt doubles between these.
FIRST_ERA_PAUSE, MAX_ERA_PAUSE = 0.5, 600.0

# Refusals that have no JSON-RPC error to compare: a 400 with some other body, and the 404 of a forgotten session.
_NO_MESSAGE, _NOT_FOUND = "400", "404"


class Link:
    """`owner` is the one client that it serves, if several do not share it.

    `legacy` says that the server is known to be a legacy one. A child, which may ignore the question or die of it, is
    then not asked.
    """

    def __init__(
        self, upstream: Upstream, introduction: Introduction, owner: Peer | None = None, *, legacy: bool = False
    ) -> None:
        self.upstream, self.owner = upstream, owner
        self.introduction = replace(introduction, capabilities=with_extensions(introduction.capabilities, *IDENTIFIERS))
        self.opened: OpenConnection | None = None
        self.closed = False
        self.used = time.monotonic()
        self.when_used: Callable[[Link], None] | None = None
        """Told each time that `used` changes."""
        self.must_be_stateless = False
        """Set while it serves several compartments. If the server comes back as one that keeps state, it closes."""
        self.background = Background()
        # Its parts refer back to it weakly, so that a closed link is freed at once, and not by a rare collection.
        link = weakref.proxy(self)
        self.catalogue = Catalogue(
            partial(_list_tools, link),
            upstream.limits,
            lock=asyncio.Lock(),
            sleep=asyncio.sleep,
            start=self.background.start,
        )
        self.subscriptions = Subscriptions(link)
        self._router = Router(link, self.subscriptions)
        self._legacy, self._dedicated = legacy and upstream.is_process, False
        self._ids = itertools.count(1)
        self._opening: asyncio.Task[OpenConnection] | None = None
        self._closing = Background()
        self._backoff = Backoff(FIRST_PAUSE, MAX_PAUSE_FOR_PROCESS if upstream.is_process else MAX_PAUSE)
        self._cause, self._holders = "", 0

    @property
    def is_busy(self) -> bool:
        """Whether someone holds it, waits for a response, or watches a resource."""
        return self._holders > 0 or self._router.has_requests or self.subscriptions.has_resources

    def hold(self) -> None:
        """Count as busy until `release`."""
        self._holders += 1

    def release(self) -> None:
        self._holders -= 1
        self.used = time.monotonic()
        if self.when_used:
            self.when_used(self)

    async def ready(self) -> OpenConnection:
        """The open connection. Raises TransportError if there is none to be had soon."""
        if self.opened:
            return self.opened
        if self.closed or self._backoff.left > MAX_WAIT_SECONDS:
            raise TransportError(self._cause)
        opening = self._opening = self._opening or self.background.start(self._open())
        await asyncio.wait([opening])
        if opening.cancelled():
            raise TransportError(self._cause)
        return opening.result()

    async def request(
        self,
        opened: OpenConnection,
        message: Message,
        peer: Peer | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Reply:
        """Send `message`, already in the era of `opened`, under an id of ours."""
        try:
            return await self._send(opened, message, peer, headers)
        except SessionForgotten as error:
            if not error.never_ran or (reopened := await self.ready()).modern != opened.modern:
                raise
        return await self._send(reopened, message, peer, headers)

    async def call(
        self, method: str, params: Json, peer: Peer | None = None, headers: Mapping[str, str] | None = None
    ) -> Message:
        """The response to a request of our own."""
        opened = await self.ready()
        return (await self.request(opened, self._own_request(opened, method, params), peer, headers)).message

    async def check_session(self, opened: OpenConnection) -> None:
        """Give up `opened` if the server no longer takes requests on it."""
        if await self._refusal_of_ping(opened):
            self.lose(opened, f"{self.upstream} has ended the session")

    def dedicate(self) -> None:
        """Note that it serves one compartment from now on, so that what a reply leaves behind may be kept."""
        self._dedicated = True
        if self.opened:
            self.upstream.dedicate(self.opened.connection)

    def lose(self, opened: OpenConnection, cause: str) -> None:
        """Give up `opened`, if it is still in use."""
        if self.opened is not opened:
            return
        self.opened = None
        self._back_off(cause)
        log.warning("%s; reconnecting", cause)
        self.catalogue.expire()
        self.subscriptions.stop()
        self._router.cancel_questions()
        self._closing.start(opened.connection.close())
        if self.owner is None:
            self.background.start(self._reopen_for_watchers())

    def wait_for(self, predecessor: Coroutine[Any, Any, object]) -> None:
        """Start a process only once `predecessor` has ended: two copies of a server may want the same lock or port."""
        self._closing.start(predecessor)

    async def close(self) -> None:
        self.closed, self._cause = True, f"the session with {self.upstream} was closed"
        opened, self.opened = self.opened, None
        self.subscriptions.stop()
        await self.background.cancel()
        if opened:
            self._closing.start(opened.connection.close())
        await self._closing.finish()

    async def _send(
        self, opened: OpenConnection, message: Message, peer: Peer | None, headers: Mapping[str, str] | None
    ) -> Reply:
        id = next(self._ids)
        message = {**message, "id": id}
        params = message.get("params") or {}
        token = params["_meta"].get("progressToken") if params.get("_meta") else None
        if token is not None and self.owner is None:
            token, message["params"] = id, with_meta(params, {"progressToken": id})
        if opened.modern and not opened.connection.is_one_stream:
            headers = modern_headers(message["method"], params, headers)
        awaiting = Awaiting(id, message["method"], peer, token)
        self._router.expect(awaiting)
        try:
            reply = await opened.connection.request(message, headers, partial(self._router.route, awaiting=awaiting))
        except asyncio.CancelledError:
            self._cancel(opened, awaiting)
            raise
        except TransportError as error:
            await self._note_failure(opened, error)
            raise
        finally:
            self._router.forget(awaiting)
        # A modern server gives 400, under the request's id, to any invalid params.
        if reply.status == 400 and not (opened.modern and reply.message.get("id") == id):
            await self._raise_if_forgotten(opened, _refusal_in(reply))
        elif peer:
            self._backoff.reset()
        return reply

    async def _note_failure(self, opened: OpenConnection, error: TransportError) -> None:
        # A session outlives a moment in which its server cannot be reached. If it did not, the next request shows it.
        if isinstance(error, SessionForgotten if opened.keeps_state else ConnectionLost):
            self.lose(opened, str(error))
        elif error.status == 400:
            await self._raise_if_forgotten(opened, _NO_MESSAGE)

    async def _raise_if_forgotten(self, opened: OpenConnection, refusal: str) -> None:
        """Tell what a 400 means: servers on the TypeScript SDK give it to a bad request, and for a forgotten session.

        If a ping is refused in the same words, the fault is the session's, and the request was turned away unread.
        """
        if await self._refusal_of_ping(opened) == refusal:
            cause = f"{self.upstream} has ended the session (HTTP 400)"
            self.lose(opened, cause)
            raise SessionForgotten(cause, 400, never_ran=True)

    async def _refusal_of_ping(self, opened: OpenConnection) -> str | None:
        method = "server/discover" if opened.modern else "ping"
        ping = {**self._own_request(opened, method, {}), "id": next(self._ids)}
        try:
            reply = await opened.connection.request(ping, modern_headers(method, {}) if opened.modern else None)
        except SessionForgotten:
            return _NOT_FOUND
        except TransportError as error:
            return _NO_MESSAGE if error.status == 400 else None
        knows_no_ping = object_at(reply.message, "error").get("code") == METHOD_NOT_FOUND
        return _refusal_in(reply) if reply.status == 400 and not knows_no_ping else None

    def _own_request(self, opened: OpenConnection, method: str, params: Json) -> Message:
        params = modern_params(params, self.introduction) if opened.modern else params
        return {"jsonrpc": "2.0", "method": method, "params": params}

    def _cancel(self, opened: OpenConnection, awaiting: Awaiting) -> None:
        self._router.note_cancellation()
        # To a modern HTTP server, closing the request's stream has already said it.
        if self.opened is opened and (opened.connection.is_one_stream or not opened.modern):
            params = {**(awaiting.peer.cancellation if awaiting.peer else {}), "requestId": awaiting.id}
            sending = opened.connection.send(notification("notifications/cancelled", params))
            self.background.start(_briefly(sending))

    async def _open(self) -> OpenConnection:
        try:
            await asyncio.sleep(self._backoff.left)
            opened = await self._connect()
        except TransportError as error:
            self._back_off(str(error))
            raise
        finally:
            self._opening = None
        if self.must_be_stateless and opened.keeps_state:
            self.closed, self._cause = True, f"{self.upstream} has come back as a legacy server"
            self._closing.start(opened.connection.close())
            raise TransportError(self._cause)
        self.opened = opened
        self.upstream.watch(opened.connection, partial(self.lose, opened))
        if self._dedicated:
            self.dedicate()
        if opened.era_in_doubt:
            self.background.start(self._settle_era(opened))
        self.subscriptions.start(opened)
        return opened

    async def _connect(self) -> OpenConnection:
        connect = partial(
            open_connection, self.upstream, self.introduction, self._router.route, self._ids, legacy=self._legacy
        )
        self._legacy = False  # a server that has restarted may be another
        if self.upstream.is_process:
            await self._closing.finish()
            return await connect()
        return await first_answer(connect, spare=lambda opened: self._closing.start(opened.connection.close()))

    async def _reopen_for_watchers(self) -> None:
        """Those who only listen for changes send no request that would open the link."""
        while self.subscriptions.watchers and not (self.opened or self.closed):
            await asyncio.sleep(self._backoff.left)
            with suppress(TransportError):
                await self.ready()

    async def _settle_era(self, opened: OpenConnection) -> None:
        handshake = Handshake(self.upstream, opened.connection, self.introduction, self._ids)
        backoff = Backoff(FIRST_ERA_PAUSE, MAX_ERA_PAUSE)
        while self.opened is opened and opened.era_in_doubt:
            await backoff.wait()
            with suppress(TransportError, TimeoutError):
                if await handshake.modern_is_better(opened):
                    self.lose(opened, f"{self.upstream} turns out to be a modern server")
                opened.era_in_doubt = False

    def _back_off(self, cause: str) -> None:
        self._backoff.lengthen()
        self._cause = cause


async def _list_tools(link: Link, cursor: Any) -> Json:
    """One page of the server's tools."""
    opened = await link.ready()
    ask = partial(link.call, "tools/list", {} if cursor is None else {"cursor": cursor})
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            response = await (ask() if opened.connection.is_one_stream else first_answer(ask))
    except TimeoutError:
        raise TransportError(f"the server did not list its tools within {FETCH_SECONDS:g} s") from None
    error = object_at(response, "error")
    if "result" not in response and error.get("code") != METHOD_NOT_FOUND:
        raise TransportError(f"the server did not list its tools: {str(error.get('message'))[:200]}")
    return object_at(response, "result")


def _refusal_in(reply: Reply) -> str:
    error = object_at(reply.message, "error")
    return f"{error.get('code')}: {error.get('message')}"


async def _briefly(sending: Awaitable[None]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(sending, CANCEL_SECONDS)
