"""Each limit, just under and far over. Past it comes a refusal that names it, and the next call is served."""

import json
from functools import reduce

import pytest

from tests.support.deployment import until
from tests.support.issuer import Issuer
from tests.support.limited import MIB, Limited, run, script
from tests.support.listening import Listening
from tests.support.proxy import TRANSPORTS, scripted_command
from tests.support.scripted import TOOLS, seen, tool
from tests.support.wire import CAN_BE_ASKED, ERAS, LEGACY, TIMEOUT

LIMITS = {"request_bytes": 200_000, "reply_bytes": 300_000, "secure_arguments_bytes": 50_000, "nesting": 20}
QUESTION = ["ask", "elicitation/create", {"message": "Again?"}]
WITH_IDS = [*TOOLS, tool("many", ids={})]


@pytest.fixture(scope="module", params=[(each, era) for each in TRANSPORTS for era in ERAS], ids="-".join)
def proxy(request, tmp_path_factory):
    (transport, era), directory = request.param, tmp_path_factory.mktemp("limits")
    (directory / "tools.json").write_text(json.dumps(WITH_IDS))
    target = scripted_command("--tools", directory / "tools.json")
    with Limited(
        directory, transport, target, era, rules={"expose": ["tenant", "ids"], "free": ["*"]}, in_flight=5, **LIMITS
    ) as proxy:
        yield proxy


@pytest.fixture
def wire(proxy):
    yield proxy.wire
    assert seen(run(proxy.wire))


def refusal(reply):
    return reply.error["message"]


def test_a_request_may_have_only_so_many_bytes(wire):
    def of_size(size):
        message = wire.message("tools/call", script(["result", {"content": []}]))
        return wire.send(message, raw=json.dumps(message).encode().ljust(size)).result(TIMEOUT)

    assert of_size(200_000).result["content"] == []
    for size in (200_001, 30 * MIB):
        assert "limit of 200000 bytes" in refusal(of_size(size))


def test_a_reply_may_have_only_so_many_bytes(wire):
    assert len(run(wire, ["large", 299_900]).text) == 299_900
    for size in (300_000, 30 * MIB):
        assert "limit of 300000 bytes" in refusal(run(wire, ["large", size]))


def test_secure_arguments_may_have_only_so_many_bytes(wire):
    def of_size(size):
        return wire.call("query", {"script": [["large", 1]]}, {"tenant": "t" * (size - len('{"tenant":""}'))})

    assert of_size(50_000).text == "x"
    for size in (50_001, 190_000):
        assert "limit of 50000 bytes" in refusal(of_size(size))


def test_secure_arguments_may_hold_only_so_many_values(wire):
    assert wire.call("many", {"script": [["large", 1]]}, {"ids": [1] * 10_000}).text == "x"
    assert "limit of 10000 strings and numbers" in refusal(wire.call("many", {}, {"ids": [1] * 10_001}))


@pytest.mark.parametrize("depth", [21, 30_000])
def test_nesting_is_limited_in_either_direction(wire, depth):
    def request(depth):
        message = wire.message("tools/call", script(["large", 1], x="<NEST>"))
        raw = json.dumps(message).replace('"<NEST>"', "[" * (depth - 2) + "]" * (depth - 2))
        return wire.send(message, raw=raw.encode()).result(TIMEOUT)

    def reply(depth):
        return run(wire, ["raw", '{"content":[],"x":' + "[" * (depth - 2) + "]" * (depth - 2) + "}"])

    assert request(20).text == "x" and reply(20).result["x"] == reduce(lambda inner, _: [inner], range(17), [])
    assert "limit of 20 levels" in refusal(request(depth)) and "limit of 20 levels" in refusal(reply(depth))


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_a_server_may_list_only_so_many_tools(tmp_path, transport):
    with Limited(tmp_path, transport, scripted_command(), tools=50) as proxy:

        def listing(count):
            run(proxy.wire, ["tools", TOOLS + [tool(f"t{number}") for number in range(count - len(TOOLS))]])
            return proxy.wire.request("tools/list")

        assert len(listing(50).result["tools"]) == 50
        assert "limit of 50 tools" in refusal(listing(20_000))


