"""The value that text from a flag, a variable or a file means for a parameter."""

import json
from decimal import Decimal
from typing import Any

from mcp_secure_params.core.schema.document import Schema
from mcp_secure_params.core.schema.limits import flaw
from mcp_secure_params.core.schema.names import key_schemas
from mcp_secure_params.core.schema.normal import Normal

_TYPES = {
    str: "string",
    bool: "boolean",
    int: "number",
    float: "number",
    Decimal: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
_ANY = frozenset(_TYPES.values())


def from_text(text: str, schema: Schema, name: str) -> Any:
    """`text` itself where the top-level parameter `name` admits strings, else the JSON value that it spells.

    Text that spells no admitted type comes back unchanged, so that validation refuses it by name.
    """
    normal = Normal(schema)
    admitted = _admitted(normal, normal.root, name)
    if "string" in admitted:
        return text
    word = text.strip().lower()
    try:
        value = json.loads(word if word in ("true", "false", "null") else text, parse_float=_number)
    except (ValueError, ArithmeticError, RecursionError):
        return text
    return value if _TYPES[type(value)] in admitted and not flaw(value) else text


def _admitted(normal: Normal, node: Any, name: str | None = None) -> frozenset[str]:
    """The types that `node` admits for its member `name`, or else for itself."""
    if isinstance(node, bool):
        return _ANY if node else frozenset()
    if name is not None:
        limits = [_admitted(normal, each) for each in key_schemas(node, name)]
    else:
        declared = node.get("type", list(_ANY))
        listed = declared if isinstance(declared, list) else [declared]
        limits = [frozenset("number" if each == "integer" else each for each in listed)]
        for literals in (node.get("enum"), [node["const"]] if "const" in node else None):
            if literals is not None:
                limits.append(frozenset(_TYPES[type(each)] for each in literals))
    limits += [_admitted(normal, each, name) for each in node.get("allOf", ())]
    if "$ref" in node:
        limits.append(_admitted(normal, normal.definitions[node["$ref"]], name))
    for keyword in ("anyOf", "oneOf"):
        if keyword in node:
            limits.append(frozenset().union(*(_admitted(normal, each, name) for each in node[keyword])))
    return _ANY.intersection(*limits)


def _number(spelling: str) -> float | Decimal:
    """A float, which every encoder can write, unless that would change the number."""
    exact = Decimal(spelling)
    return float(exact) if Decimal(repr(float(exact))) == exact else exact
