import json

from agents import Agent, Runner, RunState, TracingProcessor, set_trace_processors
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from mcp_secure_params.integrations.openai_agents import SecureMCPServer
from tests.integrations.agents import script


class KeepSpans(TracingProcessor):
    """Takes the place of the processor that uploads traces."""

    def __init__(self, kept):
        self.kept = kept

    def on_span_end(self, span):
        self.kept.append(span.export())

    on_span_start = on_trace_start = on_trace_end = shutdown = force_flush = lambda *_: None


def _text(result):
    return "".join(part.get("text", "") for part in result["output"])


class Driver(script.Driver):
    def _respond(self, call):
        self.model.enqueue(ModelStep.respond(self._respond))
        results = [item for item in call.input if item.get("type") == "function_call_output"]
        tools = [(tool.name, tool.description, tool.params_json_schema) for tool in call.tools]
        move = self.decide((tools, call.input), call.input[0]["content"], results, _text)
        return [assistant_message(move) if isinstance(move, str) else function_call(*move[1:], call_id=move[0])]

    async def start(self, client, approval=False):
        set_trace_processors([KeepSpans(self.kept)])
        server = SecureMCPServer(client, bind=lambda run: run.context.values, require_approval=approval)
        self.model = ScriptedModel([ModelStep.respond(self._respond)])
        self.agent = Agent("support", model=self.model, mcp_servers=[server])

    async def run(self, values, prompt, stream=False):
        step, options = prompt, {"context": script.User(values)}
        while True:
            if stream:
                result = Runner.run_streamed(self.agent, step, **options)
                events = [event async for event in result.stream_events() if event.type == "run_item_stream_event"]
                self.kept += [event.item.raw_item for event in events]
            else:
                result = await Runner.run(self.agent, step, **options)
            self.kept.append(saved := result.to_state().to_json(context_serializer=lambda user: {}))
            if not result.interruptions:
                return json.loads(result.final_output)
            self.pauses += 1
            step, options = await RunState.from_json(self.agent, saved, context_override=script.User(values)), {}
            step.approve(step.get_interruptions()[0])
