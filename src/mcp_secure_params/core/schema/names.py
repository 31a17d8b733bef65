"""Which top-level names a schema declares, and which others it lets in."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from mcp_secure_params.core.schema.document import (
    FOR_OTHER_KEYS,
    IN_PLACE,
    REFERENCES,
    Document,
    Schema,
    members,
    reach,
)
from mcp_secure_params.core.schema.patterns import matcher

_DEPENDENCIES = ("dependentRequired", "dependentSchemas", "dependencies")
_INDIRECT = IN_PLACE.union(REFERENCES, _DEPENDENCIES)
# What stands under `not` or `if` is a test of the instance, and no offer to the caller.
OFFERS = IN_PLACE - {"not", "if"}


def declared_names(schema: Schema) -> frozenset[str]:
    """The top-level parameter names, wherever the schema mentions them."""
    if isinstance(schema, dict) and _INDIRECT.isdisjoint(schema):
        return frozenset(members(schema, "properties")).union(_strings(schema.get("required")))
    return frozenset(name for node in Document(schema).in_place(schema) for name in _mentioned(node))


def admits_extras(schema: Schema) -> Callable[[str], bool]:
    """Whether the schema says outright that an undeclared top-level name is welcome. Silence is not consent."""
    if isinstance(schema, dict) and _INDIRECT.isdisjoint(schema):
        only = _offer(schema)
        return lambda name: bool(only(name))
    document = Document(schema)
    offers = [_offer(node) for node in reach([schema], lambda node: document.below(node, OFFERS))]
    binding = [_offer(node) for node in reach([schema], lambda node: document.below(node, ("allOf",)))]
    return lambda name: any(offer(name) for offer in offers) and all(offer(name) is not False for offer in binding)


def key_schemas(node: Schema, name: str) -> list[Any]:
    """The subschemas that `node` itself applies to the value of `name`, `unevaluatedProperties` aside."""
    found = [each for pattern, each in members(node, "patternProperties").items() if matcher(pattern)(name)]
    if name in (properties := members(node, "properties")):
        return [properties[name], *found]
    return found or ([node["additionalProperties"]] if "additionalProperties" in node else [])


def _offer(node: Schema) -> Callable[[str], bool | None]:
    """Whether `node` welcomes an undeclared name, forbids it, or (None) does not say."""
    patterns = [(matcher(pattern), _welcomes(each)) for pattern, each in members(node, "patternProperties").items()]
    additional, unevaluated = (node.get(keyword) for keyword in FOR_OTHER_KEYS)
    # `unevaluatedProperties: false` gives way to a subschema that welcomes the name.
    otherwise = (_welcomes(unevaluated) or None) if additional is None else _welcomes(additional)

    def offer(name: str) -> bool | None:
        verdicts = [welcome for matches, welcome in patterns if matches(name)]
        return all(verdicts) if verdicts else otherwise

    return offer


def _welcomes(subschema: Any) -> bool:
    # zod writes "never" as {"not": {}}.
    return subschema is True or (isinstance(subschema, dict) and subschema.get("not") not in ({}, True))


def _mentioned(node: Schema) -> Iterator[str]:
    yield from members(node, "properties")
    yield from _strings(node.get("required"))
    for keyword in _DEPENDENCIES:
        for name, needs in members(node, keyword).items():
            yield name
            yield from _strings(needs)


def _strings(value: Any) -> Iterable[str]:
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else ()
