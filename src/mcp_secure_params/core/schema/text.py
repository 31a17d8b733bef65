"""The value that text from a flag, a variable or a file means for a parameter."""

import json
from collections.abc import Iterable, Iterator
from decimal import Decimal
from typing import Any

from mcp_secure_params.core.schema.document import Schema, Subschema
from mcp_secure_params.core.schema.limits import flaw
from mcp_secure_params.core.schema.names import key_schemas
from mcp_secure_params.core.schema.normal import Normal

_KINDS: tuple[tuple[Any, str], ...] = ((str, "string"), (bool, "boolean"), (list, "array"), (dict, "object"))
# As in JSON Schema, but "number" stands for the fractions alone, so that no two overlap.
_ANY = frozenset({"string", "boolean", "array", "object", "null", "integer", "number"})


def from_text(text: str, schema: Schema, name: str) -> Any:
    """`text` itself where the top-level parameter `name` admits strings, else the JSON value that it spells.

    Text that spells no admitted type comes back unchanged, so that validation refuses it by name.
    """
    normal = Normal(schema)
    admitted = _Types(normal, text).admitted(normal.root, name)
    if "string" in admitted:
        return text
    word = text.strip().lower()
    try:
        value = json.loads(word if word in ("true", "false", "null") else text, parse_float=_number)
    except (ValueError, ArithmeticError, RecursionError):
        return text
    if flaw(value) or _type_of(value) not in admitted:
        return text
    # Servers in typed languages refuse 1.0 for an integer.
    return int(value) if _type_of(value) == "integer" and "number" not in admitted else value


class _Types:
    """The types that subschemas admit. A list of literals admits strings only if `text` is one of them."""

    def __init__(self, normal: Normal, text: str) -> None:
        self._definitions = normal.definitions
        self._text = text
        self._known: dict[tuple[int, str | None], frozenset[str]] = {}

    def admitted(self, node: Subschema, name: str | None = None) -> frozenset[str]:
        """The types that `node` admits for its member `name`, or else for itself."""
        if isinstance(node, bool):
            return _ANY if node else frozenset()
        if (id(node), name) not in self._known:
            self._known[id(node), name] = _ANY.intersection(*self._bounds(node, name))
        return self._known[id(node), name]

    def _bounds(self, node: Schema, name: str | None) -> Iterator[Iterable[str]]:
        if name is not None:
            yield from map(self.admitted, key_schemas(node, name))
        else:
            declared = node.get("type", list(_ANY))
            types = declared if isinstance(declared, list) else [declared]
            yield [*types, "integer"] if "number" in types else types
            for literals in (node.get("enum"), [node["const"]] if "const" in node else None):
                if literals is not None:
                    yield [_type_of(each) for each in literals if each == self._text or not isinstance(each, str)]
        yield from (self.admitted(each, name) for each in node.get("allOf", ()))
        if "$ref" in node:
            yield self.admitted(self._definitions[node["$ref"]], name)
        for keyword in ("anyOf", "oneOf"):
            branches = [self.admitted(each, name) for each in node.get(keyword, ())]
            if name is not None:  # A branch that is silent about the parameter does not make it text.
                branches = [each for each in branches if each != _ANY]
            if branches:
                yield frozenset().union(*branches)


def _type_of(value: Any) -> str:
    if value is None:
        return "null"
    kind = next((name for python_type, name in _KINDS if isinstance(value, python_type)), None)
    return kind or ("integer" if not flaw(value) and value == int(value) else "number")


def _number(spelling: str) -> float | Decimal:
    """A float, which every encoder can write, unless that would change the number."""
    exact = Decimal(spelling)
    return float(exact) if Decimal(repr(float(exact))) == exact else exact
