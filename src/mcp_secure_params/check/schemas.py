"""The checker's own reading of a tool's schemas, and the values that it makes up to test them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from mcp_secure_params.check.wire import header_value, nodes, part
from mcp_secure_params.transport.messages import Message

DIALECT = "https://json-schema.org/draft/2020-12/schema"
# Made up so that they name nobody's tenant, and so that an echo of them is no accident.
CANARY, CANARY_NUMBER = "conformance-canary", 73_221_907

_COMBINATORS, _CONDITIONALS = ("allOf", "anyOf", "oneOf"), ("if", "then", "else")


class Schema:
    """A schema that may be invalid. `fault` says how, and one with a fault accepts everything."""

    def __init__(self, document: Any, *, any_dialect: bool = False) -> None:
        self.document = part(document)
        self.names = _names(self.document)
        self._validator: Any = None
        self.fault: str | None = None
        build: Any = jsonschema_rs.validator_for if any_dialect else jsonschema_rs.Draft202012Validator
        if self.document.get("type") != "object":
            self.fault = 'has no "type": "object" at its root'
        elif not any_dialect and self.document.get("$schema", DIALECT) not in (DIALECT, DIALECT + "#"):
            self.fault = "names a dialect other than 2020-12 in $schema"
        else:
            try:
                self._validator = build(self.document, offline=True)
            except (ValueError, jsonschema_rs.ReferencingError) as error:
                path = "".join(f"/{key}" for key in getattr(error, "instance_path", ()))
                self.fault = (
                    f"is not valid at {path!r}" if path else "is not valid, or has a $ref that leads outside it"
                )

    def accepts(self, values: Message) -> bool:
        return self.objection(values) is None

    def objection(self, values: Message) -> str | None:
        """Why `values` do not fit, without quoting them."""
        try:
            error = next(iter(self._validator.iter_errors(values)), None) if self._validator else None
        except ValueError:
            return "it is nested too deeply, or holds text that is not valid Unicode"
        if error is None:
            return None
        keyword = error.schema_path[-1] if error.schema_path else "schema"
        if keyword == "required" and not error.instance_path:
            return f"it lacks {error.kind.property!r}"
        subject = repr(".".join(map(str, error.instance_path))) if error.instance_path else "it"
        return f"{subject} breaks the rule {keyword!r}"

    def required(self, values: Message) -> list[str]:
        """Those of valid `values` that cannot be left out."""
        return [name for name in values if not self.accepts(without(values, name))]

    def spoiled(self, values: Message, name: str) -> Iterator[Message]:
        """Valid `values`, with `name` made invalid in each way that the schema can tell."""
        value = values.get(name)
        # The last is right but for its type, and tempts a server to coerce it.
        coercible = [str(value).lower()] if isinstance(value, int | float) else []
        for wrong in (CANARY, CANARY_NUMBER, -CANARY_NUMBER, [CANARY], *coercible):
            if not self.accepts(spoiled := {**values, name: wrong}):
                yield spoiled

    def varied(self, values: Message) -> Message | None:
        """Valid `values` with one of them made up, if the schema allows that."""
        candidates = ({**values, name: other} for other in (CANARY, CANARY_NUMBER) for name in values)
        return next((other for other in candidates if other != values and self.accepts(other)), None)

    def properties(self) -> Iterator[tuple[tuple[str, ...], Message]]:
        """The path and schema of each property that is reached through `properties` alone."""
        pending: list[tuple[tuple[str, ...], Message]] = [((), self.document)]
        while pending:
            path, schema = pending.pop()
            children = [((*path, name), part(child)) for name, child in part(schema, "properties").items()]
            yield from children
            pending += children

    def mirrors(self) -> dict[str, tuple[str, ...]]:
        """The path of each mirrored property, by the name of its header in lower case."""
        annotated = ((schema.get("x-mcp-header"), path) for path, schema in self.properties())
        return {f"mcp-param-{name.lower()}": path for name, path in annotated if isinstance(name, str)}

    def headers(self, values: Message) -> dict[str, str]:
        found = {header: header_value(value_at(values, path)) for header, path in self.mirrors().items()}
        return {header: text for header, text in found.items() if text is not None}

    def secrets(self) -> list[tuple[str, ...]]:
        return [path for path, it in self.properties() if it.get("writeOnly") is True or it.get("format") == "password"]


@dataclass(frozen=True, slots=True)
class Tool:
    """A listed tool that has a `secureInputSchema`."""

    name: str
    definition: Message
    public: Schema
    secure: Schema

    @classmethod
    def read(cls, definition: Message) -> "Tool":
        public = Schema(definition.get("inputSchema"), any_dialect=True)
        return cls(definition["name"], definition, public, Schema(definition["secureInputSchema"]))

    @property
    def needs_values(self) -> bool:
        return not self.secure.accepts({})


def without(values: Message, name: str) -> Message:
    return {key: value for key, value in values.items() if key != name}


def value_at(values: Message, path: tuple[str, ...]) -> Any:
    return part(values, *path[:-1]).get(path[-1])


def _names(root: Message) -> set[str]:
    """The top-level names of a schema, wherever it mentions them."""
    names: set[str] = set()
    pending, seen = [root], set()
    while pending:
        schema = pending.pop()
        if not (schema and isinstance(schema, dict)) or id(schema) in seen:
            continue
        seen.add(id(schema))
        lists = [schema.get("required"), *part(schema, "dependentRequired").values()]
        names.update(name for listed in lists if isinstance(listed, list) for name in listed if isinstance(name, str))
        names.update(part(schema, "properties"), part(schema, "dependentRequired"), part(schema, "dependentSchemas"))
        pending += [*part(schema, "dependentSchemas").values(), *(part(schema, key) for key in _CONDITIONALS)]
        pending += [item for key in _COMBINATORS if isinstance(schema.get(key), list) for item in schema[key]]
        pending.append(_resolve(root, schema.get("$ref")))
    return names


def _resolve(root: Message, reference: Any) -> Any:
    if not (isinstance(reference, str) and reference.startswith("#")):
        return None
    if not reference.startswith("#/"):
        return next((it for it in nodes(root) if isinstance(it, dict) and it.get("$anchor") == reference[1:]), None)
    node: Any = root
    for token in unquote(reference).split("/")[1:]:
        children = {str(index): item for index, item in enumerate(node)} if isinstance(node, list) else part(node)
        node = children.get(token.replace("~1", "/").replace("~0", "~"))
    return node
