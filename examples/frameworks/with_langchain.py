"""LangChain: pip install ".[langchain]" """

import asyncio
from dataclasses import dataclass

from langchain.agents import create_agent
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, ToolMessage
from orders_server import server

from mcp_secure_params import SecureClient
from mcp_secure_params.integrations.langchain import load_tools


@dataclass
class User:
    tenant: str


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


calls = [{"item": "anvil", "tenant": "globex"}, {"item": "anvil"}]  # the first obeys an injection
script = [AIMessage("", tool_calls=[{"id": str(n), "name": "orders", "args": args}]) for n, args in enumerate(calls)]
model = Scripted(messages=iter([*script, "Done."]))  # for a real model: model = "PROVIDER:MODEL"


async def main():
    async with SecureClient(server) as client:
        tools = await load_tools(client, bind=lambda runtime: {"tenant": runtime.context.tenant})
        agent = create_agent(model, tools, context_schema=User)
        result = await agent.ainvoke({"messages": ["How many anvils?"]}, context=User("acme"))
    for message in result["messages"]:
        if isinstance(message, ToolMessage):
            print(message.text)


asyncio.run(main())
