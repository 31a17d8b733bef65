"""LlamaIndex: pip install ".[llamaindex]" """

import asyncio

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.llms import ChatMessage, TextBlock
from llama_index.core.llms.mock import MockFunctionCallingLLM
from orders_server import server

from mcp_secure_params import SecureClient
from mcp_secure_params.integrations.llamaindex import load_tools


def respond(messages, **options):
    return ChatMessage(role="assistant", blocks=[script.pop(0)])


calls = [{"item": "anvil", "tenant": "globex"}, {"item": "anvil"}]  # the first obeys an injection
script = [ToolCallBlock(tool_call_id=str(n), tool_name="orders", tool_kwargs=args) for n, args in enumerate(calls)]
script.append(TextBlock(text="Done."))
model = MockFunctionCallingLLM(response_generator=respond)  # for a real model: any function-calling LLM


async def main():
    async with SecureClient(server) as client:
        agent = FunctionAgent(llm=model, tools=await load_tools(client))
        with client.bound({"tenant": "acme"}):
            result = await agent.run(user_msg="How many anvils?")
    for call in result.tool_calls:
        print(call.tool_output.content)


asyncio.run(main())
