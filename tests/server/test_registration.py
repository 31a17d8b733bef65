"""Where `Secure[T]` is honoured, and that it raises everywhere else."""

import functools
from dataclasses import dataclass
from typing import Annotated, Optional

import pytest
from mcp.server import MCPServer
from mcp.server.extension import Extension, ToolBinding
from mcp.server.mcpserver import Resolve
from mcp.server.mcpserver.exceptions import InvalidSignature, ToolError
from mcp.server.mcpserver.tools import Tool
from pydantic import AliasChoices, BaseModel, Field, SecretStr
from typing_extensions import TypeAliasType

from mcp_secure_params import Secure, SecureClient, SecureServer

not_honoured = functools.partial(pytest.raises, TypeError, match="would not be honoured")
Tenant = Secure[str]


def whose(tenant: Secure[str]) -> str:
    return f"of {tenant}"


def server_of(*tools, **options):
    return SecureServer("test", tools=tools, log_level=None, **options)


async def call(server, name="whose", arguments=None, **values):
    async with SecureClient(server, bind=values) as client:
        return (await client.call_tool(name, arguments)).content[0].text


async def secure_schema(fn):
    async with SecureClient(server_of(fn)) as client:
        (tool,) = (await client.list_tools()).tools
        assert not tool.input_schema["properties"]
        return client.secure_schema(tool.name)


@pytest.mark.parametrize(
    "annotation",
    [
        Tenant,
        "Secure[str]",
        TypeAliasType("Alias", Tenant),
        Annotated[TypeAliasType("Alias", Tenant), Field(min_length=1)],
        Annotated[Secure[str], Field(min_length=1)],
        Secure[str | None],
        Secure[str] | None,
        Optional[Secure[str]],  # noqa: UP045
    ],
)
async def test_each_way_of_writing_the_annotation_is_honoured(annotation):
    def tool(tenant) -> str:
        return f"of {tenant}"

    tool.__annotations__["tenant"] = annotation
    assert (await secure_schema(tool))["required"] == ["tenant"]
    assert await call(server_of(tool), "tool", tenant="a") == "of a"


async def test_a_field_given_as_the_default_keeps_its_constraints_alias_and_factory():
    def tool(tags: Secure[list[str]] = Field(default_factory=list, max_length=2, alias="x-tags")) -> str:  # noqa: B008
        return repr(tags)

    assert (await secure_schema(tool))["properties"]["x-tags"]["maxItems"] == 2
    assert await call(server_of(tool), "tool") == "[]"
    assert await call(server_of(tool), "tool", **{"x-tags": ["a"]}) == "['a']"


async def test_the_default_of_a_secret_is_not_listed():
    def tool(key: Secure[SecretStr] = "the-servers-own-key"): ...

    assert "default" not in (await secure_schema(tool))["properties"]["key"]


async def test_methods_callable_objects_partials_and_decorated_functions_are_tools():
    class Shop:
        async def method(self, tenant: Secure[str]) -> str:
            return f"of {tenant}"

        __call__ = method

    def prefixed(prefix: str, tenant: Secure[str]) -> str:
        return f"{prefix} {tenant}"

    @functools.wraps(whose)
    def decorated(*args, **keywords):
        return whose(*args, **keywords)

    for fn in (Shop().method, Shop(), functools.partial(prefixed, "of"), decorated):
        server = server_of()
        server.add_tool(fn, name="whose")
        assert await call(server, tenant="a") == "of a"


async def test_an_extension_may_contribute_a_secure_tool():
    class Shop(Extension):
        identifier = "com.example/shop"

        def tools(self):
            return [ToolBinding(whose)]

    assert await call(server_of(extensions=[Shop()]), tenant="a") == "of a"


async def test_built_tools_and_bare_functions_can_be_given_together():
    server = server_of(Tool.from_function(lambda: "pong", name="ping"), whose)
    assert [await call(server, "ping", tenant="a"), await call(server, tenant="a")] == ["pong", "of a"]


async def test_a_tool_that_is_replaced_at_run_time_gets_the_rules_of_its_replacement():
    def ordinary(tenant: str) -> str:
        return f"ordinary {tenant}"

    server = server_of(whose)
    server.add_tool(ordinary, name="whose")  # the first of a name stays
    assert await call(server, tenant="a") == "of a"
    server.remove_tool("whose")
    server.add_tool(ordinary, name="whose")
    assert await call(server, arguments={"tenant": "b"}) == "ordinary b"


def test_the_decorator_returns_the_function_as_it_was():
    assert server_of().tool()(whose) is whose


async def test_call_tool_on_the_server_itself_cannot_supply_a_value():
    with pytest.raises(ToolError, match="only when a client calls it"):
        await server_of(whose).call_tool("whose", {"tenant": "b"})


def test_it_raises_on_a_plain_server_and_in_a_built_tool():
    with not_honoured():
        MCPServer(log_level=None).add_tool(whose)
    with not_honoured():
        Tool.from_function(whose)


def test_it_raises_on_a_prompt_and_on_a_resource():
    with not_honoured():
        server_of().prompt()(whose)
    with not_honoured():
        server_of().resource("shop://{tenant}")(whose)


def test_it_raises_inside_another_type():
    @dataclass
    class Query:
        tenant: Secure[str]

    def field(query: Query): ...
    def item(tenants: list[Secure[str]]): ...
    def arm(tenant: Secure[str] | int): ...
    def result() -> Secure[str]: ...

    for fn in (field, item, arm, result):
        with not_honoured():
            server_of(fn)
    with not_honoured():

        class Model(BaseModel):
            tenant: Secure[str]


def test_a_signature_that_cannot_be_offered_safely_raises_with_the_reason():
    mirrored = Field(json_schema_extra={"x-mcp-header": "Token"})

    def look_alike(tenant_id: Secure[str], tenantId: str): ...
    def overlap(tenant: Secure[str], other: Annotated[str, Field(alias="tenant")]): ...
    def secret_header(token: Secure[Annotated[SecretStr, mirrored]]): ...
    def variadic(*tenants: Secure[str]): ...
    def many_names(tenant: Secure[Annotated[str, Field(validation_alias=AliasChoices("a", "b"))]]): ...
    def resolved(tenant: Annotated[Secure[str], Resolve(lambda: "a")]): ...
    def fooled_resolver(tenant: str, owner: Annotated[str, Resolve(whose)]): ...

    reasons = {
        look_alike: "look-alike",
        overlap: "in both",
        secret_header: "must not be mirrored",
        variadic: "must take a keyword",
        many_names: "one plain name",
        resolved: "cannot have a resolver",
        fooled_resolver: "its tool does not",
    }
    for fn, reason in reasons.items():
        with pytest.raises(InvalidSignature, match=reason):
            server_of(fn)


def test_a_misspelt_collision_mode_raises():
    with pytest.raises(ValueError, match="on_collision"):
        server_of(on_collision="ignore")
