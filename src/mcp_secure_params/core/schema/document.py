"""Reading a schema as its author wrote it: its dialect, its subschemas, and where its references lead."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any
from urllib.parse import unquote, urldefrag, urljoin

from mcp_secure_params.core.errors import SchemaError

Schema = dict[str, Any]
Subschema = Schema | bool

DIALECTS = {
    4: "http://json-schema.org/draft-04/schema#",
    6: "http://json-schema.org/draft-06/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2019: "https://json-schema.org/draft/2019-09/schema",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
DEFINITIONS = ("$defs", "definitions")
COMBINATORS = ("allOf", "anyOf", "oneOf")
# Keywords whose subschemas judge the instance itself, and those whose subschemas judge its parts.
IN_PLACE = frozenset({*COMBINATORS, "not", "if", "then", "else", "dependentSchemas", "dependencies"})
FOR_OTHER_KEYS = ("additionalProperties", "unevaluatedProperties")
FOR_ITEMS = ("prefixItems", "items", "additionalItems", "unevaluatedItems", "contains")
APPLICATORS = IN_PLACE | {"properties", "patternProperties", "propertyNames", *FOR_OTHER_KEYS, *FOR_ITEMS}
UNEVALUATED = frozenset({"unevaluatedProperties", "unevaluatedItems"})
_HOLDERS = APPLICATORS | {*DEFINITIONS, "contentSchema"}
_MAPS = frozenset({"properties", "patternProperties", "dependentSchemas", "dependencies", *DEFINITIONS})
# Stands for the unknown address of the document, so that relative identifiers resolve. It is never opened.
_BASE = "https://schema.invalid/"


def dialect_of(schema: Schema) -> int:
    """The key in `DIALECTS` that `$schema` names. MCP makes 2020-12 the default."""
    uri = schema.get("$schema", DIALECTS[2020])
    for draft, known in DIALECTS.items():
        if isinstance(uri, str) and uri.partition("://")[2].rstrip("#") == known.partition("://")[2].rstrip("#"):
            return draft
    raise SchemaError(f"the dialect {uri!r} is not supported; use JSON Schema 2020-12, 2019-09, or draft 4, 6 or 7")


def members(node: Schema, keyword: str) -> Schema:
    """The value of a keyword that holds a map; empty when it is absent or malformed."""
    value = node.get(keyword)
    return value if isinstance(value, dict) else {}


def subschemas(node: Schema, keywords: Container[str] = _HOLDERS) -> Iterator[Schema]:
    """The subschemas directly under those keywords, but for `true` and `false`."""
    for keyword, value in node.items():
        if keyword in keywords:
            if keyword in _MAPS:
                value = list(members(node, keyword).values())
            yield from (each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict))


def rebuilt(node: Schema, change: Callable[[Any], Any]) -> Schema:
    """A copy of a valid schema with `change` applied to each direct subschema."""

    def changed(keyword: str, value: Any) -> Any:
        if keyword not in _HOLDERS:
            return value
        if keyword in _MAPS:
            return {name: each if isinstance(each, list) else change(each) for name, each in value.items()}
        return [change(each) for each in value] if isinstance(value, list) else change(value)

    return {keyword: changed(keyword, value) for keyword, value in node.items()}


def reach(starts: Iterable[Any], onward: Callable[[Schema], Iterable[Any]]) -> Iterator[Schema]:
    """Each schema that `onward` leads to from `starts`, once, in document order and without recursion."""
    seen: set[int] = set()
    pending = list(starts)[::-1]
    while pending:
        node = pending.pop()
        if isinstance(node, dict) and id(node) not in seen:
            seen.add(id(node))
            yield node
            pending += reversed(list(onward(node)))


class Document:
    """A schema whose references can be followed. Nothing outside it is ever read."""

    def __init__(self, root: Schema) -> None:
        if not isinstance(root, dict):
            raise SchemaError("the schema is not a JSON object")
        self.root = root
        self._bases: dict[int, str] = {}
        self._resources: dict[str, Schema] = {}
        self._anchors: dict[tuple[str, str], Schema] = {}

    def targets(self, node: Schema) -> list[Subschema]:
        """What the references of `node` point to."""
        if node.keys().isdisjoint(REFERENCES):
            return []
        try:
            return [self._resolve(node, keyword) for keyword in REFERENCES if keyword in node]
        except SchemaError:
            raise
        except ValueError:
            raise SchemaError("a $ref or $id is not a URI") from None

    def below(self, node: Schema, keywords: Container[str]) -> list[Subschema]:
        """The subschemas of `node` under those keywords, and what it refers to."""
        return [*subschemas(node, keywords), *self.targets(node)]

    def in_place(self, *nodes: Any) -> Iterator[Schema]:
        """`nodes`, and every schema that judges the same instance as they do."""
        return reach(nodes, lambda node: self.below(node, IN_PLACE))

    def _resolve(self, node: Schema, keyword: str) -> Subschema:
        if not self._bases:
            self._index(self.root, _BASE)
        ref = node[keyword]
        if not isinstance(ref, str):
            raise SchemaError(f"a {keyword} is not a string")
        if keyword != "$ref" and len(self._resources) > 1:
            raise SchemaError(f"{keyword} among several schemas with an $id is not supported")
        uri, fragment = _locate(self._bases[id(node)], ref)
        if uri not in self._resources:
            raise SchemaError(f"the {keyword} {ref!r} points outside the schema, and is never fetched")
        if fragment and not fragment.startswith("/"):
            target: Any = self._anchors.get((uri, fragment))
        else:
            target = _follow(self._resources[uri], fragment)
        if not isinstance(target, dict | bool):
            raise SchemaError(f"the {keyword} {ref!r} points to no schema")
        if isinstance(target, dict):
            self._index(target, uri)  # It may lie under an unknown keyword, as in OpenAPI's `components`.
        return target

    def _index(self, start: Schema, base: str) -> None:
        identifier = "id" if "/draft-04/" in str(self.root.get("$schema")) else "$id"
        pending = [(start, base)]
        while pending:
            node, base = pending.pop()
            if id(node) in self._bases:
                continue
            anchors = [node.get("$anchor"), node.get("$dynamicAnchor")]
            if isinstance(node.get(identifier), str):
                base, anchor = _locate(base, node[identifier])
                anchors.append(anchor)
            self._bases[id(node)] = base
            self._resources.setdefault(base, node)
            self._anchors.update({(base, anchor): node for anchor in anchors if isinstance(anchor, str)})
            pending += [(each, base) for each in subschemas(node)]


def _locate(base: str, ref: str) -> tuple[str, str]:
    uri, fragment = (base, ref[1:]) if ref.startswith("#") else urldefrag(urljoin(base, ref))
    return uri, unquote(fragment)


def _follow(value: Any, pointer: str) -> Any:
    for token in pointer.split("/")[1:]:
        if isinstance(value, dict):
            value = value.get(token.replace("~1", "/").replace("~0", "~"))
        elif isinstance(value, list) and token.isdecimal() and int(token) < len(value):
            value = value[int(token)]
        else:
            return None
    return value
