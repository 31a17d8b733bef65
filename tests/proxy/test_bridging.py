"""Every pair of transports and every pair of eras carries the same conversation."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from mcp_secure_params.upstream.handshake import SILENCE_SECONDS
from tests.support.deployment import until
from tests.support.listening import Listening
from tests.support.proxy import TRANSPORTS, scripted_server, through_proxy
from tests.support.scripted import TOOLS, journal, seen, tool
from tests.support.wire import CAPABLE, ERAS, EXTENSION, LEGACY, META, MODERN, TIMEOUT

ASKABLE = {**CAPABLE, "elicitation": {"form": {}}, "sampling": {}, "roots": {}}
FORM = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
QUESTIONS = [
    ["ask", "elicitation/create", FORM],
    ["ask", "sampling/createMessage", {"messages": [], "maxTokens": 1}],
    ["ask", "roots/list", {}],
]
ROUTES = [
    (down, era, up, server_era)
    for down in TRANSPORTS
    for era in ERAS
    for up in TRANSPORTS
    for server_era in ("modern", "legacy")
]


def answer(question):
    return {"answers": question["method"]}


@pytest.fixture(scope="module", params=ROUTES, ids="-".join)
def route(request):
    down, era, up, server_era = request.param
    with ExitStack() as stack:
        target = stack.enter_context(scripted_server(up, "--era", server_era, "--page", 2))
        flags = ["--expose", "tenant", "--allow", "all"]
        wire = stack.enter_context(through_proxy(down, era, target, *flags, capabilities=ASKABLE, answer=answer))
        yield SimpleNamespace(wire=wire, down=down, up=up, legacy_server=server_era == "legacy")


def test_the_server_is_introduced_as_itself_with_the_extension(route):
    wire = route.wire
    result = (wire.request("server/discover") if wire.modern else wire.initialized).result
    info = result["_meta"][META + "serverInfo"] if wire.modern else result["serverInfo"]
    assert info["name"] == "scripted" and result["instructions"] == "Be brief."
    assert result["capabilities"]["extensions"] == {EXTENSION: {}} and "prompts" in result["capabilities"]


def test_each_side_hears_only_its_own_era(route):
    reply = route.wire.call("query", {"sql": "x"}, {"tenant": "acme"})
    params = seen(reply)["message"]["params"]
    assert params["arguments"] == {"sql": "x", "tenant": "acme"} and "secureArguments" not in params
    assert (META + "protocolVersion" in params.get("_meta", {})) is not route.legacy_server
    assert reply.result.get("resultType") == ("complete" if route.wire.modern else None)


def test_pages_arrive_as_the_server_cut_them_and_are_private(route):
    first = route.wire.request("tools/list").result
    second = route.wire.request("tools/list", {"cursor": first["nextCursor"]}).result
    assert [[each["name"] for each in page["tools"]] for page in (first, second)] == [["plain", "query"], ["ping"]]
    assert first.get("cacheScope", "private") == second.get("cacheScope", "private") == "private"
    assert "cacheScope" in first or not route.wire.modern


def test_meta_survives_and_progress_returns_under_the_callers_token(route):
    script = [["progress", {"progress": 1, "total": 2}], ["progress", {"progress": 2}]]
    reply = route.wire.call("plain", {"script": script}, _meta={"progressToken": "p", "com.example/x": 1})
    assert seen(reply)["message"]["params"]["_meta"]["com.example/x"] == 1
    progress = [each["params"] for each in reply.notifications if each["method"] == "notifications/progress"]
    assert progress == [{"progressToken": "p", "progress": 1, "total": 2}, {"progressToken": "p", "progress": 2}]


def test_progress_arrives_while_the_call_is_still_running(route):
    params = {"name": "plain", "arguments": {"script": [["progress", {"progress": 1}], ["wait", "live"]]}}
    with Listening(route.wire, "tools/call", {**params, "_meta": {"progressToken": 7}}) as stream:
        assert stream.next("notifications/progress")["params"]["progressToken"] == 7
        route.wire.call("plain", {"script": [["open", "live"]]})
        assert "result" in stream.next(None)


def test_a_servers_questions_reach_the_client_and_its_answers_the_server(route):
    wire = route.wire
    reply = wire.call("query", {"script": QUESTIONS}, {"tenant": "acme"})
    while reply.result.get("resultType") == "input_required":
        responses = {key: answer(question) for key, question in reply.result["inputRequests"].items()}
        state = reply.result["requestState"]
        reply = wire.call(
            "query", {"script": QUESTIONS}, {"tenant": "acme"}, inputResponses=responses, requestState=state
        )
    answers = seen(reply)["answers"]
    if wire.modern and route.legacy_server and route.down == "http":
        # On a shared link a question could be anyone's, so the server was told that nobody can be asked.
        assert not seen(reply)["hello"]["capabilities"].keys() & {"elicitation", "sampling", "roots"}
        assert [each["error"]["code"] for each in answers] == [-32601] * 3
    else:
        assert [each["result"] for each in answers] == [{"answers": question[1]} for question in QUESTIONS]


# Before any cancellation, after which a line might be that of the cancelled call.
def test_a_log_line_reaches_a_client_that_asked_for_it(route):
    wire, line = route.wire, {"level": "error", "data": "disk full"}
    meta = {META + "logLevel": "warning"} if wire.modern else {}
    if not wire.modern:
        assert wire.request("logging/setLevel", {"level": "warning"}).result == {}
    reply = wire.call("plain", {"script": [["notify", "notifications/message", line]]}, _meta=meta)
    lines = [each["params"] for each in reply.notifications if each["method"] == "notifications/message"]
    # A legacy child does not say whose its lines are, and a listener's modern clients have no session to take them.
    unclear = route.down == "http" and route.up == "stdio" and wire.modern and route.legacy_server
    assert lines == ([] if unclear else [line])


def test_a_cancellation_names_the_servers_id_and_other_calls_finish(route):
    wire, script = route.wire, [["progress", {"progress": 1}], ["wait", "never"]]
    other = wire.start("tools/call", {"name": "plain", "arguments": {"script": [["wait", "other"]]}})
    params = {"name": "plain", "arguments": {"script": script}, "_meta": {"progressToken": "c"}}
    with Listening(wire, "tools/call", params, id=101_000) as stream:
        stream.next("notifications/progress")
        (call,) = [each["message"] for each in journal(wire, "tools/call") if "never" in str(each["message"])]
    assert call["id"] != 101_000

    def told():
        entries = journal(wire)
        if route.up == "http" and not route.legacy_server:
            return any(each.get("hung_up") == call["id"] for each in entries)
        return [each["message"]["params"]["requestId"] for each in journal(wire, "notifications/cancelled")].count(
            call["id"]
        )

    until(told)
    wire.call("plain", {"script": [["open", "other"]]})
    assert other.result(TIMEOUT).result["content"]


def test_changes_to_lists_and_resources_reach_a_client_that_listens(route):
    wire, uri = route.wire, "file:///a"
    if wire.modern:
        wanted = {"toolsListChanged": True, "resourceSubscriptions": [uri]}
        stream = Listening(wire, "subscriptions/listen", {"notifications": wanted}, id="listen")
    else:
        stream = Listening(wire)
    with stream:
        if wire.modern:
            assert stream.next("notifications/subscriptions/acknowledged")["params"]["notifications"] == wanted
        else:
            assert wire.request("resources/subscribe", {"uri": uri}).result == {}
        script = [
            ["tools", [*TOOLS, tool("late", tenant={"type": "string"})]],
            ["announce", "notifications/tools/list_changed", {}],
            ["announce", "notifications/resources/updated", {"uri": uri}],
        ]
        wire.call("plain", {"script": script})
        changed, updated = (
            stream.next("notifications/tools/list_changed"),
            stream.next("notifications/resources/updated"),
        )
        assert updated["params"]["uri"] == uri
        subscription = changed.get("params", {}).get("_meta", {}).get(META + "subscriptionId")
        assert subscription == ("listen" if wire.modern else None)
    assert seen(wire.call("late", {}, {"tenant": "acme"}))["message"]["params"]["arguments"] == {"tenant": "acme"}
    wire.call("plain", {"script": [["tools", TOOLS]]})


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("down", TRANSPORTS)
@pytest.mark.parametrize("up", TRANSPORTS)
def test_a_server_of_both_eras_is_spoken_to_in_the_clients(up, down, era):
    with scripted_server(up, "--sse") as target, through_proxy(down, era, target) as wire:
        assert seen(wire.call("plain"))["modern"] is (era == MODERN)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("manner", [("--strangers", "ignore"), ("--strangers", "crash")], ids=lambda each: each[1])
def test_a_legacy_server_that_cannot_bear_the_probe_still_works(manner, era):
    with scripted_server("stdio", "--era", "legacy", *manner) as target, through_proxy("stdio", era, target) as wire:
        assert seen(wire.call("plain"))["modern"] is False


def test_a_modern_server_that_starts_slowly_is_not_taken_for_a_legacy_one():
    with (
        scripted_server("stdio", "--era", "modern", "--slow-start", SILENCE_SECONDS + 0.5) as target,
        through_proxy("stdio", MODERN, target) as wire,
    ):
        assert seen(wire.call("plain"))["modern"] is True


@pytest.mark.parametrize("version", ["2024-11-05", "2025-03-26", "2025-06-18", LEGACY])
def test_an_older_client_keeps_its_version_and_the_server_learns_who_it_is(version):
    with scripted_server("stdio") as target, through_proxy("stdio", version, target) as wire:
        hello = seen(wire.call("plain"))["hello"]
        assert wire.era == hello["protocolVersion"] == version and hello["clientInfo"]["name"] == "wire"
