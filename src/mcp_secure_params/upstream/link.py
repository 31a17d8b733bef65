"""One session with a server, which is opened again when it is lost."""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Coroutine, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from mcp_secure_params.core.errors import METHOD_NOT_FOUND
from mcp_secure_params.core.headers import encode_header
from mcp_secure_params.core.protocol import IDENTIFIERS, Json, object_at, with_extensions
from mcp_secure_params.policy.catalogue import FETCH_SECONDS, Catalogue
from mcp_secure_params.transport.connection import Reply
from mcp_secure_params.transport.messages import ConnectionLost, Message, TransportError, notification
from mcp_secure_params.transport.stdio_client import StdioConnection
from mcp_secure_params.upstream.background import Background, log
from mcp_secure_params.upstream.eras import MODERN, NAMED_BY, Introduction, modern_params, with_meta
from mcp_secure_params.upstream.handshake import OpenConnection, open_connection
from mcp_secure_params.upstream.routing import Awaiting, Peer, Router
from mcp_secure_params.upstream.subscriptions import Subscriptions
from mcp_secure_params.upstream.upstream import Upstream

# The pause before opening a link again doubles from the first figure to the second. Starting a process costs more.
FIRST_PAUSE, MAX_PAUSE, MAX_PAUSE_FOR_COMMAND = 0.05, 1.0, 10.0
# A request waits for a pause that ends within this time, and otherwise fails at once.
MAX_WAIT_SECONDS = 2.0
# A cancellation that a server has not taken by then is not worth holding on to.
CANCEL_SECONDS = 5.0


