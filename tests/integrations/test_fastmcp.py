"""What FastMCP adds to a server. The raw-wire tests in tests/server run against `SecureFastMCP` too."""

import logging
import subprocess
import sys
from contextlib import asynccontextmanager

import pytest
from fastmcp import Context, FastMCP
from fastmcp.dependencies import CallArgument, Depends
from fastmcp.server.middleware import Middleware
from fastmcp.server.middleware.caching import ResponseCachingMiddleware
from fastmcp.server.middleware.logging import LoggingMiddleware
from fastmcp.server.transforms import ToolTransform
from fastmcp.tools import tool
from fastmcp.tools.tool_transform import ArgTransformConfig, ToolTransformConfig
from mcp import Client
from mcp.server.mcpserver.exceptions import InvalidSignature
from pydantic import SecretStr

from mcp_secure_params import CallRefused, Secure, SecureClient
from mcp_secure_params.core import masking
from mcp_secure_params.integrations.fastmcp import SecureFastMCP

MARKER = "MARKER-5d1e-value"


def whose(item: str, tenant: Secure[str]) -> str:
    return f"{item} of {tenant}"


def connect(server, **options):
    return SecureClient(server.sdk_server, **options)


async def call(server, name="whose", tenant="a", **options):
    """The text of the result, or the reason for the refusal."""
    async with connect(server, bind={"tenant": tenant}) as client:
        try:
            return (await client.call_tool(name, {"item": "x"}, **options)).content[0].text
        except CallRefused as refusal:
            return refusal.reason


def mounting(child, parent=None, **options):
    parent = parent or SecureFastMCP("parent")
    parent.mount(child, **options)
    return parent


async def test_each_way_of_registering_a_tool_is_honoured():
    @tool(name="standalone", description="Count.\n\nArgs:\n    tenant: Whose.")
    def decorated(item: str, tenant: Secure[str]) -> str:
        return whose(item, tenant)

    server = SecureFastMCP(tools=[decorated])
    assert server.tool(whose) is whose
    server.tool("positional", app=False)(whose)
    server.tool(name="keyword", tags={"shop"}, annotations={"readOnlyHint": True}, meta={"owner": "shop"})(whose)
    async with connect(server, bind={"tenant": "a"}) as client:
        tools = {each.name: each for each in await client.all_tools()}
        assert tools.keys() == {"standalone", "whose", "positional", "keyword"}
        for name in tools:
            assert tools[name].input_schema["properties"].keys() == {"item"}
            assert (await client.call_tool(name, {"item": "x"})).structured_content == {"result": "x of a"}
    assert tools["standalone"].description == "Count."
    assert (tools["keyword"].annotations.read_only_hint, tools["keyword"].meta["owner"]) == (True, "shop")


async def test_dependencies_context_lifespan_and_generators_work():
    @asynccontextmanager
    async def lifespan(server):
        yield {"pool": "pooled"}

    server = SecureFastMCP(lifespan=lifespan)

    @server.tool
    async def stream(item: str, ctx: Context, tenant: Secure[str], db: str = Depends(lambda: "db")):
        yield f"{ctx.lifespan_context['pool']} {db} {tenant}"

    assert "pooled db a" in await call(server, "stream")


async def test_each_version_of_a_tool_has_its_own_secure_parameters():
    server = SecureFastMCP()
    server.tool(name="whose", version="2")(whose)

    @server.tool(name="whose", version="1")
    def old(item: str, tenant: Secure[int]) -> str:
        return "old"

    assert await call(server) == "x of a"
    assert await call(server, meta={"fastmcp": {"version": "1"}}) == "invalid_value"


async def test_a_disabled_or_unauthorized_tool_is_unknown_and_tells_nothing_of_its_parameters():
    server = SecureFastMCP()
    server.tool(name="guarded", auth=lambda context: False)(whose)
    disabled = SecureFastMCP(tools=[whose]).disable(names={"whose"})
    for each, name in ((server, "guarded"), (disabled, "whose")):
        async with Client(each.sdk_server) as client:
            assert (await client.call_tool(name, {"item": "x"})).content[0].text == f"Unknown tool: {name!r}"


async def test_a_mounted_tool_keeps_its_rules_through_namespaces_renames_and_plain_servers():
    child = SecureFastMCP("child", tools=[whose])
    assert await call(mounting(child, namespace="shop"), "shop_whose") == "x of a"
    assert await call(mounting(child, tool_names={"whose": "renamed"}), "renamed") == "x of a"
    assert (
        await call(mounting(mounting(child, FastMCP("middle"), namespace="b"), namespace="a"), "a_b_whose") == "x of a"
    )


async def test_every_server_on_the_way_to_a_mounted_tool_authorizes_once():
    asked = []

    def refusing(tenant):
        return lambda name, values, ctx: asked.append(name) or values["tenant"] != tenant

    child = SecureFastMCP("child", tools=[whose], authorize=refusing("b"))
    parent = mounting(child, SecureFastMCP("parent", authorize=refusing("c")), namespace="shop")
    assert await call(parent, "shop_whose") == "x of a"
    assert asked == ["shop_whose", "whose"]
    for tenant in "bc":
        assert await call(parent, "shop_whose", tenant) == "unauthorized"


