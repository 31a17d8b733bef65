"""HTTP/1.1 requests over kept connections: llhttp's parser on the event loop, for the same reason as the listener.

An `Endpoint` is a URL with a pool of connections of its own, so that a socket never passes from one session to
another. `fetch` takes an idle connection or opens one, and returns a `Response` as soon as the headers are there. The
connection fills that with the body, and releasing it returns the connection to the pool.

A request is sent once and never again, and no redirect is followed. Errors name no URL, since one may hold a key.
"""

import asyncio
import re
import time
from collections.abc import Mapping
from typing import cast
from urllib.parse import quote, urlsplit

import httptools

from mcp_secure_params.transport.dialing import Origin, basic_credentials, describe
from mcp_secure_params.transport.fields import FieldReader
from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.messages import BrokenOff, ConnectionLost, TransportError

# A server that takes longer to accept a connection is down.
CONNECT_SECONDS = 10
# A call that is sent into a closing connection is lost, and gunicorn closes an idle one after two seconds, unannounced.
IDLE_SECONDS = 1.5
# A server that announces its timeout is believed up to a minute, less a margin for the way there and back.
MAX_IDLE_SECONDS, IDLE_MARGIN_SECONDS = 60, 1
# How long to wait for the end of a body that we have no more use for, in order to keep its connection.
LINGER_SECONDS = 0.5
# Far more than any server's headers.
MAX_HEAD_BYTES = 256 * 1024
# Reading stops while this much of a body has not been taken.
MAX_UNREAD_BYTES = 256 * 1024

_KEEP_ALIVE_TIMEOUT = re.compile(r"timeout\s*=\s*([0-9]{1,9})", re.IGNORECASE)


class Response:
    """A response that is arriving. It must be released."""

    __slots__ = ("_connection", "chunks", "complete", "headers", "status", "unread")

    def __init__(self, connection: "_PooledConnection") -> None:
        self._connection = connection
        self.status = 0
        self.headers: dict[str, str] = {}
        """By lower-case name. Of a repeated header the last counts, except that Set-Cookie has a line for each."""
        self.complete = False
        self.chunks: list[bytes] = []
        self.unread = 0

    async def read(self) -> bytes:
        """The next part of the body, which is empty at the end."""
        while not self.chunks and not self.complete:
            await self._connection.more()
        return self.take()

    def take(self) -> bytes:
        """What has arrived of the body and has not been taken yet."""
        data = b"".join(self.chunks)
        self.chunks, self.unread = [], 0
        if self._connection.paused:
            self._connection.resume()
        return data

    async def body(self, max_bytes: int) -> bytes:
        """Raises TooLarge as soon as the size is known to be past `max_bytes`."""
        parts, size = [], 0
        while max(size, int(self.headers.get("content-length", 0))) <= max_bytes:
            parts.append(await self.read())
            if not parts[-1]:
                return b"".join(parts)
            size += len(parts[-1])
        raise TooLarge

    def release(self, *, linger: bool = False) -> None:
        """Keep the connection if the response is complete, or with `linger` soon will be. Otherwise hang up."""
        self.chunks = []
        connection = self._connection
        if connection.reusable and not connection.paused:
            connection.pool.keep(connection)
        elif linger and not (self.complete or connection.paused):
            connection.linger()
        else:
            connection.transport.abort()

    def distrust(self) -> None:
        """Never use this connection again: what comes next on it may belong to an earlier request."""
        self._connection.transport.abort()


class _PooledConnection(asyncio.Protocol):
    """One connection to a server, with one request at a time. The methods named `on_` are the parser's callbacks."""

    def __init__(self, pool: "_Pool") -> None:
        self.pool = pool
        self._parser = httptools.HttpResponseParser(self)
        self._response: Response | None = None
        """The response that is due, from when its request is written until it is complete."""
        self._waiter: asyncio.Future[None] | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._failure: str | None = None
        self._fields: list[tuple[bytes, bytes]] = []
        self._field_reader = FieldReader(_last_or_each_cookie)
        self._head_bytes = 0
        self.reusable = self.paused = False
        self._idle_seconds = IDLE_SECONDS
        self.expires = 0.0

    def send(self, request: bytes) -> Response:
        """Send `request`. The response is filled in as it arrives."""
        response, self._head_bytes, self.reusable = Response(self), 0, False

        def write() -> None:  # a closure, since asyncio would log a callback's arguments
            if not self.transport.is_closing():
                self._response = response
                self.transport.write(request)

        # The requests of one turn of the loop leave together: waking an idle server for each costs a tenth of a call.
        self.pool.loop.call_soon(write)
        return response

    def more(self) -> asyncio.Future[None]:
        """Completes when more has arrived. Raises BrokenOff if nothing more will."""
        if self._failure:
            raise BrokenOff(f"broke off the exchange: {self._failure}")
        self._waiter = self.pool.loop.create_future()
        return self._waiter

    def resume(self) -> None:
        self.paused = False
        if not self.transport.is_closing():
            self.transport.resume_reading()

    def linger(self) -> None:
        """Drop the rest of the response, and go back to the pool if it ends soon."""
        self._linger = self.pool.loop.call_later(LINGER_SECONDS, self.transport.abort)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def connection_lost(self, error: Exception | None) -> None:
        response, self._response = self._response, None
        if response and response.status and not (error or self._failure):
            # A body with no stated length ends with its connection.
            response.complete = response.headers.keys().isdisjoint(("content-length", "transfer-encoding"))
        self._fail(describe(error) if error else "the connection was closed")
        del self._parser  # it refers back to us, and the cycle would wait for the collector

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self._fail("the response is not valid HTTP")
        if self._response and not self._response.status:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                self._fail(f"the headers are past the limit of {MAX_HEAD_BYTES} bytes")
        elif self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def on_message_begin(self) -> None:
        if self._response is None:
            raise httptools.HttpParserError  # nobody asked, and the next caller must not take it for its own

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._response and not self._response.status:
            self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        assert self._response
        self._response.headers, self._fields = self._field_reader.headers(self._fields), []
        if (status := self._parser.get_status_code()) >= 200:
            self._response.status = status
        if (hint := self._response.headers.get("keep-alive")) and (timeout := _KEEP_ALIVE_TIMEOUT.search(hint)):
            seconds = min(int(timeout[1]), MAX_IDLE_SECONDS)
            self._idle_seconds = max(seconds - IDLE_MARGIN_SECONDS, seconds / 2)

    def on_body(self, chunk: bytes) -> None:
        if self._response and self._linger is None:
            self._response.chunks.append(chunk)
            self._response.unread += len(chunk)
            if self._response.unread > MAX_UNREAD_BYTES and not self.paused:
                self.paused = True
                self.transport.pause_reading()

    def on_message_complete(self) -> None:
        if self._response and self._response.status:
            response, self._response = self._response, None
            response.complete = True
            self.expires = time.monotonic() + self._idle_seconds
            # A server may answer before it has read the whole request, and the rest would be taken for the next.
            self.reusable = self._parser.should_keep_alive() and not self.transport.get_write_buffer_size()
            if self._linger:
                self._linger.cancel()
                self._linger = None
                response.release()

    def _fail(self, cause: str) -> None:
        self._failure, self.reusable = self._failure or cause, False
        self.transport.abort()
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)


