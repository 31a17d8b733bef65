"""What only HTTP has: mirrored headers, stateless servers, and other people's clients."""

import base64

import pytest
from mcp import Client, MCPError
from toolbox_core import ToolboxClient

from tests.support.wire import LEGACY, MODERN, connect

only_modern_http = pytest.mark.parametrize(("transport", "era"), [("http", MODERN)])


@only_modern_http
def test_a_mirrored_header_must_say_what_the_body_says(wire, refused):
    assert wire.call("routed", {}, {"region": "eu"}, headers={"Mcp-Param-Region": "eu"}).text == "eu"
    for header in (None, "us", ["eu", "us"]):
        refused(
            wire.call("routed", {}, {"region": "eu"}, headers={"Mcp-Param-Region": header}), "header_mismatch", -32020
        )


@only_modern_http
def test_a_mirrored_value_outside_ascii_travels_in_base64(wire):
    header = f"=?base64?{base64.b64encode('東京'.encode()).decode()}?="
    assert wire.call("routed", {}, {"region": "東京"}, headers={"Mcp-Param-Region": header}).text == "東京"


@pytest.mark.parametrize(("transport", "era"), [("http", LEGACY), ("stdio", MODERN)])
def test_no_header_is_needed_where_the_protocol_has_none(wire):
    assert wire.call("routed", {}, {"region": "eu"}).text == "eu"


def test_in_discard_mode_the_call_runs_with_the_hosts_value_and_that_is_logged(fleet, era):
    with connect(fleet.url("/discard/mcp"), era) as wire:
        assert wire.call("query", {"sql": "x", "tenant_id": "b"}, {"tenant_id": "a"}).text == "x on a"
        assert wire.call("query", {"sql": "x", "tenant_id": "b"}).error["data"]["reason"] == "missing_value"
        assert wire.call("weather", {"city": "Oslo", "units": "imperial"}).text == "Oslo in metric"
    assert "discarded the model's tenant_id in a call to 'query'" in fleet.log.read_text()


@pytest.mark.parametrize("path", ["/stateless/mcp", "/stateless-json/mcp"])
def test_a_stateless_server_tells_capable_clients_from_plain_ones(fleet, era, path):
    with connect(fleet.url(path), era) as capable, connect(fleet.url(path), era, capabilities={}) as plain:
        assert "query" in capable.tools() and "query" not in plain.tools()
        assert capable.call("query", {"sql": "x"}, {"tenant_id": "a"}).text == "x on a"
        assert plain.call("query", {"sql": "x"}, {"tenant_id": "a"}).error["code"] == -32021
        assert plain.session is None


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_the_stock_client_uses_the_ordinary_tools(fleet, mode):
    async with Client(fleet.url(), mode=mode) as client:
        assert {tool.name for tool in (await client.list_tools()).tools} == {"ping", "count", "weather"}
        assert (await client.call_tool("ping")).content[0].text == "pong"
        with pytest.raises(MCPError, match="Missing required client capability"):
            await client.call_tool("query", {"sql": "x"})


async def test_toolbox_core_calls_a_secure_tool(fleet):
    async with ToolboxClient(fleet.url("")) as toolbox:
        query = await toolbox.load_tool("query", secure_params={"tenant_id": "acme"})
        assert await query(sql="select 1") == "select 1 on acme"
