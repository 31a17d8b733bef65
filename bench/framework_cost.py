"""What a secure tool call costs an agent, beside the framework's own MCP support.

    python bench/framework_cost.py [langchain|pydantic_ai|openai_agents|adk|llamaindex ...]

Only the framework's tool is invoked, with no model and no agent loop around it to dilute the ratio. The servers are
other processes, over stdio, and every call has a new tenant.
"""

import asyncio
import os
import sys
import warnings
from contextlib import AsyncExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ |= {"LANGSMITH_TRACING": "false", "OPENAI_AGENTS_DISABLE_TRACING": "1", "FASTMCP_CHECK_FOR_UPDATES": "off"}

from bench.turns import bench_server, compare, report
from mcp_secure_params import SecureClient

ROUNDS, CALLS = 40, 20
TOOL = "tenant"
PLAIN = bench_server("plain")


def named(tools, name=lambda tool: tool.name):
    return next(tool for tool in tools if name(tool) == TOOL)


def fastmcp_client():
    from fastmcp import Client
    from fastmcp.client.transports import StdioTransport

    return Client(StdioTransport(PLAIN.command, PLAIN.args, keep_alive=False))


# Each returns the framework's own tool, ours, and a function that invokes either with arguments and a run's values.


async def langchain(client, stack):
    from langchain.mcp import as_langchain_tool
    from langgraph._internal._constants import CONFIG_KEY_RUNTIME
    from langgraph.runtime import Runtime

    from mcp_secure_params.integrations.langchain import load_tools

    def invoke(tool, arguments, values):
        call = {"type": "tool_call", "id": "1", "name": TOOL, "args": arguments}
        return tool.ainvoke(call, {"configurable": {CONFIG_KEY_RUNTIME: Runtime(context=values)}})

    native = await stack.enter_async_context(fastmcp_client())
    theirs = await as_langchain_tool(named(await native.list_tools()), native)
    return theirs, named(await load_tools(client, bind=lambda runtime: runtime.context)), invoke


async def pydantic_ai(client, stack):
    from pydantic_ai import RunContext, RunUsage
    from pydantic_ai.mcp import MCPToolset
    from pydantic_ai.models.test import TestModel

    from mcp_secure_params.integrations.pydantic_ai import SecureToolset

    model = TestModel()

    async def invoke(toolset, arguments, values):
        ctx = RunContext(deps=values, model=model, usage=RunUsage())
        tools = await toolset.get_tools(ctx)  # an agent asks at each step
        return await toolset.call_tool(TOOL, arguments, ctx, tools[TOOL])

    theirs = await stack.enter_async_context(MCPToolset(fastmcp_client()))
    return theirs, SecureToolset(client, bind=lambda ctx: ctx.deps), invoke


async def openai_agents(client, stack):
    import json

    from agents.mcp import MCPServerStdio, MCPUtil
    from agents.tool_context import ToolContext

    from mcp_secure_params.integrations.openai_agents import SecureMCPServer

    def invoke(tool, arguments, values):
        text = json.dumps(arguments)
        return tool.on_invoke_tool(ToolContext(values, tool_name=TOOL, tool_call_id="1", tool_arguments=text), text)

    native = await stack.enter_async_context(MCPServerStdio({"command": PLAIN.command, "args": PLAIN.args}))
    servers = native, SecureMCPServer(client, bind=lambda run: run.context)
    return *[MCPUtil.to_function_tool(named(await each.list_tools()), each, False) for each in servers], invoke


async def adk(client, stack):
    from google.adk.agents import InvocationContext, LlmAgent
    from google.adk.sessions import InMemorySessionService
    from google.adk.tools import ToolContext
    from google.adk.tools.mcp_tool import McpToolset, StdioConnectionParams

    from mcp_secure_params.integrations.adk import SecureToolset

    sessions = InMemorySessionService()
    session = await sessions.create_session(app_name="bench", user_id="1")
    run = InvocationContext(session_service=sessions, invocation_id="1", agent=LlmAgent(name="bench"), session=session)

    def invoke(tool, arguments, values):
        session.state["temp:values"] = values
        return tool.run_async(args=arguments, tool_context=ToolContext(run))

    native = McpToolset(connection_params=StdioConnectionParams(server_params=PLAIN, timeout=60))
    stack.push_async_callback(native.close)
    ours = SecureToolset(client, bind=lambda context: context.state["temp:values"])
    return named(await native.get_tools()), named(await ours.get_tools()), invoke


async def llamaindex(client, stack):
    from llama_index.tools.mcp import McpToolSpec
    from mcp import Client

    from mcp_secure_params.integrations.llamaindex import load_tools

    async def invoke(tool, arguments, values):
        if values is None:
            return await tool.acall(**arguments)
        with client.bound(values):
            return await tool.acall(**arguments)

    # Its own BasicMCPClient connects anew for each call, which would flatter us.
    native = McpToolSpec((await stack.enter_async_context(Client(PLAIN))).session)
    tools = await native.to_tool_list_async(), await load_tools(client)
    return *[named(each, lambda tool: tool.metadata.name) for each in tools], invoke


async def measure(framework, client):
    async with AsyncExitStack() as stack:
        their_tool, our_tool, invoke = await framework(client, stack)

        def theirs(number):
            return invoke(their_tool, {"query": "select 1", "instance": f"checkout-{number}"}, None)

        def ours(number):
            return invoke(our_tool, {"query": "select 1"}, {"instance": f"checkout-{number}"})

        for call in (theirs, ours):
            assert "select 1 on checkout-0" in str(await call(0))
        return await compare(theirs, ours, ROUNDS, CALLS)


async def main(*names):
    frameworks = {each.__name__: each for each in (langchain, pydantic_ai, openai_agents, adk, llamaindex)}
    async with SecureClient(bench_server("secure")) as client:
        report({name: await measure(frameworks[name], client) for name in names or frameworks})


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # several of the frameworks announce that their MCP support is in beta
    asyncio.run(main(*sys.argv[1:]))
