"""Bounds on schemas and values, so that nobody's schema can stall the process or overflow its stack."""

import math
from decimal import Decimal
from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import APPLICATORS, IN_PLACE, UNEVALUATED, Document, Schema, reach

# The nesting limit of a whole message, so that nothing that arrived in one is too deep.
MAX_DEPTH = 128
# JSON values in one schema. The largest tool schemas in use hold a few thousand.
MAX_SCHEMA_SIZE = 200_000
# JSON values in one instance: about what the largest reply can hold. It also ends a value that contains itself.
MAX_VALUE_SIZE = 10_000_000
# Subschemas that judge one value, counted anew along each path of references.
MAX_FAN_OUT = 10_000
# Subschemas within one another that judge one value. Each takes stack, again at every level of the value.
MAX_CHAIN = 32
# Schemas with `unevaluatedProperties` or `unevaluatedItems` within one another. Each can triple the work below it.
MAX_UNEVALUATED_NESTING = 8
# Exact arithmetic takes time that grows with a number's digits and exponent. A double needs 767 and 324.
MAX_DIGITS = 1_000

_TOO_LARGE: int = 10**MAX_DIGITS


def flaw(value: Any) -> str | None:
    """Why `value` cannot be judged as JSON, in words that quote nothing of it."""
    if (type(value) is str and value.isascii()) or (type(value) is int and _is_in_range(value)):
        return None
    if type(value) is dict and 2 * len(value) < MAX_VALUE_SIZE:
        try:
            if "".join([*value, *value.values()]).isascii():
                return None  # as for most calls, whose values are a few plain strings
        except TypeError:
            pass
    level, room = [value], MAX_VALUE_SIZE
    for _ in range(MAX_DEPTH + 1):
        deeper: list[Any] = []
        for each in level:
            if isinstance(each, str):
                if not each.isascii() and not _is_unicode(each):
                    return "holds a lone surrogate, which is not Unicode text"
            elif len(deeper) > room:
                return f"is larger than the limit of {MAX_VALUE_SIZE} values"
            elif isinstance(each, dict):
                for key in each:
                    if not isinstance(key, str):
                        return "holds a key that is not a string"
                deeper += each
                deeper += each.values()
            elif isinstance(each, list | tuple):
                deeper += each
            elif isinstance(each, int | float | Decimal):
                if not _is_in_range(each):
                    return f"holds a number that is not finite or has over {MAX_DIGITS} digits"
            elif each is not None:
                return "holds a value that is not JSON"
        if not deeper:
            return None
        level, room = deeper, room - len(deeper)
    return f"is nested deeper than the limit of {MAX_DEPTH}"


class Budget:
    """Counts work on one schema, so that references cannot multiply it without end."""

    def __init__(self) -> None:
        self._left = MAX_SCHEMA_SIZE

    def spend(self, values: int) -> None:
        self._left -= values
        if self._left < 0:
            raise SchemaError(f"the schema, with its references, is larger than the limit of {MAX_SCHEMA_SIZE} values")


def readable_copy(value: Any, budget: Budget, depth: int = 0) -> Any:
    """A copy of a schema that the library can read, for checking its form: flawed text and numbers are replaced."""
    if isinstance(value, str):
        return as_unicode(value)
    if isinstance(value, int | float | Decimal):
        return value if _is_in_range(value) else 1
    if value is None:
        return None
    if not isinstance(value, dict | list) or (isinstance(value, dict) and not all(isinstance(k, str) for k in value)):
        raise SchemaError("the schema holds a key or value that is not JSON")
    if depth >= MAX_DEPTH:
        raise SchemaError(f"the schema is nested deeper than the limit of {MAX_DEPTH}")
    budget.spend(len(value))
    if isinstance(value, list):
        return [readable_copy(each, budget, depth + 1) for each in value]
    return {as_unicode(key): readable_copy(each, budget, depth + 1) for key, each in value.items()}


def as_unicode(text: str) -> str:
    """`text` with the replacement character for each lone surrogate, which cannot cross into Rust."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def check_references(schema: Schema) -> None:
    """Refuse references that loop without descending into the value, or that multiply past the limits."""
    document = Document(schema)
    measured: dict[int, tuple[int, int]] = {}

    def measure(node: Any, depth: int) -> tuple[int, int]:
        if not isinstance(node, dict):
            return 0, 0
        if id(node) not in measured and depth <= MAX_CHAIN:
            below = [measure(each, depth + 1) for each in document.below(node, IN_PLACE)]
            # To learn what was evaluated, the library goes through the subschemas again, and theirs within them.
            passes = 1 if UNEVALUATED.isdisjoint(node) else 3
            measured[id(node)] = 1 + passes * sum(n for n, _ in below), 1 + max((n for _, n in below), default=0)
        count, chain = measured.get(id(node), (0, depth))
        if chain > MAX_CHAIN:
            raise SchemaError(f"$ref and combinators form a loop, or a chain longer than the limit of {MAX_CHAIN}")
        if count > MAX_FAN_OUT:
            raise SchemaError(f"$ref and combinators fan out to more than the limit of {MAX_FAN_OUT} subschemas")
        return count, chain

    def below(node: Schema) -> list[Any]:
        return document.below(node, APPLICATORS)

    nodes = list(reach([schema], below))
    for node in nodes:
        measure(node, 0)
    # Nesting past the limit takes that many such schemas, all but one of them below another, and so on down.
    for needed in range(MAX_UNEVALUATED_NESTING + 1, 0, -1):
        nodes = [node for node in nodes if not UNEVALUATED.isdisjoint(node)]
        if len(nodes) < needed:
            return
        nodes = list(reach((each for node in nodes for each in below(node)), below))
    raise SchemaError(f"the unevaluated keywords are nested deeper than the limit of {MAX_UNEVALUATED_NESTING}")


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def _is_in_range(number: int | float | Decimal) -> bool:
    if isinstance(number, int):
        return abs(number) < _TOO_LARGE
    if isinstance(number, float):
        return math.isfinite(number)
    return number.is_finite() and abs(number.adjusted()) < MAX_DIGITS and len(number.as_tuple().digits) <= MAX_DIGITS
