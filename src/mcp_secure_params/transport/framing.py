"""Cuts a byte stream into lines, or into server-sent events, however the bytes arrive."""

import re
from dataclasses import dataclass

BYTE_ORDER_MARK = b"\xef\xbb\xbf"

# Enough of each end of an oversized message to find its id, which encoders put first or last.
_EDGE_BYTES = 200
# The memory that a line takes beside its bytes.
_LINE_BYTES = 48
_RETURN = ord("\r")
_ID = rb'"id"\s*:\s*(-?[0-9]{1,18}|"[^"\\]*")\s*'
_VERSION = rb'"jsonrpc"\s*:\s*"2\.0"\s*'
_ID_FIRST = re.compile(rb"\s*\{\s*(?:(?:" + _VERSION + rb'|"method"\s*:\s*"[^"\\]*"\s*),\s*)*' + _ID + rb",")
_ID_LAST = re.compile(rb",\s*" + _ID + rb"(?:,\s*" + _VERSION + rb")?\}\s*\Z")


@dataclass(frozen=True, slots=True)
class Oversized:
    """A line or an event past the limit, of which only the ends were kept."""

    head: bytes
    tail: bytes = b""

    @property
    def id(self) -> str | int | None:
        """The message's id, if it stands at either end."""
        found = _ID_FIRST.match(self.head) or _ID_LAST.search(self.tail)
        if not found:
            return None
        return found[1][1:-1].decode(errors="replace") if found[1].startswith(b'"') else int(found[1])

    @classmethod
    def of(cls, line: bytes) -> "Oversized":
        return cls(line[:_EDGE_BYTES], line[-_EDGE_BYTES:])


class Lines:
    """Splits at newlines. It holds at most `limit` bytes, and goes on with the next line after a longer one."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._pieces: list[bytes] = []
        self._size = 0

    @property
    def overflowing(self) -> bool:
        """Whether the line that has not ended yet is already past the limit."""
        return self._size > self._limit

    @property
    def held(self) -> int:
        """How many bytes of that line are kept."""
        return 0 if self.overflowing else self._size

    def give_up_line(self) -> None:
        """Treat the line that has not ended yet as past the limit."""
        self._size += self._limit
        self._keep_only_ends()

    def feed(self, data: bytes) -> list[bytes | Oversized]:
        *ended, rest = data.split(b"\n")
        lines: list[bytes | Oversized] = []
        for line in ended:
            size = self._size + len(line)
            if self._pieces:
                line = b"".join([*self._pieces, line])
                self._pieces, self._size = [], 0
            lines.append(line if size <= self._limit else Oversized.of(line))
        if rest:
            self._pieces.append(rest)
            self._size += len(rest)
            if self.overflowing:
                self._keep_only_ends()
        return lines

    def _keep_only_ends(self) -> None:
        held = b"".join(self._pieces)
        self._pieces = [held if len(held) <= 2 * _EDGE_BYTES else held[:_EDGE_BYTES] + held[-_EDGE_BYTES:]]


class TooLarge(Exception):
    """An event or a body is past the limit."""


class Events:
    """The data of each `message` event of a `text/event-stream`, by the rules of the HTML standard."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lines = Lines(limit + len("data: "))
        self._data: list[bytes] = []
        self._size = 0
        self._kind = b""
        self._after_return = False
        self._first_line = True
        self.last_id: str | None = None
        """The id of the last whole event. One that was cut short must be sent again."""
        self._id: str | None = None
        self.retry_seconds: float | None = None
        self.names_endpoint = False
        """Whether there was an `endpoint` event, with which a server of the old HTTP+SSE transport begins."""

    @property
    def held(self) -> int:
        """How many bytes are kept of the event that has not ended yet."""
        return self._size + self._lines.held + _LINE_BYTES * len(self._data)

    def feed(self, chunk: bytes) -> list[bytes]:
        if not chunk:
            return []
        # A line ends at CR, LF or CRLF, and a chunk may end between the two.
        skip_newline, self._after_return = self._after_return, chunk.endswith(b"\r")
        if skip_newline:
            chunk = chunk.removeprefix(b"\n")
        if _RETURN in chunk:
            chunk = chunk.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        events = []
        for line in self._lines.feed(chunk):
            if isinstance(line, Oversized):
                raise TooLarge
            if self._first_line:
                line, self._first_line = line.removeprefix(BYTE_ORDER_MARK), False
            if line:
                self._take_field(line)
                continue
            if self._kind in (b"", b"message") and (data := b"\n".join(self._data)):
                events.append(data)
            self.names_endpoint |= self._kind == b"endpoint"
            self._data, self._size, self._kind, self.last_id = [], 0, b"", self._id
        if self._lines.overflowing:
            raise TooLarge
        return events

    def _take_field(self, line: bytes) -> None:
        if line.startswith(b"data: "):  # which may be large, and is copied only once this way
            name, value = b"data", line[len(b"data: ") :]
        else:
            name, _, value = line.partition(b":")
            value = value.removeprefix(b" ")
        if name == b"data":
            self._size += len(value) + bool(self._data)
            self._data.append(value)
            if self._size > self._limit:
                raise TooLarge
        elif name == b"event":
            self._kind = value
        elif name == b"id" and b"\0" not in value:
            self._id = value.decode(errors="replace")
        elif name == b"retry" and value.isdigit() and len(value) < 10:
            self.retry_seconds = int(value) / 1000
