"""A legacy session or child serves one caller with one set of values, and there are only so many of them."""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_secure_params.proxy.service import SWEEP_SECONDS
from tests.support.deployment import until
from tests.support.issuer import Issuer
from tests.support.limited import Limited
from tests.support.listening import Listening
from tests.support.notebook import Notebook, note
from tests.support.processes import ROOT
from tests.support.proxy import TRANSPORTS, scripted_command, scripted_server, through_proxy
from tests.support.scripted import journal, seen
from tests.support.wire import CAN_BE_ASKED, ERAS, LEGACY, MODERN, TIMEOUT

CHILD = [sys.executable, "-IS", str(ROOT / "tests/support/notebook_child.py")]
EXPOSED = {"expose": ["tenant"]}


@pytest.fixture
def server():
    with Notebook(LEGACY) as server:
        yield server


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("down", TRANSPORTS)
@pytest.mark.parametrize("up", TRANSPORTS)
def test_each_set_of_values_has_its_own_state(server, up, down, era):
    with through_proxy(down, era, server.url if up == "http" else CHILD, "--expose", "tenant") as wire:
        for text in "12":
            with ThreadPoolExecutor() as pool:
                notes = list(pool.map(note, [wire] * 3, text * 3, "abc"))
        assert notes == [[[tenant, "1"], [tenant, "2"]] for tenant in "abc"]


@pytest.mark.parametrize("down", TRANSPORTS)
def test_a_tool_that_takes_no_values_does_not_run_where_a_tenant_has_been(down):
    with through_proxy(down, MODERN, scripted_command("--era", "legacy"), "--expose", "tenant", "--free", "*") as wire:
        wire.call("query", {}, {"tenant": "acme"})
        assert journal(wire, "tools/call") == []


@pytest.mark.parametrize("era", ERAS)
def test_two_callers_with_the_same_values_share_nothing(tmp_path, era):
    with (
        Issuer() as issuer,
        Limited(tmp_path, "http", CHILD, rules={"bind": {"tenant": "a"}}, settings={"auth": issuer.auth}) as proxy,
        proxy.replica.wire(issuer.headers("alice"), era) as alice,
        proxy.replica.wire(issuer.headers("bob"), era) as bob,
    ):
        assert [len(note(wire, "x")) for wire in (alice, bob, alice, bob)] == [1, 1, 2, 2]


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize(("down", "rules"), [("stdio", EXPOSED), ("http", {"bind": {"tenant": "a"}})])
def test_with_one_compartment_there_is_one_child_and_it_is_never_closed(tmp_path, down, rules, era):
    with Limited(tmp_path, down, CHILD, era, rules=rules, session_idle_seconds=0.01) as proxy:
        tenant = "a" if rules is EXPOSED else None
        note(proxy.wire, "1", tenant)
        assert list(proxy.wire.tools()) == ["note"]
        time.sleep(2 * SWEEP_SECONDS)
        assert len(note(proxy.wire, "2", tenant)) == 2
        assert sum(child.cmdline() == CHILD for child in proxy.process.children()) == 1


def test_a_server_that_is_said_to_keep_no_state_is_shared():
    with through_proxy("http", MODERN, CHILD, "--expose", "tenant", "--shared") as wire:
        assert [len(note(wire, "x", tenant)) for tenant in "abc"] == [1, 2, 3]


@pytest.mark.parametrize("era", ERAS)
def test_a_server_that_gives_no_session_is_shared(era):
    with (
        Notebook(era, gives_sessions=False) as server,
        through_proxy("http", MODERN, server.url, "--expose", "tenant") as wire,
    ):
        assert [note(wire, "x", tenant) for tenant in "abc"] == [[[tenant, "x"]] for tenant in "abc"]
        assert server.count("server/discover") == 1


def test_a_modern_server_that_comes_back_with_sessions_is_shared_no_longer():
    with Notebook(MODERN) as server, through_proxy("http", MODERN, server.url, "--expose", "tenant") as wire:
        note(wire, "x", "a")
        server.eras = [LEGACY]
        until(lambda: "result" in wire.call("note", {"text": "x"}, {"tenant": "a"}).message)
        assert note(wire, "x", "b") == [["b", "x"]]


@pytest.mark.parametrize("down", TRANSPORTS)
@pytest.mark.parametrize("limit", ["sessions", "processes"])
def test_past_the_limit_the_longest_idle_is_closed(tmp_path, server, limit, down):
    with Limited(tmp_path, down, server.url if limit == "sessions" else CHILD, rules=EXPOSED, **{limit: 2}) as proxy:
        assert [len(note(proxy.wire, "x", tenant)) for tenant in "abacab"] == [1, 1, 2, 1, 3, 1]
        until(lambda: len(server.sessions) <= 3)  # with the one that only lists


