"""An HTTP/1.1 listener: llhttp's parser on the event loop, with one request at a time on each connection.

A server that runs in threads of its own costs more in handing each request over than all our checks together.

A connection parses what arrives. When the headers are complete it makes an `Exchange` and starts the handler on it,
in a task, and the body follows as the handler asks for it. One clock ticks each second for all connections, and ends
those that are slow, idle or not reading. To stop, the server first takes no more requests, and later waits for the
last responses to be read.
"""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import cast
from urllib.parse import unquote

import httptools

from mcp_secure_params.transport.fields import FieldReader
from mcp_secure_params.transport.http_exchange import Exchange
from mcp_secure_params.transport.memory import SERVING, UNCOUNTED_BYTES, Hold, OverBudget, RequestHold
from mcp_secure_params.transport.messages import TransportError

# How long a client may take over sending a request, and may leave what we send unread.
ARRIVAL_SECONDS, UNREAD_SECONDS = 30, 30
# Longer than load balancers keep an idle connection, so that they are the ones to close it.
IDLE_SECONDS = 75
# Gateways close a stream that stays silent for a minute or so.
KEEP_ALIVE_SECONDS = 15
# Room for a large token beside a sealed id.
MAX_HEAD_BYTES = 64 * 1024
# Each connection costs a descriptor and a few kilobytes.
MAX_CONNECTIONS = 16_384
# At a stop: how long an idle connection may still bring a request, and how long that request may take to arrive.
LAST_CALL_SECONDS, LAST_ARRIVAL_SECONDS = 0.1, 3.0
# How long the last handlers may take to write their responses.
FLUSH_SECONDS = 1.0
# How long after a stop began a response may still be read. Kubernetes kills a process after 30 seconds.
STOP_SECONDS = 25.0

_TEXT = [("content-type", "text/plain")]

Handler = Callable[[Exchange], Awaitable[None]]


class HttpServer:
    """A listening socket and its connections."""

    def __init__(self, handler: Handler) -> None:
        self.handler = handler
        self.loop = asyncio.get_running_loop()
        self.clients: set[_AcceptedConnection] = set()
        self.tasks: set[asyncio.Task[None]] = set()
        self.stopping = False
        self.now = 0
        """Whole seconds since the start. A clock that ticks for everyone costs less than a timer for each request."""
        self._tick()

    async def start(self, host: str, port: int, shared: bool) -> None:
        try:
            self._listener = await self.loop.create_server(
                lambda: _AcceptedConnection(self), host, port, backlog=socket.SOMAXCONN, reuse_port=shared or None
            )
        except OSError as error:
            raise _cannot_listen(host, port, error) from None

    async def stop_accepting(self) -> None:
        """Return once every request that there will be has reached the handler. Those go on."""
        self.stopping, self._stopped_at = True, time.monotonic()
        self._listener.close()
        deadline = time.monotonic() + LAST_ARRIVAL_SECONDS
        while self.clients:
            await asyncio.sleep(LAST_CALL_SECONDS)
            late = time.monotonic() > deadline
            for client in list(self.clients):
                if client.idle or (late and client.arriving):
                    client.close()
            if late or not any(client.arriving for client in self.clients):
                return

    async def close(self) -> None:
        if not self.stopping:
            await self.stop_accepting()
        self._ticker.cancel()
        written_by, read_by = time.monotonic() + FLUSH_SECONDS, self._stopped_at + STOP_SECONDS
        while self.clients:
            sending = any(client.sending for client in self.clients)
            if time.monotonic() > (max(read_by, written_by) if sending else written_by):
                break
            await asyncio.sleep(0.01)
        for client in list(self.clients):
            client.hang_up()

    def _tick(self) -> None:
        self.now += 1
        self.date = time.strftime("date: %a, %d %b %Y %H:%M:%S GMT\r\n", time.gmtime()).encode()
        self._ticker = self.loop.call_later(1, self._tick)
        for client in list(self.clients):
            client.check_times(self.now)


