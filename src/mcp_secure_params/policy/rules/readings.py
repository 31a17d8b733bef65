"""What a server may make of a path after we have judged it. It may decode it, normalise it or trim it."""

import re
import unicodedata
from urllib.parse import unquote

# Linux's PATH_MAX. Object stores and code hosts allow less.
MAX_PATH = 4096
# A gateway, a framework and a handler may each decode a path once.
MAX_DECODINGS = 3

# Control characters, which parsers drop or stop at, and halves of surrogate pairs, which have no UTF-8.
CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\ud800-\udfff]")
# What JavaScript's `trim` or Python's `strip` removes.
SPACE = r"[\s\ufeff]"
# An escaped separator or control character, or a letter, digit, `-`, `.` or `_`, which no encoder needs to escape.
DISGUISE = re.compile(r"%(25)*([01][0-9a-f]|2[d-f]|3[0-9]|[46][1-9a-f]|[57][0-9a]|5[cf]|7f)", re.IGNORECASE)

# Overlong UTF-8 and IIS's `%u`, in which lax decoders find dots and slashes.
_LAX_ESCAPE = re.compile(r"%c[01]%|%e0%[89]|%f0%8|%u[0-9a-f]{4}", re.IGNORECASE)
# Windows drops dots and spaces from the end of a name, and Java's servers drop all from a `;`.
_PARENT = re.compile(r"(\A|[/\\])\.{2,}([/\\;?#]|\Z)")
_INVISIBLE = frozenset({"Cc", "Cf", "Zs", "Zl", "Zp"})


def decoded(path: str) -> str | None:
    """`path` once no percent-escape is left in it, or None if decoders would differ on that."""
    for _ in range(MAX_DECODINGS + 1):
        if _LAX_ESCAPE.search(path):
            return None
        if (plainer := unquote(path)) == path:
            return path
        path = plainer
    return None


def may_climb(path: str) -> bool:
    """Whether some server could read one of the segments of `path` as `..`."""
    if (plain := decoded(path)) is None:
        return True
    visible = "".join(character for character in plain if unicodedata.category(character) not in _INVISIBLE)
    return bool(_PARENT.search(unicodedata.normalize("NFKC", visible)))
