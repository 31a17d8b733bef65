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
                # It refuses a value that the tool does not take, so the tool is first loaded bare.
                wanted = {parameter.name for parameter in (await client.load_tool(call["name"]))._secure_params}
                values = {name: value for name, value in context["secureArguments"].items() if name in wanted}
                tool = await client.load_tool(call["name"], secure_params=values)
                await tool(**call["arguments"])
            except Exception as error:
                print(call["name"], repr(error), file=sys.stderr)


asyncio.run(main(sys.argv[-1]))
