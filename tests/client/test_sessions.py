"""A legacy server may keep state in its session, so each set of values gets a session of its own."""

import os
import sys
import threading
from contextvars import ContextVar

import anyio
import httpx2
import pytest
from mcp import ConnectionClosedError, RequestTimeoutError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult, JSONRPCResponse, ListPromptsRequest, ListPromptsResult, Request
from pydantic import BaseModel

from mcp_secure_params import CallRefused, Limits, Reason, SecureClient
from mcp_secure_params.client import sessions
from tests.client.raw_server import Failure, raw_server, schema, text, tool
from tests.support.processes import ROOT, free_port, listening
from tests.support.wire import LEGACY

COMMAND = [sys.executable, "-m", "tests.client.reports"]
CHILD = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], cwd=ROOT)


@pytest.fixture(scope="module")
def url():
    port = free_port()
    with listening([*COMMAND, str(port)], port, cwd=ROOT):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture
def raw():
    with raw_server(LEGACY, "stdio") as server:
        server.tools = [tool("report", schema("tenant")), tool("next_page")]
        yield server


def legacy(target, **options):
    return SecureClient(target, mode="legacy", pin=["tenant"], policy={"free": ["next_page"]}, **options)


async def said(client, tenant, name, **arguments):
    with client.bound({"tenant": tenant}):
        return (await client.call_tool(name, arguments)).content[0].text


async def test_thirty_tenants_interleave_and_each_sees_only_its_own_state(url):
    seen = {}

    async def work(tenant):
        seen[tenant] = [await said(client, tenant, name) for name in ("next_page", "report", "next_page", "report")]

    async with legacy(url) as client, anyio.create_task_group() as group:
        for number in range(30):
            group.start_soon(work, f"t{number}")
    assert seen == {f"t{n}": ["nobody", "nobody", f"t{n}", f"t{n}"] for n in range(30)}


async def test_each_tenant_gets_a_child_of_its_own_and_one_that_dies_takes_no_other_with_it():
    async with legacy(CHILD) as client:
        assert [await said(client, tenant, "report") for tenant in "abab"] == ["nobody", "nobody", "a", "b"]
        with pytest.raises(ConnectionClosedError, match="has ended"):
            await said(client, "b", "crash")
        assert [await said(client, tenant, "next_page") for tenant in "ab"] == ["a", "nobody"]


async def test_each_answer_goes_to_the_session_that_asked(url):
    words, both_asked, answers = iter(["first", "second", "third"]), anyio.Event(), []

    async def answer(context, params):
        if (word := next(words)) == "third":
            both_asked.set()
        await both_asked.wait()
        return ElicitResult(action="accept", content={"word": word})

    async def ask(tenant):
        answers.append(await said(client, tenant, "confirm"))

    async with legacy(url, elicitation_callback=answer) as client, anyio.create_task_group() as group:
        for tenant in "abc":
            group.start_soon(ask, tenant)
    assert sorted(answers) == ["first", "second", "third"]


async def test_past_the_limit_the_longest_idle_session_is_closed_and_if_all_are_busy_the_call_is_refused(url):
    async with legacy(url, limits=Limits(sessions=3)) as client:
        for tenant in "abcd":
            await said(client, tenant, "report")
        assert [await said(client, tenant, "next_page") for tenant in "dcb"] == ["d", "c", "nobody"]

        async with anyio.create_task_group() as group:
            for tenant in "bc":
                group.start_soon(lambda tenant=tenant: said(client, tenant, "report", seconds=60))
            await anyio.wait_all_tasks_blocked()
            with pytest.raises(CallRefused, match="limit of 3 sessions"):
                await said(client, "e", "report")
            group.cancel_scope.cancel()


async def test_a_transport_of_the_callers_own_serves_one_compartment_unless_the_server_is_shared(url):
    async with legacy(streamable_http_client(url)) as client:
        assert [await said(client, "a", name) for name in ("report", "next_page")] == ["nobody", "a"]
        with pytest.raises(CallRefused, match="shared=True") as raised:
            await said(client, "b", "next_page")
    assert raised.value.reason is Reason.LIMIT
    async with legacy(streamable_http_client(url), shared=True) as client:
        assert [await said(client, tenant, "report") for tenant in "ab"] == ["nobody", "a"]


async def test_a_callable_tells_users_apart_also_for_a_tool_that_does_not_take_it(url):
    user = ContextVar("user")
    async with legacy(url, bind={"tenant": user.get}) as client:

        async def said_to(tenant, name):
            user.set(tenant)
            return (await client.call_tool(name)).content[0].text

        assert (await client.call_tool("next_page")).content[0].text == "nobody"  # the callable raises, unneeded
        with pytest.raises(LookupError):
            await client.call_tool("report")
        assert [await said_to(tenant, "report") for tenant in "ab"] == ["nobody", "nobody"]
        assert [await said_to(tenant, "next_page") for tenant in "abc"] == ["a", "b", "nobody"]


