"""FastMCP's proxy, with `tenant` hidden and set: fastmcp_proxy.py shared|default PORT|stdio URL|COMMAND...

By default it opens an upstream session for each call. Given a connected client, it shares that client's session.
"""

import sys
from contextlib import nullcontext

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport
from fastmcp.server import create_proxy
from fastmcp.server.transforms import ToolTransform
from fastmcp.tools.tool_transform import ArgTransformConfig, ToolTransformConfig


async def main(sessions, port, target, *arguments):
    target = StdioTransport(target, list(arguments)) if arguments else target
    async with Client(target) if sessions == "shared" else nullcontext(target) as upstream:
        proxy = create_proxy(upstream)
        hidden = ToolTransformConfig(arguments={"tenant": ArgTransformConfig(hide=True, default="t0")})
        proxy.add_transform(ToolTransform({"lookup": hidden}))
        if port == "stdio":
            await proxy.run_async()
        else:
            await proxy.run_async("http", port=int(port), json_response=True, uvicorn_config={"access_log": False})


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))
