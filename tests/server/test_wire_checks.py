"""The server's share of the proposal's sixteen checks, and the rules that it leaves out, on the raw wire."""

import json
from uuid import uuid4

import pytest
from jsonschema import Draft202012Validator

from mcp_secure_params.core.masking import MARKER
from tests.support.wire import ABSENT, EXTENSION, MODERN

ACCOUNT = "12345678-1234-5678-1234-567812345678"
ACCEPT = {"action": "accept", "content": {"ok": True}}


def test_the_server_declares_the_extension_in_discovery_and_in_initialize(wire):
    assert wire.server_capabilities()["extensions"][EXTENSION] == {}


def test_each_secure_schema_is_a_valid_object_schema_that_shares_no_name_with_the_input_schema(wire):
    secure = {name: tool for name, tool in wire.tools().items() if "secureInputSchema" in tool}
    assert wire.tools().keys() - secure.keys() == {"ping", "count"}
    for tool in secure.values():
        Draft202012Validator.check_schema(tool["secureInputSchema"])
        assert tool["secureInputSchema"]["type"] == "object"
        assert not tool["secureInputSchema"]["properties"].keys() & tool["inputSchema"]["properties"].keys()


def test_a_secure_parameter_and_its_documentation_are_only_in_the_secure_schema(wire):
    tool = wire.tools()["query"]
    assert tool.pop("secureInputSchema") == {
        "type": "object",
        "properties": {"tenant_id": {"type": "string", "description": "Whose database."}},
        "required": ["tenant_id"],
    }
    assert tool["inputSchema"]["properties"].keys() == {"sql", "limit"}
    shown = json.dumps(tool)
    assert "What to run." in shown
    assert "tenant" not in shown and "Whose" not in shown and "secure" not in shown


def test_a_secure_model_leaves_no_definition_in_the_input_schema(wire):
    tool = wire.tools()["search"]
    assert "tenant" not in json.dumps(tool["inputSchema"]).lower()
    arguments, values = {"filter": {"region": {"code": "eu"}}}, {"scope": {"tenant": "a", "region": {"code": "us"}}}
    Draft202012Validator(tool["inputSchema"]).validate(arguments)
    Draft202012Validator(tool["secureInputSchema"]).validate(values)
    assert wire.call("search", arguments, values).text == "eu a us None"


def test_the_tool_gets_the_value_from_secure_arguments(wire):
    reply = wire.call("query", {"sql": "select 1"}, {"tenant_id": "a"})
    assert reply.text == "select 1 on a"
    assert reply.status in (200, None)


def test_values_arrive_as_their_annotated_types(wire):
    assert wire.call("typed", {}, {"shard": 3, "account": ACCOUNT}).text == f"3 UUID('{ACCOUNT}')"


def test_values_are_validated_and_never_coerced(wire, refused):
    for name, value in [("shard", "3"), ("shard", 0), ("shard", True), ("shard", None), ("account", "not-a-uuid")]:
        error = refused(wire.call("typed", {}, {"shard": 3, "account": ACCOUNT, name: value}), "invalid_value")
        assert name in error["message"] and "not-a-uuid" not in error["message"]


def test_a_missing_value_is_refused_by_name(wire, refused):
    for values in (ABSENT, None, {}):
        assert "tenant_id" in refused(wire.call("query", {"sql": "x"}, values), "missing_value")["message"]


def test_a_secure_name_in_arguments_is_refused_and_the_tool_does_not_run(wire, refused):
    sql = str(uuid4())
    for key, value in [("tenant_id", "b"), ("tenant_id", "a"), ("tenant_id", None), ("Tenant-ID", "b")]:
        refused(wire.call("query", {"sql": sql, key: value}, {"tenant_id": "a"}), "collision")
    assert wire.call("count", {"sql": sql}).text == "0"
    wire.call("query", {"sql": sql}, {"tenant_id": "a"})
    assert wire.call("count", {"sql": sql}).text == "1"


def test_arguments_never_satisfy_a_secure_parameter(wire, refused):
    refused(wire.call("query", {"sql": "x", "tenant_id": "b"}), "collision")
    refused(wire.call("weather", {"city": "Oslo", "units": "imperial"}), "collision")


def test_values_come_by_no_channel_but_secure_arguments(wire, refused):
    values = {"tenant_id": "b"}
    refused(wire.call("query", {"sql": "x", "secureArguments": values}), "missing_value")
    refused(wire.call("query", {"sql": "x"}, _meta={"secureArguments": values, **values}), "missing_value")
    refused(wire.call("query", {"sql": "x"}, {"tenant_id": "a"}, SecureArguments=values), "malformed")


