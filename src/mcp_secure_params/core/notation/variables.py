"""`${...}` in settings: environment variables, which are replaced at once, and secure values, which are not."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from mcp_secure_params.core.notation.node import Node

NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_REFERENCE = re.compile(
    rf"""
    (?P<escape> \$\$\{{ )
    | \$\{{ value: (?P<value> [^{{}}\s]+ ) \}}
    | \$\{{ (?:env:)? (?P<variable> {NAME} ) (?: :- (?P<default> (?:(?!\$\{{)[^}}])* ) )? \}}  # VS Code writes env:
    | \$\{{  # whatever else starts like a reference
    """,
    re.VERBOSE,
)


@dataclass(frozen=True, slots=True)
class ValueReference:
    """`${value:NAME}`, which stands for a secure value."""

    name: str


def pieces(node: Node, text: str) -> Iterator[str | ValueReference]:
    """`text` with its variables replaced, in pieces. What a variable holds is never expanded in turn."""
    done = 0
    for reference in _REFERENCE.finditer(text):
        yield text[done : reference.start()]
        done = reference.end()
        if reference["escape"]:
            yield "${"
        elif reference["value"]:
            yield ValueReference(reference["value"])
        elif reference["variable"]:
            yield _variable(node, reference["variable"], reference["default"])
        else:
            raise node.error("write a variable as ${NAME} or ${NAME:-default}, and a literal ${ as $${")
    yield text[done:]


def expand(node: Node, text: str) -> str:
    """`text` with its variables replaced, for a setting that cannot take a secure value."""
    expanded = []
    for piece in pieces(node, text):
        if isinstance(piece, ValueReference):
            raise node.error("${value:...} cannot be used here")
        expanded.append(piece)
    return "".join(expanded)


def variables_in(node: Node) -> tuple[str, ...]:
    """The environment variables that `node` refers to, at any depth."""
    if isinstance(node.value, str):
        return tuple(dict.fromkeys(each["variable"] for each in _REFERENCE.finditer(node.value) if each["variable"]))
    members = node.value if isinstance(node.value, list) else node.members.values()
    return tuple(dict.fromkeys(name for member in members for name in variables_in(member)))


def value_references(node: Node) -> Iterator[tuple[str, Node]]:
    """The name of each secure value that `node` refers to, at any depth, with the scalar that does."""
    if isinstance(node.value, str):
        yield from ((each["value"], node) for each in _REFERENCE.finditer(node.value) if each["value"])
    else:
        for member in node.items() if isinstance(node.value, list) else (value for _, _, value in node.entries()):
            yield from value_references(member)


def _variable(node: Node, name: str, default: str | None) -> str:
    # An empty variable is nearly always a failed lookup, and an empty tenant may mean every tenant.
    value = os.environ.get(name) or default
    if value is None:
        raise node.error(f"the variable {name} is not set, or is empty; set it, or write ${{{name}:-default}}")
    return value
