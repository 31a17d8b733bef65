"""Joining two secure schemas into one."""

from itertools import count
from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import Schema, members, rebuilt
from mcp_secure_params.core.schema.names import declared_names
from mcp_secure_params.core.schema.normal import reference, unused_name
from mcp_secure_params.core.schema.splitting import split
from mcp_secure_params.core.schema.validation import Validator


def merge(first: Schema, second: Schema) -> Schema:
    """One schema for the declared names of both, each judged by the schema that declares it."""
    if shared := declared_names(first) & declared_names(second):
        raise SchemaError(f"both schemas declare {', '.join(map(repr, sorted(shared)))}")
    one, other = _confined(first), _confined(second)
    other = _renamed(other, one.get("$defs", {}))
    merged: Schema = {"type": "object", "properties": one["properties"] | other["properties"]}
    for keyword in ("required", "allOf"):
        if both := one.get(keyword, []) + other.get(keyword, []):
            merged[keyword] = both
    if definitions := one.get("$defs", {}) | other.get("$defs", {}):
        merged["$defs"] = definitions
    return merged


def _confined(schema: Schema) -> Schema:
    """`schema`, with what it says of all keys turned into what it says of the names that it declares."""
    rest, moved = split(schema, declared_names(schema))
    if not Validator(rest).is_valid({}):
        raise SchemaError("the schema accepts no object made of the parameters that it declares")
    return moved


def _renamed(schema: Schema, others: Schema) -> Schema:
    """`schema`, in normal form, with no definition named like one of `others`."""
    own = schema.get("$defs", {})
    taken = set(map(reference, (*own, *others)))
    numbers = count(2)
    names = {name: unused_name(f"{name}_", taken, numbers) for name in own if name in others}
    refs = {reference(old): reference(new) for old, new in names.items()}

    def rename(node: Any) -> Any:
        if isinstance(node, bool):
            return node
        node = rebuilt(node, rename)
        if node.get("$ref") in refs:
            node["$ref"] = refs[node["$ref"]]
        # Pydantic's tagged unions name their members a second time.
        if mapping := members(members(node, "discriminator"), "mapping"):
            mapping = {tag: refs.get(ref, ref) if isinstance(ref, str) else ref for tag, ref in mapping.items()}
            node["discriminator"] = {**node["discriminator"], "mapping": mapping}
        return node

    renamed: Schema = rename(schema)
    return {**renamed, "$defs": {names.get(name, name): each for name, each in renamed.get("$defs", {}).items()}}
