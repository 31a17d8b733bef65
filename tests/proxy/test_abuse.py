"""Peers that flood, stall or never finish. The proxy stays within its memory, and serves a well-behaved caller."""

import json
import os
import random
import select
import socket
import threading

import psutil
import pytest

from fuzz.targets import TARGETS
from tests.support.deployment import until
from tests.support.limited import MIB, Limited, run, script
from tests.support.listening import Listening
from tests.support.proxy import TRANSPORTS, scripted_command, scripted_server
from tests.support.scripted import TOOLS, journal, note, seen, tool
from tests.support.wire import CAN_BE_ASKED, ERAS, LEGACY, MODERN, TIMEOUT

pytestmark = pytest.mark.system

UPSTREAMS = [("stdio",), ("http",), ("http", "--sse")]
WITH_PROGRESS = {"_meta": {"progressToken": "p"}}


def progress(text):
    return note("notifications/progress", {"progressToken": "<TOKEN>", "progress": 1, "message": text})


def head(wire, message, length):
    headers = {"host": "localhost", **wire._headers(message, {}), "content-length": length}
    return "".join(["POST /mcp HTTP/1.1\r\n", *(f"{k}: {v}\r\n" for k, v in headers.items() if v), "\r\n"]).encode()


def sent(proxy, data):
    """A connection that has sent `data`, and takes in next to nothing until it is read."""
    connection = proxy.enter_context(socket.socket())
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    connection.settimeout(TIMEOUT)
    connection.connect(("127.0.0.1", proxy.replica.port))
    connection.sendall(data)
    return connection


def posted(proxy, wire, method, params):
    body = json.dumps(message := wire.message(method, params)).encode()
    return sent(proxy, head(wire, message, len(body)) + body)


@pytest.mark.parametrize("name", TARGETS)
def test_the_fuzz_targets_pass_on_seeded_input(name):
    for seed in range(100):
        TARGETS[name](random.Random(seed).randbytes(seed * 2))


def test_clients_that_never_finish_their_requests_hold_up_nobody_and_leave_nothing_behind(tmp_path):
    with Limited(tmp_path, "http", scripted_command()) as proxy:
        before, whole = proxy.process.num_fds(), head(proxy.wire, proxy.wire.message("tools/list"), 16 * MIB)
        slow = [sent(proxy, data) for data in (b"", whole[:30], whole + b"{") for _ in range(50)]
        assert seen(run(proxy.wire))
        assert b" 431 " in sent(proxy, whole[:-2] + b"x: " + b"x" * 70_000).recv(100)
        for connection in slow:
            connection.close()
        until(lambda: proxy.process.num_fds() <= before)


@pytest.mark.parametrize("era", ERAS)
def test_a_client_that_never_reads_its_events_does_not_stall_a_shared_server(tmp_path, era):
    with Limited(tmp_path, "http", scripted_command(), era) as proxy:
        before = proxy.memory
        flood = script(["flood", 1000, progress("x" * 100_000)], ["open", "flooded"], **WITH_PROGRESS)
        posted(proxy, proxy.wire, "tools/call", flood)
        other = run(proxy.wire, ["wait", "flooded"])
        assert seen(other) and not other.notifications
        assert proxy.memory < before + 50 * MIB


def test_a_stdio_host_that_stops_reading_is_read_no_further_and_loses_no_answer(tmp_path):
    with Limited(tmp_path, "stdio", scripted_command(), LEGACY) as proxy:
        wire, stdin = proxy.wire, proxy.wire.process.stdin.fileno()
        line = json.dumps(wire.message("ping", id="x" * 4000)).encode() + b"\n"  # a pipe takes it whole or not at all
        awake = threading.Event()
        wire._receive = lambda *_: awake.wait()  # the wire's reader falls asleep at the next notification
        call = wire.start("tools/call", script(["flood", 1, progress("sleep")], **WITH_PROGRESS))
        until(lambda: any("method" in each for each in wire.received))
        count = 0
        try:
            while select.select([], [stdin], [], 1)[1]:
                count += bool(os.write(stdin, line))
                assert count * len(line) < 20 * MIB
        finally:
            awake.set()
        assert seen(call.result(TIMEOUT))
        until(lambda: sum(each.get("id") == "x" * 4000 for each in wire.received) == count)


def test_no_request_that_arrives_during_the_start_is_left_unanswered(tmp_path):
    with Limited(tmp_path, "stdio", scripted_command("--slow-start", 0.3), in_flight=5) as proxy:
        calls = [proxy.wire.start("tools/call", script()) for _ in range(500)]
        replies = [call.result(TIMEOUT) for call in calls]
        assert all(seen(reply) for reply in replies[:5])
        assert all("result" in reply.message or "limit of 5 calls" in reply.error["message"] for reply in replies)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_child_that_stops_reading_is_sent_only_so_much(tmp_path, transport):
    with Limited(tmp_path, transport, scripted_command(), call_seconds=0.5) as proxy:
        child = psutil.Process(until(lambda: run(proxy.wire).message.get("result") and proxy.servers)[0].pid)
        child.suspend()
        try:
            large = script(["large", 1], padding="x" * 12 * MIB)
            calls = [proxy.wire.start("tools/call", large) for _ in range(3)]
            assert all("limit of 0.5 seconds" in call.result(TIMEOUT).error["message"] for call in calls)
            assert "limit of 33554432 unread bytes" in run(proxy.wire).error["message"]
        finally:
            child.resume()
        until(lambda: "result" in run(proxy.wire).message)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("upstream", TRANSPORTS)
