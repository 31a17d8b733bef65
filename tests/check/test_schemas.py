"""The checker's reading of schemas that a peer may write in any way."""

from decimal import Decimal

import pytest

from mcp_secure_params.check.schemas import Schema
from mcp_secure_params.check.wire import header_value, quotes

HAS_A = {"properties": {"a": {}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"required": ["a"]},
        {"oneOf": [False, HAS_A]},
        {"if": {}, "then": HAS_A},
        {"dependentSchemas": {"a": {}}},
        {"$ref": "#/$defs/x~1y", "$defs": {"x/y": HAS_A}},
        {"$ref": "#/$defs/x/prefixItems/0", "$defs": {"x": {"prefixItems": [HAS_A]}}},
        {"$ref": "#x", "$defs": {"x": {"$anchor": "x", **HAS_A}}},
        {"allOf": [{"$ref": "#"}, HAS_A]},
        {"properties": {"a": {"properties": {"nested": {}}}}, "$defs": {"unused": {"properties": {"b": {}}}}},
    ],
)
def test_top_level_names_are_found_wherever_they_stand(schema):
    read = Schema({"type": "object", **schema})
    assert (read.names, read.fault) == ({"a"}, None)
    assert read.accepts({"a": 1})


@pytest.mark.parametrize(
    "document",
    [
        True,
        [],
        {"type": "object", "properties": []},
        {"type": "object", "required": [{}], "allOf": 1},
        {"type": "object", "$schema": []},
        {"type": "object", "properties": {"a": {"pattern": "("}}},
        {"type": "object", "$ref": "other.json"},
    ],
)
def test_a_malformed_schema_is_a_fault_and_no_crash(document):
    assert Schema(document).fault


def test_only_values_that_the_schema_refuses_count_as_invalid():
    schema = Schema(
        {"type": "object", "properties": {"any": {}, "rate": {"type": "number", "minimum": Decimal("0.5")}}}
    )
    assert list(schema.spoiled({"any": 1, "rate": 0.75}, "any")) == []
    spoiled = [values["rate"] for values in schema.spoiled({"rate": 0.75}, "rate")]
    assert "0.75" in spoiled and [value < 0 for value in spoiled if isinstance(value, int)] == [True]


@pytest.mark.parametrize(
    ("value", "header"),
    [
        ("eu west", "eu west"),
        (True, "true"),
        (-7, "-7"),
        (" a", "=?base64?IGE=?="),
        ("é", "=?base64?w6k=?="),
        ({}, None),
    ],
)
def test_a_header_value_is_wrapped_unless_it_is_plain(value, header):
    assert header_value(value) == header


def test_a_value_is_quoted_only_as_a_whole_word_that_is_long_enough_and_not_public():
    assert quotes({"message": "no schema tenant_acme"}, "acme")
    assert not quotes("acmes", "acme") and not quotes("in eu", "eu")
    assert not quotes("expected prod or test", "prod", known={"enum": ["prod", "test"]})