class _AcceptedConnection(asyncio.Protocol):
    """One connection from a client. The methods named `on_` are the parser's callbacks."""

    def __init__(self, server: HttpServer) -> None:
        self._server = server
        self._parser = httptools.HttpRequestParser(self)
        self._exchange: Exchange | None = None
        self._since = server.now
        """When the request began to arrive, or else when we last wrote."""
        self._blocked_since: int | None = None
        self._paused = False
        self._last = False
        """Whether the connection closes after this request."""
        self._fields: list[tuple[bytes, bytes]] = []
        self._field_reader = FieldReader(_joined)
        self._headers: dict[str, str] = {}
        self._hold = RequestHold()
        self.backlog = Hold()
        self._head_bytes = 0
        """How much has arrived since the request began, or since the last of its body."""
        self.arriving = False
        self.takes_chunks = True

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._server.clients.add(self)
        if len(self._server.clients) > MAX_CONNECTIONS:
            self._refuse(503, f"The server is past the limit of {MAX_CONNECTIONS} connections")

    def connection_lost(self, error: Exception | None) -> None:
        self._server.clients.discard(self)
        if self._exchange:
            self._exchange.abandon()
        self._exchange = None
        self.backlog.release()
        if self.arriving:
            self._hold.close()
        del self._parser  # it refers back to us, and the cycle would wait for the collector

    def data_received(self, data: bytes) -> None:
        if self._last and not self.arriving:
            return
        self._head_bytes += len(data)
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserUpgrade as upgrade:
            self._decline_upgrade(data[upgrade.args[0] :])
        except httptools.HttpParserError:
            if self.arriving or not self._last:
                self._refuse(400, "The request is not valid HTTP")
        else:
            if self.arriving:
                self._count_unfinished(len(data))

    def on_message_begin(self) -> None:
        if self._exchange:
            # A request sent before the last is answered is not served. Closing tells the client to send it again.
            self._last = True
            raise httptools.HttpParserError
        self._url, self._fields, self._hold = b"", [], RequestHold()
        self._since, self.arriving = self._server.now, True

    def on_url(self, part: bytes) -> None:
        self._url += part

    def on_header(self, name: bytes, value: bytes) -> None:
        # A trailer comes after the headers have been read, so it cannot add to what has been checked.
        self._fields.append((name, value))

    def on_headers_complete(self) -> None:
        parser, head_bytes = self._parser, self._head_bytes
        self._headers = self._field_reader.headers(self._fields)
        if head_bytes > MAX_HEAD_BYTES and self._head_size() > MAX_HEAD_BYTES:  # the first counts some body too
            self._refuse_head()
            raise httptools.HttpParserError
        self._head_bytes = 0
        if parser.should_upgrade():
            self._hold.release()
            return
        self.takes_chunks = parser.get_http_version() == "1.1"
        self._last = not (self.takes_chunks and parser.should_keep_alive())
        path = self._url.partition(b"?")[0].decode("latin-1")
        path = unquote(path) if "%" in path else path
        exchange = self._exchange = Exchange(self, parser.get_method().decode(), path, self._headers, self._hold)
        exchange.task = self._server.loop.create_task(self._serve(exchange))

    def on_body(self, chunk: bytes) -> None:
        self._head_bytes = 0
        if self._exchange:
            self._exchange.take(chunk)

    def on_message_complete(self) -> None:
        if exchange := self._exchange:
            self.arriving, self._head_bytes = False, 0
            exchange.complete()
            if exchange.abandoned:
                self._transport.close()
            elif self._paused:
                self.regulate()

    def pause_writing(self) -> None:
        self._blocked_since = self._server.now
        self.regulate()

    def resume_writing(self) -> None:
        self._blocked_since = None
        self.backlog.release()
        self.regulate()

    @property
    def unread(self) -> int:
        return self._transport.get_write_buffer_size()

    @property
    def idle(self) -> bool:
        return self._exchange is None and not self.arriving

    @property
    def sending(self) -> bool:
        """Whether a response is still being prepared from a reply in hand, or being read."""
        return bool(self.unread or (self._hold.size and not self.arriving))

    def own_headers(self) -> bytes:
        self._last = self._last or self.arriving or self._server.stopping
        return self._server.date + b"connection: close\r\n" if self._last else self._server.date

    def write(self, data: bytes) -> None:
        if not self._transport.is_closing():
            self._since = self._server.now
            self._transport.write(data)
            if self._blocked_since is not None:
                self.backlog.set_owner(self._hold.owner)
                self.backlog.resize(self.unread)

    def end(self, data: bytes) -> None:
        """Write the last of a response."""
        self.write(data)
        if self.arriving:
            self.regulate()  # the rest of the body is read and dropped, or the client might not see the response
        elif self._last or self._server.stopping:
            self._last = True
            self._transport.close()
        else:
            self._exchange = None

    def hang_up(self) -> None:
        self._transport.abort()

    def regulate(self) -> None:
        """Read only while the client reads too, and the handler wants more."""
        paused = self._blocked_since is not None or bool(self._exchange and self._exchange.full)
        if paused != self._paused and not self._transport.is_closing():
            self._paused = paused
            (self._transport.pause_reading if paused else self._transport.resume_reading)()

    def close(self) -> None:
        """Close once what has been written is sent."""
        self._transport.close()

    def check_times(self, now: int) -> None:
        waited = now - self._since
        if self._blocked_since is not None or self._transport.is_closing():
            if now - (self._blocked_since or self._since) > UNREAD_SECONDS:
                self.hang_up()
        elif self.arriving:
            if waited > ARRIVAL_SECONDS:
                self._refuse(408, f"The request did not arrive within {ARRIVAL_SECONDS} seconds")
        elif self._exchange is None:
            if waited > IDLE_SECONDS:
                self._transport.close()
        elif (self._exchange.streaming or self._exchange.may_stream) and waited >= KEEP_ALIVE_SECONDS:
            self._exchange.keep_open()

    async def _serve(self, exchange: Exchange) -> None:
        self._server.tasks.add(exchange.task)
        SERVING.set(exchange.hold)
        try:
            await self._server.handler(exchange)
        finally:
            self._server.tasks.discard(exchange.task)
            exchange.hold.close()
            if not exchange.abandoned:
                exchange.finish()

    def _count_unfinished(self, size: int) -> None:
        """Count `size` more bytes of a request that is still arriving."""
        if self._head_bytes > MAX_HEAD_BYTES:
            self._refuse_head()
        elif not self._hold.closed:
            try:
                if self._hold.size + size > UNCOUNTED_BYTES:
                    self._hold.check(size)
                self._hold.resize(self._hold.size + size)
            except OverBudget as error:
                self._refuse_for_now(error)

    def _head_size(self) -> int:
        return len(self._url) + sum(len(f"{name}: {value}\r\n") for name, value in self._headers.items())

    def _refuse_head(self) -> None:
        self._refuse(431, f"The headers are past the limit of {MAX_HEAD_BYTES} bytes")

    def _refuse_for_now(self, error: OverBudget) -> None:
        if self._exchange:
            self._exchange.refuse_body(error)
        else:
            self._refuse(503, str(error))

    def _decline_upgrade(self, rest: bytes) -> None:
        """Java offers HTTP/2 with each POST. The parser stops at that, so it reads the request again without."""
        verb, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if "upgrade" not in self._headers:
            self._refuse(405, "CONNECT is not supported")
            return
        headers = b"".join(b"%b: %b\r\n" % field for field in self._fields if field[0].lower() != b"upgrade")
        self._parser = httptools.HttpRequestParser(self)
        self.data_received(b"%b %b HTTP/%b\r\n%b\r\n%b" % (verb, self._url, version, headers, rest))

    def _refuse(self, status: int, text: str) -> None:
        exchange, self._last, self.arriving = self._exchange, True, False
        if exchange and not exchange.abandoned:
            exchange.task.cancel()
        (exchange or Exchange(self, "", "", {}, self._hold)).respond(status, f"{text}\n".encode(), _TEXT)
        self._hold.close()
        self._transport.close()


def _joined(name: str, earlier: str, later: str) -> str:
    return f"{earlier}, {later}"


def check_address(host: str, port: int) -> None:
    """Fail early if the port is taken. Workers would share it with whoever else asked to."""
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server(address[:2], family=family).close()
    except OSError as error:
        raise _cannot_listen(host, port, error) from None


def _cannot_listen(host: str, port: int, error: OSError) -> TransportError:
    cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
    return TransportError(f"cannot listen on {host} port {port}: {cause}")


@asynccontextmanager
async def listening(handler: Handler, host: str, port: int, *, shared: bool = False) -> AsyncIterator[HttpServer]:
    """Serve HTTP while inside the block. Processes that all pass `shared` may listen on one port."""
    server = HttpServer(handler)
    await server.start(host, port, shared)
    try:
        yield server
    finally:
        await server.close()
