import copy

import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcp_secure_params.core.admission import admit, check_arguments, tool_name
from mcp_secure_params.core.errors import Refusal, SchemaError
from mcp_secure_params.core.tool import compile_tool

TEXT = {"type": "string"}
SECURE = {
    "type": "object",
    "properties": {
        "tenant_id": {"type": "string", "minLength": 7, "x-mcp-header": "Tenant"},
        "port": {"type": "integer", "maximum": 99},
    },
    "required": ["tenant_id"],
}
PUBLIC = {"type": "object", "properties": {"sql": TEXT}}
TOOL = compile_tool({"name": "query", "inputSchema": PUBLIC, "secureInputSchema": SECURE})
GOOD = {"tenant_id": "CANARY-1"}

JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-5, 200) | st.sampled_from(["CANARY", "CANARY-1", "1"]),
    lambda items: st.lists(items, max_size=2) | st.dictionaries(st.just("CANARY"), items),
    max_leaves=3,
)
LOOK_ALIKES = ["tenant_id", "tenantId", "TENANT-ID", "tenant_\u0131d", "\uff54enant_id", "tenant_id\0x", " port"]
ARGUMENTS = st.dictionaries(st.sampled_from(["sql", "tenant", "other", *LOOK_ALIKES]), JSON, max_size=3)
VALUES = JSON | st.fixed_dictionaries({}, optional={"tenant_id": st.just("CANARY-1") | JSON, "port": JSON})


@given(ARGUMENTS, VALUES, st.booleans(), st.sampled_from(["reject", "discard"]))
def test_a_call_is_admitted_exactly_when_every_rule_holds(arguments, values, capable, on_collision):
    params = {"name": "query", "arguments": arguments, "secureArguments": values}
    before, collides = copy.deepcopy(params), not arguments.keys().isdisjoint(LOOK_ALIKES)
    valid = jsonschema.Draft202012Validator({**SECURE, "additionalProperties": False}).is_valid(values)
    should_pass = capable and valid and (on_collision == "discard" or not collides)
    try:
        admitted = admit(TOOL, params, capable=capable, on_collision=on_collision)
    except Refusal as refusal:
        assert not should_pass and refusal.code == (-32602 if capable else -32021)
        assert "CANARY" not in f"{refusal!r} {refusal.as_error()} {refusal.__context__}"
    else:
        assert should_pass and admitted.values == values and bool(admitted.discarded) == collides
        assert admitted.arguments == {key: value for key, value in arguments.items() if key not in LOOK_ALIKES}
    assert params == before


def reason(params, **options):
    with pytest.raises(Refusal) as caught:
        tool_name(params)
        admit(TOOL, params, **options)
    return caught.value.reason


def test_the_checks_come_in_their_stated_order():
    params = {"name": "query", "Name": 1, "arguments": {"port": 1}, "secureArguments": {"other": 1, "port": 100}}
    options = {"capable": False, "headers": {}}
    mends = [
        ("malformed", lambda: params.pop("Name")),
        ("missing_capability", lambda: options.update(capable=True)),
        ("collision", lambda: params.pop("arguments")),
        ("undeclared_value", lambda: params["secureArguments"].pop("other")),
        ("missing_value", lambda: params["secureArguments"].update(GOOD)),
        ("invalid_value", lambda: params["secureArguments"].pop("port")),
        ("header_mismatch", lambda: options.update(headers={"mcp-param-tenant": "CANARY-1"})),
    ]
    for expected, mend in mends:
        assert reason(params, **options) == expected
        mend()
    admitted = admit(TOOL, params, **options)
    assert admitted.values == GOOD and "CANARY" not in repr(admitted)


def test_pinned_values_go_where_the_server_expects_them():
    public = {"type": "object", "properties": {"sql": TEXT, "db": TEXT, "region": TEXT}}
    tool = compile_tool(
        {"name": "q", "inputSchema": public, "secureInputSchema": SECURE}, bind=["db", "port"], expose=["region"]
    )
    assert (tool.public_names, tool.secure.names, tool.bound.names) == (
        {"sql"},
        {"tenant_id", "region"},
        {"db", "port"},
    )
    forwarded = tool.params_for_server({"name": "q"}, {"sql": "s"}, {"db": "d", "port": 1, "region": "r", **GOOD})
    assert forwarded == {
        "name": "q",
        "arguments": {"sql": "s", "db": "d", "region": "r"},
        "secureArguments": {"port": 1, **GOOD},
    }
    with pytest.raises(Refusal, match="no argument 'database'"):
        check_arguments(tool, {"database": "other"})


def test_exposing_a_servers_optional_secure_parameter_makes_it_required_unless_told_otherwise():
    listed = {"name": "q", "inputSchema": PUBLIC, "secureInputSchema": SECURE}
    assert set(compile_tool(listed, expose=["port"]).secure.schema["required"]) == {"tenant_id", "port"}
    assert compile_tool(listed, expose=["port"], optional=["port"]).secure.schema["required"] == ["tenant_id"]


@pytest.mark.parametrize(
    ("public", "secure", "cause"),
    [
        ({"allOf": [{"required": ["port"]}]}, SECURE, "in both"),
        ({"properties": {"tenantId": TEXT}}, SECURE, "look-alike"),
        ({}, {"type": "string"}, "root type"),
        ({"properties": {"a": {**TEXT, "x-mcp-header": "TENANT"}}}, SECURE, "same x-mcp-header"),
        ({}, {"type": "object", "properties": {"a": {**TEXT, "writeOnly": True, "x-mcp-header": "A"}}}, "secret"),
        ({}, {"type": "object", "properties": {"a": {**TEXT, "x-mcp-header": "A\r\nB"}}}, "header name"),
        ({}, {"type": "object", "properties": {"a": {"type": "number", "x-mcp-header": "A"}}}, "its type must"),
    ],
)
def test_an_unsafe_tool_does_not_compile(public, secure, cause):
    with pytest.raises(SchemaError, match=cause):
        compile_tool({"name": "q", "inputSchema": {"type": "object", **public}, "secureInputSchema": secure})
