"""Judging values against a schema, in words that never quote them."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import jsonschema_rs

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import UNEVALUATED, Schema, Subschema, members, reach, rebuilt, subschemas
from mcp_secure_params.core.schema.limits import flaw
from mcp_secure_params.core.schema.names import declared_names, key_schemas
from mcp_secure_params.core.schema.normal import ASSERTIONS, Normal
from mcp_secure_params.core.schema.patterns import BACKTRACKING, LINEAR, BoundedPattern, matcher, one_allowance

# Keywords that mean something only beside another, and so are tried with it.
_COMPANIONS = {
    "additionalProperties": ("properties", "patternProperties"),
    "items": ("prefixItems",),
    "contains": ("minContains", "maxContains"),
    "then": ("if",),
    "else": ("if",),
}
# How far into a value the failing keyword is sought. Each step validates what lies below it once more.
MAX_FAULT_DEPTH = 8


@dataclass(frozen=True, slots=True)
class Fault:
    """Why an instance fails its schema. It holds the schema's words and nothing of the instance."""

    parameter: str | None
    keyword: str
    missing: tuple[str, ...] = ()
    # Set when the value is not JSON that can be judged at all; `keyword` is then "type".
    flaw: str | None = None

    def __str__(self) -> str:
        if self.missing:
            return f"{', '.join(map(repr, self.missing))} {'is' if len(self.missing) == 1 else 'are'} required"
        subject = "the input" if self.parameter is None else repr(self.parameter)
        return f"{subject} {self.flaw or f'does not satisfy {self.keyword!r}'}"


class Validator:
    """A schema, checked and compiled once. `format` is an annotation.

    The library is only ever asked yes or no. Its error reports quote the value, and take time that is exponential
    where references fan out and quadratic in a long array; its verdicts do neither.
    """

    __slots__ = ("_backtracks", "_compiled", "_key_patterns", "_names", "_normal", "_parts")

    def __init__(self, schema: Schema) -> None:
        self._normal = Normal(schema)
        self._compiled, self._backtracks = _compile(self._normal.schema)
        nodes = reach([self._normal.schema], subschemas) if self._backtracks else ()
        self._key_patterns = {pattern for node in nodes for pattern in members(node, "patternProperties")}
        self._names = declared_names(self._normal.schema)
        self._parts: dict[tuple[int, str | None], jsonschema_rs.Draft202012Validator] = {}

    def is_valid(self, instance: Any) -> bool:
        if self._backtracks:
            return self.fault(instance) is None
        return flaw(instance) is None and _accepts(self._compiled, instance)

    def fault(self, instance: Any) -> Fault | None:
        """What is wrong with `instance`, if anything. Missing parameters come first."""
        if not self._backtracks:
            return self._fault(instance)
        with one_allowance() as allowance:
            self._try_keys(instance)
            fault = None if allowance.overrun else self._fault(instance)
        return (
            Fault(fault.parameter if fault else None, "pattern", flaw=allowance.overrun) if allowance.overrun else fault
        )

    def _try_keys(self, instance: Any) -> None:
        """The library matches `patternProperties` itself, outside the allowance, so they are first tried within it."""
        pending = [instance] if self._key_patterns and flaw(instance) is None else []
        for value in pending:
            if isinstance(value, dict):
                for pattern, key in product(self._key_patterns, value):
                    matcher(pattern)(key)
                pending += value.values()
            elif isinstance(value, list | tuple):
                pending += value

    def _fault(self, instance: Any) -> Fault | None:
        if flaw(instance) is None and _accepts(self._compiled, instance):
            return None
        values = instance if isinstance(instance, dict) else {}
        if reason := flaw(instance):
            culprit = next((name for name, value in values.items() if name in self._names and flaw([value])), None)
            return Fault(culprit, "type", flaw=flaw([values[culprit]]) if culprit else reason)
        nodes = self._binding(self._normal.root, instance)
        if values is instance and (missing := tuple(dict.fromkeys(_missing(nodes, values)))):
            return Fault(missing[0], "required", missing)
        key, keyword = self._blame(nodes, instance, MAX_FAULT_DEPTH)
        # A key that the schema does not declare is the caller's data.
        return Fault(key if key in self._names else None, keyword)

    def _binding(self, start: Subschema, value: Any) -> list[Schema]:
        """`start` and the subschemas that must also hold for `value` if it does."""

        def onward(node: Schema) -> Iterator[Any]:
            yield self._normal.definitions.get(node.get("$ref", ""))
            yield from node.get("allOf", ())
            if "if" in node:
                yield node.get("then" if self._holds(node["if"], value) else "else")
            if isinstance(value, dict):
                yield from (each for name, each in node.get("dependentSchemas", {}).items() if name in value)
            # Of an optional value's two branches, the one that is not `null` has the reason.
            branches = [each for each in node.get("anyOf", ()) if value is None or each != {"type": "null"}]
            if len(branches) == 1:
                yield branches[0]

        return list(reach([start], onward))

    def _blame(self, nodes: list[Schema], value: Any, depth: int) -> tuple[Any, str]:
        """The key or index at which `value` fails `nodes`, if any, and the keyword that it fails."""
        for node in nodes if depth else ():
            for key, each, subschema in _parts_of(node, value):
                if subschema is False and key in node.get("properties", ()):
                    return key, "properties"
                if isinstance(subschema, dict) and not self._holds(subschema, each):
                    return key, self._blame(self._binding(subschema, each), each, depth - 1)[1]
        for node in reversed(nodes):  # The innermost first, so that the answer is not a mere `allOf`.
            for keyword in node:
                if keyword in ASSERTIONS - UNEVALUATED and not self._holds(node, value, keyword):
                    return None, keyword
        # What is left cannot be tried alone.
        return None, next((keyword for node in nodes for keyword in node if keyword in UNEVALUATED), "type")

    def _holds(self, node: Subschema, value: Any, keyword: str | None = None) -> bool:
        """Whether `value` satisfies `node`, or just one keyword of it. Each part is compiled when first needed."""
        if isinstance(node, bool):
            return node
        if (id(node), keyword) not in self._parts:
            keywords = node if keyword is None else (keyword, *_COMPANIONS.get(keyword, ()))
            part = {each: node[each] for each in keywords if each in node}
            self._parts[id(node), keyword] = _compile(self._normal.whole(part))[0]
        return _accepts(self._parts[id(node), keyword], value)


