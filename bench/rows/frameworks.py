"""What a secure tool call costs an agent, beside the framework's own MCP support.

Only the framework's tool is invoked, with no model and no agent loop around it to dilute the ratio. The servers are
other processes, over stdio, and every call has a new tenant.
"""

import asyncio
import os
import warnings
from contextlib import AsyncExitStack

from bench.rows.client import compare, stdio_server
from bench.stage import QUIET
from mcp_secure_params import SecureClient

TOOL = "tenant"  # it has no `outputSchema`, with which we would look better
PLAIN = stdio_server("plain")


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


async def measure(plan, name, framework, client):
    async with AsyncExitStack() as stack:
        their_tool, our_tool, invoke = await framework(client, stack)
        callers = {
            "Ours": lambda query, tenant: invoke(our_tool, {"query": query}, {"tenant": tenant}),
            "Its own MCP support": lambda query, tenant: invoke(their_tool, {"query": query, "tenant": tenant}, None),
        }
        return await compare(f"A tool call in {name}", plan, callers)


def frameworks(stage, plan):
    """each agent framework's integration, beside its own MCP support"""
    names = {"LangChain": langchain, "Pydantic AI": pydantic_ai, "OpenAI Agents": openai_agents}
    names |= {"ADK": adk, "LlamaIndex": llamaindex}

    async def measure_all():
        async with SecureClient(stdio_server("secure")) as client:
            return [await measure(plan, name, framework, client) for name, framework in names.items()]

    os.environ |= QUIET
    with warnings.catch_warnings(record=True):  # several announce that their MCP support is in beta
        yield from asyncio.run(measure_all())
