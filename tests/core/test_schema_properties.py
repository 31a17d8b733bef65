"""Generated schemas, judged by the independent `jsonschema` package."""

import itertools
import json
from contextlib import suppress
from copy import deepcopy
from decimal import Decimal

import jsonschema
from hypothesis import event, given, settings
from hypothesis import strategies as st

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema import Secrets, Validator, admits_extras, declared_names, from_text, merge, split

NAMES = ("tenant", "query", "limit")
ABSENT = object()
INSTANCES = [
    {name: value for name, value in zip((*NAMES, "extra"), values, strict=True) if value is not ABSENT}
    for values in itertools.product(*[(ABSENT, 1, "a")] * 3, (ABSENT, 1))
]
names = st.sampled_from(NAMES)
name_lists = st.lists(names, unique=True, min_size=1, max_size=2)
samples = st.sampled_from(INSTANCES)
LEAVES = [{}, {"type": "string"}, {"type": "integer"}, {"const": 1}, {"enum": ["a", True]}, {"minimum": 2}, True, False]


@st.composite
def schemas(draw):
    old = draw(st.booleans())
    defs = "definitions" if old else "$defs"
    leaves = st.sampled_from(LEAVES).map(deepcopy)
    pointers = st.sampled_from([f"#/{defs}/Value", "#/properties/tenant"])
    values = leaves | leaves | pointers.map(lambda ref: {"$ref": ref})

    def objects(inner):
        keywords = {
            "required": name_lists,
            "additionalProperties": leaves,
            "patternProperties": st.dictionaries(st.sampled_from(["^t", "[yt]$"]), leaves, max_size=1),
            "propertyNames": st.sampled_from([{"maxLength": 5}, {"enum": list(NAMES)}]),
            "minProperties": st.integers(0, 2),
            "maxProperties": st.integers(0, 3),
            "const": samples,
            "enum": st.lists(samples, min_size=1, max_size=2, unique_by=repr),
            "default": samples,
            "examples": st.lists(samples, max_size=2),
            "dependencies" if old else "dependentRequired": st.dictionaries(names, name_lists, max_size=1),
        }
        if not old:
            keywords["unevaluatedProperties"] = leaves
        extras = [st.fixed_dictionaries({keyword: each}) for keyword, each in keywords.items()]
        if inner is not None:
            lists = st.lists(inner, min_size=1, max_size=2)
            nested = [
                *(st.fixed_dictionaries({keyword: lists}) for keyword in ("allOf", "anyOf", "oneOf")),
                st.fixed_dictionaries({"not": inner}),
                st.fixed_dictionaries({"if": inner, "then": inner}, optional={"else": inner}),
                st.fixed_dictionaries(
                    {"dependencies" if old else "dependentSchemas": st.dictionaries(names, inner, max_size=1)}
                ),
            ]
            extras += [each.map(dict) for each in nested * 2]
        properties = st.fixed_dictionaries({}, optional={"properties": st.dictionaries(names, values, max_size=2)})
        return st.builds(
            lambda base, more: base | {key: value for each in more for key, value in each.items()},
            properties,
            st.lists(st.one_of(extras), max_size=2),
        )

    base = st.builds(lambda: {"$ref": f"#/{defs}/Base"})
    root = draw(objects(objects(objects(None)) | base))
    root["properties"] = {**root.get("properties", {}), "tenant": draw(leaves)}
    root[defs] = {"Value": draw(leaves), "Base": draw(objects(objects(None)))}
    if not old and draw(st.booleans()):
        root |= draw(base)
    if old:
        root["$schema"] = "http://json-schema.org/draft-07/schema#"
    return json.loads(json.dumps({"type": "object", **root}))


def judge(schema):
    return jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)(schema).is_valid


def part(instance, kept):
    return {name: value for name, value in instance.items() if kept(name)}


@settings(max_examples=150)
@given(schemas(), st.booleans())
def test_ruling_each_parameter_gives_two_valid_schemas_with_the_same_meaning_or_a_refusal(schema, required):
    before = deepcopy(schema)
    verdicts = list(map(judge(schema), INSTANCES))
    for name in sorted(declared_names(schema)):
        try:
            rest, moved = split(schema, {name}, require={name} if required else set())
        except SchemaError:
            event("refused")
            continue
        event("split")
        for half in (rest, moved):
            jsonschema.Draft202012Validator.check_schema(half)
            assert half["type"] == "object"
        assert name not in json.dumps(rest)
        assert declared_names(moved) == {name}
        in_rest, in_moved = judge(rest), judge(moved)
        for instance, valid in zip(INSTANCES, verdicts, strict=True):
            both = in_rest(part(instance, name.__ne__)) and in_moved(part(instance, name.__eq__))
            assert both == (valid and (name in instance or not required)), (name, instance, rest, moved)
    assert schema == before


@settings(max_examples=60)
@given(schemas())
def test_a_merged_schema_judges_each_name_as_its_own_schema_did(schema):
    other = {
        "properties": {"extra": {"$ref": "#/$defs/Value"}},
        "additionalProperties": False,
        "$defs": {"Value": {"type": "integer"}},
    }
    try:
        merged = judge(merge(other, schema))
    except SchemaError:
        event("refused")
        return
    own, declared = judge(schema), declared_names(schema)
    for instance in INSTANCES:
        if instance.keys() <= declared | {"extra"}:
            assert merged(instance) == own(part(instance, "extra".__ne__))


@settings(max_examples=100)
@given(schemas())
def test_the_validator_agrees_with_an_independent_one_and_blames_only_declared_names(schema):
    validator, valid = Validator(schema), judge(schema)
    for instance in INSTANCES:
        fault = validator.fault(instance)
        assert (fault is None) == valid(instance), instance
        if fault:
            assert "extra" not in repr(fault)
            assert not instance.keys() & fault.missing


WORDS = st.sampled_from(
    [
        *("tenant", "type", "object", "properties", "patternProperties", "additionalProperties", "required", "items"),
        *("$ref", "$id", "id", "$defs", "definitions", "#", "#/$defs/tenant", "#/properties/tenant", "#/tenant"),
        *("allOf", "anyOf", "not", "if", "then", "enum", "const", "dependencies", "additionalItems", "prefixItems"),
        *("minProperties", "propertyNames", "pattern", "writeOnly", "contentSchema", "discriminator", "(", "\ud800"),
    ]
)
JUNK = st.recursive(
    WORDS | st.sampled_from([None, True, False, 1, Decimal("1e999999999"), Decimal("0.5")]) | st.builds(dict),
    lambda inner: st.dictionaries(WORDS, inner, max_size=3) | st.lists(inner, max_size=2),
    max_leaves=6,
)
DIALECTS = st.sampled_from([{}, *({"$schema": f"http://json-schema.org/draft-0{n}/schema#"} for n in (4, 7))])


@settings(max_examples=200)
@given(DIALECTS, st.dictionaries(WORDS, JUNK, max_size=2), st.dictionaries(WORDS, JUNK, max_size=1), JUNK)
def test_a_malformed_schema_raises_nothing_but_schema_error(dialect, keywords, tenant, value):
    schema = {**dialect, "properties": {"tenant": tenant}, **keywords}
    before = deepcopy(schema)
    for use in (
        lambda: admits_extras(schema)("\ud800"),
        lambda: Secrets(schema).find({"tenant": value}),
        lambda: Validator(schema).fault({"tenant": value}),
        lambda: from_text("1", schema, "tenant"),
        lambda: merge({}, schema),
        lambda: split(schema, {"tenant"}),
    ):
        with suppress(SchemaError):
            use()
    assert schema == before
