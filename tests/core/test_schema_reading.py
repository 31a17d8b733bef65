from decimal import Decimal

import pytest
from pydantic import BaseModel, Json, SecretStr

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema import Secrets, admits_extras, declared_names, from_text

SECRET = {"writeOnly": True}


@pytest.mark.parametrize(
    "schema",
    [
        {"properties": {"a": {"properties": {"nested": {}}}}, "required": ["b"]},
        {"dependentRequired": {"a": ["b"]}},
        {"dependentSchemas": {"a": {"required": ["b"]}}},
        {"dependencies": {"a": ["b"], "b": {"properties": {"a": {}}}}},
        {"allOf": [{"anyOf": [{"required": ["a"]}, True]}], "oneOf": [{"not": {"required": ["b"]}}]},
        {"if": {"required": ["a"]}, "else": {"required": ["b"]}},
        {"$ref": "#/$defs/A", "$defs": {"A": {"$ref": "#", "required": ["a", "b"]}, "Unused": {"required": ["c"]}}},
        {"$dynamicRef": "#a", "$defs": {"A": {"$dynamicAnchor": "a", "required": ["a", "b"]}}},
        {"properties": {"a": {"$ref": "other.json"}, "b": {}}, "allOf": [{}]},
        {"properties": {"a": 1}, "required": ["b", 2, {}], "allOf": 3, "dependencies": []},
    ],
)
def test_names_are_collected_wherever_the_top_level_mentions_them(schema):
    assert declared_names(schema) == {"a", "b"}


@pytest.mark.parametrize("ref", ["other.json#/A", "#/$defs/Gone", 7])
def test_a_reference_that_could_hide_names_is_refused(ref):
    with pytest.raises(SchemaError, match=r"\$ref"):
        declared_names({"anyOf": [{"$ref": ref}]})


def test_names_are_found_behind_a_long_chain_of_references_that_fans_out():
    definitions = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"} for _ in "ab"]} for n in range(3000)}
    assert declared_names({"$ref": "#/$defs/d0", "$defs": {**definitions, "d3000": {"required": ["a"]}}}) == {"a"}


@pytest.mark.parametrize(
    ("schema", "admitted"),
    [
        ({}, False),
        ({"additionalProperties": False}, False),
        ({"additionalProperties": {"not": {}}}, False),
        ({"additionalProperties": True}, True),
        ({"additionalProperties": {}}, True),
        ({"unevaluatedProperties": {"type": "string"}}, True),
        ({"unevaluatedProperties": True, "additionalProperties": False}, False),
        ({"patternProperties": {"^x-": {}}, "additionalProperties": False}, True),
        ({"patternProperties": {"^y-": {}}}, False),
        ({"patternProperties": {"^x-": False}, "additionalProperties": True}, False),
        ({"patternProperties": {"^x-(a+)+$": {}, r"^x-(a|a)*(?=b)\1$": {}}}, False),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"additionalProperties": True}}, "unevaluatedProperties": False}, True),
        ({"additionalProperties": True, "allOf": [{"additionalProperties": False}]}, False),
        ({"not": {"additionalProperties": True}}, False),
        ({"properties": {"map": {"additionalProperties": True}}}, False),
    ],
)
def test_extras_are_admitted_only_where_the_schema_says_so(schema, admitted):
    assert admits_extras(schema)("x-" + "a" * 60 + "\ud800") is admitted


class Login(BaseModel):
    user: str
    password: SecretStr
    fallback: "Login | None" = None


class Values(BaseModel):
    tenant: str
    token: SecretStr
    optional: SecretStr | None
    login: Login
    keys: list[SecretStr]
    headers: dict[str, SecretStr]
    pair: tuple[str, SecretStr]
    encoded: Json[Login]


