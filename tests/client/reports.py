"""A server whose legacy sessions each remember their last report.

python -m tests.client.reports [PORT]
"""

import asyncio
import os
import sys

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from pydantic import BaseModel

server = MCPServer("reports", log_level="CRITICAL")
last = {}


def session_of(ctx):
    request = ctx.request_context.request
    return request.headers["mcp-session-id"] if request else "the only one"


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
async def confirm(tenant: str, ctx: Context) -> str:
    return (await ctx.elicit("Which word?", Answer)).data.word


@server.tool()
async def crash(tenant: str) -> str:
    os._exit(1)


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