async def test_each_tenant_is_shown_the_tools_of_its_own_session():
    async def described(tenant):
        with client.bound({"tenant": tenant}):
            return [each.description for each in await client.all_tools() if each.name == "details"]

    async with legacy(CHILD) as client:
        await said(client, "a", "report")
        assert await said(client, "a", "details") == "a"
        assert await described("b") == []
        await said(client, "b", "report")
        assert await said(client, "b", "details") == "b"
        assert [await described(tenant) for tenant in "ab"] == [["Of the report for a"], ["Of the report for b"]]


async def test_a_session_that_the_server_has_forgotten_is_replaced_and_the_call_runs(url):
    async with legacy(url) as client, httpx2.AsyncClient() as http:
        _, before = [await said(client, tenant, "identify") for tenant in "ab"]
        (await http.delete(url, headers={"mcp-session-id": before})).raise_for_status()
        after = await said(client, "b", "identify")
        assert before != after == await said(client, "b", "identify")


def is_running(pid):
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


@pytest.mark.skipif(sys.platform == "win32", reason="signal 0 is not a probe there")
async def test_an_idle_child_is_stopped_without_any_further_call():
    async with legacy(CHILD, limits=Limits(session_idle_seconds=0.2)) as client:
        first, second = [int(await said(client, tenant, "identify")) for tenant in "ab"]
        with anyio.fail_after(30):
            while is_running(second):
                await anyio.sleep(0.05)
        assert int(await said(client, "a", "identify")) == first


async def test_a_session_that_cannot_be_opened_says_why_and_is_tried_again(raw):
    def refuse(request):
        raise Failure(-32603, "The database is locked")

    async with legacy(raw.target) as client:
        await said(client, "a", "report")
        welcome, raw.scripts["initialize"] = raw.scripts["initialize"], refuse
        with pytest.raises(ConnectionClosedError, match="could not be opened: The database is locked"):
            await said(client, "b", "report")
        raw.scripts["initialize"] = welcome
        assert await said(client, "b", "report") == "done"


async def test_a_session_that_never_opens_times_out_and_gets_no_abandoned_call(raw, monkeypatch):
    release = threading.Event()
    async with legacy(raw.target) as client:
        await said(client, "a", "report")
        welcome = raw.scripts["initialize"]
        raw.scripts["initialize"] = lambda request: release.wait(60) and welcome(request)
        with pytest.raises(RequestTimeoutError), client.bound({"tenant": "b"}):
            await client.session.send_request(ListPromptsRequest(), ListPromptsResult, 0.05)
        await anyio.wait_all_tasks_blocked()
        monkeypatch.setattr(sessions, "OPEN_SECONDS", 0.05)
        with pytest.raises(ConnectionClosedError, match="did not answer"):
            await said(client, "c", "report")
        release.set()
        assert await said(client, "b", "report") == "done"
    assert raw.requests("prompts/list") == []


async def test_an_answer_to_a_withdrawn_question_reaches_no_other_session(raw):
    def withdraws(request):
        request.write({"jsonrpc": "2.0", "id": 1, "method": "ping"})
        request.notify("notifications/cancelled", requestId=1)
        return text("done")

    async with legacy(raw.target) as client:
        await said(client, "a", "report")
        raw.on_call(withdraws)
        await said(client, "b", "report")
        await client.session._dispatcher._write(JSONRPCResponse(jsonrpc="2.0", id=1, result={"of": "b"}))
        raw.on_call(lambda _: text("done"))
        await said(client, "a", "report")
    assert {"of": "b"} not in [each.message.get("result") for each in raw.received]


async def test_a_refused_call_does_not_use_up_the_one_session_of_a_transport(url):
    async with legacy(streamable_http_client(url)) as client:
        with pytest.raises(CallRefused, match="Missing"):
            await client.call_tool("report")
        assert await said(client, "a", "report") == "nobody"
        assert await client.list_tools()


async def test_two_sessions_may_give_their_tasks_the_same_id(raw):
    async def request(tenant, method, **params):
        with client.bound({"tenant": tenant}):
            return await client.session.send_request(Request[dict, str](method=method, params=params), Anything)

    owners = {}

    def starts(request):
        owners[threading.current_thread()] = request.params["arguments"]["tenant"]  # a thread for each child
        return {"content": [], "task": {"taskId": "1"}}

    raw.on_call(starts)
    raw.scripts["tasks/result"] = lambda _: text(owners[threading.current_thread()])
    async with legacy(raw.target) as client:
        for tenant in "ab":
            await request(tenant, "tools/call", name="report", task={})
        results = [await request(tenant, "tasks/result", taskId="1") for tenant in "ab"]
        with pytest.raises(CallRefused, match="not available"):
            await request("c", "tasks/result", taskId="1")
    assert [each.content[0]["text"] for each in results] == ["a", "b"]


class Anything(BaseModel, extra="allow"):
    pass
