import socket
from decimal import Decimal
from functools import reduce

import pytest

from mcp_secure_params.core.errors import SchemaError
from mcp_secure_params.core.schema import Fault, Validator

CANARY = "CANARY-1"


def nested(times, inner, wrap):
    return reduce(lambda value, _: wrap(value), range(times), inner)


def chain(length, link):
    definitions = {f"d{n}": link({"$ref": f"#/$defs/d{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/d0", "$defs": {**definitions, f"d{length}": {"type": "string"}}}


def parameter(schema):
    return Validator({"properties": {"p": schema}, "$defs": {"Port": {"maximum": 9}}})


def test_a_fault_names_the_parameter_and_the_keyword():
    validator = Validator({"properties": {"port": {"maximum": 65535}}})
    assert validator.fault({"port": 80}) is None
    assert str(validator.fault({"port": 70000})) == "'port' does not satisfy 'maximum'"


def test_all_missing_parameters_are_named_before_any_other_fault():
    validator = Validator(
        {
            "properties": {"given": {"type": "string"}},
            "required": ["a", "given"],
            "allOf": [{"required": ["b", "a"]}],
            "dependentRequired": {"given": ["c"], "absent": ["d"]},
            "if": {"required": ["given"]},
            "then": {"required": ["e"]},
        }
    )
    fault = validator.fault({"given": 1})
    assert fault == Fault("a", "required", ("a", "c", "b", "e"))
    assert str(fault) == "'a', 'c', 'b', 'e' are required"


@pytest.mark.parametrize(
    ("schema", "value", "keyword"),
    [
        ({"$ref": "#/$defs/Port"}, 10, "maximum"),
        ({"anyOf": [{"$ref": "#/$defs/Port"}, {"type": "null"}]}, 10, "maximum"),
        ({"anyOf": [{"type": "integer"}, {"type": "array"}]}, CANARY, "anyOf"),
        ({"type": "integer"}, "1", "type"),
        ({"type": "integer"}, True, "type"),
        ({"required": ["inner"]}, {}, "required"),
        ({"items": {"enum": ["a"]}}, ["a", CANARY], "enum"),
        ({"additionalProperties": {"type": "integer"}}, {CANARY: CANARY}, "type"),
        ({"additionalProperties": False}, {CANARY: 1}, "additionalProperties"),
        ({"unevaluatedProperties": False}, {CANARY: 1}, "unevaluatedProperties"),
        ({"propertyNames": {"maxLength": 1}}, {CANARY: 1}, "propertyNames"),
        ({"pattern": r"^(a|a)*(?=b)\1$"}, "a" * 80, "pattern"),
        ({"maximum": 1}, Decimal("1.00000000000000000000001"), "maximum"),
        ({"multipleOf": Decimal("0.01")}, Decimal("0.075"), "multipleOf"),
        (False, CANARY, "properties"),
    ],
)
def test_a_fault_holds_only_the_schemas_words(schema, value, keyword):
    assert parameter(schema).fault({"p": value}) == Fault("p", keyword)


@pytest.mark.parametrize("others", [False, {"type": "integer"}])
@pytest.mark.parametrize("value", ["a", "\ud800"])
def test_an_undeclared_top_level_key_is_never_named(others, value):
    fault = Validator({"additionalProperties": others}).fault({CANARY: value})
    assert fault.parameter is None
    assert CANARY not in f"{fault} {fault!r}"


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"format": "email"}, "not an address"),
        ({"multipleOf": Decimal("0.01")}, 0.07),
        ({"maximum": Decimal("0.1"), "minimum": Decimal("0.1")}, 0.1),
        ({"type": "integer"}, Decimal("1.0")),
        ({"type": "integer", "minimum": 2**70}, 2**70),
        ({"pattern": r"^(?!\.)\w+$"}, "name"),
        ({"description": "cut \ud83d", "default": float("inf")}, "東京😀"),
    ],
)
def test_valid_values_pass(schema, value):
    assert parameter(schema).is_valid({"p": value})