def _missing(nodes: list[Schema], values: dict[str, Any]) -> Iterator[str]:
    for node in nodes:
        dependent = (needs for name, needs in node.get("dependentRequired", {}).items() if name in values)
        yield from (name for needs in (node.get("required", ()), *dependent) for name in needs if name not in values)


def _parts_of(node: Schema, value: Any) -> Iterator[tuple[Any, Any, Subschema]]:
    """Each member or item of `value`, after its key, with a subschema that `node` applies to it."""
    if isinstance(value, dict):
        yield from ((key, each, subschema) for key, each in value.items() for subschema in key_schemas(node, key))
    elif isinstance(value, list | tuple):
        prefix, others = node.get("prefixItems", ()), node.get("items", True)
        yield from ((index, each, prefix[index] if index < len(prefix) else others) for index, each in enumerate(value))


def _accepts(validator: jsonschema_rs.Draft202012Validator, value: Any) -> bool:
    try:
        return validator.is_valid(value)
    except ValueError:  # A subclass of a JSON type that the library cannot read.
        return False


def _compile(schema: Schema) -> tuple[jsonschema_rs.Draft202012Validator, bool]:
    """The validator, and whether any of its patterns backtracks."""
    bare = _assertions(schema)
    if reason := flaw(bare):
        raise SchemaError(f"the schema {reason}")
    build = partial(jsonschema_rs.Draft202012Validator, bare, offline=True)
    with suppress(ValueError):
        return build(pattern_options=LINEAR), False
    try:
        return build(pattern_options=BACKTRACKING, keywords={"pattern": BoundedPattern}), True
    except ValueError as error:
        raise SchemaError(f"the schema cannot be compiled: {str(error).splitlines()[0]}") from None


def _assertions(node: Any) -> Any:
    """`node` without its annotations, which need not be fit to judge by: a description may end in half an emoji."""
    if isinstance(node, bool):
        return node
    return rebuilt({key: value for key, value in node.items() if key in ASSERTIONS or key == "$defs"}, _assertions)
