"""Many clients on one HTTP proxy: each gets what is its own, and nothing else."""

import json
import resource
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from urllib.parse import urlsplit

import psutil
import pytest

from tests.support.deployment import KEY, until
from tests.support.listening import Listening
from tests.support.proxy import TRANSPORTS, http_proxy, proxy_command, scripted_command, scripted_server, through_proxy
from tests.support.scripted import journal, seen
from tests.support.wire import CAN_BE_ASKED, ERAS, LEGACY, META, MODERN, TIMEOUT, connect

ASK = ["ask", "elicitation/create", {"message": "Who?"}]
# All tenants meet in one server, where only the proxy keeps their messages apart.
ONE_LINK = ("--expose", "tenant", "--free", "*", "--shared")


@pytest.fixture(scope="module", params=[(up, era) for up in TRANSPORTS for era in ("modern", "legacy")], ids="-".join)
def url(request):
    up, era = request.param
    with (
        scripted_server(up, "--era", era) as target,
        http_proxy(target, *ONE_LINK, "--allow", "resources") as (url, _),
    ):
        yield url


@pytest.fixture(scope="module")
def front():
    with http_proxy(scripted_command(), "--allow-host", "mcp.example.com", "--allow", "resources") as (url, _):
        yield url


def start(wire, *script, tenant="a", id=None, **params):
    params |= {"name": "query", "arguments": {"script": script}, "secureArguments": {"tenant": tenant}}
    return wire.start("tools/call", params, id=id)


def tenant_of(reply):
    return seen(reply)["message"]["params"]["arguments"]["tenant"]


@pytest.mark.parametrize("era", ERAS)
def test_equal_ids_and_progress_tokens_of_different_clients_do_not_cross(url, era):
    with connect(url, era) as slow, connect(url, era) as quick, connect(url, era) as textual:
        meta = {"progressToken": "p"}
        first = start(slow, ["wait", era], ["progress", {"progress": 1}], tenant="slow", id=1, _meta=meta)
        second = start(quick, ["progress", {"progress": 2}], tenant="quick", id=1, _meta=meta).result(TIMEOUT)
        third = start(textual, ["open", era], tenant="textual", id="1").result(TIMEOUT)
        replies = [first.result(TIMEOUT), second, third]
    assert [(each.message["id"], tenant_of(each)) for each in replies] == [(1, "slow"), (1, "quick"), ("1", "textual")]
    assert [[note["params"]["progress"] for note in each.notifications] for each in replies] == [[1], [2], []]


@pytest.mark.parametrize("era", ERAS)
def test_overlapping_calls_each_run_with_their_own_values(url, era):
    with connect(url, era) as wire:
        calls = [start(wire, tenant=f"tenant-{number % 2}") for number in range(100)]
        assert [tenant_of(call.result(TIMEOUT)) for call in calls] == ["tenant-0", "tenant-1"] * 50


def test_a_question_reaches_the_session_whose_call_raised_it(url):
    with (
        connect(url, LEGACY, capabilities=CAN_BE_ASKED, answer=lambda _: {"name": "alice"}) as alice,
        connect(url, LEGACY, capabilities=CAN_BE_ASKED, answer=lambda _: {"name": "bob"}) as bob,
    ):
        calls = [start(wire, ASK, ASK) for wire in (alice, bob) * 3]
        names = [{answer["result"]["name"] for answer in seen(call.result(TIMEOUT))["answers"]} for call in calls]
    assert names == [{"alice"}, {"bob"}] * 3


@pytest.mark.parametrize("era", ERAS)
def test_one_clients_log_never_reaches_another(url, era):
    line = ["notify", "notifications/message", {"level": "error", "data": "private"}]
    with connect(url, era) as talker, connect(url, era) as bystander:
        meta = {META + "logLevel": "debug"} if era == MODERN else {}
        waiting = start(bystander, ["wait", f"log-{era}"], _meta=meta)
        until(lambda: f"log-{era}" in json.dumps(journal(talker)))
        start(talker, line, ["open", f"log-{era}"], _meta=meta).result(TIMEOUT)
        heard = waiting.result(TIMEOUT).notifications
    assert not [each for each in heard if each["method"] == "notifications/message"]


def test_a_shared_childs_log_reaches_a_call_only_while_no_other_is_in_flight():
    def heard(call):
        return [each["params"]["data"] for each in call.result(TIMEOUT).notifications]

    def log(text):
        return ["notify", "notifications/message", {"level": "error", "data": text}]

    meta = {META + "logLevel": "debug"}
    with through_proxy("http", MODERN, scripted_command("--era", "modern"), *ONE_LINK) as wire:
        assert heard(start(wire, log("alone"), _meta=meta)) == ["alone"]
        waiting = start(wire, ["wait", "log"], _meta=meta, tenant="b")
        until(lambda: len(journal(wire, "tools/call")) == 2)
        assert heard(start(wire, log("one of two"), ["open", "log"], _meta=meta)) == heard(waiting) == []


def test_a_resources_updates_reach_only_those_who_subscribed_through_a_shared_link(front):
    script = [
        ["announce", "notifications/resources/updated", {"uri": "a:b"}],
        ["announce", "notifications/tools/list_changed", {}],
    ]
    with (
        connect(front, LEGACY) as one,
        connect(front, LEGACY) as other,
        Listening(one) as ours,
        Listening(other) as theirs,
    ):
        one.request("resources/subscribe", {"uri": "a:b"})
        other.request("resources/unsubscribe", {"uri": "a:b"})
        one.call("plain", {"script": script})
        assert ours.next("notifications/resources/updated") and theirs.next("notifications/tools/list_changed")
        assert theirs.all("notifications/resources/updated") == [] and journal(one, "resources/unsubscribe") == []


