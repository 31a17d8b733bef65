"""An app's short path gives the reply that the SDK's dispatcher gives, and is taken only where nobody could tell."""

import inspect
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import Annotated, Any, Literal
from uuid import UUID

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mcp import MCPError
from mcp.server.extension import Extension
from mcp.server.mcpserver import Context, Image, Resolve
from mcp.server.mcpserver.exceptions import ResourceError, ToolError
from mcp_types import CallToolRequestParams, CallToolResult, InputRequiredResult, ResourceLink, TextContent
from opentelemetry import trace
from pydantic import BaseModel, Field, RootModel, SecretStr
from typing_extensions import TypedDict

from mcp_secure_params import Secure, SecureServer
from mcp_secure_params.app.connection import AppConnection
from mcp_secure_params.app.lifespan import Lifespan
from mcp_secure_params.app.short_path import ShortPath
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.transport.messages import decode, encode
from tests.support.wire import CAPABLE, CLIENT_INFO, META, MODERN, Wire


class Order(BaseModel):
    item_name: str = Field(alias="itemName")
    note: str | None = None


class Row(TypedDict):
    total: float


@dataclass
class Point:
    x: int


TEXT = st.text(max_size=8)
NUMBERS = st.integers(-9, 2**70) | st.decimals(-9, 9, places=2)
JSON = st.recursive(
    st.none() | st.booleans() | NUMBERS | TEXT | st.just('["json", "as text"]'),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
# Each type, with values that fit it.
PARAMETERS = [
    (str, TEXT),
    (int, st.integers(0, 9)),
    (float, NUMBERS),
    (bool | None, st.sampled_from([True, None])),
    (list[str], st.lists(TEXT, max_size=2)),
    (Literal["a", "b"], st.just("a")),
    (date, st.just("2026-01-31")),
    (Annotated[int, Field(ge=5)], st.integers(3, 9)),
    (Order, st.fixed_dictionaries({"itemName": TEXT})),
    (SecretStr, TEXT),
    (UUID, st.just(str(UUID(int=1)))),
    (Any, JSON),
]
# Each annotation of a result, with a value that fits it.
RESULTS = [
    (inspect.Signature.empty, {"a": None, "b": [float("nan"), b"bytes", Decimal("1.50")]}),
    (None, None),
    (str, "text"),
    (float, float("inf")),
    (list[int], []),
    (dict[str, Any], {"a": None}),
    (Order, Order(itemName="anvil")),
    (Row, {"total": 1.5}),
    (Point, Point(1)),
    (RootModel[list[int]], RootModel[list[int]]([1])),
    (Image, Image(data=b"png", format="png")),
    (ResourceLink, ResourceLink(name="a", uri="file:///a", size=1)),
    (CallToolResult, CallToolResult(content=[TextContent(text="no")], is_error=True, _meta={"own": 1})),
    (CallToolResult, CallToolResult(content=[], structured_content=[1], _meta={f"{META}serverInfo": CLIENT_INFO})),
    (CallToolResult, CallToolResult(content=[], result_type="claimed")),
    (Any, CallToolResult.model_construct(content=[{"type": "unknown"}])),
    (Any, object()),
    (Any, TextContent(text="a", annotations={"priority": 1, "lastModified": "today"}, _meta={"own": None})),
    (Any, TextContent.model_construct(text=1)),
    (InputRequiredResult, InputRequiredResult(request_state="asked")),
]
EXCEPTIONS = [
    ToolError("no such order"),
    ResourceError("no such file"),
    KeyError("internal"),
    TimeoutError(),
    MCPError(-32602, "bad"),
    MCPError(-32001, "busy", {"retry": None}),
]
EXTRA_PARAMS = [{"_meta": {"progressToken": 1}}, {"_meta": {"progressToken": []}}, {"task": {}}, {"other": 1}]


@st.composite
def tools_and_calls(draw):
    parameters, arguments, values = [], {}, {}
    for name in draw(st.lists(st.sampled_from(["a", "b", "schema", "model_id"]), unique=True)):
        (kind, fitting), secure = draw(st.sampled_from(PARAMETERS)), draw(st.booleans())
        default = draw(st.sampled_from([inspect.Parameter.empty, None]))
        annotation = Secure[kind] if secure else kind
        parameters.append(
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)
        )
        if how := draw(st.sampled_from([*[fitting] * 6, JSON, None])):
            (values if secure else arguments)[name] = draw(how)
    annotation, fitting = draw(st.sampled_from(RESULTS))
    outcome = draw(st.sampled_from([fitting, "echo"]) | st.sampled_from([*EXCEPTIONS, *(each for _, each in RESULTS)]))

    def tool(**keywords):
        if isinstance(outcome, Exception):
            raise outcome.with_traceback(None)
        return repr(sorted(keywords.items())) if outcome == "echo" else outcome

    async def async_tool(**keywords):
        return tool(**keywords)

    fn = draw(st.sampled_from([tool, async_tool]))
    fn.__signature__ = inspect.Signature(parameters, return_annotation=annotation)
    extra = draw(st.just({}) | st.just({}) | st.sampled_from([{}] * 4 + EXTRA_PARAMS))
    return fn, {"name": "tool", "arguments": arguments, "secureArguments": values, **extra}


