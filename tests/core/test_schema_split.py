import json
from decimal import Decimal
from typing import Annotated, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema import Secrets, Validator, merge, split

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
TEXT = {"type": "string"}


def tool(tenant=TEXT, query=TEXT, **keywords):
    return {"type": "object", "properties": {"tenant": tenant, "query": query}, **keywords}


class Region(BaseModel):
    name: str


class TenantScope(BaseModel):
    region: Region


class Filter(BaseModel):
    region: Region
    nested: "list[Filter]" = []


def test_a_flat_schema_splits_into_two_flat_ones_and_unknown_keywords_stay_with_their_property():
    tenant = {"type": "string", "x-mcp-header": "Tenant", "default": "a"}
    rest, moved = split(tool(tenant, required=["query"], additionalProperties=False), {"tenant"}, require={"tenant"})
    assert rest == {
        "type": "object",
        "properties": {"query": TEXT},
        "required": ["query"],
        "additionalProperties": False,
    }
    assert moved == {"type": "object", "properties": {"tenant": tenant}, "required": ["tenant"]}
    assert moved["properties"]["tenant"] is not tenant


def test_every_parameter_may_move():
    rest, moved = split(tool(required=["tenant", "query"]), {"tenant", "query"})
    assert rest == {"type": "object", "properties": {}}
    assert moved == tool(required=["tenant", "query"])


def test_definitions_go_where_they_are_used():
    class Arguments(BaseModel):
        scope: TenantScope
        filter: Filter

    rest, moved = split(Arguments.model_json_schema(), {"scope"})
    assert rest["$defs"].keys() == {"Filter", "Region"}
    assert moved["$defs"].keys() == {"TenantScope", "Region"}


@pytest.mark.parametrize(
    "keywords",
    [
        {"examples": [{"tenant": "acme", "query": "q"}], "default": {"tenant": "acme"}, "example": {"tenant": "acme"}},
        {"const": {"tenant": "acme", "query": "q"}},
        {"enum": [{"tenant": "acme", "query": "q"}, {"tenant": "acme", "query": "r"}]},
        {"propertyOrdering": ["tenant", "query"], "x-groups": {"main": ["tenant"]}, "x-key": "tenant"},
        {"propertyNames": {"enum": ["tenant", "query"]}},
        {"dependentRequired": {"query": ["tenant"], "tenant": ["query"]}},
        {"allOf": [{"properties": {"tenant": {"const": "acme"}}}]},
        {"anyOf": [{"properties": {"tenant": {"const": "acme"}}}, {"properties": {"tenant": {"minLength": 9}}}]},
        {"not": {"properties": {"tenant": {"pattern": "^acme."}}}},
        {"$defs": {"Unused": {"properties": {"tenant": {"const": "acme"}}}}},
        {"minProperties": 2, "maxProperties": 2, "unevaluatedProperties": False},
    ],
    ids=lambda keywords: "-".join(keywords),
)
def test_the_rest_has_no_trace_of_a_moved_parameter(keywords):
    rest, moved = split(tool(**keywords), {"tenant"}, require={"tenant"})
    assert "tenant" not in json.dumps(rest)
    assert "acme" not in json.dumps(rest)
    jsonschema.validate({"query": "q"}, rest)
    jsonschema.validate({"tenant": "acme"}, moved)


def test_a_public_reference_into_a_moved_parameter_keeps_its_type_and_nothing_else():
    tenant = {"type": "string", "minLength": 2, "default": "acme", "description": "The tenant", "x-mcp-header": "T"}
    rest, moved = split(tool(tenant, {"$ref": "#/properties/tenant"}, **{"$schema": DRAFT_7}), {"tenant"})
    assert rest["properties"] == {"query": {"$ref": "#/$defs/Shared1"}}
    assert rest["$defs"] == {"Shared1": {"type": "string", "minLength": 2}}
    assert moved["properties"] == {"tenant": tenant}


