"""The base of the small records that every call makes."""

from collections.abc import Iterator
from typing import Any

import msgspec


class Record(msgspec.Struct, eq=False):
    """Like a dataclass, but made in a fifth of the time. It shows none of its fields, which may hold secure values."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}(...)"

    def __rich_repr__(self) -> Iterator[Any]:  # type: ignore[override]
        return iter(())
