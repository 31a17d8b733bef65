"""The spellings in which a value comes back: as it is, escaped, or in Base64 or hex.

Encoders agree to leave letters, digits and `_.-` as they are, and on little else: each escapes its own set of the other
characters. So a `Spelling` does not list what encoders make of a text. It lets each character stand in any of its
forms, such as `+`, `%2B`, `\\u002b` and `&#43;`.

Following a text character by character is slow. A search therefore looks natively for a short stretch of the spelling,
its anchor, and follows the text only from there.
"""

import json
import re
import string
from binascii import b2a_base64, hexlify
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from html.entities import codepoint2name
from itertools import product
from typing import Any, NamedTuple
from urllib.parse import quote

from mcp_secure_params.core.credentials import is_ordinary

# Shorter text turns up inside other words by chance, so it counts only as a whole word.
MIN_INSIDE_WORD = 8
# A shorter anchor is found too often. A longer one is no rarer, and two must fit into one line of wrapped Base64.
MIN_ANCHOR, MAX_ANCHOR = 4, 24
# Comparing this many characters natively takes about as long as following one.
CHARACTERS_PER_STEP = 1024

_PLAIN = string.ascii_letters + string.digits + "_.-"
_PLAIN_BYTES = _PLAIN.encode()
_OTHERS_TO_SPACES = bytes(byte if byte in _PLAIN_BYTES else ord(" ") for byte in range(256))
_PLAIN_RUN = re.compile(rf"[A-Za-z0-9_.-]{{{MIN_ANCHOR},{MAX_ANCHOR}}}")
_AROUND_ONE_OTHER = re.compile(rf"(?=([A-Za-z0-9_.-]{{0,{MIN_ANCHOR}}}.[A-Za-z0-9_.-]{{0,{MIN_ANCHOR}}}))", re.DOTALL)
_LINE_BREAKS = ("\n", "\r\n", "\\n", "\\r\\n", "\\\\n", "%0A", "%0D%0A")
_SPECIAL_FORMS = {
    " ": ("+",),
    "'": ("&apos;", "''", "'\\''", "'\"'\"'"),  # XML, SQL, and two shells' ways
    '"': ('""',),  # CSV
    "\n": ("\r\n", "\\r\\n"),
}
_BLOB = b'"blob"'
_URL_SAFE = {"+": "-", "/": "_"}


def texts_in(value: Any) -> Iterator[str]:
    """The strings and numbers in a JSON value. Blanks, booleans and null tell nothing, so they are left out."""
    pending = [value]
    for each in pending:
        if isinstance(each, str):
            if each.strip():
                yield each
        elif isinstance(each, (list, tuple)):
            pending += each
        elif isinstance(each, dict):
            pending += each.values()
        elif isinstance(each, (int, float, Decimal)) and not isinstance(each, bool):
            yield str(each)


class Anchor(NamedTuple):
    """A text to search for: the characters of a spelling from `start` to `end`, in one of their forms."""

    needle: str
    start: int
    end: int