@pytest.mark.parametrize(
    ("ref", "keywords"),
    [
        ("#/properties/query", {}),
        ("#/$defs/a~1b%20c", {"$defs": {"a/b c": TEXT}}),
        ("#id", {"$defs": {"Id": {"$anchor": "id", **TEXT}}}),
        ("#id", {"$schema": DRAFT_7, "definitions": {"Id": {"$id": "#id", **TEXT}}}),
        ("id.json", {"$defs": {"Id": {"$id": "id.json", "$ref": "#/$defs/Id", "$defs": {"Id": TEXT}}}}),
        ("urn:tool#/$defs/Id", {"$id": "urn:tool", "$defs": {"Id": TEXT}}),
        ("#/components/schemas/Id", {"components": {"schemas": {"Id": TEXT}}}),
    ],
)
def test_a_moved_parameter_takes_along_whatever_it_refers_to(ref, keywords):
    rest, moved = split(tool({"$ref": ref}, **keywords), {"tenant"})
    assert rest == {"type": "object", "properties": {"query": TEXT}}
    for judge in (jsonschema.Draft202012Validator(moved), Validator(moved)):
        assert judge.is_valid({"tenant": "a"})
        assert not judge.is_valid({"tenant": 1})


@pytest.mark.parametrize("beside", [{}, {"type": "object", "properties": {}}])
def test_a_root_reference_is_inlined_so_that_hosts_find_the_properties(beside):
    rest, _ = split({**beside, "$ref": "#/$defs/Arguments", "$defs": {"Arguments": tool()}}, {"tenant"})
    assert rest == {"type": "object", "properties": {"query": TEXT}}


def test_a_parameter_that_every_member_of_a_union_shares_is_factored_out():
    members = [tool(query={"const": tag}, required=["tenant", "query"], additionalProperties=False) for tag in "ab"]
    rest, moved = split({"type": "object", "oneOf": members}, {"tenant"})
    assert moved == {"type": "object", "properties": {"tenant": TEXT}, "required": ["tenant"]}
    assert [member["properties"] for member in rest["oneOf"]] == [{"query": {"const": tag}} for tag in "ab"]


@pytest.mark.parametrize(
    ("dialect", "old", "new"),
    [
        (DRAFT_7, {"items": [TEXT], "additionalItems": False}, {"prefixItems": [TEXT], "items": False}),
        (DRAFT_7, {"items": TEXT, "additionalItems": False}, {"items": TEXT}),
        (
            DRAFT_7,
            {"dependencies": {"a": ["b"], "c": TEXT}},
            {"dependentRequired": {"a": ["b"]}, "dependentSchemas": {"c": TEXT}},
        ),
        (DRAFT_7, {"$ref": "#/definitions/Id", "maxLength": 1, "title": "T"}, {"$ref": "#/$defs/Id", "title": "T"}),
        (DRAFT_7, {"unevaluatedProperties": False, "prefixItems": 3, "deprecated": "use x"}, {}),
        (DRAFT_7, {"default": {"$ref": "#/no", "items": []}}, {"default": {"$ref": "#/no", "items": []}}),
        (
            DRAFT_4,
            {"minimum": 1, "exclusiveMinimum": True, "maximum": 5, "exclusiveMaximum": False, "const": 2},
            {"exclusiveMinimum": 1, "maximum": 5},
        ),
        ("https://json-schema.org/draft/2019-09/schema", {"items": [TEXT]}, {"prefixItems": [TEXT]}),
    ],
)
def test_an_older_dialect_comes_out_as_2020_12_with_the_same_meaning(dialect, old, new):
    rest, moved = split(tool(old, old, definitions={"Id": TEXT}, **{"$schema": dialect}), {"tenant"})
    assert rest["properties"]["query"] == moved["properties"]["tenant"] == new
    assert "$schema" not in rest


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        (tool(anyOf=[{"required": ["tenant"]}, {"required": ["query"]}]), "'anyOf' ties 'tenant'"),
        (tool(**{"if": {"required": ["query"]}, "then": {"required": ["tenant"]}}), "'if' ties"),
        (tool(**{"not": {"required": ["tenant", "query"]}}), "'not' ties"),
        (tool(dependentRequired={"tenant": ["query"]}), "'dependentRequired' ties"),
        (tool(enum=[{"tenant": "a", "query": "a"}, {"tenant": "b", "query": "b"}]), "'enum' ties"),
        (tool(minProperties=1), "'minProperties' ties"),
        (tool(maxProperties=Decimal("1e999999999"), required=["tenant"]), "'maxProperties' ties"),
        (tool(patternProperties={"^tenant$": TEXT}), "'patternProperties' ties"),
        (tool(propertyNames={"pattern": "^(tenant|query)$"}), "'propertyNames' ties"),
        (tool(query={"items": {"$ref": "#"}}), "'tenant' would come back"),
        ({"$ref": "#/$defs/A", "$defs": {"A": tool(query={"$ref": "#/$defs/A"})}}, "'tenant' would come back"),
        (tool({"$ref": "other.json"}), "never fetched"),
        (tool({"type": "text"}), "/properties/tenant/type"),
        (tool({"$ref": "#/$defs/A"}, **{"$schema": DRAFT_7, "$defs": {"A": {"allOf": 1}}}), "not valid"),
        ({"properties": {"query": TEXT}}, "no parameter 'tenant'"),
    ],
)
def test_what_cannot_be_split_safely_is_refused_with_the_reason(schema, reason):
    with pytest.raises(SchemaError, match=reason):
        split(schema, {"tenant"})