def containing_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("value", "words"),
    [
        (f"{CANARY}\ud800", "lone surrogate"),
        ({"\udc00": 1}, "lone surrogate"),
        ([Decimal("1e999999999")], "number"),
        (Decimal("1e-999999999"), "number"),
        (Decimal("sNaN"), "number"),
        (float("inf"), "number"),
        (10**5000, "number"),
        ({1: 2}, "key"),
        (CANARY.encode(), "not JSON"),
        (nested(200, [], lambda each: [each]), "nested deeper"),
        (containing_itself(), "nested deeper"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_value_that_cannot_be_judged_is_refused_even_where_the_schema_would_not_look(value, words):
    fault = parameter({}).fault({"p": value})
    assert fault.parameter == "p"
    assert words in str(fault)
    assert CANARY not in repr(fault)


@pytest.mark.parametrize(
    ("schema", "reason"),
    [
        ([], "not a JSON object"),
        ({"type": "text"}, "not valid in its dialect: see '/type'"),
        ({"items": [{}]}, "not valid in its dialect"),
        ({"pattern": "("}, "cannot be compiled"),
        ({"$schema": "http://json-schema.org/draft-03/schema#"}, "not supported"),
        ({"items": {"$id": "a", "$schema": "http://json-schema.org/draft-07/schema#"}}, "another dialect"),
        ({"$ref": "#/$defs/Gone"}, "points to no schema"),
        ({"$ref": "#/title", "title": "a"}, "points to no schema"),
        ({"$ref": "//["}, "not a URI"),
        ({"$ref": "#"}, "loop"),
        ({"items": {"anyOf": [{"$ref": "#/items"}]}}, "loop"),
        (chain(100, dict), "chain longer than the limit"),
        (chain(14, lambda ref: {"allOf": [ref, dict(ref)]}), "fan out"),
        (chain(40, lambda ref: {"contains": ref, "unevaluatedItems": False}), "unevaluated keywords are nested"),
        (nested(5000, {}, lambda each: {"items": each}), "nested deeper than the limit"),
        ({"enum": list(range(200_001))}, "larger than the limit"),
        ({"const": "\ud800"}, "lone surrogate"),
        ({"multipleOf": Decimal("1e-999999999")}, "number"),
        ({"const": {1, 2}}, "not JSON"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_schema_that_cannot_be_used_is_refused_with_the_reason(schema, reason):
    with pytest.raises(SchemaError, match=reason):
        Validator(schema)


def test_nothing_outside_the_schema_is_read(tmp_path):
    file = tmp_path / "schema.json"
    file.write_text("{}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        for uri in (f"http://127.0.0.1:{listener.getsockname()[1]}/schema.json", file.as_uri()):
            for schema in ({"items": {"$ref": uri}}, {"$schema": uri}, {"$id": uri, "$ref": "other.json"}):
                with pytest.raises(SchemaError):
                    Validator(schema)
        with pytest.raises(BlockingIOError):
            listener.accept()


@pytest.mark.parametrize("keyword", ["allOf", "anyOf", "oneOf"])
@pytest.mark.parametrize("recursive", [False, True])
def test_references_that_fan_out_at_every_level_of_a_value_are_not_followed_along_every_path(keyword, recursive):
    def link(ref):
        return {keyword: [{"type": "array", "items": ref}, {"type": "array", "items": dict(ref), "minItems": 1}]}

    validator = Validator(link({"$ref": "#"}) if recursive else chain(60, link))
    assert validator.fault(nested(60, 1, lambda each: [each])) is not None


def test_a_recursive_schema_may_be_closed_with_unevaluated_properties():
    validator = Validator({"allOf": [{"properties": {"a": {"$ref": "#"}}}], "unevaluatedProperties": False})
    assert validator.is_valid(nested(60, {}, lambda each: {"a": each}))
    assert not validator.is_valid(nested(60, {"b": 1}, lambda each: {"a": each}))


SLOW = r"^(a|a)*(?=b)\1$"


@pytest.mark.parametrize(
    ("schema", "value", "limit"),
    [
        ({"pattern": "(?=.*x)a"}, "b" * 500_000, "8192 characters"),
        ({"not": {"pattern": "(?=.*x)a"}}, "ax" * 5000, "8192 characters"),
        ({"patternProperties": {"(?=.*x)a": False}}, {"b" * 500_000: 1}, "8192 characters"),
        ({"items": {"not": {"pattern": SLOW}}}, ["a" * 40] * 20_000, "0.25 seconds"),
        ({"patternProperties": {SLOW: False}}, {f"{'a' * 40}{n}": 1 for n in range(20_000)}, "0.25 seconds"),
    ],
    ids=["text", "under not", "key", "many texts", "many keys"],
)
def test_backtracking_is_rationed_and_a_value_past_the_ration_is_refused(schema, value, limit):
    assert limit in str(parameter(schema).fault({"p": value}))
    assert not parameter(schema).is_valid({"p": value})


def test_a_pattern_that_backtracks_limits_only_the_text_that_it_judges():
    validator = Validator({"properties": {"a": {"pattern": "^(?=.*x)a"}, "b": {"pattern": r"\bb.*x|y$"}}})
    assert validator.is_valid({"a": "a" * 8191 + "x", "b": "b " * 250_000 + "y", "c": "c" * 500_000})
    assert validator.fault({"a": "ab"}) == Fault("a", "pattern")
