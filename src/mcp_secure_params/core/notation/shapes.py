"""The forms that a setting can take. Each both reads a node and describes itself, so file and schema cannot differ."""

import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.variables import expand
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.suggestions import near_names

T = TypeVar("T")
U = TypeVar("U")

DEFINITIONS: Json = {"variable": {"type": "string", "pattern": r"\$\{"}}
"""The schema's `$defs`."""

_VARIABLE = {"$ref": "#/$defs/variable"}
JSON_LITERAL = re.compile(r"true|false|null|-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
# What a drafted policy has where its user must give a value. No setting may hold it.
BLANK = "<FILL IN>"
FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


@dataclass(frozen=True)
class Shape(Generic[T]):
    """One form of setting: its JSON Schema, and the function that reads it from a node."""

    schema: Json
    read: Callable[[Node], T]

    def then(self, convert: Callable[[T, Node], U]) -> "Shape[U]":
        return Shape(self.schema, lambda node: convert(self.read(node), node))

    def about(self, description: str) -> "Shape[T]":
        return Shape({"description": description, **self.schema}, self.read)

    def named(self, name: str) -> "Shape[T]":
        """The same shape, which the schema spells out only once."""
        DEFINITIONS[name] = self.schema
        return Shape({"$ref": f"#/$defs/{name}"}, self.read)


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about a `word` that is not among `known`. It does not quote the word."""
    names = list(known)
    if near := near_names(word, names):
        return f"did you mean {near[0]!r}?"
    return f"expected one of: {', '.join(names)}"


def scalar(node: Node) -> str:
    """The text of `node` as it was typed, with any `${...}` still in it."""
    if not isinstance(node.value, str):
        found = "a list" if isinstance(node.value, list) else "a mapping"
        raise node.error(f"expected text, found {found}; put text that has punctuation in quotes")
    if node.empty:
        raise node.error("has no value; put text that is empty, is null, or starts with # or & in quotes")
    if BLANK in node.value:
        raise node.error(f"this blank of the draft is not filled in; replace {BLANK}, or remove the rules that use it")
    return node.value


def sound(text: str, node: Node) -> str:
    """`text`, if it can be written into a message, a path or a command."""
    if re.search("[\0\ud800-\udfff]", text):
        raise node.error("has a NUL character, or is not valid Unicode")
    return text


def _text(node: Node) -> str:
    return sound(expand(node, scalar(node)), node)


def _word(text: str, node: Node) -> str:
    if not text.strip():
        raise node.error("cannot be empty")
    return text.strip()


def _flag(node: Node) -> bool:
    if (flag := FLAGS.get(WORD.read(node).lower())) is None:
        raise node.error("expected true or false")
    return flag


def _count(node: Node) -> int:
    if not re.fullmatch(r"[0-9](_?[0-9]){0,17}", word := WORD.read(node).removesuffix(".0")) or not int(word):
        raise node.error("expected a whole number above 0, in digits and without a unit")
    return int(word)


def _seconds(node: Node) -> float:
    if not re.fullmatch(r"[0-9](_?[0-9]){0,9}(\.[0-9]+)?", word := WORD.read(node)) or not float(word):
        raise node.error("expected a number of seconds above 0, in digits and without a unit")
    return float(word)


def _path(word: str, node: Node) -> Path:
    # Not resolved: Kubernetes rotates a mounted file by pointing a link somewhere else.
    return node.file.absolute().parent / os.path.expanduser(word)


def json_text(node: Node) -> str:
    """The JSON that `node` spells. An unquoted number, `true`, `false` or `null` is that value; all else is text."""
    if isinstance(node.value, list):
        return f"[{','.join(map(json_text, node.items()))}]"
    if isinstance(node.value, dict):
        members = (f"{json.dumps(name, ensure_ascii=False)}:{json_text(value)}" for name, _, value in node.entries())
        return f"{{{','.join(members)}}}"
    if node.plain and JSON_LITERAL.fullmatch(node.value):
        return node.value
    return json.dumps(TEXT.read(node), ensure_ascii=False)


TEXT = Shape({"type": ["string", "number", "boolean"]}, _text).named("text")
WORD = TEXT.then(_word)
PATH = WORD.then(_path)
FLAG = Shape({"anyOf": [{"type": "boolean"}, {"enum": list(FLAGS)}, _VARIABLE]}, _flag).named("flag")
COUNT = Shape({"anyOf": [{"type": "integer", "minimum": 1}, _VARIABLE]}, _count).named("count")
SECONDS = Shape({"anyOf": [{"type": "number", "exclusiveMinimum": 0}, _VARIABLE]}, _seconds).named("seconds")
UNREAD: Shape[Node] = Shape({}, lambda node: node)


def choice(*words: str) -> Shape[str]:
    def read(node: Node) -> str:
        if (word := WORD.read(node)) not in words:
            raise node.error(f"unknown value; {nearest(word, words)}")
        return word

    return Shape({"anyOf": [{"enum": list(words)}, _VARIABLE]}, read)


def list_of(item: Shape[T]) -> Shape[tuple[T, ...]]:
    schema = {"anyOf": [{"type": ["array", "null"], "items": item.schema}, item.schema]}
    return Shape(schema, lambda node: tuple(map(item.read, node.items())))


def patterns_of(item: Shape[T]) -> Shape[tuple[T, ...]]:
    """A list of names or patterns.

    YAML reads `a, b`, and lines with a misplaced dash, as one item, which as a pattern would silently match nothing.
    """
    listed = list_of(item)

    def read(node: Node) -> tuple[T, ...]:
        if any(each.plain and re.search(r",|\s-", str(each.value)) for each in node.items()):
            raise node.error("write a list as [a, b], or as lines of `- a`; put an item with a comma or ` -` in quotes")
        return listed.read(node)

    return Shape(listed.schema, read)


WORDS = patterns_of(WORD).named("names")


def mapping_of(value: Shape[T], key: str = r".*\S.*", fault: str = "a name cannot be empty") -> Shape[dict[str, T]]:
    """Names of the user's own choosing, which must match the pattern `key`."""

    def read(node: Node) -> dict[str, T]:
        for name, place, _ in node.entries():
            if not re.fullmatch(key, name):
                raise place.error(fault)
        return {name: value.read(member) for name, _, member in node.entries()}

    schema = {"type": ["object", "null"], "additionalProperties": value.schema}
    return Shape(schema | {"propertyNames": {"pattern": f"^{key}$"}}, read)


def record(
    fields: Mapping[str, Shape[Any]],
    *,
    required: Collection[str] = (),
    ignored: Collection[str] = (),
    refused: Mapping[str, str] | None = None,
) -> Shape[Json]:
    """Fixed keys, of which the result has those that were given. A key that starts with `x-` is the user's own.

    `refused` has the advice for keys that other programs read and that it would be unsafe to ignore.
    """

    def read(node: Node) -> Json:
        given = {}
        for name, key, member in node.entries():
            if name in fields:
                given[name] = member
            elif name not in ignored and not name.startswith("x-"):
                raise key.error((refused or {}).get(name) or f"unknown key; {nearest(name, fields)}")
        for name in required:
            if name not in given:
                raise node.error(f"the key {name!r} is missing")
        return {name: fields[name].read(member) for name, member in given.items()}

    schema: Json = {
        "type": "object" if required else ["object", "null"],
        "properties": {name: shape.schema for name, shape in fields.items()}
        | {name: {"description": "Written by some hosts, and ignored."} for name in ignored},
        "patternProperties": {"^x-": {}},
        "additionalProperties": False,
    }
    return Shape(schema | {"required": list(required)} if required else schema, read)


def one_key(given: Json, names: Collection[str], node: Node) -> str:
    """The one of `names` that a record has."""
    found = [name for name in names if name in given]
    if len(found) != 1:
        raise node.error(f"has both {found[0]} and {found[1]}" if found else f"needs one of: {', '.join(names)}")
    return found[0]