def test_references_that_multiply_the_work_are_refused():
    wide = {"properties": {"tenant": TEXT, **{f"p{n}": {} for n in range(1000)}}}
    schema = {"allOf": [{"$ref": "#/$defs/Wide"} for _ in range(1000)], "$defs": {"Wide": wide}}
    with pytest.raises(SchemaError, match="larger than the limit"):
        split(schema, {"tenant"})


def test_exact_numbers_and_lone_surrogates_come_through_unchanged():
    odd = {"description": "cut \ud83d", "maximum": Decimal("1e999999999"), "multipleOf": Decimal("0.10")}
    rest, moved = split(tool(odd, {"$ref": "#/$defs/\ud800"}, **{"$defs": {"\ud800": odd}}), {"tenant"})
    assert moved["properties"]["tenant"] == odd
    assert list(rest["$defs"].values()) == [odd]


def test_a_secret_mark_on_the_whole_object_follows_a_moved_parameter():
    assert Secrets(split(tool(writeOnly=True), {"tenant"})[1]).names == {"tenant"}


def test_merging_keeps_definitions_of_one_name_apart_and_opens_closed_schemas_to_each_other():
    def closed(name, kind):
        return {
            "properties": {name: {"$ref": "#/$defs/Id"}},
            "required": [name],
            "additionalProperties": False,
            "$defs": {"Id": {"type": kind}},
        }

    merged = jsonschema.Draft202012Validator(merge(closed("a", "string"), closed("b", "integer")))
    assert merged.is_valid({"a": "x", "b": 1})
    assert not any(map(merged.is_valid, [{"a": 1, "b": 1}, {"a": "x", "b": "x"}, {"a": "x"}, {"b": 1}]))


def test_merging_renames_the_members_of_a_tagged_union_in_its_discriminator_too():
    class Cat(BaseModel):
        kind: Literal["cat"]

    class Dog(BaseModel):
        kind: Literal["dog"]

    class Arguments(BaseModel):
        pet: Annotated[Cat | Dog, Field(discriminator="kind")]

    first = {"properties": {"a": {"$ref": "#/$defs/Cat"}}, "$defs": {"Cat": TEXT}}
    pet = merge(first, Arguments.model_json_schema())["properties"]["pet"]
    assert pet["discriminator"]["mapping"]["cat"] == pet["oneOf"][0]["$ref"] == "#/$defs/Cat_2"


@pytest.mark.parametrize(
    ("second", "reason"),
    [(tool(), "both schemas declare 'query', 'tenant'"), ({"allOf": [False]}, "accepts no object")],
)
def test_merging_refuses_what_it_would_have_to_loosen(second, reason):
    with pytest.raises(SchemaError, match=reason):
        merge(tool(), second)
