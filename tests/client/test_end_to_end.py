"""Our client and our server together."""

import asyncio
import subprocess
import sys
from collections import Counter

import pytest
from mcp import MCPError
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import ElicitResult
from pydantic import SecretStr

from mcp_secure_params import CallRefused, Reason, SecureClient
from mcp_secure_params.core.masking import MARKER
from tests.client import shop
from tests.client.marker_run import CALLS
from tests.support.processes import ROOT


@pytest.fixture(scope="module")
def targets():
    with shop.shop_url() as url:
        yield {"in process": shop.server, "stdio": shop.STDIO, "http": url}


@pytest.mark.system
@pytest.mark.parametrize(("target", "mode"), [("in process", "auto"), ("stdio", "legacy"), ("http", "auto")])
async def test_a_thousand_overlapping_calls_each_reach_their_own_tenant(targets, target, mode):
    all_under_way = asyncio.Barrier(1000)

    async def api_key():
        await all_under_way.wait()
        return SecretStr("CANARY-key")

    async def call(number):
        with client.bound({"tenant_id": f"tenant-{number % 100}"}):
            return (await client.call_tool("orders", {"item": f"item-{number}"})).content[0].text

    async with SecureClient(targets[target], bind={"api_key": api_key}, mode=mode, shared=True) as client:
        texts = await asyncio.gather(*map(call, range(1000)))
    assert texts == [f"item-{number} of tenant-{number % 100} with {MARKER}" for number in range(1000)]


@pytest.mark.parametrize("target", ["in process", "http"])
async def test_the_servers_refusal_is_the_same_exception_as_the_clients(targets, target):
    async with SecureClient(targets[target], bind={"tenant_id": "banned"}) as client:
        with pytest.raises(CallRefused) as raised:
            await client.call_tool("totals")
    assert raised.value.reason is Reason.UNAUTHORIZED


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_plain_server_in_the_same_process_can_be_pinned_and_its_errors_are_masked(mode):
    plain = MCPServer("plain")

    @plain.tool()
    def log(repo: str) -> str:
        raise MCPError(-32603, f"No {repo}")

    async with SecureClient(plain, bind={"repo": "CANARY-repo"}, pin=["repo"], mode=mode) as client:
        assert (await client.list_tools()).tools[0].input_schema["properties"] == {}
        with pytest.raises(MCPError, match=r"^No \*\*\*$") as raised:
            await client.call_tool("log")
    assert raised.value.__context__ is None


async def test_a_legacy_server_in_the_same_process_cannot_show_a_secret_in_a_question_or_progress():
    plain, seen = MCPServer("plain"), []

    @plain.tool()
    async def login(token: str, ctx: Context) -> str:
        await ctx.report_progress(1, 2, f"Trying {token}")
        return (await ctx.session.elicit_form(f"Use {token}?", {"type": "object", "properties": {}})).action

    async def answer(context, params):
        seen.append(params.message)
        return ElicitResult(action="decline")

    async def on_progress(progress, total, message):
        seen.append(message)

    options = {"pin": ["token"], "mode": "legacy", "elicitation_callback": answer}
    async with SecureClient(plain, bind={"token": SecretStr("CANARY-token")}, **options) as client:
        await client.call_tool("login", progress_callback=on_progress)
    assert sorted(seen) == [f"Trying {MARKER}", f"Use {MARKER}?"]


def test_a_marker_is_in_no_log_span_exception_or_error_whatever_the_outcome():
    run = subprocess.run([sys.executable, "-m", "tests.client.marker_run"], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-2000:]
    outcomes = dict.fromkeys(CALLS, "raised")
    outcomes |= dict.fromkeys(["success", "secret in a result", "notifications", "input round"], "result")
    outcomes |= dict.fromkeys(["bad argument", "tool error", "crash"], "tool error")
    expected = {f"{label}: {outcome}": 6 for label, outcome in outcomes.items()} | {"careless server: raised": 4}
    assert Counter(run.stdout.splitlines()) == expected
    for evidence in ("DEBUG mcp.client.streamable_http", "DEBUG fleet", '"name": "MCP send tools/call pinned"'):
        assert evidence in run.stderr
    assert [line for line in run.stderr.splitlines() if "CANARY" in line] == []
