"""Gives a node of a JSON file a new value, and leaves alone whatever text need not change, comments included."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from mcp_secure_params.cli.hosts import value_of
from mcp_secure_params.config.document import comments_in
from mcp_secure_params.core.notation.node import Node

Renamed = Mapping[tuple[str, ...], str]
"""The new name of each member that keeps its place, by the keys that led to it."""

_Edit = tuple[int, int, str]
_Span = tuple[int, int]


def edited_json(text: str, node: Node, value: Any, renamed: Renamed) -> str:
    pieces, done = [], 0
    for start, end, new in sorted(_Editor(text, node, renamed).edits(node, value, ()), key=lambda edit: edit[:2]):
        pieces += [text[done:start], new]
        done = end
    return "".join(pieces) + text[done:]


class _Editor:
    def __init__(self, text: str, root: Node, renamed: Renamed) -> None:
        self._text, self._renamed = text, renamed
        self._newline = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
        # A string that moves keeps its escapes.
        self._spellings = {str(node.value): text[node.start : node.end] for node in _strings(root)}

    def edits(self, node: Node, value: Any, path: tuple[str, ...]) -> Iterator[_Edit]:
        if isinstance(node.value, dict) and isinstance(value, dict):
            yield from self._object(node, node.value, value, path)
        elif isinstance(node.value, list) and isinstance(value, list):
            yield from self._list(node, node.value, value)
        elif value_of(node) != value:
            yield node.start, node.end, self._spell(value)

    def _object(
        self, node: Node, members: dict[str, tuple[Node, Node]], value: dict[str, Any], path: tuple[str, ...]
    ) -> Iterator[_Edit]:
        kept: dict[str, int] = {}
        for index, (old, (key, member)) in enumerate(members.items()):
            if (name := self._renamed.get((*path, old), old)) in value and name not in kept:
                kept[name] = index
                yield from self.edits(key, name, ())
                yield from self.edits(member, value[name], (*path, old))
        colon = ":" if any(key.end + 1 == member.start for key, member in members.values()) else ": "
        added: dict[int, list[str]] = {}
        after = -1
        for name, member in value.items():
            if name in kept:
                after = kept[name]
            else:
                added.setdefault(after, []).append(self._spell(name) + colon + self._spell(member))
        spans = [(key.start, member.end) for key, member in members.values()]
        yield from self._rearrange(node, spans, set(kept.values()), added)

    def _list(self, node: Node, items: list[Node], value: list[Any]) -> Iterator[_Edit]:
        if len(items) == len(value):
            for item, each in zip(items, value, strict=True):
                yield from self.edits(item, each, ())
            return
        old = value_of(node)
        tail = shared_start(old[::-1], value[::-1])
        head = shared_start(old[: len(old) - tail], value[: len(value) - tail])
        kept = {*range(head), *range(len(old) - tail, len(old))}
        added = [self._spell(each) for each in value[head : len(value) - tail]]
        spans = [(item.start, item.end) for item in items]
        yield from self._rearrange(node, spans, kept, {head - 1: added} if added else {})

    def _rearrange(
        self, node: Node, spans: list[_Span], kept: set[int], added: dict[int, list[str]]
    ) -> Iterator[_Edit]:
        """Remove the members that are not `kept`, and put those `added` after the one with that index, or first."""
        if not kept:
            start, end = (spans[0][0], spans[-1][1]) if spans else (node.start + 1, node.start + 1)
            if not added and "," in self._text[end : node.end]:
                end = node.end - 1  # it may be a trailing comma, which cannot stand alone
            yield start, end, self._comments(start, end) + ", ".join(added.get(-1, ()))
            return
        first = min(kept)
        start, end = spans[0][0], spans[first][0]
        yield start, end, self._comments(start, end) + "".join(f"{each},{self._gap(end)}" for each in added.get(-1, ()))
        for index, (start, end) in list(enumerate(spans))[first:]:
            if index in kept:
                yield end, end, "".join(f",{self._gap(start)}{each}" for each in added.get(index, ()))
            else:
                before = spans[index - 1][1]
                yield before, end, f" {comments}" if (comments := self._comments(before, end)) else ""

    def _gap(self, start: int) -> str:
        """What separates the member at `start` from its neighbours: a new line, if it has one of its own."""
        before = self._text[max(self._text.rfind(end, 0, start) for end in "\r\n") + 1 : start]
        return " " if before.strip() else self._newline + before

    def _comments(self, start: int, end: int) -> str:
        found = comments_in(self._text[start:end])
        indent = self._newline + self._gap(start).lstrip("\r\n")
        return "".join(each.rstrip() + (indent if each.startswith("//") else " ") for each in found)

    def _spell(self, value: Any) -> str:
        if isinstance(value, list):
            return f"[{', '.join(map(self._spell, value))}]"
        if isinstance(value, dict):
            return f"{{{', '.join(f'{self._spell(name)}: {self._spell(each)}' for name, each in value.items())}}}"
        if isinstance(value, str):
            return self._spellings.get(value) or json.dumps(value, ensure_ascii=not value.isprintable())
        return json.dumps(value)


def shared_start(one: list[Any], other: list[Any]) -> int:
    """How many items the two have in common at their start."""
    pairs = list(zip(one, other, strict=False))
    return next((index for index, (a, b) in enumerate(pairs) if a != b), len(pairs))


def _strings(node: Node) -> Iterator[Node]:
    if not isinstance(node.value, str):
        for member in node.value if isinstance(node.value, list) else node.members.values():
            yield from _strings(member)
    elif not node.plain:
        yield node
