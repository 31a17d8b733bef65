"""One HTTP request and its response, which is a single body or else an event stream."""

import asyncio
from collections.abc import Sequence
from http import HTTPStatus
from typing import Protocol

from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.memory import UNCOUNTED_BYTES, Hold, OverBudget, RequestHold
from mcp_secure_params.transport.messages import Message, encode
from mcp_secure_params.transport.pacing import LARGE_BYTES, encode_paced

# This much of a body is read before the handler has asked for it, so a stranger cannot fill our memory.
UNASKED_BYTES = 64 * 1024
# A client that is this far behind on its events is given up. Waiting for it would hold up others who share its server.
MAX_UNREAD_BYTES = 4 * 1024 * 1024

Headers = Sequence[tuple[str, str]]

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}
_JSON = b"content-type: application/json\r\n"
_EVENTS = b"content-type: text/event-stream\r\ncache-control: no-cache\r\nx-accel-buffering: no\r\n"


class Socket(Protocol):
    """What an exchange needs of the connection that its request came on."""

    takes_chunks: bool
    backlog: Hold
    """Counts what the client has not read yet."""

    @property
    def unread(self) -> int: ...

    def own_headers(self) -> bytes: ...

    def write(self, data: bytes) -> None: ...

    def end(self, data: bytes) -> None: ...

    def regulate(self) -> None: ...

    def hang_up(self) -> None: ...


class Exchange:
    """One request, as its handler sees it: it reads the body, and gives one response or a stream of events."""

    # What most requests never set is on the class, since this is made for every call.
    abandoned = False
    """Whether nothing more can be sent: the response is complete, or the client went away or stopped reading."""
    cancel_when_abandoned = True
    """Whether a client that goes away cancels the handler."""
    streaming = False
    may_stream = False
    """Whether a response that is long in coming may be begun as a stream, so that gateways see signs of life."""
    extra_headers: Headers = ()
    """Headers for whatever response or stream is sent."""
    arrived = False
    """Whether the whole request is here."""
    task: asyncio.Task[None]
    _size = 0
    _max_bytes: int | None = None
    _no_room: str | None = None
    _arrival: asyncio.Future[None] | None = None

    def __init__(self, client: Socket, verb: str, path: str, headers: dict[str, str], hold: RequestHold) -> None:
        self._client, self.verb, self.path, self.hold = client, verb, path, hold
        self.headers = headers
        """By lower-case name. A repeated header has its values joined, and so matches nothing that is expected."""
        self._chunks: list[bytes] = []

    async def body(self, max_bytes: int) -> bytes:
        """Raises TooLarge as soon as the size is known to be past `max_bytes`, and OverBudget if it has no room."""
        self._max_bytes = max_bytes
        if not (self.arrived or self._no_room) and self._size <= max_bytes:
            if (length := int(self.headers.get("content-length", 0))) > max_bytes:
                raise TooLarge
            if length > UNCOUNTED_BYTES:
                self.hold.check(length - self._size)
            if self.headers.get("expect", "").lower() == "100-continue":
                self._client.write(_STATUS_LINES[100] + b"\r\n")
            self._arrival = asyncio.get_running_loop().create_future()
            self._client.regulate()
            await self._arrival
        if self._size > max_bytes:
            raise TooLarge
        if self._no_room:
            raise OverBudget(self._no_room)
        if self._size > UNCOUNTED_BYTES and self._size > self.hold.size:
            self.hold.grow(self._size - self.hold.size)
        chunks, self._chunks = self._chunks, []
        return b"".join(chunks)

    def respond(self, status: int, body: bytes = b"", headers: Headers = ()) -> None:
        self._respond(status, _lines(headers), body)

    async def answer(self, message: Message, status: int = 200, headers: Headers = ()) -> None:
        """End with `message`: as the last event if there were others, or else as a JSON body."""
        data = await encode_paced(message) if self.hold.size > LARGE_BYTES else encode(message)
        if self.streaming:
            self._stream(b"event: message\ndata: ", data, b"\n\n")
            self.finish()
        else:
            self._respond(status, _JSON + _lines(headers) if headers else _JSON, data)

    async def send(self, message: Message) -> None:
        """Send an event. It never waits for the client."""
        data = await encode_paced(message)
        try:
            if self._client.backlog.size:
                self._client.backlog.check(len(data))
        except OverBudget:
            self.abandon()
        self._stream(b"event: message\ndata: ", data, b"\n\n")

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
        elif not (self.abandoned or self._no_room):
            self._chunks.append(chunk)
            if self._size > UNASKED_BYTES:
                self._client.regulate()

    def refuse_body(self, error: OverBudget) -> None:
        """Keep no more of the body, and have `body` raise `error`."""
        self._no_room, self._chunks = str(error), []
        self.hold.close()
        self._wake()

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

    def _respond(self, status: int, headers: bytes, body: bytes | bytearray) -> None:
        if not (self.abandoned or self.streaming):
            self.abandoned = True
            self._chunks = []
            parts = (_STATUS_LINES[status], self._common_headers(), headers, len(body))
            self._client.end(b"%b%b%bcontent-length: %d\r\n\r\n" % parts + (b"" if self.verb == "HEAD" else body))

    def _stream(self, *parts: bytes | bytearray) -> None:
        client = self._client
        if not self.abandoned and client.unread > MAX_UNREAD_BYTES:
            self.abandon()
        if self.abandoned:
            return
        if client.takes_chunks:
            parts = (b"%x\r\n" % sum(map(len, parts)), *parts, b"\r\n")
        if not self.streaming:
            self.streaming = True
            framing = b"transfer-encoding: chunked\r\n" if client.takes_chunks else b""
            parts = (_STATUS_LINES[200], self._common_headers(), _EVENTS, framing, b"\r\n", *parts)
        client.write(b"".join(parts))


def _lines(headers: Headers) -> bytes:
    if not all(name.isprintable() and value.isprintable() for name, value in headers):
        raise ValueError("a header must be one line")
    return "".join([f"{name}: {value}\r\n" for name, value in headers]).encode()
