"""Pydantic AI: pip install ".[pydantic-ai]" """

import asyncio
from dataclasses import dataclass

from orders_server import server
from pydantic_ai import Agent, ModelResponse, TextPart, ToolCallPart, ToolReturnPart
from pydantic_ai.models.function import FunctionModel

from mcp_secure_params import SecureClient
from mcp_secure_params.integrations.pydantic_ai import SecureToolset


@dataclass
class User:
    tenant: str


calls = [{"item": "anvil", "tenant": "globex"}, {"item": "anvil"}]  # the first obeys an injection
script = [*(ToolCallPart("orders", args) for args in calls), TextPart("Done.")]
model = FunctionModel(lambda *_: ModelResponse([script.pop(0)]))  # for a real model: model = "PROVIDER:MODEL"


async def main():
    async with SecureClient(server) as client:
        toolset = SecureToolset(client, bind=lambda ctx: {"tenant": ctx.deps.tenant})
        agent = Agent(model, toolsets=[toolset], deps_type=User)
        result = await agent.run("How many anvils?", deps=User("acme"))
    for message in result.all_messages():
        if isinstance(message.parts[0], ToolReturnPart):
            print(message.parts[0].content)


asyncio.run(main())
