"""Reads and writes large JSON a piece at a time.

msgspec keeps the interpreter's lock from the first byte to the last, so on a thread too one large message would stop
every other call for seconds. These generators give it only pieces that take milliseconds, and yield between them.

To read, a pattern finds a run of whole members of an array or an object, and msgspec decodes that run. A member that
is too large or too deep for a run is opened, and read in the same way. The patterns only say where to cut: each byte
still passes msgspec, or is punctuation that is checked here. To write, members are taken in batches, and a batch that
turns out to be large is taken one member at a time.
"""

import functools
import re
from collections.abc import Callable, Generator, Iterator
from itertools import islice
from operator import length_hint
from typing import Any

from mcp_secure_params.transport.messages import encode

# The slowest JSON, which is short decimals, takes about 10 ms to read at this size.
PIECE_BYTES = 32 * 1024
# The inside of a string is read and written much faster.
TEXT_PIECE_BYTES = 256 * 1024
# How deep the members of a run may be. The pattern grows with it, and real data is seldom deeper.
RUN_NESTING = 12
# How many members are tried together for writing.
BATCH = 128
# The memory that a decoded value takes, on average. A decimal takes twice this, and its point counts for that.
VALUE_BYTES = 64
# For one character past ASCII, Python may keep a whole string at two bytes a character, and for one emoji at four.
# Joining or masking a string copies it, so each of its bytes counts this much more.
WIDE_TEXT_BYTES, EMOJI_TEXT_BYTES = 3, 7

_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_SPACE = re.compile(rb"[ \t\r\n]{0,%d}" % TEXT_PIECE_BYTES)
_SCALAR = re.compile(rb"[-+.0-9a-zA-Z]*")
# The end of a piece of text that may be part of an escape, a surrogate pair or a character in UTF-8.
_UNFINISHED = re.compile(rb"(?:\\u[dD][89abAB]..)?(?:\\.{0,5}|[\xc0-\xff][\x80-\xbf]{0,3})?\Z", re.DOTALL)
_LONGEST_UNFINISHED = len(rb"\ud83d\ude00")
_NOT_VALUE_MARKS = bytes(set(range(256)) - set(b",[{."))

Reading = Generator[int, None, Any]
"""Yields the memory that each piece takes beyond its own bytes, and returns the value."""


def values_size(data: bytes) -> int:
    """About how much memory the values in `data` will take, beyond its own length."""
    size = VALUE_BYTES * len(data.translate(None, _NOT_VALUE_MARKS))
    return size if data.isascii() and b"\\u" not in data else size + WIDE_TEXT_BYTES * len(data)


