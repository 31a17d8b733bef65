"""Taking parameters out of a schema.

An object is valid under the source exactly when its moved part is valid under one result and the remainder under the
other. A schema for which no such pair is found is refused; it is never loosened.
"""

from collections.abc import Iterable
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema.document import UNEVALUATED, Document, Schema, Subschema, reach, subschemas
from mcp_secure_params.core.schema.limits import Budget, flaw
from mcp_secure_params.core.schema.names import declared_names, key_schemas
from mcp_secure_params.core.schema.normal import ASSERTIONS, Normal
from mcp_secure_params.core.schema.patterns import matcher
from mcp_secure_params.core.schema.secret import is_secret
from mcp_secure_params.core.schema.validation import Validator

# Annotations whose text or nested values may well hold a word that is also a parameter's name.
_PROSE_AND_SAMPLES = ("$schema", "title", "description", "default", "examples", "example")
_HARMLESS: tuple[tuple[str, Any], ...] = (("type", "object"), ("properties", {}), ("required", []))


def split(schema: Schema, names: Iterable[str], *, require: Iterable[str] = frozenset()) -> tuple[Schema, Schema]:
    """Return (rest, moved): `schema` without the top-level `names`, and a schema of those alone, both in 2020-12.

    The names in `require` become required in `moved`.
    """
    wanted = frozenset(names)
    normal = Normal(schema, hidden=wanted)
    if unknown := wanted - declared_names(schema):
        raise SchemaError(f"the schema has no parameter {_listed(unknown)}")
    order = [name for name in normal.root.get("properties", ()) if name in wanted]
    order += sorted(wanted.difference(order))
    present = wanted & {*require, *normal.root.get("required", ())}

    rest, moved = _Divider(normal, order, present).divide(normal.root)
    assert isinstance(rest, dict)
    again = [{"$ref": ref} for ref in normal.top_level & normal.used_by(rest)]
    if back := wanted & declared_names(normal.whole({"allOf": again})):
        raise SchemaError(f"the schema refers to itself, so {_listed(back)} would come back at a deeper level")
    moved.required += [name for name in order if name in present]
    properties = {name: _all_of(moved.properties.get(name, [])) for name in order}
    if any(map(is_secret, Document(schema).in_place(schema))):
        properties = {name: {**each, "writeOnly": True} for name, each in properties.items()}
    halves = (
        normal.whole({**rest, "type": rest.get("type", "object")}),
        normal.whole({"type": "object", "properties": properties} | moved.conditions()),
    )
    # Copied one by one, so that the halves share nothing with the source or with each other.
    return deepcopy(halves[0]), deepcopy(halves[1])


@dataclass
class _Moved:
    """What one subschema demands of the moved names."""

    properties: dict[str, list[Subschema]] = field(default_factory=dict)
    required: list[str] = field(default_factory=list)
    others: list[Schema] = field(default_factory=list)
    # Names that only some branch evaluates, which matters to `unevaluatedProperties`.
    unsure: set[str] = field(default_factory=set)

    def add(self, other: "_Moved") -> None:
        for name, schemas in other.properties.items():
            self.properties.setdefault(name, []).extend(schemas)
        self.required += other.required
        self.others += other.others
        self.unsure |= other.unsure

    def conditions(self) -> Schema:
        conditions = {"required": list(dict.fromkeys(self.required)), "allOf": self.others}
        return {keyword: value for keyword, value in conditions.items() if value}

    def schema(self) -> Schema:
        """Empty when nothing is demanded."""
        properties = {name: both for name in sorted(self.properties) if (both := _all_of(self.properties[name]))}
        return ({"properties": properties} if properties else {}) | self.conditions()


