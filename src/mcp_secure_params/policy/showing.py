"""Shows the model the bounds of a parameter, so that an honest call passes at the first try."""

from typing import Any

from mcp_secure_params.core.protocol import Json
from mcp_secure_params.core.schema import Schema, from_text
from mcp_secure_params.core.schema.editor import Place, SchemaEditor
from mcp_secure_params.core.suggestions import some_of
from mcp_secure_params.policy.confinement import Confinement


def show(confinement: Confinement, place: Place, editor: SchemaEditor) -> None:
    """Add the constant bounds of `confinement` to the parameter's schema."""
    if confinement.required:
        editor.require(place)
    for rule in confinement.rules:
        bounds = dict(rule.shown())
        if sentence := bounds.pop("description", None):
            _describe(editor.own_schema(place), sentence)
        if bounds and not (confinement.split or confinement.json):
            _tighten(editor.value_schema(place, of_items=rule.judges_items), bounds)
        elif "enum" in bounds and rule.judges_items:  # the bounds of what a string encodes are not the string's
            _describe(editor.own_schema(place), f"Each item must be one of {some_of(list(map(str, bounds['enum'])))}.")


def _describe(schema: Schema, sentence: str) -> None:
    schema["description"] = f"{schema.get('description', '')} {sentence}".strip()


def _tighten(schema: Schema, bounds: Json) -> None:
    for keyword, bound in bounds.items():
        old = schema.get(keyword)
        if keyword == "enum":
            typed = [_typed(each, schema) for each in bound]
            schema[keyword] = typed if old is None else [each for each in typed if each in old]
        elif old is None:
            schema[keyword] = bound
        elif "max" in keyword.lower():
            schema[keyword] = min(old, bound)
        elif "min" in keyword.lower():
            schema[keyword] = max(old, bound)
        else:
            schema["allOf"] = [*schema.get("allOf", ()), {keyword: bound}]


def _typed(choice: Any, schema: Schema) -> Any:
    """A choice is the text that was typed, and takes its type from the parameter."""
    if not isinstance(choice, str) or "type" not in schema:
        return choice
    return from_text(choice, {"properties": {"value": {"type": schema["type"]}}}, "value")