class Spelling:
    """A value, or its Base64 or hex, with each character in any of its forms."""

    __slots__ = ("_is_base64", "ordinary", "text", "whole_word")

    def __init__(self, text: str, value: str, *, is_base64: bool = False, whole_word: bool = False) -> None:
        self.text, self._is_base64 = text, is_base64
        self.whole_word = whole_word or len(value) < MIN_INSIDE_WORD
        self.ordinary = is_ordinary(value) and (len(value) < MIN_INSIDE_WORD or text == value)
        """Whether it may turn up by chance."""

    def anchors(self, crowded: Mapping[str, int]) -> Iterator[Anchor]:
        """A text that holds this spelling holds one of these. `crowded` counts the stretches that are best avoided."""
        for low, high in self._regions():
            # Most tokens end in a full stretch of plain characters, and no better one need be sought.
            last = _PLAIN_RUN.fullmatch(self.text, max(low, high - MAX_ANCHOR), high)
            if last and last[0] not in crowded:
                yield Anchor(last[0], *last.span())
                continue
            start, end = self._best_stretch(low, high, crowded)
            for forms in product(*map(self._forms, self.text[start:end])):
                yield Anchor("".join(forms), start, end)

    def stretches(self) -> set[str]:
        """The stretches from which its anchor is chosen."""
        return set() if self._is_base64 else {self.text[-MAX_ANCHOR:], *_PLAIN_RUN.findall(self.text)}

    def around(self, anchor: Anchor, text: str, at: int, most_steps: int) -> tuple[tuple[int, int] | None, int]:
        """Its place in `text`, if it is there with `anchor` at `at`, and the steps taken. Stops past `most_steps`."""
        own, start, compared = self.text, at - anchor.start, 1 + len(self.text) // CHARACTERS_PER_STEP
        # Most often it stands there as it is. At an edge, or in a short value, & may be only the start of &amp;.
        is_unambiguous = len(own) >= MIN_INSIDE_WORD and own[0] in _PLAIN and own[-1] in _PLAIN
        if is_unambiguous and start >= 0 and text.startswith(own, start):
            return (start, start + len(own)), compared
        ends, steps = {at + len(anchor.needle)}, compared
        for index in range(anchor.end, len(own)):
            if self._is_base64:
                ends = _after(_LINE_BREAKS, text, ends) | ends
            ends, steps = _after(self._forms(own[index]), text, ends), steps + len(ends)
            if not ends or steps > most_steps:
                return None, steps
        starts = {at}
        for index in reversed(range(anchor.start)):
            if self._is_base64:
                starts = _before(_LINE_BREAKS, text, starts) | starts
            starts, steps = _before(self._forms(own[index]), text, starts), steps + len(starts)
            if not starts or steps > most_steps:
                return None, steps
        return (min(starts), max(ends)), steps

    def _forms(self, char: str) -> tuple[str, ...]:
        return (*_forms(char), _URL_SAFE[char]) if self._is_base64 and char in _URL_SAFE else _forms(char)

    def _regions(self) -> list[tuple[int, int]]:
        """The parts that get an anchor each. A line break in Base64 spoils at most one of two neighbours."""
        size = len(self.text)
        if not self._is_base64 or self.whole_word:
            return [(0, size)]
        half = min(size // 2, MAX_ANCHOR)
        return [(size - 2 * half, size - half), (size - half, size)]  # tokens start alike, and end differently

    def _best_stretch(self, low: int, high: int, crowded: Mapping[str, int]) -> tuple[int, int]:
        def badness(span: tuple[int, int]) -> tuple[int, int]:
            return crowded.get(self.text[span[0] : span[1]], 0), span[0] - span[1]

        plain = min((run.span() for run in _PLAIN_RUN.finditer(self.text, low, high)), key=badness, default=None)
        if plain and not badness(plain)[0]:
            return plain
        # This stretch has a needle for each form of its one character that is not plain.
        spans = (found.span(1) for found in _AROUND_ONE_OTHER.finditer(self.text, max(low, high - MAX_ANCHOR), high))
        return max(spans, key=lambda span: (span[1] - span[0], span[0]))


def spellings(value: str) -> list[Spelling]:
    """The usual spellings of `value`."""
    raw = value.encode(errors="surrogatepass")
    padded = b2a_base64(raw, newline=False).decode()
    # Without its padding, the Base64 of a few bytes is a word such as MQ.
    in_base64 = {padded.rstrip("=") if len(raw) >= MIN_ANCHOR else padded}
    found = [Spelling(value, value)]
    if len(value) >= MIN_INSIDE_WORD:
        in_base64.update(map(bytes.decode, inside_base64(raw)))
        found.append(Spelling(raw.hex(), value, whole_word=True))
    return found + [Spelling(text, value, is_base64=True) for text in in_base64]


def traces(value: str, wrapped: bool) -> list[bytes]:
    """Encoded JSON holds one of these if it holds any spelling of `value`. `wrapped`: it may have line breaks.

    They are runs of plain characters, which no encoder changes. Every call with a new secret pays for them.
    """
    raw = value.encode("utf-8", "surrogatepass")
    if len(value) < MIN_INSIDE_WORD:
        # A short value is not seen through longer Base64, so a blob must be decoded to tell.
        return [_longest_plain_run(raw), _longest_plain_run(b2a_base64(raw)), _BLOB]
    if wrapped:
        ends = [each[-2 * MAX_ANCHOR :] for each in inside_base64(raw)]
        found = [
            raw,
            hexlify(raw),
            *(each[: len(each) // 2] for each in ends),
            *(each[len(each) // 2 :] for each in ends),
        ]
    else:
        found = [raw, hexlify(raw), *inside_base64(raw)]
    if not raw.translate(None, _PLAIN_BYTES):
        return found  # as for most tokens, whose Base64 has no "+" or "/" either
    return [*map(_longest_plain_run, found), _BLOB]  # in a blob it may be escaped


def inside_base64(raw: bytes) -> tuple[bytes, bytes, bytes]:
    """What stands for `raw` in the Base64 of longer data, at each of three alignments."""
    # The characters at its edges depend on its neighbours, and are left out.
    size = len(raw)
    return (
        b2a_base64(raw)[: size * 4 // 3],
        b2a_base64(b"\0" + raw)[2 : (size + 1) * 4 // 3],
        b2a_base64(b"\0\0" + raw)[3 : (size + 2) * 4 // 3],
    )


def _longest_plain_run(text: bytes) -> bytes:
    """It may be empty, and is then found in everything."""
    return max(text.translate(_OTHERS_TO_SPACES).split(b" "), key=len)


def _after(forms: tuple[str, ...], text: str, places: set[int]) -> set[int]:
    """Where any of `forms` ends that starts at one of `places`. A backslash alone is also the start of two."""
    return {
        at + len(form) for at in places if text.startswith(forms, at) for form in forms if text.startswith(form, at)
    }


def _before(forms: tuple[str, ...], text: str, places: set[int]) -> set[int]:
    """Where any of `forms` starts that ends at one of `places`."""
    return {
        at - len(form) for at in places if text.endswith(forms, 0, at) for form in forms if text.endswith(form, 0, at)
    }


@lru_cache(maxsize=1024)
def _forms(char: str) -> tuple[str, ...]:
    """A character as it is, escaped, and escaped again by JSON, by `repr` or for a URL."""
    if char in _PLAIN:
        return (char,)
    once = {char, *_escapes(char)}
    in_json = {json.dumps(form, ensure_ascii=False)[1:-1] for form in once}
    in_gos_json = {form.replace("&", "\\u0026") for form in in_json}
    in_repr = {form.replace("\\", "\\\\").replace("'", "\\'") for form in once}
    in_url = {quote(form, safe="", errors="surrogatepass") for form in once}
    return tuple(once | in_json | in_gos_json | in_repr | in_url)


def _escapes(char: str) -> Iterator[str]:
    code, utf8 = ord(char), char.encode(errors="surrogatepass")
    utf16 = [int(unit, 16) for unit in char.encode("utf-16-be", errors="surrogatepass").hex(" ", 2).split()]
    for case in "xX":
        for prefix in ("%", "\\x"):
            yield "".join(f"{prefix}{byte:02{case}}" for byte in utf8)
            if code <= 0xFF:
                yield f"{prefix}{code:02{case}}"
        yield "".join(f"\\u{unit:04{case}}" for unit in utf16)
        yield f"&#x{code:{case}};"
    if code > 0xFF:
        yield "".join(f"%u{unit:04X}" for unit in utf16)  # JavaScript's escape()
    yield from (f"&#{code};", f"&#{code:03};", ascii(char)[1:-1], json.dumps(char)[1:-1], *_SPECIAL_FORMS.get(char, ()))
    if code in codepoint2name:
        yield f"&{codepoint2name[code]};"
    if char.isascii():
        yield "\\" + char
