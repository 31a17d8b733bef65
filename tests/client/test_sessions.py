"""A legacy server may keep state in its session, so each set of values gets a session of its own."""

import sys

import anyio
import pytest
from mcp import MCPError, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult

from mcp_secure_params import CallRefused, Limits, Reason, SecureClient
from tests.support.processes import ROOT, free_port, listening

COMMAND = [sys.executable, "-m", "tests.client.reports"]
CHILD = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], cwd=ROOT)


@pytest.fixture(scope="module")
def url():
    port = free_port()
    with listening([*COMMAND, str(port)], port, cwd=ROOT):
        yield f"http://127.0.0.1:{port}/mcp"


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
        with pytest.raises(MCPError, match="has ended"):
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


async def test_a_transport_of_the_callers_own_serves_one_scope_unless_the_server_is_shared(url):
    async with legacy(streamable_http_client(url)) as client:
        assert [await said(client, "a", name) for name in ("report", "next_page")] == ["nobody", "a"]
        with pytest.raises(CallRefused, match="shared=True") as raised:
            await said(client, "b", "next_page")
    assert raised.value.reason is Reason.LIMIT
    async with legacy(streamable_http_client(url), shared=True) as client:
        assert [await said(client, tenant, "report") for tenant in "ab"] == ["nobody", "a"]
