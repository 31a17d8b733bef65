"""`fits`: a value that is valid, as a whole, against a JSON Schema."""

import functools
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mcp_secure_params.core.errors import Reason, Refusal, SchemaError
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import Shape
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema import Validator
from mcp_secure_params.core.schema.document import reach, subschemas
from mcp_secure_params.core.schema.normal import ASSERTIONS
from mcp_secure_params.core.suggestions import suggestion
from mcp_secure_params.policy.literals import LITERAL, filled, templates_in
from mcp_secure_params.policy.results import json_or_text, to_json
from mcp_secure_params.policy.rules.rule import Call, OutOfBounds, Rule, Stage
from mcp_secure_params.policy.templates import Template, names_in

# A schema that uses values is compiled for each tenant, and this many of those are kept.
KEPT_VALIDATORS = 1024

_BOUNDS = (
    *("enum", "const", "pattern", "minLength", "maxLength", "minItems", "maxItems"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "description"),
)
# To JSON Schema, an unknown keyword is a note. Here it would be a check that the user believes in and never gets.
_KEYWORDS = ASSERTIONS | {"$schema", "$defs", "definitions", "$comment", "title", "description"}


@dataclass(frozen=True)
class Fits(Rule):
    """Valid against `schema`, whose strings may use values."""

    schema: Json

    stage = Stage.FORM

    @property
    def scoping(self) -> bool:
        return False

    @property
    def judges_items(self) -> bool:
        return False

    @cached_property
    def uses(self) -> frozenset[str]:
        return names_in(templates_in(self.schema))

    def shown(self) -> Json:
        return {key: each for key, each in self.schema.items() if key in _BOUNDS and not any(templates_in(each))}

    async def check(self, value: Any, call: Call) -> Any:
        try:
            validator = _validator(to_json(filled(self.schema, call.values, "pattern")) if self.uses else self._text)
        except SchemaError:
            raise Refusal(Reason.INVALID_VALUE, "A secure value does not fit its place in a rule's schema") from None
        if fault := validator.fault(value):
            if advice := self.shown().get("description"):
                raise OutOfBounds(f"{fault.flaw or 'is not allowed'}. {advice}")
            raise OutOfBounds(fault.flaw or f"does not satisfy {fault.keyword!r}")
        return value

    @cached_property
    def _text(self) -> str:
        return to_json(self.schema)


@functools.lru_cache(KEPT_VALIDATORS)
def _validator(schema: str) -> Validator:
    return Validator(json_or_text(schema))


def _fits(node: Node) -> Fits:
    if not isinstance(schema := LITERAL.read(node), dict) or not schema:
        raise node.error("expected a JSON Schema, such as {maximum: 100}")
    samples: dict[str, Any] = defaultdict(lambda: "sample")
    for part in reach([schema], subschemas):
        for keyword in part.keys() - _KEYWORDS:
            raise node.error(f"{keyword!r} is not a keyword that checks anything{suggestion(keyword, _KEYWORDS)}")
        for keyword, each in part.items():
            if isinstance(each, Template) and each.whole and keyword not in ("const", "pattern", "description"):
                samples[each.whole] = ["sample"] if keyword == "enum" else 1
    try:
        Validator(filled(schema, samples, "pattern"))
    except SchemaError as error:
        raise node.error(str(error)) from None
    return Fits(schema)


FITS = Shape({"type": "object"}, _fits).about("A JSON Schema that the whole value must be valid against.")
