"""Google ADK: pip install ".[adk]" """

import asyncio

from google.adk.agents import LlmAgent
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import ModelContent, Part, UserContent
from orders_server import server

from mcp_secure_params import SecureClient
from mcp_secure_params.integrations.adk import SecureToolset


class Scripted(BaseLlm):
    async def generate_content_async(self, request, stream=False):
        usage = {"prompt_token_count": 1, "candidates_token_count": 1}
        yield LlmResponse(content=ModelContent(script.pop(0)), usage_metadata=usage)


calls = [{"item": "anvil", "tenant": "globex"}, {"item": "anvil"}]  # the first obeys an injection
script = [*(Part.from_function_call(name="orders", args=args) for args in calls), "Done."]
model = Scripted(model="script")  # for a real model: model = "MODEL"


async def main():
    async with SecureClient(server) as client:
        toolset = SecureToolset(client, bind=lambda context: {"tenant": context.state["temp:tenant"]})
        runner = InMemoryRunner(LlmAgent(name="support", model=model, tools=[toolset]))
        session = await runner.session_service.create_session(app_name=runner.app_name, user_id="1")
        turn = {"user_id": "1", "session_id": session.id, "new_message": UserContent("How many anvils?")}
        events = runner.run_async(**turn, state_delta={"temp:tenant": "acme"})
        async for event in events:
            for response in event.get_function_responses():
                print(response.response["content"][0]["text"])


asyncio.run(main())
