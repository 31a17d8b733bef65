"""Lets a schema be rewritten although it is invalid in places that no rule depends on.

Real servers write `"required": false` on a property, or refer to a definition that is not there, and clients do not
mind. Such keywords are set aside while the schema is rewritten, and then put back as they were.
"""

from collections.abc import Container
from copy import deepcopy

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import REFERENCES, Document, Schema, dialect_of, members, reach, subschemas
from mcp_secure_params.core.schema.normal import flawed_place

# An annotation, which every step of a rewrite carries along.
SET_ASIDE = "x-mcp-secure-params-set-aside"


def set_aside(schema: Schema, strict: Container[str]) -> Schema:
    """`schema` without its invalid keywords, but for those of the root and of the `strict` parameters."""
    draft = dialect_of(schema)
    if flawed_place(schema, draft) is None and "$ref" not in repr(schema):
        return schema
    schema = {keyword: deepcopy(value) for keyword, value in schema.items() if value is not None}  # Go's nil
    document = Document(schema)
    ruled = [each for name, each in members(schema, "properties").items() if name in strict]
    depended_on = set(map(id, reach(ruled, subschemas))) | set(map(id, document.in_place(schema)))
    # Innermost first, so that a keyword is not blamed for a flaw in one of its subschemas.
    for node in reversed(list(reach([schema], subschemas))):
        if id(node) in depended_on:
            if isinstance(node.get("required"), bool):
                del node["required"]  # draft 3's way to require a property, which says nothing of its value
        elif flawed := [*_invalid(node, draft), *_dangling(node, document)]:
            node[SET_ASIDE] = {keyword: node.pop(keyword) for keyword in dict.fromkeys(flawed)}
    return schema


def put_back(schema: Schema) -> Schema:
    """`schema` with what was set aside."""
    if SET_ASIDE not in repr(schema):
        return schema
    schema = deepcopy(schema)
    for node in list(reach([schema], subschemas)):
        node.update(node.pop(SET_ASIDE, {}))
    return schema


def _invalid(node: Schema, draft: int) -> list[str]:
    if flawed_place(node, draft) is None:
        return []
    return [keyword for keyword, value in node.items() if flawed_place({keyword: value}, draft) is not None]


def _dangling(node: Schema, document: Document) -> list[str]:
    try:
        document.targets(node)
    except SchemaError:
        return [keyword for keyword in REFERENCES if keyword in node]
    return []
