"""A server on the official SDK with what the official conformance suite asks for. The suite fixes the names.

python conformance_server.py [PORT]

With CONFORMANCE_SECURE set, it is a `SecureServer`.
"""

import base64
import json
import os
import sys
import warnings
from typing import Annotated

import anyio
import mcp_types as types
from mcp import MCPError
from mcp.server.mcpserver import Audio, Context, Image, MCPServer, UserMessage
from mcp.server.mcpserver.exceptions import ToolError
from mcp.server.streamable_http import EventMessage, EventStore
from pydantic import Field

from mcp_secure_params import SecureServer

PNG, WAV = b"\x89PNG\r\n\x1a\n", b"RIFF\0\0\0\0WAVE"
PICTURE = types.ImageContent(data=base64.b64encode(PNG).decode(), mime_type="image/png")

server = (SecureServer if "CONFORMANCE_SECURE" in os.environ else MCPServer)("fixture", version="1", log_level="ERROR")


def tool(function):
    return server.tool(description=function.__name__, structured_output=False)(function)


def prompt(function):
    return server.prompt(description=function.__name__)(function)


def embedded(uri):
    return types.EmbeddedResource(resource=types.TextResourceContents(uri=uri, mime_type="text/plain", text="Inside"))


def form(*required, **properties):
    fields = {name: {"type": "string"} for name in required} | properties
    return {"type": "object", "properties": fields, "required": list(required)}


def titled(*values):
    return [{"const": value, "title": value.title()} for value in values]


def user_says(text):
    return [types.SamplingMessage(role="user", content=types.TextContent(text=text))]


def question(field):
    return types.ElicitRequest(params=types.ElicitRequestFormParams(message=f"{field}?", requested_schema=form(field)))


SAMPLE = types.CreateMessageRequest(params=types.CreateMessageRequestParams(messages=user_says("Hi"), max_tokens=9))
ROOTS = types.ListRootsRequest()


def ask(ctx, state=None, **questions):
    """The questions, or a text with the answers once all of them have one."""
    if (ctx.input_responses or {}).keys() >= questions.keys() and ctx.request_state == state:
        return f"state-ok: {ctx.input_responses}"
    return types.InputRequiredResult(input_requests=questions, request_state=state)


Asking = str | types.InputRequiredResult


@tool
def test_simple_text():
    return "Some text"


@tool
def test_image_content():
    return Image(data=PNG, format="png")


@tool
def test_audio_content():
    return Audio(data=WAV, format="wav")


@tool
def test_embedded_resource():
    return embedded("test://embedded-resource")


@tool
def test_multiple_content_types():
    return ["Some text", PICTURE, embedded("test://mixed-content-resource")]


@tool
def test_error_handling():
    raise ToolError("It always fails")


@tool
async def test_tool_with_logging(ctx: Context):
    for step in ("started", "working", "finished"):
        await ctx.info(step)
        await anyio.sleep(0.05)
    return "Logged"


@tool
async def test_logging_tool(ctx: Context):
    await ctx.info("Only for a client that asked")
    return "Logged"


@tool
async def test_tool_with_progress(ctx: Context):
    for done in (0, 50, 100):
        await ctx.report_progress(done, 100)
        await anyio.sleep(0.05)
    return "Done"


@tool
async def test_sampling(prompt: str, ctx: Context):
    answer = await ctx.session.create_message(user_says(prompt), max_tokens=100, related_request_id=ctx.request_id)
    return f"LLM response: {answer.content.text}"


async def elicit(ctx, schema, message="Fill this in"):
    answer = await ctx.session.elicit_form(message, schema, ctx.request_id)
    return f"Elicitation completed: action={answer.action}, content={json.dumps(answer.content)}"


@tool
async def test_elicitation(message: str, ctx: Context):
    return await elicit(ctx, form("username", "email"), message)


@tool
async def test_elicitation_sep1034_defaults(ctx: Context):
    schema = form(
        name={"type": "string", "default": "John Doe"},
        age={"type": "integer", "default": 30},
        score={"type": "number", "default": 95.5},
        status={"type": "string", "enum": ["active", "inactive", "pending"], "default": "active"},
        verified={"type": "boolean", "default": True},
    )
    return await elicit(ctx, schema)


@tool
async def test_elicitation_sep1330_enums(ctx: Context):
    options = {"type": "string", "enum": ["option1", "option2", "option3"]}
    schema = form(
        untitledSingle=options,
        titledSingle={"type": "string", "oneOf": titled("value1", "value2")},
        legacyEnum={"type": "string", "enum": ["opt1", "opt2"], "enumNames": ["One", "Two"]},
        untitledMulti={"type": "array", "items": options},
        titledMulti={"type": "array", "items": {"anyOf": titled("value1", "value2")}},
    )
    return await elicit(ctx, schema)


