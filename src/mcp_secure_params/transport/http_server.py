"""An HTTP listener whose answers are single messages or event streams."""

import asyncio
import os
import socket
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

from granian.constants import HTTPModes
from granian.http import HTTP1Settings
from granian.rsgi import RSGIProtocolClosed, RSGIProtocolError, RSGIReadError
from granian.server.embed.asyncio import Server

from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.messages import Message, TransportError, encode

# How long a client may take over its headers, over its body, and over reading one event.
HEADER_SECONDS, BODY_SECONDS, WRITE_SECONDS = 30, 30, 30
# Most requests are over sooner than this, and so never pay for being watched.
WATCH_AFTER_SECONDS = 0.05
# Gateways close a stream that stays silent for a minute or so.
KEEP_ALIVE_SECONDS = 15
# Each connection costs a descriptor and a few kilobytes.
MAX_CONNECTIONS = 16_384
# How long open connections may hold up a stop.
STOP_SECONDS = 1

Headers = Sequence[tuple[str, str]]

_JSON = [("content-type", "application/json")]
_EVENTS = [("content-type", "text/event-stream"), ("cache-control", "no-cache"), ("x-accel-buffering", "no")]
_GONE = (RSGIProtocolClosed, RSGIProtocolError, RSGIReadError, TimeoutError)


class Exchange:
    """One HTTP request and its response, which becomes an event stream once an event is sent."""

    __slots__ = (
        "_protocol",
        "_reading",
        "_stream",
        "_watcher",
        "abandoned",
        "cancel_when_abandoned",
        "headers",
        "path",
        "task",
        "verb",
    )

    def __init__(self, scope: Any, protocol: Any) -> None:
        self._protocol = protocol
        self._stream: Any = None
        self._reading = False
        self.task = cast(asyncio.Task[None], asyncio.current_task())
        self._watcher: asyncio.Task[None] | None = None
        self.verb: str = scope.method
        self.path: str = scope.path
        self.headers = _one_reading(scope.headers.items())
        """By lower-case name. A repeated header has its values joined, and so matches nothing that is expected."""
        self.abandoned = False
        """Whether the client went away or stopped reading."""
        self.cancel_when_abandoned = True

    async def body(self, max_bytes: int) -> bytes | bytearray:
        """Raises TooLarge as soon as the size is known to be past `max_bytes`."""
        self._reading = True
        try:
            if "transfer-encoding" not in self.headers:
                if int(self.headers.get("content-length", "0").partition(",")[0]) > max_bytes:
                    raise TooLarge
                whole: bytes = await self._protocol.read()
                return whole
            body = bytearray()
            async for chunk in self._protocol.reader():
                body += chunk
                if len(body) > max_bytes:
                    raise TooLarge
            return body
        except _GONE:
            raise asyncio.CancelledError from None
        finally:
            self._reading = False

    def respond(self, status: int, body: bytes = b"", headers: Headers = ()) -> None:
        if not self.abandoned:
            self._protocol.write_bytes(status, list(headers), body)

    async def answer(self, message: Message, status: int = 200, headers: Headers = ()) -> None:
        """End with `message`: as the last event if there were others, or else as a JSON body."""
        if self._stream:
            await self.send(message)
        elif not self.abandoned:
            self._protocol.write_bytes(status, [*_JSON, *headers], encode(message))

    async def send(self, message: Message) -> None:
        """Send an event. It waits for a slow client, and gives up one that has stopped reading."""
        await self._write(b"event: message\ndata: %b\n\n" % encode(message))

    async def open_stream(self) -> None:
        await self._write(b":\n\n")

    async def _write(self, data: bytes) -> None:
        if self.abandoned:
            return
        try:
            self._stream = self._stream or self._protocol.writer(200, _EVENTS)
            async with asyncio.timeout(WRITE_SECONDS):
                await self._stream.write_bytes(data)
        except _GONE:
            self.abandon()

    def abandon(self) -> None:
        """Treat the client as gone."""
        if not self.abandoned:
            self.abandoned = True
            if self.cancel_when_abandoned:
                self.task.cancel()

    def _start_watching(self) -> None:
        self._watcher = asyncio.create_task(self._watch())

    async def _watch(self) -> None:
        gone = asyncio.ensure_future(self._protocol.watch())
        try:
            waited = 0
            while not (await asyncio.wait([gone], timeout=KEEP_ALIVE_SECONDS))[0]:
                waited += KEEP_ALIVE_SECONDS
                if self._reading and waited >= BODY_SECONDS:
                    self.respond(408)
                    break
                if self._stream:
                    await self.open_stream()
            self.abandon()
        finally:
            gone.cancel()


def _one_reading(items: list[tuple[str, str]]) -> Mapping[str, str]:
    headers = dict(items)
    if len(headers) < len(items):
        headers = {}
        for name, value in items:
            headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


def check_address(host: str, port: int, *, shared: bool = False) -> str:
    """The IP address for `host`, if the port is free there. The listener itself would share a port that is taken."""
    try:
        family, _, _, _, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        socket.create_server(address[:2], family=family, reuse_port=shared).close()
    except OSError as error:
        cause = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise TransportError(f"cannot listen on {host} port {port}: {cause}") from None
    return str(address[0])


@asynccontextmanager
async def listening(
    handler: Callable[[Exchange], Awaitable[None]], ip: str, port: int
) -> AsyncIterator[Callable[[], None]]:
    """Serve HTTP while inside the block. It yields a function that stops new requests and lets the others finish."""
    call_later = asyncio.get_running_loop().call_later

    async def application(scope: Any, protocol: Any) -> None:
        exchange = Exchange(scope, protocol)
        timer = call_later(WATCH_AFTER_SECONDS, exchange._start_watching)
        try:
            await handler(exchange)
        finally:
            timer.cancel()
            exchange.abandoned = True  # nothing may be written once the handler has returned
            if exchange._watcher:
                exchange._watcher.cancel()

    server = Server(
        application,
        address=ip,
        port=port,
        http=HTTPModes.http1,
        http1_settings=HTTP1Settings(header_read_timeout=HEADER_SECONDS * 1000),
        websockets=False,
        backlog=socket.SOMAXCONN,
        backpressure=MAX_CONNECTIONS,
        log_enabled=False,
    )
    serving = asyncio.create_task(server.serve())
    # Two turns of the loop: one binds the socket, and the next starts the worker on it.
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    if serving.done():
        raise TransportError(f"cannot listen on {ip} port {port}: {serving.exception()}")
    try:
        yield server.stop
    finally:
        server.stop()  # type: ignore[no-untyped-call]
        with suppress(TimeoutError):
            await asyncio.wait_for(serving, STOP_SECONDS)
