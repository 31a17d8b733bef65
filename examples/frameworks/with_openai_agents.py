"""OpenAI Agents SDK: pip install ".[openai-agents]" """

import asyncio
from dataclasses import dataclass

from agents import Agent, Runner, ToolCallOutputItem, set_tracing_disabled
from agents.testing import ScriptedModel, assistant_message, function_call
from orders_server import server

from mcp_secure_params import SecureClient
from mcp_secure_params.integrations.openai_agents import SecureMCPServer

set_tracing_disabled(True)  # or the SDK uploads its traces


@dataclass
class User:
    tenant: str


calls = [{"item": "anvil", "tenant": "globex"}, {"item": "anvil"}]  # the first obeys an injection
script = [[function_call("orders", args, call_id=str(n))] for n, args in enumerate(calls)]
model = ScriptedModel([*script, [assistant_message("Done.")]])  # for a real model: model = "MODEL"


async def main():
    async with SecureClient(server) as client:
        orders = SecureMCPServer(client, bind=lambda run: {"tenant": run.context.tenant})
        agent = Agent("support", model=model, mcp_servers=[orders])
        result = await Runner.run(agent, "How many anvils?", context=User("acme"))
    for item in result.new_items:
        if isinstance(item, ToolCallOutputItem):
            print(item.output["text"])


asyncio.run(main())
