import json

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ToolCallBlock
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.span_handlers import NullSpanHandler
from llama_index.core.llms import ChatMessage
from llama_index.core.llms.mock import MockFunctionCallingLLM
from llama_index.core.memory import ChatMemoryBuffer
from workflows import Context
from workflows.events import HumanResponseEvent, InputRequiredEvent

from mcp_secure_params.integrations.llamaindex import load_tools
from tests.integrations.agents import script


class KeepSpans(NullSpanHandler):
    """Keeps what a tracer would export of a tool's span."""

    kept: object = None

    def span_exit(self, id_, bound_args, instance=None, result=None, **options):
        if id_.startswith("_Tool."):
            self.kept.append((id_, repr(bound_args), result))


SPANS = KeepSpans()
get_dispatcher().add_span_handler(SPANS)


async def wait_for_approval(ctx: Context):
    await ctx.wait_for_event(HumanResponseEvent, waiter_event=InputRequiredEvent(), waiter_id="approval")
    return {}


class Driver(script.Driver):
    def _respond(self, messages, tools=(), **options):
        results = [message for message in messages if message.role == "tool"]
        request = ([tool.metadata.to_openai_tool() for tool in tools], messages)
        move = self.decide(request, messages[0].content, results, lambda result: result.content)
        if isinstance(move, str):
            return ChatMessage(role="assistant", content=move)
        call = ToolCallBlock(tool_call_id=move[0], tool_name=move[1], tool_kwargs=move[2])
        return ChatMessage(role="assistant", blocks=[call])

    async def start(self, client, approval=False):
        SPANS.kept, self.client = self.kept, client
        tools = await load_tools(client, bind=wait_for_approval if approval else None)
        llm = MockFunctionCallingLLM(response_generator=self._respond, is_chat_model=True)
        self.agents = {stream: FunctionAgent(llm=llm, tools=tools, streaming=stream) for stream in (False, True)}

    async def run(self, values, prompt, stream=False):
        agent, memory = self.agents[stream], ChatMemoryBuffer.from_defaults()
        step = {"user_msg": prompt, "memory": memory}
        while True:
            with self.client.bound(values):
                handler = agent.run(**step)
            if "ctx" in step:
                await handler.ctx.store.set("memory", memory)  # LlamaIndex leaves it out of what it saves
                handler.ctx.send_event(HumanResponseEvent())
            async for event in handler.stream_events():
                self.kept.append(event)
                if isinstance(event, InputRequiredEvent):
                    break
            else:
                answer = await handler
                self.kept.append(handler.ctx.to_dict())
                return json.loads(answer.response.content)
            self.pauses += 1
            self.kept.append(saved := handler.ctx.to_dict())
            await handler.cancel_run()
            step = {"ctx": Context.from_dict(agent, saved)}
