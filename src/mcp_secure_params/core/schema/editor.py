"""Finds a parameter in a schema, at any depth, so that it can be described, required or moved."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.names import fold, quote
from mcp_secure_params.core.schema.document import Schema, members, rebuilt
from mcp_secure_params.core.schema.names import admits_extras, declared_names
from mcp_secure_params.core.schema.normal import ASSERTIONS, Normal
from mcp_secure_params.core.schema.sloppy import SET_ASIDE

Steps = tuple[str | None, ...]
"""The way from a call's arguments to a parameter: the key in an object, or None for each item of a list."""

# The keywords that a path may cross. With any other, a value could reach the server by a way that we did not follow.
_PLAIN = frozenset(
    {"type", "properties", "required", "additionalProperties", "items", "minItems", "maxItems", "uniqueItems"}
)
_TYPING = frozenset({"type", "properties", "items", "prefixItems", "allOf", "anyOf", "oneOf", "$ref", "$defs"})
_NULL = {"type": "null"}
_SAMPLES = ("default", "examples", "example")


@dataclass(frozen=True, slots=True)
class Place:
    """Where a parameter is. Each step is taken in the schema at the same index, an object's or a list's."""

    steps: Steps
    schemas: tuple[Schema, ...]

    @property
    def key(self) -> str:
        return str(self.steps[-1])


class SchemaEditor:
    """A copy of a schema that is changed in place. Its methods raise SchemaError."""

    def __init__(self, schema: Schema) -> None:
        self._normal = Normal(schema)
        self._root = deepcopy(self._normal.root)
        self.names = declared_names(schema)
        """The top-level parameters."""

    def schema(self) -> Schema:
        """The schema as it is now, without the definitions that nothing uses any more."""
        return self._normal.whole(self._root)

    def find(self, name: str) -> Place | None:
        """The place of a dotted name, if the schema has it. A property that has a dot in its own name wins."""
        if name in self.names:
            return Place((name,), (self._root,))
        if not any(start in self.names for start, _ in _cuts(name)):
            return None
        return self._find_in(self._crossed(self._root, name), name, name)

    def names_in(self, place: Place) -> list[str]:
        """The properties of the object at `place`, or of its items."""
        return list(members(self.value_schema(place, of_items=True), "properties"))

    def own_schema(self, place: Place) -> Schema:
        """The parameter's entry under `properties`. It is made if the parameter is declared in some other way."""
        properties = place.schemas[-1].setdefault("properties", {})
        if not isinstance(found := properties.get(place.key, True), dict):
            found = {} if found else {"not": {}}
        properties[place.key] = found
        return found

    def value_schema(self, place: Place, *, of_items: bool) -> Schema:
        """The schema of the parameter's value when that is not null or, with `of_items`, of a list's items."""
        node = self._inlined(self.own_schema(place))
        while of_items and node.get("type") == "array" and isinstance(node.setdefault("items", {}), dict):
            node = self._inlined(node["items"])
        return node

    def types_of(self, place: Place) -> Schema:
        """A schema of the parameter's types alone, at every depth."""
        types: Schema = _types(self._normal.whole(self.own_schema(place)))
        return types

    def default_of(self, place: Place) -> Any:
        """What the server says that it uses if the parameter is absent, or None."""
        return self.own_schema(place).get("default")

    def require(self, place: Place) -> None:
        """Require the parameter, and whatever holds it."""
        _require(place, len(place.steps))
        self.own_schema(place).pop("default", None)

    def require_lists(self, place: Place) -> None:
        """Require an item in each list on the way to the parameter, and whatever holds those lists."""
        _require(place, max((depth for depth, step in enumerate(place.steps, 1) if step is None), default=0))

    def hoist(self, place: Place, name: str) -> None:
        """Make a nested parameter a top-level one called `name`, so that it can be split off like any other."""
        holder = place.schemas[-1]
        self._root["properties"][name] = holder["properties"].pop(place.key)
        if place.key in holder.get("required", ()):
            holder["required"] = [each for each in holder["required"] if each != place.key]
            self._root["required"] = [*self._root.get("required", ()), name]
        for step, schema in zip(place.steps[:-1], place.schemas, strict=False):
            # A sample of what holds the parameter would still show it.
            outer = schema["items"] if step is None else schema["properties"][step]
            for keyword in _SAMPLES:
                if repr(place.key) in repr(outer.get(keyword)):
                    del outer[keyword]

    def _find_in(self, node: Schema, rest: str, name: str) -> Place | None:
        if isinstance(node.get("items"), dict):
            return _after(None, node, self._find_in(self._crossed(node["items"], name), rest, name))
        properties = members(node, "properties")
        if rest in properties:
            if twin := next((each for each in properties if each != rest and fold(each) == fold(rest)), None):
                raise SchemaError(f"beside {quote(name)} it has the look-alike {quote(twin)}")
            return Place((rest,), (node,))
        for start, end in _cuts(rest):
            if isinstance(child := properties.get(start), dict):
                return _after(start, node, self._find_in(self._crossed(child, name), end, name))
        if _is_free_form(node) or admits_extras(node)(rest):
            raise SchemaError(f"the way to {quote(name)} crosses a value that may hold anything")
        return None

    def _crossed(self, node: Schema, name: str) -> Schema:
        node = self._inlined(node)
        keywords = {*(node.keys() & ASSERTIONS), *members(node, SET_ASIDE)}
        if node.get("type") not in ("string", "integer", "number", "boolean") and (strange := keywords - _PLAIN):
            raise SchemaError(
                f"the way to {quote(name)} crosses {min(strange)!r}; it may cross only properties, items, "
                "a $ref that does not recurse, and an anyOf with null"
            )
        return node

    def _inlined(self, node: Schema) -> Schema:
        """What `node` says of a value that is not null, with a copy in place of a definition that others may share."""
        asserted = node.keys() & ASSERTIONS
        if asserted == {"$ref"}:
            target = self._normal.definitions[node["$ref"]]
            if isinstance(target, dict) and node["$ref"] not in self._normal.used_by(target):
                del node["$ref"]
                node.update(deepcopy(target) | node)
                return self._inlined(node)
        if asserted in ({"anyOf"}, {"allOf"}):  # Pydantic 1 wraps a described $ref in allOf
            branches = [each for each in node[asserted.pop()] if each != _NULL]
            if len(branches) == 1 and isinstance(branches[0], dict):
                return self._inlined(branches[0])
        return node


def _require(place: Place, depth: int) -> None:
    for step, schema in zip(place.steps[:depth], place.schemas, strict=False):
        if step is None:
            schema["minItems"] = max(schema.get("minItems", 0), 1)
        elif step not in schema.get("required", ()):
            schema["required"] = [*schema.get("required", ()), step]


def _types(node: Any) -> Any:
    if isinstance(node, bool):
        return True
    kept = {"anyOf" if keyword == "oneOf" else keyword: each for keyword, each in node.items() if keyword in _TYPING}
    return rebuilt(kept, _types)


def _cuts(name: str) -> Iterator[tuple[str, str]]:
    """Each way to cut `name` at a dot, the longest start first."""
    return ((name[:at], name[at + 1 :]) for at in reversed(range(len(name))) if name[at] == ".")


def _after(step: str | None, schema: Schema, place: Place | None) -> Place | None:
    return place and Place((step, *place.steps), (schema, *place.schemas))


def _is_free_form(node: Schema) -> bool:
    types = node.get("type", "object")
    return "properties" not in node and ("object" in types or "array" in types)
