"""The normal form of a schema: valid 2020-12, with no identifiers, and every `$ref` naming an entry of root `$defs`.

Parts of such a schema keep their meaning when they move to another, so long as their definitions go along.
"""

from collections.abc import Container, Iterator
from functools import cache
from itertools import count
from typing import Any
from urllib.parse import quote

import jsonschema_rs

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import (
    APPLICATORS,
    DEFINITIONS,
    DIALECTS,
    REFERENCES,
    Document,
    Schema,
    Subschema,
    dialect_of,
    members,
    reach,
    rebuilt,
    subschemas,
)
from mcp_secure_params.core.schema.limits import Budget, as_unicode, check_references, readable_copy

ASSERTIONS = APPLICATORS | {
    *("$ref", "type", "enum", "const", "multipleOf", "maximum", "exclusiveMaximum", "minimum", "exclusiveMinimum"),
    *("maxLength", "minLength", "pattern", "maxItems", "minItems", "uniqueItems", "maxContains", "minContains"),
    *("maxProperties", "minProperties", "required", "dependentRequired"),
}
_ADDRESSING = {"$schema", "$id", "$anchor", "$dynamicAnchor", "$recursiveAnchor", "$vocabulary", *DEFINITIONS}
# The draft that gave each keyword a meaning. In an older schema it has none, and must not gain one.
_SINCE = {
    **dict.fromkeys(("const", "contains", "propertyNames"), 6),
    **dict.fromkeys(("if", "then", "else"), 7),
    **dict.fromkeys(("dependentRequired", "dependentSchemas", "minContains", "maxContains", "contentSchema"), 2019),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties", "$recursiveRef"), 2019),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), 2020),
}
# Annotations that an older draft lets be anything, and 2020-12 does not.
_SHAPES: dict[str, type] = {
    **dict.fromkeys(("deprecated", "readOnly", "writeOnly"), bool),
    **dict.fromkeys(("$comment", "contentEncoding", "contentMediaType"), str),
    "examples": list,
}
# What describes one parameter, and so does not pass to another that merely refers to its type.
_PERSONAL = ("title", "description", "default", "examples", "example", "$comment")


