"""Text for a terminal, on which a peer's words must stay words."""

import re
import sys
from contextlib import suppress

PROGRAM = "mcp-secure-params"

# Controls other than tab and newline, the marks that reorder or hide text, and halves of surrogate pairs.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def plain(text: str, *, lines: bool = False) -> str:
    """`text` with whatever could drive a terminal written as an escape. It is one line, unless `lines`."""
    text = _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text if lines else text.replace("\n", "\\n")


def say(text: str) -> None:
    """One line of our own on stderr."""
    _write(f"{PROGRAM}: {plain(text)}\n")


def pass_on(text: str) -> None:
    """Lines of a server's log, on stderr."""
    _write(plain(_COLOUR.sub("", text), lines=True) + "\n")


def _write(text: str) -> None:
    with suppress(OSError):  # a host may close our stderr, and that must not fail a call
        sys.stderr.write(text)
        sys.stderr.flush()
