"""One HTTP request and its response, which is a single body or else an event stream."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import TYPE_CHECKING

from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.messages import Message, encode

if TYPE_CHECKING:
    from mcp_secure_params.transport.http_server import Client

# This much of a body is read before the handler has asked for it, so a stranger cannot fill our memory.
UNASKED_BYTES = 64 * 1024
# A client that is this far behind on its events is given up. Waiting for it would hold up others who share its server.
MAX_UNREAD_BYTES = 4 * 1024 * 1024

Headers = Sequence[tuple[str, str]]

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}
_JSON = b"content-type: application/json\r\n"
_EVENTS = b"content-type: text/event-stream\r\ncache-control: no-cache\r\nx-accel-buffering: no\r\n"


class Exchange:
    # What most requests never set is on the class, since this is made for every call.
    abandoned = False
    """Whether nothing more can be sent: the response is complete, or the client went away or stopped reading."""
    cancel_when_abandoned = True
    """Whether a client that goes away cancels the handler."""
    streaming = False
    arrived = False
    """Whether the whole request is here."""
    extra_headers: Headers = ()
    """Headers for whatever response is sent, be it a body or a stream."""
    task: asyncio.Task[None]
    _size = 0
    _max_bytes: int | None = None
    _arrival: asyncio.Future[None] | None = None

    def __init__(self, client: "Client", verb: str, path: str, headers: dict[str, str]) -> None:
        self._client, self.verb, self.path = client, verb, path
        self.headers = headers
        """By lower-case name. A repeated header has its values joined, and so matches nothing that is expected."""
        self._chunks: list[bytes] = []

    async def body(self, max_bytes: int) -> bytes:
        """Raises TooLarge as soon as the size is known to be past `max_bytes`."""
        self._max_bytes = max_bytes
        if not self.arrived and self._size <= max_bytes:
            if int(self.headers.get("content-length", 0)) > max_bytes:
                raise TooLarge
            if self.headers.get("expect", "").lower() == "100-continue":
                self._client.write(_STATUS_LINES[100] + b"\r\n")
            self._arrival = asyncio.get_running_loop().create_future()
            self._client.regulate()
            await self._arrival
        if self._size > max_bytes:
            raise TooLarge
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    def respond(self, status: int, body: bytes = b"", headers: Headers = ()) -> None:
        self._respond(status, _lines(headers), body)

    async def answer(self, message: Message, status: int = 200, headers: Headers = ()) -> None:
        """End with `message`: as the last event if there were others, or else as a JSON body."""
        if self.streaming:
            await self.send(message)
            self.finish()
        else:
            self._respond(status, _JSON + _lines(headers) if headers else _JSON, encode(message))

    async def send(self, message: Message) -> None:
        """Send an event. It never waits."""
        self._stream(b"event: message\ndata: %b\n\n" % encode(message))

    def keep_open(self) -> None:
        """Send a comment, which begins the stream or shows that it is alive."""
        self._stream(b":\n\n")

    def finish(self) -> None:
        """Complete the response, whatever the handler has left undone."""
        if not self.streaming:
            self.respond(500)
        elif not self.abandoned:
            self.abandoned = True
            self._client.end(b"0\r\n\r\n" if self._client.takes_chunks else b"")

    def abandon(self) -> None:
        """Hang up."""
        if not self.abandoned:
            self.abandoned = True
            self._client.hang_up()
            if self.cancel_when_abandoned or not self.arrived:
                self.task.cancel()

    @property
    def full(self) -> bool:
        """Whether to read no more of the body until the handler asks for it."""
        return self._max_bytes is None and self._size > UNASKED_BYTES and not (self.arrived or self.abandoned)

    def take(self, chunk: bytes) -> None:
        self._size += len(chunk)
        if self._max_bytes is not None and self._size > self._max_bytes:
            self._wake()
        elif not self.abandoned:
            self._chunks.append(chunk)
            if self._size > UNASKED_BYTES:
                self._client.regulate()

    def complete(self) -> None:
        self.arrived = True
        if self._arrival:
            self._wake()

    def _wake(self) -> None:
        if self._arrival and not self._arrival.done():
            self._arrival.set_result(None)

    def _common_headers(self) -> bytes:
        own = self._client.own_headers()
        return own + _lines(self.extra_headers) if self.extra_headers else own

    def _respond(self, status: int, headers: bytes, body: bytes) -> None:
        if not (self.abandoned or self.streaming):
            self.abandoned = True
            parts = (_STATUS_LINES[status], self._common_headers(), headers, len(body))
            self._client.end(b"%b%b%bcontent-length: %d\r\n\r\n" % parts + (b"" if self.verb == "HEAD" else body))

    def _stream(self, data: bytes) -> None:
        client = self._client
        if not self.abandoned and client.unread > MAX_UNREAD_BYTES:
            self.abandon()
        if self.abandoned:
            return
        if client.takes_chunks:
            data = b"%x\r\n%b\r\n" % (len(data), data)
        if not self.streaming:
            self.streaming = True
            framing = b"transfer-encoding: chunked\r\n" if client.takes_chunks else b""
            data = b"%b%b%b%b\r\n%b" % (_STATUS_LINES[200], self._common_headers(), _EVENTS, framing, data)
        client.write(data)


def _lines(headers: Headers) -> bytes:
    if not all(name.isprintable() and value.isprintable() for name, value in headers):
        raise ValueError("a header must be one line")
    return "".join([f"{name}: {value}\r\n" for name, value in headers]).encode()
