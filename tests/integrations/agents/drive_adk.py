import json

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.models import BaseLlm, LlmResponse
from google.adk.runners import InMemoryRunner
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from mcp_secure_params.integrations.adk import SecureToolset
from tests.integrations.agents import script


def _text(result):
    return "".join(block.get("text", "") for block in result.response["content"])


def _whole(*models):
    """Their own `repr` leaves out what is deep."""
    return [model.model_dump(exclude_none=True) for model in models]


class Model(BaseLlm):
    driver: object

    async def generate_content_async(self, request, stream=False):
        parts = [part for content in request.contents for part in content.parts]
        results = [part.function_response for part in parts if part.function_response]
        move = self.driver.decide(_whole(request.config, *request.contents), parts[0].text, results, _text)
        part = (
            Part(text=move) if isinstance(move, str) else Part(function_call=FunctionCall(name=move[1], args=move[2]))
        )
        if stream:
            yield LlmResponse(content=Content(role="model", parts=[Part(text="")]), partial=True)
        yield LlmResponse(content=Content(role="model", parts=[part]))


class Driver(script.Driver):
    async def start(self, client, approval=False):
        toolset = SecureToolset(
            client, bind=lambda context: context.state["temp:values"], require_confirmation=approval
        )
        self.runner = InMemoryRunner(
            LlmAgent(name="support", model=Model(model="script", driver=self), tools=[toolset])
        )

    async def run(self, values, prompt, stream=False):
        sessions, owner = self.runner.session_service, {"app_name": self.runner.app_name, "user_id": "user"}
        session, part = await sessions.create_session(**owner), Part(text=prompt)
        while True:
            run = self.runner.run_async(
                user_id="user",
                session_id=session.id,
                new_message=Content(role="user", parts=[part]),
                state_delta={"temp:values": values},
                run_config=RunConfig(streaming_mode=StreamingMode.SSE if stream else StreamingMode.NONE),
            )
            events = [event async for event in run]
            self.kept += _whole(*events, await sessions.get_session(**owner, session_id=session.id))
            asked = [c for event in events for c in event.get_function_calls() if c.name == "adk_request_confirmation"]
            if not asked:
                return json.loads(events[-1].content.parts[0].text)
            self.pauses += 1
            answer = FunctionResponse(id=asked[0].id, name=asked[0].name, response={"confirmed": True})
            part = Part(function_response=answer)
