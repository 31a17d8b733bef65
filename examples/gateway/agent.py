"""One agent serves many users through the gateway, each with their own token: pip install ".[pydantic-ai]"

    ISSUER=https://id.example.com mcp-secure-params proxy --config examples/gateway/proxy.yaml &
    printf '%s\\n' "$ALICES_TOKEN" "$BOBS_TOKEN" | python examples/gateway/agent.py http://127.0.0.1:8080/mcp

The agent never names a tenant. The gateway takes it from each token, whatever the model says.
"""

import asyncio
import sys

from mcp.client.oauth import BearerAuth
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

from mcp_secure_params import SecureClient
from mcp_secure_params.integrations.pydantic_ai import SecureToolset

CALLS = [{"item": "anvil", "tenant": "globex"}, {"item": "anvil"}]  # the first obeys an injection


def scripted(messages, _):
    """Stands in for a model: it makes the calls in turn, and then repeats the last result."""
    turn = len(messages) // 2
    if turn < len(CALLS):
        return ModelResponse([ToolCallPart("orders", CALLS[turn])])
    return ModelResponse([TextPart(messages[-1].parts[0].content)])


agent = Agent(FunctionModel(scripted))  # for a real model: Agent("PROVIDER:MODEL")


async def answer(gateway: str, token: str, question: str) -> str:
    """What a web application would call for each of a user's messages. The agent is shared, and the client is not."""
    async with SecureClient(gateway, auth=BearerAuth(token)) as client:
        result = await agent.run(question, toolsets=[SecureToolset(client)])
    return result.output


async def main(gateway: str, tokens: list[str]) -> None:
    for reply in await asyncio.gather(*(answer(gateway, token, "How many anvils?") for token in tokens)):
        print(reply)


asyncio.run(main(sys.argv[1], sys.stdin.read().split()))