def test_only_so_many_calls_may_be_in_flight(wire):
    gate = "end"
    calls = [wire.start("tools/call", script(["open", number], ["wait", gate], ["large", 1])) for number in range(4)]
    assert seen(run(wire, *(["wait", number] for number in range(4))))
    fifth = script(["progress", {"progress": 1}], ["wait", gate], _meta={"progressToken": "p"})
    with Listening(wire, "tools/call", fifth) as listening:
        listening.next("notifications/progress")
        for each in [wire.start("tools/call", script()) for _ in range(50)]:
            assert "limit of 5 calls in flight" in refusal(each.result(TIMEOUT))
    until(lambda: "result" in run(wire, ["open", gate]).message)
    assert [call.result(TIMEOUT).text for call in calls] == ["x"] * 4


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_input_rounds_that_the_client_drives_are_limited(tmp_path, transport):
    with Limited(tmp_path, transport, scripted_command(), rules={"expose": ["tenant"]}, input_rounds=3) as proxy:

        def last_reply(rounds, state=None):
            reply = proxy.wire.call("query", {"script": [QUESTION] * rounds}, {"tenant": "a"}, **(state or {}))
            asked = reply.message.get("result", {}).get("requestState")
            return last_reply(rounds, {"requestState": asked}) if asked else reply

        assert len(seen(last_reply(3))["answers"]) == 3
        assert "limit of 3 input rounds" in refusal(last_reply(1000))
        odd = ["raw", '{"resultType":"input_required","requestState":1.5}']
        assert "must be a string" in refusal(proxy.wire.call("query", {"script": [odd]}, {"tenant": "a"}))


def test_input_rounds_that_the_proxy_drives_are_limited(tmp_path):
    with (
        Limited(tmp_path, "http", scripted_command("--era", "modern"), input_rounds=3) as proxy,
        proxy.replica.wire(era=LEGACY, capabilities=CAN_BE_ASKED, answer=lambda _: {"action": "accept"}) as wire,
    ):
        assert len(seen(run(wire, *[QUESTION] * 3))["answers"]) == 3
        assert "limit of 3 input rounds" in refusal(run(wire, *[QUESTION] * 1000))
        assert "limit of 3 input rounds" in refusal(run(wire, ["result", {"resultType": "input_required"}]))


def test_sealed_state_and_task_ids_expire(tmp_path):
    limits = {"state_seconds": 0.001, "task_seconds": 0.001}
    with Limited(tmp_path, "stdio", scripted_command(), rules={"expose": ["tenant"], "free": ["*"]}, **limits) as proxy:
        call = ("query", {"script": [QUESTION]}, {"tenant": "a"})
        state = proxy.wire.call(*call).result["requestState"]
        id = run(proxy.wire, ["result", {"resultType": "task", "taskId": "t"}]).result["taskId"]
        for present in (
            lambda: proxy.wire.call(*call, requestState=state),
            lambda: proxy.wire.request("tasks/get", {"taskId": id}),
        ):
            assert "has expired" in until(lambda present=present: present().message.get("error"))["message"]


def test_a_callers_sessions_make_room_until_all_are_busy(tmp_path):
    limits = {"sessions": 3, "sessions_per_caller": 2}
    with (
        Issuer() as issuer,
        Limited(tmp_path, "http", scripted_command(), settings={"auth": issuer.auth}, **limits) as proxy,
    ):

        def session(caller):
            return proxy.enter_context(proxy.replica.wire(issuer.headers(caller), LEGACY))

        abandoned = [session("alice") for _ in range(20)]
        assert seen(run(abandoned[0]))
        for wire in (abandoned[0], abandoned[1]):
            proxy.enter_context(Listening(wire))
        with pytest.raises(AssertionError, match="caller is past the limit of 2 sessions"):
            session("alice")
        proxy.enter_context(Listening(bob := session("bob")))
        with pytest.raises(AssertionError, match="proxy is past the limit of 3 sessions"):
            session("carol")
        assert seen(run(bob))


def test_processes_are_limited_and_those_of_abandoned_sessions_end(tmp_path):
    with Limited(tmp_path, "http", scripted_command("--era", "legacy"), processes=2, session_idle_seconds=1) as proxy:

        def session():
            return proxy.enter_context(proxy.replica.wire(era=LEGACY, capabilities=CAN_BE_ASKED))

        with Listening(session()), Listening(session()):
            with pytest.raises(AssertionError, match="limit of 2 processes"):
                session()
            assert len(proxy.servers) == 3 and seen(run(proxy.wire))
        until(lambda: len(proxy.servers) == 1)


def test_what_a_session_keeps_is_limited(tmp_path):
    with Limited(tmp_path, "http", scripted_command(), LEGACY, rules={"allow": ["resources"]}) as proxy:
        assert proxy.wire.request("resources/subscribe", {"uri": "a" * 8192}).result == {}
        assert "limit of 8192 characters" in refusal(proxy.wire.request("resources/subscribe", {"uri": "a" * MIB}))
        for key, limit in (("capabilities", 4096), ("clientInfo", 131072)):
            reply = proxy.replica.wire(era=LEGACY).request("initialize", {key: {"name": "x" * MIB}})
            assert f"limit of {limit} bytes" in refusal(reply)