class Normal:
    """A schema in normal form: `root`, and apart from it the `definitions`, each under the `$ref` that names it.

    A reference to one of the `hidden` parameters gets a copy of its type alone.
    """

    def __init__(self, schema: Schema, hidden: Container[str] = ()) -> None:
        self._document = Document(schema)
        self._budget = Budget()
        self._draft = dialect_of(schema)
        self._check(schema)
        top = list(self._document.in_place(schema))
        self._hidden = {
            id(each) for node in top for name, each in members(node, "properties").items() if name in hidden
        }
        self._given = {id(each): as_unicode(name) for key in DEFINITIONS for name, each in members(schema, key).items()}
        self._taken = {reference(name) for name in self._given.values()}
        self._numbers = count(1)
        self._refs: dict[int, str] = {}
        self._pending: list[tuple[str, Subschema]] = []
        self.names: dict[str, str] = {}
        self.definitions: dict[str, Subschema] = {}

        self.root: Schema = self._convert(schema)
        while self._pending:
            ref, target = self._pending.pop()
            self.definitions[ref] = self._define(target)
        #: The definitions that also describe the top-level object.
        self.top_level = {self._refs[id(node)] for node in top if id(node) in self._refs}
        self._drop_containers()
        if self._draft == 2020 and "$schema" in schema:
            self.root = {"$schema": DIALECTS[2020], **self.root}
        self.schema = self.whole(self.root)
        check_references(self.schema)

    def used_by(self, node: Schema) -> set[str]:
        """The definitions that `node` needs, directly or not."""
        if not self.definitions:
            return set()
        nodes = reach([node], lambda each: [*subschemas(each), self.definitions.get(each.get("$ref", ""))])
        return {each["$ref"] for each in nodes if "$ref" in each}

    def whole(self, node: Schema) -> Schema:
        """`node` as a schema of its own, with the definitions that it needs and no others."""
        used = self.used_by(node)
        definitions = {name: self.definitions[ref] for ref, name in self.names.items() if ref in used}
        return {**node, "$defs": definitions} if definitions else node

    def _check(self, schema: Schema) -> None:
        if (place := flawed_place(schema, self._draft, self._budget)) is not None:
            raise SchemaError(f"the schema is not valid in its dialect: see {place!r}")

    def _define(self, target: Subschema) -> Subschema:
        if isinstance(target, bool):
            return target
        self._check(target)  # Under a keyword that its dialect does not know, it has not been checked yet.
        copy: Schema = self._convert(target)
        if id(target) in self._given:
            return copy
        for node in reach([copy], subschemas):
            node.pop("x-mcp-header", None)  # Valid only on the property itself, which still has it.
        if id(target) in self._hidden:
            return {keyword: value for keyword, value in copy.items() if keyword not in _PERSONAL}
        return copy

    def _convert(self, node: Any) -> Any:
        if isinstance(node, bool):
            return node
        if "$id" in node and "$schema" in node and dialect_of(node) != self._draft:
            raise SchemaError("the schema embeds one of another dialect, which is not supported")
        kept = {key: value for key, value in node.items() if self._means_something(key, node)}
        converted = rebuilt(kept, self._convert)
        refs = [key for key in REFERENCES if key in kept]
        if len(refs) > 1:
            raise SchemaError(f"{' beside '.join(refs)} is not supported")
        if refs:
            converted.pop(refs[0])
            converted = {"$ref": self._name(self._document.targets(node)[0]), **converted}
        _modernize(converted, self._draft)
        return converted

    def _means_something(self, keyword: str, node: Schema) -> bool:
        if keyword in _ADDRESSING or _SINCE.get(keyword, 0) > self._draft or (keyword == "id" and self._draft == 4):
            return False
        if keyword == "additionalItems" and not isinstance(node.get("items"), list):
            return False
        if keyword in _SHAPES:
            return isinstance(node[keyword], _SHAPES[keyword])
        # Up to draft 7, `$ref` silences its siblings.
        return not (self._draft <= 7 and "$ref" in node and keyword != "$ref" and keyword in ASSERTIONS)

    def _name(self, target: Subschema) -> str:
        if id(target) not in self._refs:
            name = self._given.get(id(target)) if isinstance(target, dict) else None
            if name is None or reference(name) in self.names:
                # The name is neutral because the path to the target may spell a parameter that is about to be hidden.
                name = unused_name("Shared", self._taken, self._numbers)
            ref = self._refs[id(target)] = reference(name)
            self.names[ref] = name
            self._pending.append((ref, target))
        return self._refs[id(target)]

    def _drop_containers(self) -> None:
        """Remove unknown root keywords that served as `$defs`; what was used of them is in `definitions` now."""
        for keyword in self.root.keys() - ASSERTIONS:
            if any(id(each) in self._refs for each in reach([self.root[keyword]], dict.values)):
                del self.root[keyword]


def flawed_place(schema: Schema, draft: int, budget: Budget | None = None) -> str | None:
    """The pointer to a place where `schema` is not valid in its dialect, if there is one."""
    try:
        _meta_validator(draft).validate(readable_copy(schema, budget or Budget()))
    except jsonschema_rs.ValidationError as error:
        return "".join(f"/{step}" for step in error.instance_path)
    return None


def reference(name: str) -> str:
    """The `$ref` to an entry of root `$defs`."""
    return "#/$defs/" + quote(name.replace("~", "~0").replace("/", "~1"), safe="$:@")


def unused_name(stem: str, taken: Container[str], numbers: Iterator[int]) -> str:
    """`stem` with the next number whose reference is not taken."""
    return next(name for number in numbers if reference(name := f"{stem}{number}") not in taken)


def _modernize(node: Schema, draft: int) -> None:
    """Spell older keywords as 2020-12 does."""
    additional = node.pop("additionalItems", None)
    if isinstance(node.get("items"), list):
        if prefix := node.pop("items"):
            node["prefixItems"] = prefix
        if additional is not None:
            node["items"] = additional
    # Honoured in every dialect: many servers write draft 7 and do not say so.
    for name, needs in node.pop("dependencies", {}).items():
        keyword = "dependentRequired" if isinstance(needs, list) else "dependentSchemas"
        if name in node.get(keyword, ()):
            node["allOf"] = [*node.get("allOf", ()), {keyword: {name: needs}}]
        else:
            node[keyword] = {**node.get(keyword, {}), name: needs}
    if draft == 4:
        for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
            if node.pop(flag, False):
                node[flag] = node.pop(bound)


@cache
def _meta_validator(draft: int) -> jsonschema_rs.Validator:
    # The library carries the meta-schemas within it.
    uri = DIALECTS[draft]
    return jsonschema_rs.validator_for({"$schema": uri, "$ref": uri}, validate_formats=False, offline=True)
