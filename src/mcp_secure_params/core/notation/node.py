"""Settings as a tree in which each node knows its place, so that a mistake can be reported where it stands."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from uuid import UUID

from mcp_secure_params.core.errors import SettingsError

# What a node counts for in the size of a document, so that very many empty ones are bounded too.
NODE_SIZE = 16
# The keys that a message may quote. Anything else in a key's place may be a mistyped `name: secret`.
SHOWN_KEY = re.compile(r"[\w$./@-]{1,64}")

# The file of a node that came from none. Its folder is the current one, so relative paths start there.
_NO_FILE = Path("-")


@dataclass(frozen=True, slots=True)
class Node:
    """A scalar, a list or a mapping, and where it was written. A scalar is the text that was typed."""

    value: "str | list[Node] | dict[str, tuple[Node, Node]]"
    """A mapping holds the node of each key beside that of its value."""
    file: Path
    line: int
    """0 for what was given as a flag or in Python."""
    column: int
    plain: bool = False
    """Whether it is a scalar without quotes."""
    size: int = NODE_SIZE
    depth: int = 0
    keys: str = ""
    """The keys that lead here."""
    start: int = 0
    end: int = 0
    """With `start`, where it is in the text of a JSON file."""

    @property
    def empty(self) -> bool:
        return self.plain and self.value in ("", "~", "null", "Null", "NULL")

    @property
    def members(self) -> dict[str, "Node"]:
        """The values of a mapping, and nothing for any other node."""
        return {name: value for name, (_, value) in self.value.items()} if isinstance(self.value, dict) else {}

    def error(self, cause: str) -> SettingsError:
        place = f"{self.file}:{self.line}:{self.column}" if self.line else ""
        return SettingsError(": ".join(filter(None, (place, self.keys, cause))))

    def items(self) -> Iterator["Node"]:
        """The members of a list. A lone scalar stands for a list of one."""
        if isinstance(self.value, dict):
            raise self.error("expected a list, found a mapping")
        if isinstance(self.value, list):
            yield from (replace(item, keys=f"{self.keys}[{index}]") for index, item in enumerate(self.value))
        elif not self.empty:
            yield self

    def entries(self) -> Iterator[tuple[str, "Node", "Node"]]:
        """The name, key and value of each member of a mapping."""
        if isinstance(self.value, list):
            raise self.error("expected `name: value` pairs, found a list")
        if isinstance(self.value, str):
            if self.empty:
                return
            raise self.error("expected `name: value` pairs, with a space after each colon, found text")
        for name, (key, value) in self.value.items():
            # In `{hunter2}`, what YAML takes for a key without a value may be a secret.
            bare = value.plain and not value.value and not name.replace("_", "").isalpha()
            shown = name if SHOWN_KEY.fullmatch(name) and not bare else "..."
            keys = f"{self.keys}.{shown}" if self.keys else shown
            yield name, replace(key, keys=keys), replace(value, keys=keys)


def node_of(given: object, keys: str = "") -> Node:
    """The node for settings that were given as Python data."""
    node = Node("", _NO_FILE, 0, 0, keys=keys)
    if isinstance(given, Mapping):
        members = {}
        for name, each in given.items():
            text = str(name.value if isinstance(name, Enum) else name)
            shown = text if SHOWN_KEY.fullmatch(text) else "..."
            members[text] = node_of(text), node_of(each, f"{keys}.{shown}" if keys else shown)
        return replace(node, value=members)
    if isinstance(given, list | tuple | Set):
        return replace(node, value=[node_of(each, f"{keys}[{index}]") for index, each in enumerate(given)])
    if isinstance(given, Enum):
        return node_of(given.value, keys)
    if isinstance(given, UUID):
        return replace(node, value=str(given))
    if isinstance(given, str | os.PathLike):
        return replace(node, value=os.fspath(given))
    if isinstance(given, bool | int | float | None):
        return replace(node, value=json.dumps(given), plain=True)
    raise node.error(f"expected text, numbers, lists and mappings, found a {type(given).__name__}")
