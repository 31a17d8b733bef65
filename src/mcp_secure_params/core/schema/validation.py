"""Judging values against a schema, in words that never quote them."""

from dataclasses import dataclass
from typing import Any

import jsonschema_rs

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import Schema
from mcp_secure_params.core.schema.limits import flaw
from mcp_secure_params.core.schema.names import declared_names
from mcp_secure_params.core.schema.normal import Normal
from mcp_secure_params.core.schema.patterns import PATTERN_OPTIONS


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
    """A schema, checked and compiled once. `format` is an annotation."""

    __slots__ = ("_compiled", "_names")

    def __init__(self, schema: Schema) -> None:
        normal = Normal(schema)
        whole = normal.whole(normal.root)
        self._compiled = compiled(whole)
        self._names = declared_names(whole)

    def is_valid(self, instance: Any) -> bool:
        return flaw(instance) is None and self._compiled.is_valid(instance)

    def fault(self, instance: Any) -> Fault | None:
        """What is wrong with `instance`, if anything. Missing parameters come first."""
        if self.is_valid(instance):
            return None
        if reason := flaw(instance):
            values = instance.items() if isinstance(instance, dict) else ()
            culprit = next((name for name, value in values if name in self._names and flaw([value]) == reason), None)
            return Fault(culprit, "type", flaw=reason)
        errors = list(self._compiled.iter_errors(instance))
        missing = [each.kind.value for each in errors if each.kind.name == "required" and not each.instance_path]
        if missing:
            return Fault(missing[0], "required", tuple(dict.fromkeys(missing)))
        error = errors[0]
        name = error.instance_path[0] if error.instance_path else None
        # A key that the schema does not declare is the caller's data.
        return Fault(name if isinstance(name, str) and name in self._names else None, error.kind.name)


def compiled(schema: Schema) -> jsonschema_rs.Draft202012Validator:
    """The library's validator for a schema in normal form."""
    try:
        return jsonschema_rs.Draft202012Validator(
            schema, validate_formats=False, offline=True, pattern_options=PATTERN_OPTIONS
        )
    except ValueError as error:
        raise SchemaError(f"the schema cannot be compiled: {str(error).partition(chr(10))[0]}") from None
