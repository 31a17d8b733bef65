"""Look-alike names. Parsers differ on case and separators, and the next hop must have one reading of what we send."""

import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal

# Long enough to recognise a name, short enough that a hostile one cannot flood a log.
MAX_QUOTED = 64


def fold(name: str) -> str:
    """The spelling that `name` shares with all its look-alikes."""
    if not name.isascii():
        # Go matches the Kelvin sign to "k", and Java matches both Turkish i's to "i".
        name = unicodedata.normalize("NFKC", name).upper().casefold().replace("\u0307", "")
    # C parsers stop at a NUL.
    return name.partition("\0")[0].strip().lower().replace("_", "").replace("-", "")


def quote(name: str) -> str:
    """A name from a peer, made safe for a message."""
    return repr(name if len(name) <= MAX_QUOTED else name[:MAX_QUOTED] + "...")


class ProtocolKeys:
    """The keys that the protocol defines for one object. Other keys may pass, unless they resemble one of these."""

    def __init__(self, keys: Iterable[str]) -> None:
        self._keys = frozenset(keys)
        self._by_fold = {fold(key): key for key in self._keys}

    def check(self, message: Mapping[str, Any]) -> None:
        if self._keys.issuperset(message):
            return
        for key in message.keys() - self._keys:
            if real := self._by_fold.get(fold(key)):
                raise Refusal(Reason.MALFORMED, f"The key {quote(key)} is a look-alike of the protocol's {real!r}")
