"""What the manual promises of one framework only. Each imports its own, since that takes seconds."""

import pytest
from mcp import Client

from mcp_secure_params import CallRefused, SecureClient
from mcp_secure_params.core.masking import MARKER
from mcp_secure_params.integrations.bridge import Bridge, Media, error_text, parts
from tests.client.raw_server import Failure, raw_server, schema, text, tool
from tests.support.wire import MODERN

VALUES = {"tenant_id": "acme", "api_key": "CANARY-key"}


@pytest.fixture
def server():
    with raw_server(MODERN, "stdio") as server:
        yield server


async def test_every_page_is_offered_but_for_tools_that_are_only_for_an_apps_page(server):
    server.page_size = 1
    server.tools = [tool("a"), tool("b", _meta={"ui": {"visibility": ["app"]}}), tool("c")]
    async with SecureClient(server.target) as client:
        assert [each.name for each in await Bridge(client, None).tools()] == ["a", "c"]


async def test_a_name_that_bind_gives_and_the_model_also_sees_raises_with_a_pointer_to_pin(server):
    server.tools = [tool("log", schema("repo"))]
    async with SecureClient(server.target) as client:
        with pytest.raises(CallRefused, match=r"pin=\['repo'\]"):
            await Bridge(client, lambda repo: {"repo": repo}).call("mine", "log", {"repo": "theirs"})
    assert server.calls == []


async def test_an_older_servers_complaint_about_a_pinned_tools_arguments_goes_to_the_model_masked(server):
    def complains(request):
        raise Failure(-32602, f"n must be a number: {request.params['arguments']['repo']}")

    server.tools = [tool("log", schema("repo", "n"))]
    server.on_call(complains)
    async with SecureClient(server.target, bind={"repo": "CANARY-repo"}, pin=["repo"]) as client:
        result = await Bridge(client, None).call(None, "log", {"n": "x"})
    assert result.is_error and error_text(result) == "n must be a number: ***"


async def test_each_kind_of_content_has_a_form_for_the_model(server):
    content = [
        {"type": "text", "text": "for the user", "annotations": {"audience": ["user"]}},
        {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "file:///a", "name": "a"},
        {"type": "resource", "resource": {"uri": "file:///b", "text": "b"}},
        {"type": "resource", "resource": {"uri": "file:///c", "blob": "AQ=="}},
    ]
    results = [{"content": content}, {"content": [], "structuredContent": {"n": 1}}, text("", isError=True)]
    server.tools = [tool("t")]
    server.on_call(lambda _: results.pop(0))
    async with SecureClient(server.target) as client:
        mixed, structured, blank = [await client.call_tool("t") for _ in range(3)]
    assert parts(mixed) == [Media("audio/wav", "AA=="), "file:///a", "b", Media("application/octet-stream", "AQ==")]
    assert (parts(structured), error_text(blank)) == (['{"n": 1}'], "The tool failed.")


def test_a_plain_client_or_fixed_values_are_refused_with_the_fix(shop):
    with pytest.raises(TypeError, match="must be a SecureClient"):
        Bridge(Client(shop), None)
    with pytest.raises(TypeError, match=r"SecureClient\(bind=\)"):
        Bridge(SecureClient(shop), VALUES)


async def test_langchain_tools_work_in_a_tool_node_and_alone(client):
    from langchain_core.messages import AIMessage
    from langgraph.graph import MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode

    from mcp_secure_params.integrations.langchain import load_tools

    node = ToolNode(await load_tools(client, bind=lambda runtime: runtime.context))
    graph = StateGraph(MessagesState).add_node("tools", node).set_entry_point("tools").compile()
    call = AIMessage("", tool_calls=[{"id": "1", "name": "orders", "args": {"item": "anvil"}}])
    assert (await graph.ainvoke({"messages": [call]}, context=VALUES))["messages"][
        -1
    ].text == f"anvil of acme with {MARKER}"
    with client.bound(VALUES):
        blocks = await (await load_tools(client))[0].ainvoke({"item": "anvil"})
    assert blocks == [{"type": "text", "text": f"anvil of acme with {MARKER}"}]


async def test_a_pydantic_ai_toolset_can_be_filtered_and_prefixed(client):
    from pydantic_ai import Agent
    from pydantic_ai.models.test import TestModel

    from mcp_secure_params.integrations.pydantic_ai import SecureToolset

    toolset = SecureToolset(client, bind=lambda ctx: ctx.deps).filtered(lambda _, tool: tool.name == "totals")
    result = await Agent(TestModel(), toolsets=[toolset.prefixed("shop")]).run("", deps=VALUES)
    assert result.output == '{"shop_totals":{"orders":3}}'


async def test_an_openai_server_needs_a_run_and_leaves_bad_json_to_the_model(client):
    from agents import UserError
    from agents.mcp import MCPUtil
    from agents.tool_context import ToolContext

    from mcp_secure_params.integrations.openai_agents import SecureMCPServer

    server = SecureMCPServer(client, bind=lambda run: run.context)
    with pytest.raises(UserError, match="needs a run's context"):
        await server.call_tool("totals", {})
    function = MCPUtil.to_function_tool((await server.list_tools())[0], server, False)
    context = ToolContext(VALUES, tool_name="orders", tool_call_id="1", tool_arguments="{")
    assert "error occurred" in await function.on_invoke_tool(context, "{")


async def test_an_adk_toolset_filters_and_prefixes_and_skips_a_reserved_name(server):
    from mcp_secure_params.integrations.adk import SecureToolset

    server.tools = [tool("a"), tool("b"), tool("transfer_to_agent")]
    async with SecureClient(server.target) as client:
        assert [each.name for each in await SecureToolset(client).get_tools()] == ["a", "b"]
        [prefixed] = await SecureToolset(client, tool_filter=["b"], tool_name_prefix="shop").get_tools_with_prefix()
        await prefixed.run_async(args={}, tool_context=None)
    assert (prefixed.name, server.calls[0]["name"]) == ("shop_b", "b")


async def test_a_llamaindex_tool_outside_an_agent_raises_plainly(client):
    from mcp_secure_params.integrations.llamaindex import load_tools

    with pytest.raises(CallRefused, match="Missing"):
        await (await load_tools(client))[0].acall(item="anvil")
    with pytest.raises(ValueError, match="needs a workflow's Context"):
        await (await load_tools(client, bind=lambda ctx: VALUES))[0].acall(item="anvil")