def test_misplaced_and_misshapen_values_are_refused(wire, refused):
    refused(wire.call("query", {}, {"tenant_id": "a", "sql": "x"}), "undeclared_value")
    refused(wire.call("ping", {}, {"tenant_id": "a"}), "undeclared_value")
    for values in ("a", ["a"], 0, False):
        refused(wire.call("query", {"sql": "x"}, values), "malformed")


def test_values_past_the_size_limit_are_refused(wire, refused):
    assert "1048576" in refused(wire.call("query", {"sql": "x"}, {"tenant_id": "a" * 2**20}), "limit")["message"]


def test_an_ordinary_tool_takes_empty_secure_arguments(wire):
    assert [wire.call("ping", {}, values).text for values in (ABSENT, None, {})] == ["pong"] * 3


def test_an_unknown_tool_gets_the_frameworks_own_answer(wire):
    assert "Unknown tool" in wire.call("nothing", {}, {"tenant_id": "a"}).text


def test_a_fault_in_ordinary_arguments_is_a_tool_error_that_shows_nothing_secure(wire):
    for arguments in ({"sql": "x", "limit": "abc"}, {"limit": "abc"}):
        reply = wire.call("query", arguments, {"tenant_id": "CANARY-1"})
        assert reply.result["isError"] and "limit" in reply.text
        assert "CANARY" not in reply.text and "tenant_id" not in reply.text


def test_parameters_with_awkward_names_arrive_intact(wire):
    values = {"config": "1", "schema": "2", "self": "3", "from": "4"}
    assert wire.call("clash", {"callbacks": "5", "x-y": "6"}, values).text == "1 2 3 4 5 6"


def test_an_optional_value_has_its_default_until_it_is_given(wire):
    assert wire.call("weather", {"city": "Oslo"}).text == "Oslo in metric"
    assert wire.call("weather", {"city": "Oslo"}, {"units": "imperial"}).text == "Oslo in imperial"


def test_authorize_refuses_a_call_before_the_tool_runs(wire, refused):
    sql = str(uuid4())
    refused(wire.call("query", {"sql": sql}, {"tenant_id": "forbidden"}), "unauthorized")
    assert wire.call("count", {"sql": sql}).text == "0"


def test_overlapping_calls_each_keep_their_own_values(wire):
    calls = [{"name": "weather", "arguments": {"city": "x"}, "secureArguments": {"units": f"u{n}"}} for n in range(20)]
    pending = [wire.start("tools/call", params) for params in calls]
    assert [each.result(60).text for each in pending] == [f"x in u{n}" for n in range(20)]


def test_without_the_capability_only_tools_that_need_no_value_are_listed(plain):
    tools = plain.tools()
    assert tools.keys() == {"ping", "count", "weather"}
    assert "units" not in json.dumps(tools)


def test_without_the_capability_a_secure_tool_gets_32021(plain, refused):
    for values in (ABSENT, {"tenant_id": "a"}):
        error = refused(plain.call("query", {"sql": "x"}, values), "missing_capability", -32021)
        assert error["data"]["requiredCapabilities"] == {"extensions": {EXTENSION: {}}}


def test_without_the_capability_an_optional_parameter_keeps_its_default_and_its_guard(plain, refused):
    assert plain.call("weather", {"city": "Oslo"}).text == "Oslo in metric"
    refused(plain.call("weather", {"city": "Oslo", "units": "imperial"}), "collision")


def test_capable_and_plain_clients_each_get_their_own_private_list(fleet, transport, era):
    for capable in (True, False, True):
        page = fleet.wire(transport, era, capable).request("tools/list").result
        assert ("query" in [tool["name"] for tool in page["tools"]]) == capable
        assert page.get("cacheScope") == ("private" if era == MODERN else None)


@pytest.mark.parametrize("era", [MODERN])
def test_a_confirmation_for_one_tenant_cannot_be_spent_on_another(wire, refused):
    values = {"tenant_id": "a", "token": "hunter2-hunter2"}
    asked = wire.call("delete", {}, values).result
    assert asked["inputRequests"]["confirm"]["params"]["message"] == f"Delete a with {MARKER}?"
    retry = {"inputResponses": {"confirm": ACCEPT}, "requestState": asked["requestState"]}
    refused(wire.call("delete", {}, values | {"tenant_id": "b"}, **retry), "invalid_state")
    refused(wire.call("delete", {}, values, inputResponses=retry["inputResponses"]), "invalid_state")
    refused(wire.call("delete", {}, **retry), "missing_value")
    assert wire.call("delete", {}, values, **retry).text == "accept a"


@pytest.mark.parametrize("era", ["2025-11-25"])
def test_a_legacy_elicitation_is_masked_and_its_answer_arrives(wire):
    wire.answer = lambda request: ACCEPT
    reply = wire.call("delete", {}, {"tenant_id": "a", "token": "hunter2-hunter2"})
    assert [request["params"]["message"] for request in reply.requests] == [f"Delete a with {MARKER}?"]
    assert reply.text == "accept a"
