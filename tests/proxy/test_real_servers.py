"""The proxy between servers and Python clients that know nothing of it."""

import json
import sys
from contextlib import ExitStack

import pytest
from mcp import Client, MCPError
from mcp_types import ElicitResult
from toolbox_core import ToolboxClient
from toolbox_core.protocol import Protocol

from mcp_secure_params import SecureClient
from mcp_secure_params.core.errors import Reason
from mcp_secure_params.core.masking import MARKER
from tests.client.git_server import repository
from tests.support.deployment import until
from tests.support.fronts import MODES, every_front, front, text_of
from tests.support.processes import ROOT, free_port, listening, program, toolbox_command, toolbox_server
from tests.support.proxy import http_proxy, through_proxy
from tests.support.wire import ERAS, LEGACY, MODERN, connect

pytestmark = pytest.mark.system

FLEET = [sys.executable, "-m", "tests.server.fleet", "sdk"]
TOKEN = "MARKER-token-5d1e"


@pytest.fixture(scope="module")
def toolbox(tmp_path_factory):
    directory = tmp_path_factory.mktemp("toolbox")
    with toolbox_server(directory) as url:
        yield {"http": url, "stdio": [*toolbox_command(directory), "--stdio"]}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    port = free_port()
    with ExitStack() as stack:
        log = stack.enter_context((tmp_path_factory.mktemp("fleet") / "stderr").open("wb"))
        stack.enter_context(listening([*FLEET, port], port, cwd=ROOT, stderr=log))
        paths = {"http": "", "stateless": "/stateless", "stateless json": "/stateless-json"}
        yield {"stdio": FLEET} | {name: f"http://127.0.0.1:{port}{path}/mcp" for name, path in paths.items()}


@every_front
async def test_one_line_confines_the_git_server_to_one_repository(transport, era, tmp_path):
    mine, theirs = repository(tmp_path, "mine"), repository(tmp_path, "theirs")
    with front(transport, [program("mcp-server-git")], "--bind", f"repo_path={mine}") as target:
        async with Client(target, mode=MODES[era]) as client:
            assert client.protocol_version == era
            listed = await client.list_tools()
            assert len(listed.tools) >= 12 and "repo_path" not in listed.model_dump_json()
            assert "Start mine" in text_of(await client.call_tool("git_log"))
            with pytest.raises(MCPError, match="repo_path"):
                await client.call_tool("git_log", {"repo_path": str(theirs)})


@every_front
async def test_a_host_with_the_extension_chooses_the_time_servers_zone(transport, era):
    with front(transport, [program("mcp-server-time")], "--expose", "timezone") as target:
        async with SecureClient(target, mode=MODES[era]) as client:
            for zone in ("Asia/Tokyo", "Europe/Lisbon"):
                with client.bound({"timezone": zone}):
                    assert json.loads(text_of(await client.call_tool("get_current_time")))["timezone"] == zone
            with client.bound({"timezone": "Nowhere/MARKER"}):
                failed = await client.call_tool("get_current_time")
            assert failed.is_error and "MARKER" not in failed.model_dump_json()


@pytest.mark.parametrize("upstream", ["http", "stdio"])
@every_front
async def test_a_client_without_the_extension_uses_a_secure_tool_of_toolbox(toolbox, upstream, transport, era):
    with front(transport, toolbox[upstream], "--bind", "tenant=globex") as target:
        async with Client(target, mode=MODES[era]) as client:
            assert client.protocol_version == era
            (tool,) = (await client.list_tools()).tools
            assert list(tool.input_schema["properties"]) == ["item"]
            assert json.loads(text_of(await client.call_tool("orders", {"item": "anvil"}))) == {"total": 99}
            with pytest.raises(MCPError, match="tenant"):
                await client.call_tool("orders", {"item": "anvil", "tenant": "acme"})


