"""Joining two secure schemas into one."""

from itertools import count
from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import Schema, rebuilt
from mcp_secure_params.core.schema.names import declared_names
from mcp_secure_params.core.schema.normal import reference, unused_name
from mcp_secure_params.core.schema.splitting import split


def merge(first: Schema, second: Schema) -> Schema:
    """One schema for the declared names of both, each judged by the schema that declares it."""
    if shared := declared_names(first) & declared_names(second):
        raise SchemaError(f"both schemas declare {', '.join(map(repr, sorted(shared)))}")
    # Moving every name out turns what a schema says of all keys into what it says of its own.
    one, other = (split(schema, declared_names(schema))[1] for schema in (first, second))
    other = _renamed(other, one.get("$defs", {}))
    merged: Schema = {"type": "object", "properties": one["properties"] | other["properties"]}
    for keyword in ("required", "allOf"):
        if both := one.get(keyword, []) + other.get(keyword, []):
            merged[keyword] = both
    if definitions := one.get("$defs", {}) | other.get("$defs", {}):
        merged["$defs"] = definitions
    return merged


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
        return node

    renamed: Schema = rename(schema)
    return {**renamed, "$defs": {names.get(name, name): each for name, each in renamed.get("$defs", {}).items()}}
