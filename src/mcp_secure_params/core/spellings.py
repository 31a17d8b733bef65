"""The spellings in which a value comes back: as it is, escaped, URL-encoded, or inside Base64."""

import base64
import json
import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Any
from urllib.parse import quote, quote_plus

# Shorter text turns up inside other words by chance, so it counts only as a whole word.
MIN_INSIDE_WORD = 8

_UNRESERVED = re.compile(r"[A-Za-z0-9_.-]+")
_PERCENT = re.compile(r"%[0-9A-F]{2}")
_GO_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&"}
_URL_SAFE = str.maketrans("+/", "-_")


def texts_in(value: Any) -> Iterator[str]:
    """The strings and numbers in a JSON value. Blanks, booleans and null tell nothing, so they are left out."""
    if isinstance(value, str):
        if value.strip():
            yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts_in(item)
    elif isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        yield str(value)


def spellings(text: str) -> set[str]:
    """The usual spellings of `text`."""
    raw = text.encode(errors="surrogatepass")
    found = {text, *_in_base64(raw)}
    if not _UNRESERVED.fullmatch(text):
        found.update(_escaped(text), _url_encoded(raw))
        # Logs are read a line at a time, and a PEM key has many.
        found.update(line for line in map(str.strip, text.splitlines()) if len(line) >= MIN_INSIDE_WORD)
    return found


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
    found = [base64.b64encode(raw).decode().rstrip("=")]
    if len(raw) >= MIN_INSIDE_WORD:
        # Inside longer data it has one of three alignments, and the characters at its edges depend on its neighbours.
        for shift, start in enumerate((0, 2, 3)):
            found.append(base64.b64encode(bytes(shift) + raw).decode()[start : (shift + len(raw)) * 4 // 3])
    for encoded in found:
        yield encoded
        yield encoded.translate(_URL_SAFE)
