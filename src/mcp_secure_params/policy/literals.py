"""JSON that is written in a policy, and whose strings may use secure values."""

from collections.abc import Iterator, Mapping
from typing import Any

from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import JSON_LITERAL, Shape
from mcp_secure_params.policy.results import json_or_text
from mcp_secure_params.policy.templates import ANY_TEMPLATE, Template, Values


def templates_in(literal: Any) -> Iterator[Template]:
    if isinstance(literal, Template):
        yield literal
    elif isinstance(literal, Mapping | list):
        for each in literal.values() if isinstance(literal, Mapping) else literal:
            yield from templates_in(each)


def filled(literal: Any, values: Values, regex_key: str | None = None) -> Any:
    """The JSON, with the values in it. A string under `regex_key` is a regular expression."""
    if isinstance(literal, Template):
        return literal.value(values) if regex_key else literal.filled_as_it_looks(values)
    if isinstance(literal, list):
        return [filled(each, values, regex_key) for each in literal]
    if isinstance(literal, Mapping):
        return {
            key: each.regex(values)
            if key == regex_key and isinstance(each, Template)
            else filled(each, values, regex_key)
            for key, each in literal.items()
        }
    return literal


def _literal(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_literal(item) for item in node.items()]
    if isinstance(node.value, dict):
        return {name: _literal(value) for name, _, value in node.entries()}
    if node.plain and JSON_LITERAL.fullmatch(node.value):
        return json_or_text(node.value)
    template = ANY_TEMPLATE.read(node)
    return template if template.names else template.constant


LITERAL = Shape({}, _literal)
"""An unquoted number, `true`, `false` or `null` is that value. A string that uses a value is a `Template`."""