def test_secrets_are_found_wherever_pydantic_puts_them():
    secrets = Secrets(Values.model_json_schema())
    assert secrets.names == Values.model_fields.keys() - {"tenant"}
    found = secrets.find(
        {
            "tenant": "open",
            "token": "s1",
            "optional": "s2",
            "login": {"user": "open", "password": "s3", "fallback": {"password": "s4", "fallback": None}},
            "keys": ["s5", "s6"],
            "headers": {"open": "s7"},
            "pair": ["open", "s8"],
            "encoded": "s9",
        }
    )
    assert sorted(found) == [f"s{n}" for n in range(1, 10)]
    assert secrets.find({"optional": None, "login": "not an object"}) == []


@pytest.mark.parametrize(
    ("schema", "value", "found"),
    [
        ({"type": "string", "writeOnly": False}, "a", []),
        ({"properties": {"writeOnly": {}}, "default": SECRET}, {"writeOnly": "a"}, []),
        ({"format": "password"}, 1234, [1234]),
        (SECRET, {"a": "b"}, [{"a": "b"}]),
        ({"items": [{}, SECRET], "additionalItems": {}}, ["a", "b", "c"], ["b"]),
        ({"prefixItems": [{}], "items": SECRET}, ["a", "b"], ["b"]),
        ({"patternProperties": {"key$": SECRET}}, {"\ud800key": "a", "id": "b"}, ["a"]),
        ({"properties": {"id": {}}, "unevaluatedProperties": SECRET}, {"key": "a", "id": "b"}, ["a"]),
        ({"propertyNames": SECRET}, {"a": 1}, ["a"]),
    ],
)
def test_only_the_marked_parts_are_secret(schema, value, found):
    secrets = Secrets({"allOf": [{"properties": {"p": schema}}]})
    assert secrets.find({"p": value}) == found
    assert bool(secrets.names) == bool(found)


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        *(({"type": "string"}, text, text) for text in ("007", "no", "1.10", "null", '"a"', " a ")),
        ({}, "1", "1"),
        ({"type": ["integer", "string"]}, "1", "1"),
        ({"type": "integer"}, " 42\n", 42),
        ({"type": "integer"}, "1e3", 1000),
        ({"type": "integer"}, "9007199254740993", 9007199254740993),
        *(({"type": "integer"}, text, text) for text in ("1.5", "007", "true", "", "\ud800")),
        ({"type": "number"}, "1.10", 1.1),
        ({"type": "number"}, "2", 2),
        ({"type": "number"}, "0.10000000000000000001", Decimal("0.10000000000000000001")),
        *(({"type": "number"}, text, text) for text in ("NaN", "Infinity", "1e999999999", "1e" + "9" * 30)),
        ({"type": "boolean"}, "True", True),
        ({"type": "boolean"}, "FALSE", False),
        *(({"type": "boolean"}, text, text) for text in ("1", "no")),
        ({"anyOf": [{"$ref": "#/$defs/Count"}, {"type": "null"}]}, "null", None),
        ({"anyOf": [{"$ref": "#/$defs/Count"}, {"const": "auto"}]}, "5", 5),
        ({"allOf": [{"$ref": "#/$defs/Count"}], "type": "number"}, "5.0", 5),
        ({"enum": [1, "2"]}, "1", 1),
        ({"enum": [2, "2"]}, "2", "2"),
        ({"type": "array"}, '["a", 1]', ["a", 1]),
        ({"type": "array"}, "a,b", "a,b"),
        pytest.param({"type": "array"}, "[" * 100_000, "[" * 100_000, id="deep"),
        ({"type": "object"}, '{"a": true}', {"a": True}),
    ],
)
def test_text_takes_its_type_from_the_schema(schema, text, value):
    result = from_text(text, {"properties": {"p": schema}, "$defs": {"Count": {"type": "integer"}}}, "p")
    assert (result, type(result)) == (value, type(value))


def test_text_takes_its_type_from_the_one_member_of_a_union_that_has_the_parameter():
    assert from_text("5", {"anyOf": [{"properties": {"p": {"type": "integer"}}}, {"required": ["q"]}]}, "p") == 5
