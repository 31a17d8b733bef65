"""The spellings in which a value comes back: as it is, escaped, URL-encoded, or inside Base64."""

import json
import re
import string
from binascii import b2a_base64
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote, quote_plus

import msgspec

# Shorter text turns up inside other words by chance, so it counts only as a whole word.
MIN_INSIDE_WORD = 8

_UNRESERVED = (string.ascii_letters + string.digits + "_.-").encode()
_PERCENT = re.compile(r"%[0-9A-F]{2}")
_GO_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&"}
_URL_SAFE = str.maketrans("+/", "-_")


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


def spellings(text: str) -> set[str]:
    """The usual spellings of `text`."""
    raw = text.encode(errors="surrogatepass")
    found = {text, *_in_base64(raw)}
    if raw.translate(None, _UNRESERVED):
        found.update(_escaped(text), _url_encoded(raw))
        # Logs are read a line at a time, and a PEM key has many.
        found.update(line for line in map(str.strip, text.splitlines()) if len(line) >= MIN_INSIDE_WORD)
    return found


def traces(text: str) -> Iterable[bytes]:
    """Encoded JSON holds one of these if it holds any spelling of `text`."""
    raw = text.encode(errors="surrogatepass")
    if len(raw) >= MIN_INSIDE_WORD and not raw.translate(None, _UNRESERVED):
        # Most tokens: nothing in them is ever escaped, and their Base64 has no "+" or "/".
        return raw, *_inside_base64(raw)
    # A lone surrogate cannot be encoded, but then neither can a message that holds it, and that one is walked.
    found = [msgspec.json.encode(each.encode(errors="replace").decode())[1:-1] for each in spellings(text)]
    return found if len(text) >= MIN_INSIDE_WORD else [*found, b'"blob"']  # a short value is not seen through Base64


def _escaped(text: str) -> Iterator[str]:
    yield repr(text)[1:-1]
    for ascii_only in (True, False):
        escaped = json.dumps(text, ensure_ascii=ascii_only)[1:-1]
        yield from (escaped, json.dumps(escaped)[1:-1], escaped.replace("/", "\\/"), escaped.translate(_GO_ESCAPES))


def _url_encoded(raw: bytes) -> Iterator[str]:
    # The third is JavaScript's encodeURIComponent.
    for encoded in (quote(raw, safe=""), quote(raw), quote(raw, safe="!*'()"), quote_plus(raw)):
        yield encoded
        yield _PERCENT.sub(lambda escape: escape[0].lower(), encoded)


def _in_base64(raw: bytes) -> Iterator[str]:
    found = [b2a_base64(raw).rstrip(b"=\n"), *(_inside_base64(raw) if len(raw) >= MIN_INSIDE_WORD else ())]
    for encoded in map(bytes.decode, found):
        yield encoded
        yield encoded.translate(_URL_SAFE)


def _inside_base64(raw: bytes) -> tuple[bytes, bytes, bytes]:
    # Inside longer data it has one of three alignments, and the characters at its edges depend on its neighbours.
    size = len(raw)
    return (
        b2a_base64(raw)[: size * 4 // 3],
        b2a_base64(b"\0" + raw)[2 : (size + 1) * 4 // 3],
        b2a_base64(b"\0\0" + raw)[3 : (size + 2) * 4 // 3],
    )
