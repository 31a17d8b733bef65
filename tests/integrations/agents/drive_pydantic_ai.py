import json

from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    ModelMessagesTypeAdapter,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
)
from pydantic_ai.capabilities import Instrumentation
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from mcp_secure_params.integrations.pydantic_ai import SecureToolset
from tests.integrations.agents import script


class Driver(script.Driver):
    def _move(self, messages, info):
        results = [p for m in messages for p in m.parts if isinstance(p, ToolReturnPart)]
        request = (info.function_tools, messages)
        return self.decide(request, messages[0].parts[0].content, results, lambda result: str(result.content))

    async def _respond(self, messages, info):
        move = self._move(messages, info)
        return ModelResponse([TextPart(move) if isinstance(move, str) else ToolCallPart(*move[1:], move[0])])

    async def _stream(self, messages, info):
        move = self._move(messages, info)
        yield move if isinstance(move, str) else {0: DeltaToolCall(move[1], json.dumps(move[2]), tool_call_id=move[0])}

    async def start(self, client, approval=False):
        toolset = SecureToolset(client, bind=lambda ctx: ctx.deps.values)
        self.agent = Agent(
            FunctionModel(self._respond, stream_function=self._stream),
            deps_type=script.User,
            toolsets=[toolset.approval_required() if approval else toolset],
            output_type=[str, DeferredToolRequests],
            capabilities=[Instrumentation()],
        )

    async def run(self, values, prompt, stream=False):
        async def on_events(ctx, events):
            self.kept += [event async for event in events]

        step = {"user_prompt": prompt}
        while True:
            result = await self.agent.run(
                **step, deps=script.User(values), event_stream_handler=on_events if stream else None
            )
            self.kept.append(saved := result.all_messages_json())
            if isinstance(result.output, str):
                return json.loads(result.output)
            self.pauses += 1
            step = {
                "message_history": ModelMessagesTypeAdapter.validate_json(saved),
                "deferred_tool_results": result.output.build_results(approve_all=True),
            }
