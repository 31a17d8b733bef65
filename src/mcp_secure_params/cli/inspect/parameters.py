"""The parameters that a tool leaves to the model, at every depth, each with a guess at how far it can reach."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

from mcp_secure_params.cli.inspect.names import FreeForm, ScopeKind, free_form_of, scope_of
from mcp_secure_params.core.credentials import words_of
from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.listings import parameter_names
from mcp_secure_params.core.protocol import Json, object_at
from mcp_secure_params.core.schema.document import FOR_ITEMS, IN_PLACE, Document, members, reach

# References let a small schema have very many paths. Past these limits, an object counts as holding anything.
MAX_DEPTH, MAX_OBJECTS = 6, 200

_SAME_VALUE_OR_ITEMS = IN_PLACE.union(FOR_ITEMS) - {"not", "if"}
# Of the types that a value may have, the one that can hold most.
_WIDEST_FIRST = ("object", "string", "number", "integer", "boolean")


@dataclass(frozen=True, slots=True)
class ModelParameter:
    """A parameter that holds no others. A list counts as one of its items."""

    keys: tuple[str, ...]
    required: bool
    description: str
    kind: ScopeKind | FreeForm | None

    @property
    def name(self) -> str:
        """Its dotted name, as a rule has it."""
        return ".".join(self.keys)


def parameters_of(tool: Json) -> list[ModelParameter]:
    """The parameters of the tool's `inputSchema`, in the server's order."""
    schema = object_at(tool, "inputSchema")
    about = f"{' '.join(words_of(tool['name']))} {tool.get('description', '')}"
    walk = _SchemaWalk(schema, about)
    found = list(walk.inside((), walk.variants([schema]), required=True))
    undescribed = parameter_names({"inputSchema": schema}) - {each.keys[0] for each in found}
    return found + [walk.leaf((name,), [], required=True) for name in sorted(undescribed)]


class _SchemaWalk:
    """Follows properties, items, references and alternatives."""

    def __init__(self, schema: Json, about_tool: str) -> None:
        self._document, self._about_tool, self._objects = Document(schema), about_tool, count()

    def variants(self, nodes: list[Json]) -> list[Json]:
        """The schemas that describe the same value as `nodes` do, or its items."""
        try:
            return list(reach(nodes, lambda node: self._document.below(node, _SAME_VALUE_OR_ITEMS)))
        except SchemaError:
            return [*nodes, {"type": "object"}]  # a reference that leads nowhere may stand for anything

    def inside(self, keys: tuple[str, ...], variants: list[Json], *, required: bool) -> Iterator[ModelParameter]:
        properties: dict[str, list[Json]] = {}
        for node in variants:
            for name in members(node, "properties"):
                properties.setdefault(name, []).append(object_at(node["properties"], name))
        needed = [name for node in variants if isinstance(node.get("required"), list) for name in node["required"]]
        for name, nodes in properties.items():
            path, inner, is_required = (*keys, name), self.variants(nodes), required and name in needed
            holds_others = any(members(node, "properties") for node in inner)
            if holds_others and len(path) < MAX_DEPTH and next(self._objects) < MAX_OBJECTS:
                yield from self.inside(path, inner, required=is_required)
                if any(_holds_more(node) for node in inner):
                    yield self.leaf(path, inner, required=is_required)
            else:
                yield self.leaf(path, inner, required=is_required)

    def leaf(self, keys: tuple[str, ...], variants: list[Json], *, required: bool) -> ModelParameter:
        schema = {keyword: value for node in reversed(variants) for keyword, value in node.items()}
        types = [each for node in variants for each in _types(node)]
        schema["type"] = next((each for each in _WIDEST_FIRST if each in types), None)
        if any("string" in _types(node) and node.keys().isdisjoint(("enum", "const")) for node in variants):
            schema.pop("enum", None)  # one alternative takes any text
            schema.pop("const", None)
        # In `project.id`, the holder tells what the id is of.
        name = "_".join(keys[-2:]) if keys[-1].lower() in ("id", "key", "name", "slug") else keys[-1]
        kind = scope_of(name, schema) or free_form_of(name, schema, self._about_tool)
        return ModelParameter(keys, required, str(schema.get("description", "")), kind)


def _types(node: Json) -> list[object]:
    stated = node.get("type", "object" if "properties" in node else None)
    return stated if isinstance(stated, list) else [stated]


def _holds_more(node: Json) -> bool:
    """Whether one variant of an object takes more than its properties: other keys, or text that may spell any."""
    extras = node.get("additionalProperties") or node.get("patternProperties") or "string" in _types(node)
    return bool(extras) or ("object" in _types(node) and node.keys().isdisjoint(("properties", "$ref", *IN_PLACE)))
