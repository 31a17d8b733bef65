"""HTTP/1.1 requests over kept connections: llhttp's parser on the event loop, for the same reason as the listener.

A request is sent once and never again, and no redirect is followed. Errors name no URL, since one may hold a key.
"""

import asyncio
import functools
import time
from collections.abc import Mapping
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

from mcp_secure_params.transport.dialing import Origin, basic_credentials, describe
from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.messages import ConnectionLost, TransportError

# A server that takes longer to accept a connection is down.
CONNECT_SECONDS = 10
# Below the five seconds after which uvicorn and Node close an idle connection, lest a call be sent into a closing one.
IDLE_SECONDS = 4
# How long to wait for the end of a body that we have no more use for, in order to keep its connection.
LINGER_SECONDS = 0.5
# Far more than any server's headers.
MAX_HEAD_BYTES = 256 * 1024
# Reading stops while this much of a body has not been taken.
MAX_UNREAD_BYTES = 1024 * 1024


class Response(asyncio.Protocol):
    """A connection, and the response that is arriving on it. The methods named `on_` are the parser's callbacks."""

    status: int
    headers: dict[str, str]
    _chunks: list[bytes]

    def __init__(self, pool: "_Pool") -> None:
        self._pool = pool
        self._parser = httptools.HttpResponseParser(self)
        self._waiter: asyncio.Future[None] | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._failure: str | None = None
        self._complete = self._reusable = True
        self._paused = False
        self.idle_since = 0.0

    async def read(self) -> bytes:
        """The next part of the body, which is empty at the end."""
        while not self._chunks and not self._complete:
            await self._more()
        data = b"".join(self._chunks)
        self._chunks, self._unread = [], 0
        if self._paused:
            self._paused = False
            self.transport.resume_reading()
        return data

    async def body(self, max_bytes: int) -> bytes:
        """Raises TooLarge as soon as the size is known to be past `max_bytes`."""
        if self._complete and self._unread <= max_bytes:
            return await self.read()
        parts, size = [], 0
        while max(size, int(self.headers.get("content-length", 0))) <= max_bytes:
            parts.append(await self.read())
            if not parts[-1]:
                return b"".join(parts)
            size += len(parts[-1])
        raise TooLarge

    def release(self, *, linger: bool = False) -> None:
        """Keep the connection if the response is complete, or with `linger` soon will be. Otherwise hang up."""
        self._chunks = []
        if self._complete and self._reusable and not self._paused:
            self._pool.keep(self)
        elif linger and not self._complete and not self._paused:
            self._linger = self._pool.loop.call_later(LINGER_SECONDS, self.transport.abort)
        else:
            self.transport.abort()

    async def exchange(self, request: bytes) -> None:
        """Send `request`, and wait for the response's headers."""
        self.status, self.headers, self._head_bytes = 0, {}, 0
        self._chunks = []
        self._unread = 0
        # The requests of one turn of the loop leave together: waking an idle server for each costs a tenth of a call.
        self._pool.loop.call_soon(lambda: self._send(request))  # asyncio would log a callback's arguments
        try:
            while not self.status:
                await self._more()
        except BaseException:
            self.transport.abort()
            raise

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        self._reusable = False
        if not (error or self._complete or self._failure) and self.status:
            # A body with no stated length ends with its connection.
            self._complete = self.headers.keys().isdisjoint(("content-length", "transfer-encoding"))
        self._fail(describe(error) if error else "the connection was closed")
        del self._parser  # it refers back to us, and the cycle would wait for the collector

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the response is not valid HTTP")
        if not self._complete and not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._fail(f"the headers are past the limit of {MAX_HEAD_BYTES} bytes")
        elif self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def on_message_begin(self) -> None:
        if self._complete:
            raise httptools.HttpParserError  # nobody asked, and the next caller must not take it for its own

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers[name.lower().decode()] = value.decode("latin-1").rstrip(" \t")

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:
            self.status = status

    def on_body(self, chunk: bytes) -> None:
        if self._linger is None:
            self._chunks.append(chunk)
            self._unread += len(chunk)
            if self._unread > MAX_UNREAD_BYTES and not self._paused:
                self._paused = True
                self.transport.pause_reading()

    def on_message_complete(self) -> None:
        if self.status:
            self._complete = True
            # A server may answer before it has read the whole request, and the rest would be taken for the next.
            self._reusable = self._parser.should_keep_alive() and not self.transport.get_write_buffer_size()
            if self._linger:
                self._linger.cancel()
                self._linger = None
                self.release()

    def _send(self, request: bytes) -> None:
        if not self.transport.is_closing():
            self._complete = False
            self.transport.write(request)

    def _more(self) -> asyncio.Future[None]:
        if self._failure:
            raise TransportError(f"broke off the exchange: {self._failure}")
        self._waiter = self._pool.loop.create_future()
        return self._waiter

    def _fail(self, cause: str) -> None:
        self._failure, self._reusable, self._paused = self._failure or cause, False, False
        self.transport.abort()
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Pool:
    """The idle connections to one origin. The latest is used first, so that those not needed expire."""

    def __init__(self, origin: Origin, loop: asyncio.AbstractEventLoop) -> None:
        self.origin, self.loop = origin, loop
        self._idle: list[Response] = []
        self._sweeping = False

    def take(self) -> Response | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing():
                return connection
        return None

    async def connect(self) -> Response:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await self.origin.connect(lambda: Response(self))
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            cause = describe(error)
        raise ConnectionLost(f"cannot be reached: {cause}", never_ran=True)

    def keep(self, connection: Response) -> None:
        connection.idle_since = time.monotonic()
        self._idle.append(connection)
        if not self._sweeping:
            self._sweeping = True
            self.loop.call_later(IDLE_SECONDS, self._sweep)

    def _sweep(self) -> None:
        now = time.monotonic()
        while self._idle and self._idle[0].idle_since + IDLE_SECONDS <= now + 0.1:
            self._idle.pop(0).transport.close()
        self._sweeping = bool(self._idle)
        if self._idle:
            self.loop.call_later(self._idle[0].idle_since + IDLE_SECONDS - now, self._sweep)


_pool_for = functools.cache(_Pool)


class Endpoint:
    """One URL, ready for requests. All that have the same origin share their connections."""

    def __init__(self, url: str) -> None:
        try:
            origin = Origin.of(parts := urlsplit(url))
        except ValueError:
            raise TransportError(
                "cannot be reached: the address of the server, or of its proxy, is not valid"
            ) from None
        self.url = url
        self._pool = _pool_for(origin, asyncio.get_running_loop())
        self._target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/?!$&'()*+,;=:@")
        self._headers = {"host": origin.authority, "user-agent": "mcp-secure-params", "accept-encoding": "identity"}
        self._headers |= basic_credentials("authorization", parts)
        if origin.proxy and not origin.secure:
            self._target = f"http://{origin.authority}{self._target}"
            self._headers |= basic_credentials("proxy-authorization", origin.proxy)

    async def fetch(self, verb: str, headers: Mapping[str, str], body: bytes = b"") -> Response:
        """The response, once its headers are here. It must be released. The names of `headers` are in lower case."""
        headers = {**self._headers, **headers, "content-length": str(len(body))}
        lines = "\r\n".join(map(": ".join, headers.items()))
        if not (lines.isascii() and lines.count("\n") == lines.count("\r") == len(headers) - 1):
            raise TransportError("cannot be sent a header that is not one line of ASCII")
        response = self._pool.take() or await self._pool.connect()
        await response.exchange(f"{verb} {self._target} HTTP/1.1\r\n{lines}\r\n\r\n".encode() + body)
        return response