@pytest.mark.parametrize("limit", ["sessions", "processes"])
def test_a_caller_with_many_values_closes_only_its_own(tmp_path, server, limit):
    target = server.url if limit == "sessions" else CHILD
    with (
        Issuer() as issuer,
        Limited(tmp_path, "http", target, rules=EXPOSED, settings={"auth": issuer.auth}, **{limit: 4}) as proxy,
    ):
        alice, bob, greedy = (proxy.replica.wire(issuer.headers(name)) for name in ("alice", "bob", "greedy"))
        note(alice, "x", "a")
        assert [len(note(greedy, "x", tenant)) for tenant in "pqrpstq"] == [1, 1, 1, 2, 1, 1, 1]
        note(bob, "x", "b")
        assert [len(note(alice, "x", "a")), len(note(bob, "x", "b"))] == [2, 2]


def test_if_all_are_busy_the_call_is_refused_and_no_other_is_disturbed(tmp_path):
    def hold(tenant):
        script = [["progress", {"progress": 1}], ["wait", "go"]]
        params = {"name": "query", "arguments": {"script": script}, "secureArguments": {"tenant": tenant}}
        return proxy.wire.start("tools/call", {**params, "_meta": {"progressToken": tenant}})

    with Limited(tmp_path, "stdio", scripted_command("--era", "legacy"), rules=EXPOSED, processes=2) as proxy:
        held = {tenant: hold(tenant) for tenant in "ab"}
        until(lambda: sum("method" in each for each in proxy.wire.received) == 2)
        assert "limit of 2 processes" in proxy.wire.call("query", {}, {"tenant": "c"}).error["message"]
        for tenant, call in held.items():
            proxy.wire.call("query", {"script": [["open", "go"]]}, {"tenant": tenant})
            assert seen(call.result(TIMEOUT))
        assert seen(proxy.wire.call("query", {}, {"tenant": "c"}))


def test_idle_sessions_are_ended(tmp_path, server):
    with Limited(tmp_path, "http", server.url, rules=EXPOSED, session_idle_seconds=0.2) as proxy:
        for tenant in "abc":
            note(proxy.wire, "x", tenant)
        until(lambda: list(server.sessions.values()) == [[]])


@pytest.mark.parametrize("down", TRANSPORTS)
def test_a_task_finds_its_own_child_although_another_has_given_the_same_id(down):
    with through_proxy(down, LEGACY, CHILD, "--expose", "tenant") as wire:
        ids = [wire.call("note", {"text": "x"}, {"tenant": each}, task={}).result["task"]["taskId"] for each in "ab"]
        results = [json.loads(wire.request("tasks/result", {"taskId": id}).text) for id in ids]
        assert results == [[["a", "x"]], [["b", "x"]]]
        assert sorted(task["taskId"] for task in wire.request("tasks/list").result["tasks"]) == sorted(ids)


def test_an_answer_finds_the_child_that_asked():
    with through_proxy("stdio", MODERN, CHILD, "--expose", "tenant", capabilities=CAN_BE_ASKED) as wire:
        asked = {tenant: wire.call("note", {"text": "ask"}, {"tenant": tenant}).result for tenant in "ab"}
        for tenant, result in asked.items():
            ((key, question),) = result["inputRequests"].items()
            assert question["params"]["message"] == f"A note for {tenant}?"
            answer = {"inputResponses": {key: {"content": {"text": tenant}}}, "requestState": result["requestState"]}
            assert json.loads(wire.call("note", {"text": "ask"}, {"tenant": tenant}, **answer).text) == [[tenant] * 2]


def test_a_session_that_sets_a_log_level_moves_to_its_own_child_with_its_subscriptions():
    with through_proxy("http", LEGACY, scripted_command(), "--allow", "resources") as wire, Listening(wire) as stream:
        wire.request("resources/subscribe", {"uri": "a:b"})
        shared = seen(wire.call("plain"))["pid"]
        wire.request("logging/setLevel", {"level": "error"})
        script = [["announce", "notifications/resources/updated", {"uri": "a:b"}]]
        assert seen(wire.call("plain", {"script": script}))["pid"] != shared
        assert stream.next("notifications/resources/updated") and len(journal(wire, "resources/subscribe")) == 1


@pytest.mark.parametrize("up", TRANSPORTS)
def test_what_a_server_logs_during_a_lookup_reaches_no_client(tmp_path, up):
    def log(text):
        return ["notify", "notifications/message", {"level": "error", "data": text}]

    found = ["result", {"content": [], "structuredContent": {"owner": "me"}}]
    owned = {"tool": "query", "at": "owner", "is": "me", "with": {"script": [log("looked up"), found]}}
    rules = {"tools": {"query": {"confine": {"sql": {"owned": owned}}}}}
    with (
        scripted_server(up, "--era", "legacy") as target,
        Limited(tmp_path, "stdio", target, LEGACY, rules=rules) as proxy,
    ):
        reply = proxy.wire.call("query", {"sql": "1", "script": [log("called")]})
        assert seen(reply) and [each["params"]["data"] for each in reply.notifications] == ["called"]
