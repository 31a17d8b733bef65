import json
import uuid

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.tracers.run_collector import RunCollectorCallbackHandler
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from mcp_secure_params.integrations.langchain import load_tools
from tests.integrations.agents import script


class Model(GenericFakeChatModel):
    driver: object

    def bind_tools(self, tools, **options):
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools])

    def _move(self, messages, tools):
        results = [message for message in messages if isinstance(message, ToolMessage)]
        move = self.driver.decide((tools, messages), messages[0].text, results, lambda result: result.text)
        if isinstance(move, str):
            return {"content": move}
        return {"content": "", "tool_calls": [dict(zip(("id", "name", "args"), move, strict=True))]}

    async def _agenerate(self, messages, stop=None, run_manager=None, *, tools):
        return ChatResult(generations=[ChatGeneration(message=AIMessage(**self._move(messages, tools)))])

    async def _astream(self, messages, stop=None, run_manager=None, *, tools):
        yield ChatGenerationChunk(message=AIMessageChunk(**self._move(messages, tools)))


class Driver(script.Driver):
    async def start(self, client, approval=False):
        tools = await load_tools(client, bind=lambda runtime: runtime.context.values)
        self.saver = InMemorySaver()
        self.agent = create_agent(
            Model(messages=iter(()), driver=self),
            tools,
            middleware=[HumanInTheLoopMiddleware({tool.name: True for tool in tools})] if approval else [],
            context_schema=script.User,
            checkpointer=self.saver,
        )

    async def run(self, values, prompt, stream=False):
        traces = RunCollectorCallbackHandler()
        config = {"configurable": {"thread_id": str(uuid.uuid4())}, "callbacks": [traces]}
        step = {"messages": [prompt]}
        while True:
            if stream:
                events = self.agent.astream(
                    step, config, context=script.User(values), stream_mode=["messages", "debug"]
                )
                self.kept += [event async for event in events]
            else:
                await self.agent.ainvoke(step, config, context=script.User(values))
            state = await self.agent.aget_state(config)
            if not state.interrupts:
                self.kept += [*self.saver.list(config), *(vars(run) for run in _tree(traces.traced_runs))]
                return json.loads(state.values["messages"][-1].text)
            self.pauses += 1
            step = Command(resume={"decisions": [{"type": "approve"}]})


def _tree(runs):
    for run in runs:
        yield from (run, *_tree(run.child_runs))