class _Divider:
    """Divides each subschema that judges the top-level object into what it asks of the rest and of the moved names."""

    def __init__(self, normal: Normal, names: list[str], present: frozenset[str]) -> None:
        self._normal = normal
        self._names = dict.fromkeys(names)
        self._present = present
        self._budget = Budget()

    def divide(self, node: Subschema) -> tuple[Subschema, _Moved]:
        moved = _Moved()
        if isinstance(node, bool) or not self._names:
            return node, moved
        self._budget.spend(len(self._names) + sum(len(each) for each in node.values() if isinstance(each, dict | list)))
        rest = dict(node)
        self._annotations(rest)
        self._properties(rest, moved)
        self._counts(rest)
        self._property_names(rest, moved)
        self._literals(rest, moved)
        self._alternatives(rest, moved)
        self._conditions(rest, moved)
        inlined = self._conjuncts(rest, moved)
        self._dependencies(rest, moved)  # After `allOf`, to which it adds what is already divided.
        self._unevaluated(rest, moved)
        return (rest if inlined is None else _inline(rest, inlined)), moved

    def _annotations(self, rest: Schema) -> None:
        for keyword in rest.keys() - ASSERTIONS:
            rest[keyword] = self._scrubbed(rest[keyword])
            if keyword not in _PROSE_AND_SAMPLES and any(repr(name) in repr(rest[keyword]) for name in self._names):
                del rest[keyword]

    def _scrubbed(self, annotation: Any) -> Any:
        """An example, a default or a vendor's list of names, without the moved ones."""
        if isinstance(annotation, dict):
            return self._public(annotation)
        if isinstance(annotation, list):
            return [self._scrubbed(each) for each in annotation if not (isinstance(each, str) and each in self._names)]
        return annotation

    def _properties(self, rest: Schema, moved: _Moved) -> None:
        moved.properties = {name: found for name in self._names if (found := key_schemas(rest, name))}
        if any(map(self._spells, rest.get("patternProperties", ()))):
            raise self._coupled("patternProperties")
        if "properties" in rest:
            rest["properties"] = self._public(rest["properties"])
        if needed := [name for name in rest.get("required", ()) if name in self._names]:
            moved.required += [name for name in needed if name not in self._present]
            _put(rest, "required", [name for name in rest["required"] if name not in self._names])

    def _dependencies(self, rest: Schema, moved: _Moved) -> None:
        for keyword in ("dependentRequired", "dependentSchemas"):
            kept = {}
            for name, needs in rest.get(keyword, {}).items():
                public, secure = self._branch({"required": needs} if isinstance(needs, list) else needs, moved)
                if name not in self._names:
                    if secure:
                        raise self._coupled(keyword)
                    kept[name] = self._scrubbed(needs) if isinstance(needs, list) else public
                    continue
                if secure:
                    moved.others.append({"dependentSchemas": {name: secure}})
                if not _is_open(public):
                    if name not in self._present:
                        raise self._coupled(keyword)
                    rest["allOf"] = [*rest.get("allOf", ()), public]
            _put(rest, keyword, kept)

    def _counts(self, rest: Schema) -> None:
        for keyword in ("minProperties", "maxProperties"):
            if keyword not in rest:
                continue
            if flaw(rest[keyword]):
                raise self._coupled(keyword)
            if keyword == "minProperties" and rest[keyword] <= len(self._present):
                del rest[keyword]
            elif len(self._present) < len(self._names) or rest[keyword] < len(self._present):
                raise self._coupled(keyword)
            else:
                rest[keyword] = int(rest[keyword]) - len(self._present)

    def _property_names(self, rest: Schema, moved: _Moved) -> None:
        if "propertyNames" not in rest:
            return
        rule = rest["propertyNames"]
        allowed = Validator(self._normal.whole({"allOf": [rule]}))
        moved.others += [{"not": {"required": [name]}} for name in self._names if not allowed.is_valid(name)]
        if isinstance(rule, dict) and "enum" in rule:
            rule = rest["propertyNames"] = {**rule, "enum": self._scrubbed(rule["enum"])}
        for node in reach([self._normal.whole({"allOf": [rule]})], subschemas):
            literals = [node.get("const"), *node.get("enum", ())]
            if any(name in literals for name in self._names) or self._spells(node.get("pattern", "")):
                raise self._coupled("propertyNames")

    def _spells(self, pattern: str) -> bool:
        return any(name in pattern and matcher(pattern)(name) for name in self._names)

    def _literals(self, rest: Schema, moved: _Moved) -> None:
        for keyword in ("const", "enum"):
            options = [rest[keyword]] if keyword == "const" and keyword in rest else rest.get(keyword, ())
            if not (objects := [each for each in options if isinstance(each, dict)]):
                continue
            self._budget.spend(len(objects) * len(self._names))
            public = _distinct(self._public(each) for each in objects)
            secure = _distinct(self._exactly(each) for each in objects)
            if len(public) > 1 and len(secure) > 1:
                raise self._coupled(keyword)
            rest[keyword] = public[0] if keyword == "const" else public
            moved.others.append({"anyOf": secure})

    def _exactly(self, literal: Schema) -> Schema:
        properties = {name: {"const": literal[name]} if name in literal else False for name in self._names}
        return {"properties": properties, "required": [name for name in self._names if name in literal]}

    def _alternatives(self, rest: Schema, moved: _Moved) -> None:
        for keyword in ("anyOf", "oneOf"):
            if keyword not in rest:
                continue
            public, parts = zip(*map(self.divide, rest[keyword]), strict=True)
            secure = [part.schema() for part in parts]
            moved.unsure.update(*(part.unsure.union(part.properties) for part in parts))
            if len(_distinct(secure)) == 1:  # As in a tagged union whose members all have the parameter.
                rest[keyword] = list(public)
                shared = {name: parts[0].properties[name] for name in secure[0].get("properties", ())}
                moved.add(_Moved(shared, parts[0].required, parts[0].others))
            elif all(map(_is_open, public)):
                del rest[keyword]
                moved.others.append({keyword: secure})
            else:
                raise self._coupled(keyword)

    def _conditions(self, rest: Schema, moved: _Moved) -> None:
        if "if" not in rest:
            rest.pop("then", None)
            rest.pop("else", None)
        for group in (("not",), ("if", "then", "else")):
            branches = {keyword: self._branch(rest[keyword], moved) for keyword in group if keyword in rest}
            if not any(secure for _, secure in branches.values()):
                rest.update({keyword: public for keyword, (public, _) in branches.items()})
            elif all(_is_open(public) for public, _ in branches.values()):
                moved.others.append({keyword: secure for keyword, (_, secure) in branches.items()})
                for keyword in branches:
                    del rest[keyword]
            else:
                raise self._coupled(group[0])

    def _conjuncts(self, rest: Schema, moved: _Moved) -> Subschema | None:
        """Divide `allOf` and `$ref`. Return what must stand in for a `$ref` whose target had to change."""
        if "allOf" in rest:
            rest["allOf"], parts = map(list, zip(*map(self.divide, rest["allOf"]), strict=True))
            for part in parts:
                moved.add(part)
        if "$ref" not in rest:
            return None
        target = self._normal.definitions[rest["$ref"]]
        public, part = self.divide(target)
        moved.add(part)
        if public == target:
            return None
        del rest["$ref"]
        return public

    def _unevaluated(self, rest: Schema, moved: _Moved) -> None:
        if "unevaluatedProperties" in rest:
            for name in self._names.keys() - moved.properties.keys():
                if name in moved.unsure:
                    raise self._coupled("unevaluatedProperties")
                moved.properties[name] = [rest["unevaluatedProperties"]]

    def _branch(self, node: Subschema, moved: _Moved) -> tuple[Subschema, Schema]:
        """Divide a subschema that may or may not come to apply."""
        public, part = self.divide(node)
        moved.unsure.update(part.unsure, part.properties)
        return public, part.schema()

    def _public(self, mapping: Schema) -> Schema:
        return {name: value for name, value in mapping.items() if name not in self._names}

    def _coupled(self, keyword: str) -> SchemaError:
        return SchemaError(f"{keyword!r} ties {_listed(self._names)} to other parameters, so it cannot be split")


