"""Lookups, `keep`, resources, prompts and `observe` on the wire, before a server on the official SDK."""

import json
import subprocess
import sys

import pytest
import yaml

from tests.support.deployment import json_lines, until
from tests.support.processes import ROOT
from tests.support.proxy import proxy_command, scripted_command
from tests.support.scripted import TEXT, seen, tool
from tests.support.wire import ERAS, LEGACY, META, MODERN, connect

POLICY = """
bind: {user_id: ann}
hide: [get_order]
confine:
  order_id: {owned: {tool: get_order, at: user_id, is: "${value:user_id}"}}
tools:
  search: {keep: {each: ., at: user_id, is: "${value:user_id}"}}
resources: ["orders://${value:user_id}/*"]
prompts: [complain]
"""


def started(folder, era, target, policy, **settings):
    server = {"command": target[0], "args": target[1:], **yaml.safe_load(policy)}
    config = {"mcpServers": {"orders": server}, "audit": "audit.jsonl", **settings}
    (file := folder / "proxy.json").write_text(json.dumps(config))
    return connect([*proxy_command([])[:2], "--config", str(file)], era)


@pytest.fixture(scope="module", params=ERAS)
def wire(request, tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("confinement"), [sys.executable, str(ROOT / "tests/support/orders.py")]
    with started(folder, request.param, target, POLICY) as wire:
        wire.audit = folder / "audit.jsonl"
        yield wire


def test_nothing_of_a_lookup_reaches_the_client_and_a_refused_tool_does_not_run(wire):
    if wire.era == LEGACY:
        wire.request("logging/setLevel", {"level": "debug"})
    meta = {"progressToken": "p", **({META + "logLevel": "debug"} if wire.modern else {})}
    theirs, none, mine = (wire.call("cancel", {"order_id": id}, _meta=meta) for id in "291")
    assert theirs.result["isError"] and theirs.result == none.result
    assert mine.result["structuredContent"] == {"result": ["1"]}
    told = [each["method"] for each in mine.notifications if "cancelling" in repr(each)]
    assert told == ["notifications/progress", "notifications/message"]
    assert "CANARY" not in repr(wire.received)
    until(lambda: [each["reason"] for each in json_lines(wire.audit)].count("out_of_bounds") == 2)


def test_keep_filters_both_forms_of_a_result(wire):
    reply = wire.call("search")
    assert [each["id"] for each in reply.result["structuredContent"]["result"]] == ["1", "3"]
    assert json.loads(reply.text) == reply.result["structuredContent"]["result"]


def test_only_the_callers_resources_are_listed_read_and_completed(wire):
    assert [each["uri"] for each in wire.request("resources/list").result["resources"]] == ["orders://ann/all"]
    assert wire.request("resources/read", {"uri": "orders://ann/1"}).result["contents"][0]["text"] == "order 1 of ann"
    assert wire.request("resources/read", {"uri": "orders://bob/2"}).error["data"]["reason"] == "out_of_bounds"
    asked = {"ref": {"type": "ref/resource", "uri": "orders://{user_id}/{id}"}}
    completed = wire.request("completion/complete", {**asked, "argument": {"name": "user_id", "value": ""}})
    assert completed.result["completion"] == {"values": ["ann"]}


def test_only_the_callers_resources_are_watched(wire):
    if not wire.modern:
        assert wire.request("resources/subscribe", {"uri": "orders://bob/2"}).error["data"]["reason"] == "out_of_bounds"
        return
    wire.start(
        "subscriptions/listen", {"notifications": {"resourceSubscriptions": ["orders://ann/1", "orders://bob/2"]}}
    )
    (granted,) = until(lambda: [each for each in wire.received if "acknowledged" in each.get("method", "")])
    assert granted["params"]["notifications"] == {"resourceSubscriptions": ["orders://ann/1"]}


def test_a_prompt_is_pinned_and_confined(wire):
    (listed,) = wire.request("prompts/list").result["prompts"]
    assert [each["name"] for each in listed["arguments"]] == ["order_id"]
    mine, theirs = (wire.request("prompts/get", {"name": "complain", "arguments": {"order_id": id}}) for id in "12")
    assert mine.result["messages"][0]["content"]["text"] == "ann complains about 1"
    assert theirs.error["data"]["reason"] == "out_of_bounds"


def test_a_lookup_that_times_out_refuses_the_call(tmp_path):
    lookup = "{tool: plain, with: {script: [[wait, forever]]}, at: id}"
    policy = f"confine: {{sql: {{one_of: {lookup}}}}}"
    with started(tmp_path, MODERN, scripted_command(), policy, limits={"lookup_seconds": 1}) as wire:
        reply = wire.call("query", {"sql": "a", "tenant": "b"})
    assert reply.result["isError"] and "not one of the values" in reply.text


def test_observe_lets_a_call_through_and_audits_what_it_would_refuse(tmp_path):
    with started(tmp_path, MODERN, scripted_command(), "{observe: true, confine: {sql: {one_of: a}}}") as wire:
        for sql in "ab":
            assert seen(wire.call("query", {"sql": sql}))["message"]["params"]["arguments"] == {"sql": sql}
        assert seen(wire.call("plain"))
    records = [(each["decision"], each["outcome"], each["reason"]) for each in json_lines(tmp_path / "audit.jsonl")]
    assert records == [
        ("allowed", "ok", None),
        ("would_refuse", "ok", "out_of_bounds"),
        ("would_refuse", "ok", "unknown_tool"),
    ]


def test_check_fails_when_a_rules_only_tool_had_to_be_hidden(tmp_path):
    (tools := tmp_path / "tools.json").write_text(json.dumps([tool("twin", tenant=TEXT, Tenant=TEXT), tool("plain")]))
    command = proxy_command(scripted_command("--tools", tools), "--bind", "tenant=a", "--check")
    checked = subprocess.run(command, capture_output=True, text=True)
    assert checked.returncode == 1 and "the rule for 'tenant' applies to no tool" in checked.stderr