class _Pool:
    """The idle connections to one origin. The latest is used first, so that those not needed expire."""

    def __init__(self, origin: Origin) -> None:
        self.origin, self.loop = origin, asyncio.get_running_loop()
        self._idle: list[_PooledConnection] = []
        self._sweeping = False

    def take(self) -> _PooledConnection | None:
        while self._idle:
            connection = self._idle.pop()
            if not connection.transport.is_closing() and time.monotonic() < connection.expires:
                return connection
            connection.transport.close()
        return None

    async def connect(self) -> _PooledConnection:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                return await self.origin.connect(lambda: _PooledConnection(self))
        except (OSError, EOFError, ValueError, asyncio.LimitOverrunError) as error:
            cause = describe(error)
        raise ConnectionLost(f"cannot be reached: {cause}", never_ran=True)

    def keep(self, connection: _PooledConnection) -> None:
        self._idle.append(connection)
        if not self._sweeping:
            self._sweeping = True
            self.loop.call_later(IDLE_SECONDS, self._sweep)

    def close_idle(self, expiring_before: float = float("inf")) -> None:
        idle, self._idle = self._idle, []
        for connection in idle:
            if connection.expires < expiring_before:
                connection.transport.close()
            else:
                self._idle.append(connection)

    def _sweep(self) -> None:
        self.close_idle(time.monotonic())
        self._sweeping = bool(self._idle)
        if self._sweeping:
            self.loop.call_later(IDLE_SECONDS, self._sweep)


class Endpoint:
    """One URL, ready for requests. It uses the connections of `beside` if that has the same origin."""

    def __init__(self, url: str, beside: "Endpoint | None" = None) -> None:
        try:
            origin = Origin.of(parts := urlsplit(url))
        except ValueError:
            raise TransportError(
                "cannot be reached: the address of the server, or of its proxy, is not valid"
            ) from None
        self.url, self.origin = url, origin
        self._pool: _Pool = beside._pool if beside and beside._pool.origin == origin else _Pool(origin)
        self._target = quote((parts.path or "/") + (f"?{parts.query}" if parts.query else ""), safe="%/?!$&'()*+,;=:@")
        self._headers = {"host": origin.authority, "user-agent": "mcp-secure-params", "accept-encoding": "identity"}
        self._headers |= basic_credentials("authorization", parts)
        if origin.proxy and not origin.secure:
            self._target = f"http://{origin.authority}{self._target}"
            self._headers |= basic_credentials("proxy-authorization", origin.proxy)
        self._last_headers: dict[str, str] | None = None
        self._last_lines = ""

    async def fetch(self, verb: str, headers: Mapping[str, str], body: bytes | bytearray = b"") -> Response:
        """The response, once its headers are here. It must be released. The names of `headers` are in lower case."""
        if headers != self._last_headers:  # calls of one tool have the same, and writing them out takes a while
            self._last_lines, self._last_headers = _header_lines({**self._headers, **headers}), dict(headers)
        head = f"{verb} {self._target} HTTP/1.1\r\n{self._last_lines}\r\ncontent-length: {len(body)}\r\n\r\n"
        connection = self._pool.take() or await self._pool.connect()
        response = connection.send(head.encode() + body)
        try:
            while not response.status:
                await connection.more()
        except BaseException:
            connection.transport.abort()
            raise
        return response

    def close(self) -> None:
        """Close the idle connections."""
        self._pool.close_idle()


def _last_or_each_cookie(name: str, earlier: str, later: str) -> str:
    return f"{earlier}\n{later}" if name == "set-cookie" else later


def _header_lines(headers: dict[str, str]) -> str:
    headers.pop("content-length", None)
    lines = "\r\n".join(map(": ".join, headers.items()))
    if not (lines.isascii() and lines.count("\n") == lines.count("\r") == len(headers) - 1):
        raise TransportError("cannot be sent a header that is not one line of ASCII")
    return lines