def _all_of(schemas: list[Subschema]) -> Schema:
    # Always an object: MCP's own schema allows no boolean under `properties`.
    parts = _distinct({"not": {}} if each is False else each for each in schemas if each not in (True, {}))
    if len(parts) < 2:
        return parts[0] if parts else {}
    # The first stays on top, where hosts look for its description and `x-mcp-header`, unless the others would then
    # count as having evaluated something for it.
    if UNEVALUATED & parts[0].keys():
        return {"allOf": parts}
    return {**parts[0], "allOf": [*parts[0].get("allOf", ()), *parts[1:]]}


def _inline(rest: Schema, target: Subschema) -> Schema:
    """`rest` with the target of its former `$ref`, flat where that means the same: hosts look for `properties`."""
    if isinstance(target, dict) and _is_open(rest) and target.get("type", "object") == "object":
        return rest | {
            keyword: each for keyword, each in target.items() if keyword in ASSERTIONS or keyword not in rest
        }
    return {**rest, "allOf": [*rest.get("allOf", ()), target]}


def _is_open(node: Subschema) -> bool:
    """Whether `node` plainly accepts every object."""
    if isinstance(node, bool):
        return node
    return all(
        all(map(_is_open, value)) if keyword == "allOf" else (keyword, value) in _HARMLESS
        for keyword, value in node.items()
        if keyword in ASSERTIONS
    )


def _distinct(values: Iterable[Any]) -> list[Any]:
    # By their spelling, since Python holds 1 and True to be equal and JSON does not.
    return list({repr(value): value for value in values}.values())


def _put(node: Schema, keyword: str, value: Any) -> None:
    if value:
        node[keyword] = value
    else:
        node.pop(keyword, None)


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, sorted(names)))