class Link:
    """`owner` is the one client that it serves. Without one it is shared, and reopens without waiting for a request."""

    def __init__(
        self,
        upstream: Upstream,
        introduction: Introduction,
        owner: Peer | None = None,
        slots: asyncio.Semaphore | None = None,
    ) -> None:
        self.upstream, self.owner = upstream, owner
        self._slots, self._has_slot = slots, False
        self.introduction = replace(introduction, capabilities=with_extensions(introduction.capabilities, *IDENTIFIERS))
        self.opened: OpenConnection | None = None
        self.background = Background()
        self.catalogue = Catalogue(
            self._list_tools, upstream.limits, lock=asyncio.Lock(), sleep=asyncio.sleep, start=self.background.start
        )
        self.subscriptions = Subscriptions(self)
        self._router = Router(self)
        self._ids = itertools.count(1)
        self._opening: asyncio.Task[OpenConnection] | None = None
        self._closing = Background()
        self._pause, self._not_before, self._cause = 0.0, 0.0, ""
        self.closed = False

    async def ready(self) -> OpenConnection:
        """The open connection. Raises TransportError if there is none to be had soon."""
        if self.opened:
            return self.opened
        if self.closed or self._not_before - time.monotonic() > MAX_WAIT_SECONDS:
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
        """Send `message`, already in the era of `opened`, under an id of ours. It is never sent twice."""
        id = next(self._ids)
        message = {**message, "id": id}
        params = message.get("params") or {}
        token = params["_meta"].get("progressToken") if params.get("_meta") else None
        if token is not None and self.owner is None:
            token, message["params"] = id, with_meta(params, {"progressToken": id})
        if opened.modern and not opened.connection.is_one_stream:
            headers = _modern_headers(message["method"], params, headers)
        awaiting = Awaiting(id, message["method"], peer, token)
        self._router.expect(awaiting)
        try:
            reply = await opened.connection.request(message, headers, partial(self._router.route, awaiting=awaiting))
        except asyncio.CancelledError:
            self._cancel(opened, awaiting)
            raise
        except ConnectionLost as error:
            self.lose(opened, str(error))
            raise
        finally:
            self._router.forget(awaiting)
        if reply.status == 400 and not opened.modern and reply.message.get("id") != id:
            # Servers on the TypeScript SDK answer so, and not with 404, for a session that they have forgotten.
            self.lose(opened, f"{self.upstream} has ended the session")
        elif peer:
            self._pause = 0.0
        return reply

    async def call(
        self, method: str, params: Json, peer: Peer | None = None, headers: Mapping[str, str] | None = None
    ) -> Message:
        """The response to a request of our own."""
        opened = await self.ready()
        params = modern_params(params, self.introduction) if opened.modern else params
        message = {"jsonrpc": "2.0", "method": method, "params": params}
        return (await self.request(opened, message, peer, headers)).message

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
            self.background.start(self._reopen())

    def wait_for(self, predecessor: Coroutine[Any, Any, None]) -> None:
        """Open only once `predecessor` has ended: two copies of a server may want the same lock or port."""
        self._closing.start(predecessor)

    async def close(self) -> None:
        self.closed, self._cause = True, f"the session with {self.upstream} was closed"
        opened, self.opened = self.opened, None
        await self.background.cancel()
        if opened:
            self._closing.start(opened.connection.close())
        await self._closing.finish()
        if self._slots and self._has_slot:
            self._has_slot = False
            self._slots.release()

    async def _list_tools(self, cursor: Any) -> Json:
        try:
            async with asyncio.timeout(FETCH_SECONDS):
                response = await self.call("tools/list", {} if cursor is None else {"cursor": cursor})
        except TimeoutError:
            raise TransportError(f"the server did not list its tools within {FETCH_SECONDS:g} s") from None
        error = object_at(response, "error")
        if "result" not in response and error.get("code") != METHOD_NOT_FOUND:
            raise TransportError(f"the server did not list its tools: {str(error.get('message'))[:200]}")
        return object_at(response, "result")

    async def _open(self) -> OpenConnection:
        try:
            await asyncio.sleep(self._not_before - time.monotonic())
            if self.upstream.is_process:
                await self._closing.finish()
            if self._slots and not self._has_slot:
                self._has_slot = await self._slots.acquire()
            opened = self.opened = await open_connection(self.upstream, self.introduction, self._router.route)
        except TransportError as error:
            self._back_off(str(error))
            raise
        finally:
            self._opening = None
        if isinstance(opened.connection, StdioConnection):
            opened.connection.ended.add_done_callback(lambda ended: self.lose(opened, ended.result()))
        self.subscriptions.start(opened)
        return opened

    async def _reopen(self) -> None:
        while self.opened is None:
            await asyncio.sleep(self._not_before - time.monotonic())
            with suppress(TransportError):
                await self.ready()

    def _back_off(self, cause: str) -> None:
        longest = MAX_PAUSE_FOR_COMMAND if self.upstream.is_process else MAX_PAUSE
        self._pause = min(2 * self._pause or FIRST_PAUSE, longest)
        self._not_before, self._cause = time.monotonic() + self._pause, cause

    def _cancel(self, opened: OpenConnection, awaiting: Awaiting) -> None:
        self._router.note_cancellation()
        # To a modern HTTP server, closing the request's stream has already said it.
        if self.opened is opened and (opened.connection.is_one_stream or not opened.modern):
            params = {**(awaiting.peer.cancellation if awaiting.peer else {}), "requestId": awaiting.id}
            sending = opened.connection.send(notification("notifications/cancelled", params))
            self.background.start(_briefly(sending))


async def _briefly(sending: Awaitable[None]) -> None:
    with suppress(TimeoutError):
        await asyncio.wait_for(sending, CANCEL_SECONDS)


def _modern_headers(method: str, params: Json, mirrored: Mapping[str, str] | None) -> dict[str, str]:
    headers = {"mcp-protocol-version": MODERN, "mcp-method": method}
    if method in NAMED_BY and isinstance(name := params.get(NAMED_BY[method]), str):
        headers["mcp-name"] = encode_header(name)
    return {**headers, **mirrored} if mirrored else headers