@tool
async def test_reconnection(ctx: Context):
    await ctx.close_sse_stream()
    await anyio.sleep(0.1)
    return "Answered on the resumed stream"


@tool
def test_missing_capability(ctx: Context):
    if not ctx.client_capabilities.sampling:
        raise MCPError(-32021, "It needs sampling", {"requiredCapabilities": {"sampling": {}}})
    return "Capable"


@tool
async def test_trigger_tool_change(ctx: Context):
    await ctx.notify_tools_changed()
    return "Changed"


@tool
async def test_trigger_prompt_change(ctx: Context):
    await ctx.notify_prompts_changed()
    return "Changed"


@tool
def mirrored(region: Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]):
    return region


@tool
def json_schema_2020_12_tool():
    return "Only its schema matters"


server._tool_manager.get_tool("json_schema_2020_12_tool").parameters = {
    "$schema": "https://json-schema.org/draft/2020-12/schema",
    "type": "object",
    "$defs": {"address": {"$anchor": "addressDef", **form("street", "city")}},
    "properties": {"address": {"$ref": "#/$defs/address"}, **form("name", "phone", "email")["properties"]},
    "allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
    "if": {"required": ["name"]},
    "then": {"required": ["phone"]},
    "else": {"required": ["email"]},
    "additionalProperties": False,
}


def asking_tool(name, state=None, /, **questions):
    def run(ctx: Context) -> Asking:
        return ask(ctx, state, **questions)

    run.__name__ = name
    tool(run)


asking_tool("test_streaming_elicitation", name=question("name"))
asking_tool("test_input_required_result_elicitation", user_name=question("name"))
asking_tool("test_input_required_result_sampling", capital_question=SAMPLE)
asking_tool("test_input_required_result_list_roots", client_roots=ROOTS)
asking_tool("test_input_required_result_request_state", "asked", confirm=question("ok"))
asking_tool("test_input_required_result_tampered_state", "asked", confirm=question("ok"))
asking_tool(
    "test_input_required_result_multiple_inputs",
    "asked",
    user_name=question("name"),
    greeting=SAMPLE,
    client_roots=ROOTS,
)


@tool
def test_input_required_result_multi_round(ctx: Context) -> Asking:
    if ctx.request_state is None:
        return ask(ctx, "first", step1=question("name"))
    return ask(ctx, "second", step2=question("color"))


@tool
def test_input_required_result_capabilities(ctx: Context) -> Asking:
    questions = {"sampling": SAMPLE, "elicitation": question("name"), "roots": ROOTS}
    return ask(ctx, **{kind: each for kind, each in questions.items() if getattr(ctx.client_capabilities, kind)})


@prompt
def test_input_required_result_prompt(ctx: Context) -> Asking:
    return ask(ctx, user_context=question("context"))


@prompt
def test_simple_prompt():
    return "A prompt"


@prompt
def test_prompt_with_arguments(arg1: str, arg2: str):
    return f"A prompt with {arg1} and {arg2}"


@prompt
def test_prompt_with_embedded_resource(resourceUri: str):
    return [UserMessage(embedded(resourceUri)), UserMessage("Read it")]


@prompt
def test_prompt_with_image():
    return [UserMessage(PICTURE), UserMessage("Look at it")]


@server.resource("test://static-text", description="Text")
def text():
    return "Some text"


@server.resource("test://static-binary", description="Bytes", mime_type="image/png")
def binary():
    return PNG


@server.resource("test://template/{id}/data", description="By id", mime_type="application/json")
def by_id(id: str):
    return json.dumps({"id": id})


@server.completion()
async def complete(ref, argument, context):
    return types.Completion(values=[argument.value + "is"])


async def accept(ctx, params):
    return types.EmptyResult()


# MCPServer has no public way to serve these legacy methods.
for method, params_type in {
    "logging/setLevel": types.SetLevelRequestParams,
    "resources/subscribe": types.SubscribeRequestParams,
    "resources/unsubscribe": types.UnsubscribeRequestParams,
}.items():
    server._lowlevel_server.add_request_handler(method, params_type, accept)


class Events(EventStore):
    """It lets a legacy client resume a stream. Stream ids repeat across sessions, so only later events are replayed."""

    def __init__(self):
        self._events = []

    async def store_event(self, stream_id, message):
        self._events.append((stream_id, message))
        return str(len(self._events))

    async def replay_events_after(self, last_event_id, send_callback):
        seen = int(last_event_id)
        stream = self._events[seen - 1][0]
        for id, (stream_id, message) in enumerate(self._events[seen:], seen + 1):
            if stream_id == stream and message:
                await send_callback(EventMessage(message, str(id)))
        return stream


if __name__ == "__main__":
    warnings.simplefilter("ignore")  # sampling and logging are deprecated, and the suite still requires them
    if sys.argv[1:]:
        server.run("streamable-http", port=int(sys.argv[1]), event_store=Events(), retry_interval=100)
    else:
        server.run()
