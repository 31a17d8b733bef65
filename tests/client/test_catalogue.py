"""What a model is shown, pinning, and lists that change."""

import anyio
import pytest
from mcp import Client, MCPError
from mcp.client import CacheConfig, InMemoryResponseCacheStore

from mcp_secure_params import CallRefused, Limits, Reason, SecureClient
from mcp_secure_params.policy import catalogue
from tests.client.raw_server import Failure, schema, text, tool
from tests.support.wire import EXTENSION

WITH_REGION = tool("query", schema("sql"), schema("tenant", region={"type": "string"}))
BOTH = {"tenant": "a", "region": "eu"}
TAKES_REGION = tool("regional", schema(), schema("region"))


async def names(client):
    return [each.name for each in (await client.list_tools()).tools]


async def test_the_list_holds_no_secure_schema_and_loses_nothing_else(every_wire):
    fields = {"outputSchema": schema("rows"), "annotations": {"readOnlyHint": True}, "title": "Query"}
    meta = {EXTENSION: schema("tenant"), "com.example/x": 1}
    every_wire.tools = [tool("query", schema("sql"), schema("tenant"), _meta=meta, **fields), tool("ping")]
    async with SecureClient(every_wire.target) as client:
        listed = await client.list_tools()
        assert (client.secure_schema("query"), client.secure_schema("ping")) == (schema("tenant"), None)
        with pytest.raises(KeyError, match="list_tools"):
            client.secure_schema("other")
    shown = listed.tools[0].model_dump(by_alias=True, exclude_none=True)
    assert shown == tool("query", schema("sql"), _meta={"com.example/x": 1}, **fields)


async def test_a_tool_that_hands_a_bound_name_to_the_model_is_dropped_with_a_pointer_to_pin(server, caplog):
    server.tools.append(tool("log", schema("repo_path")))
    async with SecureClient(server.target) as client:
        assert "log" in await names(client)
        with client.bound({"repoPath": "mine"}):
            assert await names(client) == ["query", "ping"]
            with pytest.raises(CallRefused, match=r"pin=\['repo_path'\]"):
                await client.call_tool("log", {"repo_path": "theirs"})
    assert "pin=['repo_path']" in caplog.text
    assert server.calls == []


async def test_a_pinned_parameter_leaves_no_trace_and_is_filled_in_arguments(every_wire):
    public = schema("scope", filter={"$ref": "#/$defs/Filter"}, scope={"$ref": "#/$defs/TenantScope"})
    public["$defs"] = {"Filter": {"type": "string"}, "TenantScope": schema("org")}
    every_wire.tools = [tool("find", public)]
    async with SecureClient(every_wire.target, bind={"scope": {"org": "a"}}, pin=["scope"]) as client:
        [shown] = (await client.list_tools()).tools
        assert client.secure_schema("find")["required"] == ["scope"]
        await client.call_tool("find", {"filter": "x"})
    assert "scope" not in shown.model_dump_json().lower()
    assert shown.input_schema["$defs"] == {"Filter": {"type": "string"}}
    assert every_wire.calls == [{"name": "find", "arguments": {"filter": "x", "scope": {"org": "a"}}}]


async def test_a_pinned_parameter_is_required_even_where_the_server_has_a_default(server):
    server.tools = [tool("log", schema(repo={"type": "string", "default": "*"}))]
    async with SecureClient(server.target, pin=["repo"]) as client:
        with pytest.raises(CallRefused, match="Missing secure parameter: 'repo'"):
            await client.call_tool("log")


async def test_an_unlisted_argument_of_a_pinned_tool_is_a_tool_error(server):
    server.tools = [tool("log", schema("repo"))]
    async with SecureClient(server.target, bind={"repo": "mine"}, pin=["repo"]) as client:
        result = await client.call_tool("log", {"repository": "theirs"})
    assert result.is_error and "no argument 'repository'" in result.content[0].text
    assert server.calls == []


async def test_a_pin_that_no_tool_has_stops_the_start_and_suggests_a_name(every_wire):
    every_wire.tools = [tool("log", schema("repo_path"))]
    with pytest.raises(ValueError, match=r"'repo_pth'.*did you mean 'repo_path'\?"):
        async with SecureClient(every_wire.target, pin=["repo_pth"]):
            pytest.fail("connected")


async def test_a_tool_that_loses_a_pinned_parameter_is_dropped(server, caplog):
    server.tools = [tool("log", schema("repo"))]
    async with SecureClient(server.target, pin=["repo"]) as client:
        server.tools = [tool("log", schema("path"))]
        assert await names(client) == []
        server.tools = [tool("log", schema("repo", "path"))]
        assert await names(client) == ["log"]
    assert "no longer has the ruled parameter 'repo'" in caplog.text


async def test_changing_what_the_client_returned_changes_nothing_in_it(server):
    server.tools = [tool("log", schema("repo", "n"))]
    async with SecureClient(server.target, pin=["repo"]) as client:
        (await client.list_tools()).tools[0].input_schema["properties"].clear()
        client.secure_schema("log")["properties"].clear()
        assert list((await client.list_tools()).tools[0].input_schema["properties"]) == ["n"]
        assert list(client.secure_schema("log")["properties"]) == ["repo"]