async def test_a_cache_further_out_does_not_answer_for_a_mounted_server_that_would_refuse():
    verdicts = [True, False]
    middle = mounting(SecureFastMCP("child", tools=[whose]), SecureFastMCP(authorize=lambda *_: verdicts.pop(0)))
    parent = mounting(middle, SecureFastMCP(middleware=[ResponseCachingMiddleware()]), tool_names={"whose": "renamed"})
    assert [await call(parent, "renamed"), await call(parent, "renamed")] == ["x of a", "unauthorized"]


async def test_a_client_cannot_present_another_tenants_ticket():
    seen = []

    class Spy(Middleware):
        async def on_call_tool(self, context, call_next):
            seen.append(context.message.arguments)
            return await call_next(context)

    server = SecureFastMCP(tools=[whose], middleware=[Spy(), ResponseCachingMiddleware()])
    assert await call(server) == "x of a"
    async with connect(server, bind={"tenant": "b"}) as client:
        assert (await client.call_tool("whose", seen[0])).content[0].text == "x of b"
    assert seen[0].keys() == seen[1].keys() > {"item"}


async def test_a_plain_parent_is_refused_at_start():
    parent = mounting(SecureFastMCP("child", tools=[whose]), FastMCP("parent"))
    with pytest.raises(RuntimeError, match="Make 'parent' a SecureFastMCP"):
        async with parent.lifespan_context():
            pass


async def test_a_transform_that_gives_an_argument_a_secure_name_hides_the_tool():
    rename = ToolTransformConfig(arguments={"item": ArgTransformConfig(name="tenant")})
    server = SecureFastMCP(tools=[whose], transforms=[ToolTransform({"whose": rename})])
    async with connect(server) as client:
        assert await client.all_tools() == []
    with pytest.raises(Exception, match="only when a client calls it"):
        await server.call_tool("whose", {"tenant": "b"})


@pytest.mark.parametrize("cache_on", ["parent", "middle", "child"])
async def test_a_response_cache_keeps_tenants_apart_and_stores_no_secret(cache_on):
    runs = []

    def counted(item: str, tenant: Secure[str], token: Secure[SecretStr]) -> str:
        runs.append(tenant)
        return f"{item} of {tenant} with {token.get_secret_value()}"

    class Cache(ResponseCachingMiddleware):
        async def on_call_tool(self, context, call_next):
            result = await super().on_call_tool(context, call_next)
            assert MARKER not in repr((context.message, result))
            return result

    servers = {"child": SecureFastMCP("child", tools=[counted])}
    servers["middle"] = mounting(servers["child"], FastMCP("middle"))
    servers["parent"] = mounting(servers["middle"])
    servers[cache_on].add_middleware(Cache())
    async with connect(servers["parent"], bind={"token": MARKER}) as client:
        for tenant in "abab":
            with client.bound({"tenant": tenant}):
                await client.list_tools()
                assert (await client.call_tool("counted", {"item": "x"})).content[
                    0
                ].text == f"x of {tenant} with {masking.MARKER}"
    assert runs == ["a", "b"]


async def test_a_tool_cannot_call_a_secure_tool_with_the_models_values():
    server = SecureFastMCP(tools=[whose])

    @server.tool
    async def relay(item: str, tenant: Secure[str]) -> str:
        return (await server.call_tool("whose", {"item": item})).content[0].text

    assert "takes values from the application" in await call(server, "relay")


async def test_middleware_that_logs_payloads_gets_no_value_from_a_refused_call(caplog):
    caplog.set_level(logging.INFO)
    payloads = LoggingMiddleware(logger=logging.getLogger("payloads"), include_payloads=True)
    server = SecureFastMCP(tools=[whose], middleware=[payloads], authorize=lambda *_: False)
    assert await call(server, tenant=MARKER) == "unauthorized"
    assert '"name":"whose"' in caplog.text and MARKER not in caplog.text


def test_the_annotation_raises_on_a_plain_server_a_prompt_and_a_resource():
    server = SecureFastMCP()
    for register in (FastMCP().tool, server.prompt, server.resource("shop://{item}/{tenant}")):
        with pytest.raises(TypeError, match="would not be honoured"):
            register(whose)


def test_a_dependency_cannot_hand_a_secure_parameter_to_the_model():
    def database(tenant: str = CallArgument()): ...
    def query(tenant: Secure[str], db=Depends(database)): ...  # noqa: B008

    with pytest.raises(InvalidSignature, match="'tenant' is in both"):
        SecureFastMCP().tool(query)


def test_without_fastmcp_the_import_says_what_to_install():
    program = "import sys; sys.modules['fastmcp'] = None; import mcp_secure_params.integrations.fastmcp"
    assert (
        'pip install ".[fastmcp]"'
        in subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stderr
    )