def test_a_call_that_is_never_answered_ends_and_is_cancelled_upstream(tmp_path, upstream, era):
    with scripted_server(upstream) as target, Limited(tmp_path, "http", target, era, call_seconds=1) as proxy:
        silent = proxy.wire.start("tools/call", script(["wait", "never"]))
        assert seen(run(proxy.wire))
        assert "limit of 1 seconds" in silent.result(TIMEOUT).error["message"]
        until(lambda: any("hung_up" in each or "cancelled" in each["raw"] for each in journal(proxy.wire)))


@pytest.mark.parametrize("upstream", UPSTREAMS, ids=" ".join)
def test_a_reply_that_never_ends_or_expands_is_refused(tmp_path, upstream):
    with scripted_server(*upstream) as target, Limited(tmp_path, "stdio", target, reply_bytes=MIB) as proxy:
        assert seen(run(proxy.wire))
        before, steps = proxy.memory, [["endless"]]
        if upstream == ("http",):
            steps += [["compressed", kind, 100 * MIB] for kind in ("application/json", "text/event-stream")]
        for step in steps:
            assert "limit of 1048576 bytes" in run(proxy.wire, step).error["message"]
            until(lambda: "result" in run(proxy.wire).message)
        assert proxy.memory < before + 50 * MIB


@pytest.mark.parametrize("upstream", TRANSPORTS)
def test_a_flood_of_notifications_arrives_whole(tmp_path, upstream):
    with scripted_server(upstream) as target, Limited(tmp_path, "stdio", target) as proxy:
        reply = run(proxy.wire, ["flood", 10_000, progress("<N>")], **WITH_PROGRESS)
        assert [each["params"]["message"] for each in reply.notifications] == list(map(str, range(10_000)))


@pytest.mark.parametrize("upstream", TRANSPORTS)
def test_a_flood_of_requests_is_answered_with_the_limit(tmp_path, upstream):
    with scripted_server(upstream, "--era", "legacy") as target, Limited(tmp_path, "http", target) as proxy:
        wire = proxy.enter_context(proxy.replica.wire(era=LEGACY, capabilities=CAN_BE_ASKED))
        question = {**note("elicitation/create", {}), "id": "q<N>"}
        flood = script(["flood", 300, question], ["progress", {"progress": 1}], ["wait", "never"], **WITH_PROGRESS)
        with Listening(wire, "tools/call", flood) as listening:
            listening.next("notifications/progress")
            assert len(listening.all("elicitation/create")) == 256
            until(lambda: sum("limit of 256 requests" in each.get("raw", "") for each in journal(wire)) == 44)
        assert seen(run(proxy.wire))


def test_a_flood_of_noise_after_many_tenants_calls_is_masked_in_good_time(tmp_path):
    with Limited(tmp_path, "stdio", scripted_command(), rules={"expose": ["tenant"], "free": ["*"]}) as proxy:
        for number in range(1000):
            proxy.wire.call("query", {}, {"tenant": f"tenant-{number:04}"})
        noise = [["flood", 100_000, "y"], ["stderr", "a line for tenant-0007\n" * 200_000], ["large", 1]]
        assert run(proxy.wire, *noise).text == "x"
    assert proxy.log.read_text().count("a line for ***\n") == 200_000


@pytest.mark.parametrize(("size", "limit"), [(0, "200 tools or pages"), (100_000, "1048576 bytes")])
def test_a_list_whose_pages_never_end_is_refused(tmp_path, size, limit):
    with Limited(tmp_path, "stdio", scripted_command(), tools=200, reply_bytes=MIB) as proxy:
        run(proxy.wire, ["pages", size])
        assert f"limit of {limit}" in proxy.wire.call("unlisted").error["message"]


def test_schemas_that_loop_or_backtrack_stall_nobody(tmp_path):
    loop = tool("loop", tenant={"allOf": [{"$ref": "#/properties/tenant"}]})
    slow = tool("slow", tenant={"type": "string", "pattern": "(?=.*x)a"})
    with Limited(tmp_path, "stdio", scripted_command(), rules={"expose": ["tenant"], "free": ["*"]}) as proxy:
        run(proxy.wire, ["tools", [*TOOLS, loop, slow]])
        assert proxy.wire.tools().keys() & {"loop", "slow"} == {"slow"}
        assert "limit of 8192 characters" in proxy.wire.call("slow", {}, {"tenant": "b" * 500_000}).error["message"]
        assert seen(proxy.wire.call("slow", {}, {"tenant": "ax"}))
    assert "form a loop" in proxy.log.read_text()


def test_sessions_that_are_abandoned_as_they_start_never_have_more_processes_than_the_limit(tmp_path):
    with Limited(tmp_path, "http", scripted_command("--era", "legacy", "--slow-start", 1), processes=2) as proxy:
        wire, most = proxy.replica.wire(era=LEGACY), 0
        for _ in range(30):
            with posted(
                proxy, wire, "initialize", {"protocolVersion": LEGACY, "capabilities": CAN_BE_ASKED}
            ) as connection:
                select.select([connection], [], [], 0.02)
            most = max(most, len(proxy.servers))
        assert 1 < most <= 3 and seen(run(proxy.replica.wire(era=MODERN)))
        until(lambda: len(proxy.servers) == 1)