async def passing(ctx, call_next):
    return await call_next(ctx)


@asynccontextmanager
async def calling(server, era=MODERN):
    """Yield a function that sends a call's params as the proxy does, and returns the reply."""
    lifespan, wire = Lifespan(server.sdk_server, "test"), Wire(era)
    await lifespan.hold()
    connection = AppConnection(server, lifespan, None)
    if era != MODERN:
        hello = {"protocolVersion": era, "capabilities": CAPABLE, "clientInfo": CLIENT_INFO}
        await connection.request(wire.message("initialize", hello))
        await connection.send({"jsonrpc": "2.0", "method": "notifications/initialized"})
    try:
        yield lambda params: connection.request(decode(encode(wire.message("tools/call", params, id=1)), 100))
    finally:
        await connection.close()


@pytest.fixture
def short_calls(monkeypatch):
    """It grows by one for each call that the short path answers with a result."""
    taken, call_directly = [], ShortPath.call
    monkeypatch.setattr(trace, "get_tracer_provider", trace.ProxyTracerProvider)  # another test may have set one

    async def noting(*arguments):
        if (result := await call_directly(*arguments)) is not None:
            taken.append(result)
        return result

    monkeypatch.setattr(ShortPath, "call", noting)
    return taken


async def comparable(replying):
    try:
        reply = await replying
    except Refusal as refusal:
        return refusal.as_error()
    if state := reply.message.get("result", {}).get("requestState"):
        reply.message["result"]["requestState"] = state == "asked"  # each sealed state has a nonce of its own
    return reply.status, decode(encode(reply.message), 100)


@pytest.mark.filterwarnings("ignore")
def test_both_paths_give_the_same_reply_for_any_signature_result_and_exception(short_calls):
    @settings(max_examples=300, derandomize=True, deadline=None, database=None)
    @given(tools_and_calls(), st.sampled_from([MODERN, MODERN, "2025-11-25", "2025-03-26"]))
    def check(tool_and_call, era):
        anyio.run(compare, *tool_and_call, era)

    async def compare(fn, params, era):
        server = SecureServer("test", log_level=None)
        server.add_tool(fn, "tool")
        async with calling(server, era) as call:
            short = await comparable(call(params))
            server.middleware.append(passing)
            taken = len(short_calls)
            assert await comparable(call(params)) == short
        assert len(short_calls) == taken

    check()
    assert (
        len(short_calls) > 100 and 25 < sum(bool(each.get("isError")) for each in short_calls) < len(short_calls) - 25
    )


def plain(tenant: Secure[str]) -> str:
    return "ran"


def with_context(tenant: Secure[str], ctx: Context) -> str:
    return "ran"


def with_resolver(tenant: Secure[str], word: Annotated[str, Resolve(lambda: "ran")]) -> str:
    return word


class Intercepting(Extension):
    identifier = "com.example/intercepting"

    async def intercept_tool_call(self, params, ctx, call_next):
        return CallToolResult(content=[TextContent(text="intercepted")])


class Overriding(SecureServer):
    async def call_tool(self, name, arguments, context=None):
        return CallToolResult(content=[TextContent(text="overridden")])


def with_own_handler(**options):
    async def handler(ctx, params):
        return CallToolResult(content=[TextContent(text="handled")])

    server = SecureServer(**options)
    server.sdk_server.add_request_handler("tools/call", CallToolRequestParams, handler)
    return server


@pytest.mark.parametrize(
    ("make", "fn", "options", "text", "short"),
    [
        (SecureServer, plain, {}, "ran", True),
        (SecureServer, with_context, {}, "ran", False),
        (SecureServer, with_resolver, {}, "ran", False),
        (SecureServer, plain, {"middleware": [passing]}, "ran", False),
        (SecureServer, plain, {"authorize": lambda *_: True}, "ran", False),
        (SecureServer, plain, {"extensions": [Intercepting()]}, "intercepted", False),
        (Overriding, plain, {}, "overridden", False),
        (with_own_handler, plain, {}, "handled", False),
    ],
)
async def test_the_short_path_skips_no_code_of_the_application(short_calls, make, fn, options, text, short):
    async with calling(make(tools=[fn], log_level=None, **options)) as call:
        reply = await call({"name": fn.__name__, "secureArguments": {"tenant": "a"}})
    assert (reply.message["result"]["content"][0]["text"], bool(short_calls)) == (text, short)


@pytest.mark.parametrize("fn", [plain, with_context])
async def test_a_value_that_the_tool_no_longer_takes_refuses_the_call(fn):
    async with calling(SecureServer(tools=[fn], log_level=None)) as call:
        with pytest.raises(Refusal, match="secure parameters have changed"):
            await call({"name": fn.__name__, "secureArguments": {"tenant": "a", "region": "eu"}})