async def test_overlapping_first_calls_share_one_walk_of_the_pages(every_wire):
    every_wire.tools.reverse()
    every_wire.page_size = 1
    async with SecureClient(every_wire.target, bind={"tenant": "a"}) as client, anyio.create_task_group() as group:
        for _ in range(10):
            group.start_soon(client.call_tool, "query", {"sql": "1"})
    assert (len(every_wire.requests("tools/list")), len(every_wire.calls)) == (2, 10)


async def test_a_tool_that_is_not_listed_is_not_called_and_a_new_one_is_found(server):
    async with SecureClient(server.target) as client:
        with pytest.raises(CallRefused, match="lists no tool 'new'") as raised:
            await client.call_tool("new")
        server.tools.append(tool("new"))
        await client.call_tool("new")
    assert raised.value.reason is Reason.UNKNOWN_TOOL
    assert server.calls == [{"name": "new"}]


async def test_an_announced_change_is_followed(every_wire):
    def changes(request):
        every_wire.tools = [WITH_REGION]
        request.notify("notifications/tools/list_changed")
        return text("done")

    every_wire.on_call(changes)
    every_wire.tools.append(TAKES_REGION)
    async with SecureClient(every_wire.target, bind=BOTH) as client:
        await client.call_tool("query", {"sql": "1"})
        await client.call_tool("query", {"sql": "1"})
        with pytest.raises(CallRefused, match="lists no tool 'ping'"):
            await client.call_tool("ping")
    assert [call["secureArguments"] for call in every_wire.calls] == [{"tenant": "a"}, BOTH]


async def test_a_silent_change_is_noticed_once_the_list_is_old(server, monkeypatch):
    monkeypatch.setattr(catalogue, "MAX_AGE_SECONDS", 0)
    server.tools.append(TAKES_REGION)
    async with SecureClient(server.target, bind=BOTH) as client:
        await client.list_tools()
        server.tools = [WITH_REGION]
        await client.call_tool("query", {"sql": "1"})
    assert server.calls[0]["secureArguments"] == BOTH


async def test_a_refusal_that_a_changed_schema_explains_is_retried_once(server):
    def needs_region(request):
        if "region" not in request.params["secureArguments"]:
            raise Failure(-32602, "Missing secure parameter: 'region'", {"reason": "missing_value"})
        return text("done")

    server.on_call(needs_region)
    server.tools.append(TAKES_REGION)
    async with SecureClient(server.target, bind=BOTH) as client:
        with pytest.raises(CallRefused, match="Missing"):
            await client.call_tool("query", {"sql": "1"})
        assert len(server.calls) == 1
        server.tools = [WITH_REGION]
        await client.call_tool("query", {"sql": "1"})
    assert [call["secureArguments"] for call in server.calls[1:]] == [{"tenant": "a"}, BOTH]


async def test_an_error_after_which_the_tool_may_have_run_is_never_retried(server):
    def fails(request):
        server.tools = [WITH_REGION]
        raise Failure(-32602, "No")

    server.on_call(fails)
    server.tools.append(TAKES_REGION)
    async with SecureClient(server.target, bind=BOTH) as client:
        for _ in range(2):
            with pytest.raises(MCPError, match="No"):
                await client.call_tool("query", {"sql": "1"})
    assert [call["secureArguments"] for call in server.calls] == [{"tenant": "a"}, BOTH]


async def test_a_shared_cache_never_mixes_the_lists_of_a_plain_client_and_ours(http):
    http.tools = [tool("log", schema("repo"))]
    http.scripts["tools/list"] = lambda request: http.page(request) | {"ttlMs": 60_000, "cacheScope": "public"}
    cache = CacheConfig(store=InMemoryResponseCacheStore(), partition="one")
    async with Client(http.target, cache=cache) as plain, SecureClient(http.target, cache=cache, pin=["repo"]) as ours:
        for client in (ours, plain, ours, plain):
            [listed] = (await client.list_tools()).tools
            assert ("repo" in listed.input_schema["properties"]) == (client is plain)


@pytest.mark.parametrize("page", [{"tools": [], "nextCursor": "more"}, {"tools": [tool(str(n)) for n in range(6)]}])
async def test_a_list_past_the_limit_is_refused(server, page):
    server.scripts["tools/list"] = lambda request: page
    async with SecureClient(server.target, limits=Limits(tools=5)) as client:
        with pytest.raises(CallRefused, match=r"limit of 5|repeats its cursor"):
            await client.call_tool("query")


@pytest.mark.parametrize("odd", [None, 7, {"name": 7}, {"name": "x"}, {"name": "x", "inputSchema": []}])
async def test_a_malformed_entry_costs_only_itself(server, odd):
    server.tools.append(odd)
    async with SecureClient(server.target) as client:
        assert await names(client) == ["query", "ping"]


async def test_all_tools_spans_the_pages_and_asks_again_only_after_a_change(every_wire):
    def changes(request):
        every_wire.tools = [tool("log", schema("repo"))]
        request.notify("notifications/tools/list_changed")
        return text("done")

    every_wire.page_size = 1
    every_wire.on_call(changes)
    async with SecureClient(every_wire.target) as client:
        for _ in range(2):
            assert [each.name for each in await client.all_tools()] == ["query", "ping"]
        await client.call_tool("ping")
        assert len(every_wire.requests("tools/list")) == 2
        assert [each.name for each in await client.all_tools()] == ["log"]
        with client.bound({"repo": "mine"}):
            assert await client.all_tools() == []
