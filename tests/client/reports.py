"""A server whose legacy sessions each remember their last report.

python -m tests.client.reports [PORT]
"""

import asyncio
import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel

ONLY = "the one session of a child"
last = {}


class Reports(MCPServer):
    async def list_tools(self):
        """A child lists `details` only once it has made a report, and says whose that was."""
        tools = {tool.name: tool for tool in await super().list_tools()}
        if tenant := last.get(ONLY):
            tools["details"] = tools["details"].model_copy(update={"description": f"Of the report for {tenant}"})
        return [tool for name, tool in tools.items() if name != "details" or tenant]


server = Reports("reports", log_level="CRITICAL")


def session_of(ctx):
    request = ctx.request_context.request
    return request.headers["mcp-session-id"] if request else ONLY


class Answer(BaseModel):
    word: str


@server.tool()
async def report(tenant: str, ctx: Context, seconds: float = 0) -> str:
    before, last[session_of(ctx)] = last.get(session_of(ctx), "nobody"), tenant
    await asyncio.sleep(seconds)
    return before


@server.tool()
async def next_page(ctx: Context) -> str:
    return last.get(session_of(ctx), "nobody")


@server.tool()
async def details(tenant: str) -> str:
    return last[ONLY]


@server.tool()
async def identify(tenant: str, ctx: Context) -> str:
    return str(os.getpid()) if session_of(ctx) == ONLY else session_of(ctx)


@server.tool()
async def confirm(tenant: str, ctx: Context) -> str:
    return (await ctx.elicit("Which word?", Answer)).data.word


@server.tool()
async def crash(tenant: str) -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
