"""A client for the conformance checker, and a model for one in another language.

mcp-secure-params check client -- python examples/conformance_client.py
"""

import asyncio
import json
import os
import sys

from mcp.client import ClientRequestContext
from mcp.types import ElicitRequestParams, ElicitResult

from mcp_secure_params import CallRefused, SecureClient


async def accept(context: ClientRequestContext, params: ElicitRequestParams) -> ElicitResult:
    return ElicitResult(action="accept", content={})


async def main(url: str) -> None:
    context = json.loads(os.environ["MCP_CONFORMANCE_CONTEXT"])
    mode = "auto" if os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"] >= "2026-07-28" else "legacy"
    async with SecureClient(url, bind=context["secureArguments"], mode=mode, elicitation_callback=accept) as client:
        listed = {tool.name for tool in await client.all_tools()}
        for call in context["toolCalls"]:
            if call["name"] in listed:
                try:
                    await client.call_tool(call["name"], call["arguments"])
                except CallRefused as refusal:
                    print(refusal, file=sys.stderr)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[-1]))
