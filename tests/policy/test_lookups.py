"""`owned`, and `one_of` with a tool: the rules that ask the server first."""

import json

import pytest

from mcp_secure_params.core.limits import Limits
from tests.support.enforced import TEXT, Enforced, array, obj, text_result, tool

OWNERS = {"1": "ann", "2": "bob", "3": "ann"}
TOOLS = tool("get_order", order_id=TEXT, user=TEXT, region=TEXT), tool("cancel", order_id={}, region=TEXT)
POLICY = """
    expose: [user]
    hide: [get_order]
    confine: {order_id: {owned: {tool: get_order, at: owner.id, is: "${value:user}"}}}
"""
ANN, MINE = {"user": "ann"}, {"owner": {"id": "ann"}}


def get_order(params):
    owner = OWNERS.get(params["arguments"]["order_id"])
    return {"structuredContent": {"owner": {"id": owner}}} if owner else {**text_result("Not found"), "isError": True}


def orders(answer=get_order, more="", **setting):
    return Enforced(POLICY + more, *TOOLS, answers={"get_order": answer}, **setting)


def test_a_hidden_tool_is_asked_with_the_id_and_the_calls_values():
    shop = orders()
    assert shop.decide("cancel", {"order_id": "1"}, ANN).params == {"name": "cancel", "arguments": {"order_id": "1"}}
    assert shop.asked == [{"name": "get_order", "arguments": {"order_id": "1", "user": "ann"}}]


def test_a_lookup_gets_the_pins_of_the_tool_that_it_is_for():
    shop = orders(more="    tools: {cancel: {bind: {region: eu}}}")
    shop.sent("cancel", {"order_id": "1"}, ANN)
    assert shop.asked[0]["arguments"]["region"] == "eu"


def test_not_yours_reads_as_does_not_exist():
    theirs, none = (orders().refusal("cancel", {"order_id": id}, ANN) for id in "29")
    assert theirs.reason == "out_of_bounds" and theirs.as_tool_result() == none.as_tool_result()
    assert "ann" not in theirs.message and "bob" not in theirs.message


def test_no_verdict_outlives_its_call():
    shop = orders()
    shop.sent("cancel", {"order_id": "1"}, ANN)
    shop.refusal("cancel", {"order_id": "1"}, {"user": "bob"})
    shop.answers["get_order"] = None
    shop.refusal("cancel", {"order_id": "1"}, ANN)


@pytest.mark.parametrize(
    "result",
    [
        text_result(json.dumps(MINE)),
        text_result(json.dumps(MINE), json.dumps(MINE)),
        {"structuredContent": MINE, **text_result("An order")},
        {"structuredContent": {"result": [MINE]}},
        {"structuredContent": {"result": json.dumps(MINE)}},
        {"structuredContent": {"owner.id": "ann", "owner": {"id": "bob"}}},
    ],
)
def test_a_result_is_read_from_its_structured_content_or_its_text(result):
    assert orders(result).sent("cancel", {"order_id": "1"}, ANN)


@pytest.mark.parametrize(
    "result",
    [
        None,
        text_result("owner.id: ann"),
        text_result("[]"),
        {"content": None, "_meta": {}},
        {"content": [{"type": "text", "text": MINE}]},
        {"content": [{"type": "image", "text": json.dumps(MINE)}]},
        {"structuredContent": MINE, "isError": True},
        {"structuredContent": MINE, "resultType": "input_required"},
        {"structuredContent": {}, **text_result(json.dumps(MINE))},
        {"content": [*text_result(json.dumps(MINE))["content"], {"type": "image"}]},
        *(text_result(json.dumps([MINE, other])) for other in ({"owner": {"id": "bob"}}, {}, {"owner": []})),
    ],
)
def test_a_lookup_that_fails_or_cannot_be_read_or_is_mixed_refuses(result):
    assert orders(result).refusal("cancel", {"order_id": "1"}, ANN).reason == "out_of_bounds"


@pytest.mark.parametrize("id", ["", " ", True, {"$ne": 1}, [["1"]], []])
def test_what_is_no_id_is_not_looked_up(id):
    shop = orders({"structuredContent": MINE})
    assert shop.refusal("cancel", {"order_id": id}, ANN).reason == "out_of_bounds" and shop.asked == []


def test_each_id_of_a_list_is_looked_up_once_and_their_number_is_bounded():
    shop = orders(limits=Limits(lookups=3))
    assert shop.sent("cancel", {"order_id": ["1", "3", "1"]}, ANN) and len(shop.asked) == 2
    assert "limit of 3 ids" in shop.refusal("cancel", {"order_id": ["1"] * 4}, ANN).message and len(shop.asked) == 2
    shop.refusal("cancel", {"order_id": ["1", "2"]}, ANN)


def test_as_names_the_parameter_and_the_bound_holds_across_items():
    policy = "confine: {rows.id: {owned: {tool: get_order, as: order_id, at: owner.id, is: ann}, except: '2'}}"
    tools = TOOLS[0], tool("ship", rows=array(obj(id=TEXT)))
    shop = Enforced(policy, *tools, answers={"get_order": get_order}, limits=Limits(lookups=1))
    assert shop.refusal("ship", {"rows": [{"id": "2"}]}) and shop.asked == []
    assert shop.sent("ship", {"rows": [{"id": "1"}]})
    assert "limit of 1 ids" in shop.refusal("ship", {"rows": [{"id": "1"}, {"id": "3"}]}).message


def test_one_of_takes_what_a_tool_returns_as_data():
    policy = """
        bind: {project: {claim: project}}
        confine: {branch: {one_of: {tool: branches, with: {limit: 50}, at: branches.id}}}
    """
    tools = tool("branches", project=TEXT, limit={}), tool("reset", branch={})
    answer = {"structuredContent": {"branches": [{"id": "a"}, {"id": 7}, {"id": "*"}, {"id": ""}, {}]}}
    shop, claims = Enforced(policy, *tools, answers={"branches": answer}), {"project": "app"}
    assert shop.sent("reset", {"branch": ["a", 7]}, claims=claims) == {"branch": ["a", 7]}
    assert shop.asked == [{"name": "branches", "arguments": {"limit": 50, "project": "app"}}]
    assert {shop.refusal("reset", {"branch": each}, claims=claims).reason for each in ("b", "", {})} == {
        "out_of_bounds"
    }


def test_the_host_is_asked_for_what_only_the_lookup_needs():
    native = tool("get_order", order_id=TEXT) | {"secureInputSchema": obj("key", key=TEXT)}
    policy = "confine: {order_id: {owned: {tool: get_order, at: owner.id, is: ann}}}"
    shop = Enforced(policy, native, TOOLS[1], answers={"get_order": get_order})
    assert shop.listing()["cancel"]["secureInputSchema"]["required"] == ["key"]
    assert "secureArguments" not in shop.decide("cancel", {"order_id": "1"}, {"key": "k"}).params
    assert shop.asked[0]["secureArguments"] == {"key": "k"}


@pytest.mark.parametrize("lookup", [tool("fetch_order", order_id=TEXT), tool("get_order", id=TEXT, user=TEXT)])
def test_a_tool_is_closed_when_its_lookup_goes_or_loses_the_id(lookup, caplog):
    shop = orders()
    shop.relist(lookup, TOOLS[1])
    assert shop.refusal("cancel", {"order_id": "1"}, ANN).reason == "unknown_tool"
    assert "hiding 'cancel': its lookup" in caplog.text
