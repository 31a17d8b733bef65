"""Bounds on schemas and values, so that nobody's schema can stall the process or overflow its stack."""

import math
from decimal import Decimal
from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import APPLICATORS, IN_PLACE, Document, Schema, reach

# The nesting limit of a whole message, so that nothing that arrived in one is too deep.
MAX_DEPTH = 128
# JSON values in one schema. The largest tool schemas in use hold a few thousand.
MAX_SCHEMA_SIZE = 200_000
# Subschemas that judge one value, counted anew along each path of references.
MAX_FAN_OUT = 10_000
# Subschemas within one another that judge one value. Each takes stack, again at every level of the value.
MAX_CHAIN = 32
# Exact arithmetic takes time that grows with a number's digits and exponent. A double needs 767 and 324.
MAX_DIGITS = 1_000

_TOO_LARGE = 10**MAX_DIGITS


def flaw(value: Any, size: float = math.inf) -> str | None:
    """Why `value` cannot be judged as JSON, in words that quote nothing of it."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        deeper: list[Any] = []
        for each in level:
            if isinstance(each, str):
                if not each.isascii() and not _is_unicode(each):
                    return "holds a lone surrogate, which is not Unicode text"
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
        size -= len(deeper)
        if size < 0:
            return f"is larger than the limit of {MAX_SCHEMA_SIZE} values"
        level = deeper
    return f"is nested deeper than the limit of {MAX_DEPTH}"


def check_references(schema: Schema) -> None:
    """Refuse references that loop without descending into the value, or that multiply past the limits."""
    document = Document(schema)
    measured: dict[int, tuple[int, int]] = {}

    def measure(node: Any, depth: int) -> tuple[int, int]:
        if not isinstance(node, dict):
            return 0, 0
        if id(node) not in measured and depth <= MAX_CHAIN:
            below = [measure(each, depth + 1) for each in document.below(node, IN_PLACE)]
            measured[id(node)] = 1 + sum(count for count, _ in below), 1 + max((chain for _, chain in below), default=0)
        count, chain = measured.get(id(node), (0, depth))
        if chain > MAX_CHAIN:
            raise SchemaError(f"$ref and combinators form a loop, or a chain longer than the limit of {MAX_CHAIN}")
        if count > MAX_FAN_OUT:
            raise SchemaError(f"$ref and combinators fan out to more than the limit of {MAX_FAN_OUT} subschemas")
        return count, chain

    for node in reach([schema], lambda node: document.below(node, APPLICATORS)):
        measure(node, 0)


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