class PieceReader:
    """Reads one JSON text. It raises ValueError if that is not valid, and RecursionError if it is too deep."""

    def __init__(self, data: bytes, parse: Callable[[bytes], Any]) -> None:
        self._data, self._parse = data, parse
        self._at = 0

    def read(self, max_nesting: int) -> Reading:
        value = yield from self._value(max_nesting)
        if (yield from self._peek()):
            raise ValueError("more follows the value")
        return value

    def _value(self, levels: int) -> Reading:
        first = yield from self._peek()
        if first in (b"[", b"{"):
            return (yield from self._container(first, levels - 1))
        if first == b'"':
            return (yield from self._string())
        scalar = _SCALAR.match(self._data, self._at, self._at + TEXT_PIECE_BYTES)
        assert scalar
        self._at = scalar.end()
        return self._parse(scalar[0])

    def _container(self, opener: bytes, levels: int) -> Reading:
        if levels < 0:
            raise RecursionError
        container: Any = [] if opener == b"[" else {}
        closer, add = (b"]", container.extend) if opener == b"[" else (b"}", container.update)
        self._at += 1
        if (yield from self._take(closer)):
            return container
        while True:
            while run := self._run(min(levels, RUN_NESTING)):
                yield values_size(run)
                if not (members := self._parse(opener + run[:-1] + closer)):
                    raise ValueError("a comma follows no member")
                add(members)
            yield 2 * VALUE_BYTES
            if opener == b"[":
                container.append((yield from self._value(levels)))
            else:
                key = yield from self._key()
                container[key] = yield from self._value(levels)
            if (yield from self._take(closer)):
                return container
            if not (yield from self._take(b",")):
                raise ValueError("a member has no end")

    def _run(self, levels: int) -> bytes:
        """As many whole members as fit in a piece, each with its comma."""
        run = _run_pattern(levels).match(self._data, self._at, self._at + PIECE_BYTES)
        assert run
        self._at = run.end()
        return run[0]

    def _key(self) -> Reading:
        if (yield from self._peek()) == b'"':
            key = yield from self._string()
            if (yield from self._take(b":")):
                return key
        raise ValueError("a member has no key")

    def _string(self) -> Reading:
        self._at = start = self._at + 1
        texts: list[str] = []
        size, ended = PIECE_BYTES // 8, False  # most strings are short, so the pieces start small
        widening = counted = 0
        while not ended:
            text, ended = self._string_piece(size)
            texts.append(text)
            size, widening = min(2 * size, TEXT_PIECE_BYTES), max(widening, _widening(text))
            due = widening * (self._at - start)
            yield due - counted
            counted = due
        return "".join(texts)

    def _string_piece(self, size: int) -> tuple[str, bool]:
        """The text in the next `size` bytes at most, and whether the string ends with it."""
        piece = self._data[self._at : self._at + size]
        # In this copy each quote is a real one, and each backslash begins an escape.
        plain = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in piece else piece
        end = plain.find(b'"')
        if ended := end >= 0:
            self._at += end + 1
        elif len(piece) == size and (unfinished := _UNFINISHED.search(plain, size - _LONGEST_UNFINISHED)):
            end = unfinished.start()
            self._at += end
        else:
            raise ValueError("a string has no end")
        return self._parse(b'"%b"' % piece[:end]), ended

    def _peek(self) -> Generator[int, None, bytes]:
        """The next byte that is not white space, which is empty at the end."""
        while (space := _SPACE.match(self._data, self._at)) and space.end() > self._at:
            self._at = space.end()
            yield 0
        return self._data[self._at : self._at + 1]

    def _take(self, mark: bytes) -> Generator[int, None, bool]:
        if found := (yield from self._peek()) == mark:
            self._at += 1
        return found


def _widening(text: str) -> int:
    if text.isascii():
        return 0
    has_emoji = len(text.encode("utf-16-le", "surrogatepass")) > 2 * len(text)
    return EMOJI_TEXT_BYTES if has_emoji else WIDE_TEXT_BYTES


@functools.cache
def _run_pattern(levels: int) -> re.Pattern[bytes]:
    nested = b""
    for _ in range(levels):
        nested = rb'|[\[{](?:[^"\[\]{}]++|%b%b)*+[\]}]' % (_STRING, nested)
    return re.compile(rb'(?:(?:[^"\[\]{},]++|%b%b)*+,)*+' % (_STRING, nested), re.DOTALL)


def write_pieces(value: Any) -> Iterator[bytes]:
    """The bytes of `encode(value)`."""
    if fits_a_piece(value):
        yield encode(value)
    elif isinstance(value, str):
        yield b'"'
        for start in range(0, len(value), TEXT_PIECE_BYTES):
            yield encode(value[start : start + TEXT_PIECE_BYTES])[1:-1]
        yield b'"'
    else:
        opener, closer = (b"{", b"}") if isinstance(value, dict) else (b"[", b"]")
        yield opener
        for index, member in enumerate(_members(value)):
            if index:
                yield b","
            yield from member
        yield closer


def _members(container: Any) -> Iterator[Iterator[bytes]]:
    """The pieces of each member, or of each batch of small ones, without the commas between them."""
    kind = dict if isinstance(container, dict) else list
    members = iter(container.items() if kind is dict else container)
    while batch := kind(islice(members, BATCH)):
        if fits_a_piece(batch):
            yield iter([encode(batch)[1:-1]])
        elif isinstance(batch, dict):
            yield from map(_pair, batch, batch.values())
        else:
            yield from map(write_pieces, batch)


def _pair(key: str, value: Any) -> Iterator[bytes]:
    yield from write_pieces(key)
    yield b":"
    yield from write_pieces(value)


def fits_a_piece(value: Any) -> bool:
    """Counts members and characters level by level, and stops as soon as there are too many."""
    level, room = [value], PIECE_BYTES
    while level:
        room -= sum(map(length_hint, level))
        if room < 0:
            return False
        parents, level = level, []
        for parent in parents:
            if type(parent) is list:
                level += parent
            elif type(parent) is dict:
                level += parent
                level += parent.values()
    return True