def test_a_session_cannot_cancel_another_sessions_call(url):
    with connect(url, LEGACY) as victim, connect(url, LEGACY) as other:
        waiting = start(victim, ["wait", "cancel"], id=5)
        until(lambda: '"cancel"' in json.dumps(journal(other)))
        for id in range(1, 300):
            other.notify("notifications/cancelled", {"requestId": id})
        start(other, ["open", "cancel"])
        assert tenant_of(waiting.result(TIMEOUT)) == "a"


def test_a_closed_stream_does_not_cancel_a_legacy_call(front):
    params = {"name": "plain", "arguments": {"script": [["progress", {"progress": 1}], ["wait", "on"]]}}
    with connect(front, LEGACY) as wire:
        call = Listening(wire, "tools/call", {**params, "_meta": {"progressToken": 1}}).__enter__()
        call.next("notifications/progress")
        call.hang_up()
        wire.call("plain", {"script": [["open", "on"]]})
        assert journal(wire, "notifications/cancelled") == []


@pytest.mark.system
def test_processes_connections_and_memory_do_not_grow_with_tenants():
    with http_proxy(scripted_command("--era", "legacy"), *ONE_LINK) as (url, process), connect(url) as wire:
        proxy = psutil.Process(process.pid)

        def serve(tenants):
            with ThreadPoolExecutor(4) as pool:
                replies = pool.map(lambda tenant: wire.call("query", {}, {"tenant": f"tenant-{tenant}"}), tenants)
                assert all(
                    tenant_of(reply) == f"tenant-{tenant}" for tenant, reply in zip(tenants, replies, strict=True)
                )
            return len(proxy.children(recursive=True)), proxy.num_fds(), proxy.memory_info().rss

        before, after = serve(range(2000)), serve(range(2000, 10_000))
    assert after[0] == before[0] and after[1] <= before[1] + 4 and after[2] < before[2] + 5 * 2**20


def test_sessions_that_take_no_questions_share_a_process_and_others_get_their_own(front):
    def pid(capabilities):
        with connect(front, LEGACY, capabilities=capabilities) as wire:
            return seen(wire.call("plain"))["pid"]

    shared, own = {pid({}), pid({})}, {pid(CAN_BE_ASKED), pid(CAN_BE_ASKED)}
    assert len(shared) == 1 and len(shared | own) == 3
    assert not any(map(psutil.pid_exists, own)), "ending a session must end its process"


def test_a_session_moves_between_replicas_that_share_the_key_and_ends_when_told():
    with (
        http_proxy(scripted_command(), env=KEY) as (one, _),
        http_proxy(scripted_command(), env=KEY) as (two, _),
        connect(one, LEGACY) as wire,
    ):
        wire.url = urlsplit(two)
        assert seen(wire.call("plain"))
        wire.close()
        assert wire.call("plain").status == 404
        wire.session = wire.session[:-2] + "xx"
        assert wire.call("plain").status == 404


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example"}, 403),
        ({"Host": "localhost.evil.example"}, 403),
        ({"Host": "evil.example@localhost"}, 403),
        ({"Origin": "https://evil.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "MCP.example.com:443"}, 200),
        ({"Host": "[::1]:80", "Origin": "http://localhost:6274"}, 200),
        ({"Accept": "*/*"}, 200),
        ({"MCP-Protocol-Version": None}, 400),
    ],
    ids=str,
)
def test_a_request_from_a_strangers_page_is_turned_away(front, headers, status):
    with connect(front) as wire:
        assert wire.request("tools/list", headers=headers).status == status


def test_a_client_that_cannot_read_a_stream_gets_json(front):
    with connect(front, headers={"Accept": "*/*"}) as wire:
        reply = wire.call("plain", {"script": [["progress", {"progress": 1}]]}, _meta={"progressToken": 1})
    assert reply.headers["content-type"] == "application/json" and seen(reply)


def test_an_unknown_version_is_told_the_supported_one(front):
    with connect(front) as wire:
        reply = wire.request(
            "tools/list",
            {"_meta": {META + "protocolVersion": "2030-01-01"}},
            headers={"MCP-Protocol-Version": "2030-01-01"},
        )
    assert (reply.status, reply.error["code"], reply.error["data"]["supported"]) == (400, -32022, [MODERN])


def test_a_low_soft_limit_on_descriptors_does_not_turn_clients_away():
    def lower():
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 4096))

    with http_proxy(scripted_command(), preexec_fn=lower) as (url, _), ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(("127.0.0.1", urlsplit(url).port)))
        assert seen(connect(url).call("plain"))


def test_a_port_that_is_taken_is_not_shared(front):
    done = subprocess.run(
        proxy_command(scripted_command(), "--listen", urlsplit(front).port), capture_output=True, text=True
    )
    assert done.returncode == 1 and "already in use" in done.stderr


def test_one_tenants_question_is_not_carried_to_anothers_call_on_the_same_stdio():
    target = scripted_command("--era", "legacy")
    with through_proxy("stdio", MODERN, target, *ONE_LINK, capabilities=CAN_BE_ASKED) as wire:
        waiting = start(wire, ["wait", "go"], tenant="a")
        asking = start(wire, ASK, ["open", "go"], tenant="b")
        assert "different secure values" in seen(asking.result(TIMEOUT))["answers"][0]["error"]["message"]
        assert tenant_of(waiting.result(TIMEOUT)) == "a"