@pytest.mark.parametrize("upstream", ["http", "stdio"])
@every_front
async def test_a_hosts_value_reaches_toolbox_in_either_era(toolbox, upstream, transport, era):
    with front(transport, toolbox[upstream]) as target:
        async with SecureClient(target, bind={"tenant": "acme"}, mode=MODES[era]) as client:
            assert json.loads(text_of(await client.call_tool("orders", {"item": "anvil"}))) == {"total": 10}


@pytest.mark.parametrize("upstream", ["http", "stateless", "stateless json", "stdio"])
@every_front
async def test_the_proxy_and_the_host_each_supply_a_value_to_our_server(fleet, upstream, transport, era, monkeypatch):
    async def confirm(context, params):
        asked.append(params.message)
        return ElicitResult(action="accept", content={"ok": True})

    asked, values = [], {"tenant_id": "acme", "region": "eu-west"}
    monkeypatch.chdir(ROOT)
    with front(transport, fleet[upstream], "--bind-secret", "token=TOKEN", env={"TOKEN": TOKEN}) as target:
        async with SecureClient(target, bind=values, mode=MODES[era], elicitation_callback=confirm) as client:
            assert text_of(await client.call_tool("leak", {"how": "result"})) == f"tenant acme token {MARKER}"
            assert text_of(await client.call_tool("routed")) == "eu-west"
            if era == MODERN or "stateless" not in upstream:  # a stateless server has no way to ask a legacy client
                assert text_of(await client.call_tool("delete")) == "accept acme"
                assert asked == [f"Delete acme with {MARKER}?"]


@pytest.fixture(scope="module")
def time_proxy():
    rules = "--expose", "timezone", "--bind", "source_timezone=UTC", "--allow", "tools"
    with http_proxy([program("mcp-server-time")], *rules) as (url, _):
        yield url.removesuffix("/mcp")


async def test_the_client_of_toolbox_supplies_a_value_to_a_plain_server(time_proxy):
    async with ToolboxClient(time_proxy, protocol=Protocol(MODERN), telemetry_enabled=False) as client:
        tool = await client.load_tool("get_current_time", secure_params={"timezone": "Asia/Tokyo"})
        assert json.loads(await tool())["timezone"] == "Asia/Tokyo"


@pytest.mark.parametrize("version", [*ERAS, "2025-06-18", "2025-03-26", "2024-11-05"])
async def test_the_client_of_toolbox_uses_a_bound_tool_in_each_of_its_versions(time_proxy, version):
    async with ToolboxClient(time_proxy, protocol=Protocol(version), telemetry_enabled=False) as client:
        tool = await client.load_tool("convert_time")
        converted = json.loads(await tool(time="12:00", target_timezone="Asia/Tokyo"))
    assert "T21:00:00" in converted["target"]["datetime"]


def test_a_legacy_request_without_a_session_meets_the_same_rules(time_proxy):
    with connect(f"{time_proxy}/mcp", LEGACY, handshake=False) as wire:
        arguments = {"time": "12:00", "target_timezone": "UTC", "source_timezone": "Asia/Tokyo"}
        assert wire.call("convert_time", arguments).error["data"]["reason"] == Reason.COLLISION.value
        assert wire.call("get_current_time", {}, {"timezone": "UTC"}).error["code"] == -32021
        assert wire.request("logging/setLevel", {"level": "debug"}).status == 400


GREETER = """
import anyio, warnings
from mcp.server import Server
from mcp.server.stdio import stdio_server
from mcp_types import ListToolsResult

async def list_tools(ctx, params):
    await ctx.session.send_log_message("info", "starting")
    return ListToolsResult(tools=[])

async def main():
    server = Server("greeter", on_list_tools=list_tools)
    async with stdio_server() as streams:
        await server.run(*streams, server.create_initialization_options())

warnings.simplefilter("ignore")
anyio.run(main)
"""


def test_what_a_server_logs_while_the_proxy_starts_reaches_a_legacy_client():
    with through_proxy("stdio", LEGACY, [sys.executable, "-c", GREETER]) as wire:
        until(lambda: len(wire.received) > 1)
    assert wire.received[1]["params"]["data"] == "starting"
