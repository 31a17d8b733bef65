"""MCP Toolbox's own client, `toolbox-core`, as the checker runs it."""

import asyncio
import json
import os
import sys

from toolbox_core import ToolboxClient
from toolbox_core.protocol import Protocol


async def main(url):
    context = json.loads(os.environ["MCP_CONFORMANCE_CONTEXT"])
    protocol = Protocol(os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"])
    async with ToolboxClient(url, protocol=protocol, telemetry_enabled=False) as client:
        for call in context["toolCalls"]:
            try:
                tool = await client.load_tool(call["name"])
                wanted = {parameter.name for parameter in tool._secure_params}
                values = {name: value for name, value in context["secureArguments"].items() if name in wanted}
                await (tool.bind_secure_params(values) if values else tool)(**call["arguments"])
            except Exception as error:
                print(call["name"], repr(error), file=sys.stderr)


asyncio.run(main(sys.argv[-1]))
