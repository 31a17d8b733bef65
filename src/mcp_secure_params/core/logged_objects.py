"""Masks the Python objects in a log record, and keeps their shape.

A formatter may print an object, or read its items and attributes. So an object that holds a value is replaced by a copy
of the same type with that value masked. If the copy would still print the value, masked text stands in for it. The
original belongs to the application, and is never changed.
"""

import copy
import dataclasses
import traceback
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from operator import is_
from types import ModuleType
from typing import Any

from mcp_secure_params.core.masking import MASK, Masker

# Attributes are followed through this many objects. From a request or a logger they lead to the whole program.
MAX_OBJECTS_DEEP = 3


def masked_object(value: Any, masker: Masker) -> Any:
    """`value` itself if it holds no secure value, or else a masked stand-in."""
    try:
        return _ObjectWalk(masker).masked(value, 0)
    except Exception:  # such as a repr that raises, or nesting without end; logging must not fail the call
        return MASK


class _ObjectWalk:
    def __init__(self, masker: Masker) -> None:
        self._masker = masker
        self._enclosing: set[int] = set()

    def masked(self, value: Any, depth: int) -> Any:
        if value is None or isinstance(value, bool | type | ModuleType) or id(value) in self._enclosing:
            return value
        if isinstance(value, str | int | float | Decimal | bytes | bytearray):
            return self._scalar(value)
        self._enclosing.add(id(value))
        masked = self._copy(value, depth)
        self._enclosing.remove(id(value))
        if masked is value and type(value) in (dict, list, tuple):
            return value  # it prints nothing but its items
        # A copy may print what was not followed, or lead back to the original.
        for printed in _printed(masked):
            if (text := self._masker.text(printed)) != printed:
                return text
        return masked

    def _scalar(self, value: Any) -> Any:
        if isinstance(value, bytes | bytearray):
            text = value.decode(errors="surrogateescape")
            masked = self._masker.text(text)
            return value if masked == text else masked.encode(errors="surrogateescape")
        masked = self._masker.text(value) if isinstance(value, str) else self._masker.error({"data": value})["data"]
        return value if masked == value or value != value else masked  # NaN is not equal to itself

    def _copy(self, value: Any, depth: int) -> Any:
        """A copy with masked contents, or `value` if they hold nothing to mask."""
        if isinstance(value, Mapping):
            flat = self._items([each for item in value.items() for each in item], depth)
            return value if flat is None else dict(zip(flat[::2], flat[1::2], strict=True))
        if isinstance(value, list | tuple | set | frozenset):
            items = self._items(list(value), depth)
            return value if items is None else getattr(value, "_make", type(value))(items)  # _make: a named tuple
        attributes = _attributes(value) if depth < MAX_OBJECTS_DEEP else {}
        items = self._items(list(attributes.values()), depth + 1)
        if items is None:
            return value
        with suppress(Exception):
            if (twin := copy.copy(value)) is not value:
                for name, item in zip(attributes, items, strict=True):
                    object.__setattr__(twin, name, item)  # the class may be frozen
                return twin
        return self._masker.text(repr(value))

    def _items(self, items: list[Any], depth: int) -> list[Any] | None:
        """`items` masked, or None if that changes none of them."""
        masked = [self.masked(item, depth) for item in items]
        return None if all(map(is_, masked, items)) else masked


def _attributes(value: Any) -> dict[str, Any]:
    """The public attributes of an object, which are what a JSON formatter would write."""
    names = [name for name in getattr(value, "__dict__", ()) if not name.startswith("_")]
    if dataclasses.is_dataclass(value):
        names += [field.name for field in dataclasses.fields(value)]
    if isinstance(value, BaseException):
        names.append("args")
    return {name: getattr(value, name) for name in names if hasattr(value, name)}


def _printed(value: Any) -> list[str]:
    texts = [str(value), repr(value)]
    # A traceback also shows the exception's causes.
    return [*texts, "".join(traceback.format_exception(value))] if isinstance(value, BaseException) else texts
