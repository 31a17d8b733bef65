"""Which values a call carries."""

import dataclasses
import datetime
import enum
import gc
import tracemalloc
import uuid
from contextlib import suppress
from pathlib import PurePosixPath

import anyio
import pytest
from mcp import MCPError
from pydantic import BaseModel, Field, SecretStr

from mcp_secure_params import CallRefused, Limits, Reason, SecureClient
from tests.client.raw_server import schema, text, tool


class Login(BaseModel):
    user: str = Field(alias="userName")
    password: SecretStr


@dataclasses.dataclass
class Key:
    secret: SecretStr


class Tier(enum.Enum):
    GOLD = "gold"


async def later():
    await anyio.lowlevel.checkpoint()
    return SecretStr("async")


def cycle():
    items = []
    items.append(items)
    return items


def tenants(server):
    return [call["secureArguments"]["tenant"] for call in server.calls]


async def test_each_kind_of_binding_arrives_as_its_json(server):
    forms = [
        ("text", "text"),
        (None, None),
        (2**70, 2**70),
        (SecretStr("hidden"), "hidden"),
        (lambda: "sync", "sync"),
        (later, "async"),
        (lambda: later(), "async"),
        ({"keys": (SecretStr("inside"), None)}, {"keys": ["inside", None]}),
        (Login(userName="me", password="pw"), {"userName": "me", "password": "pw"}),
        (Key(SecretStr("k")), {"secret": "k"}),
        (PurePosixPath("/srv/a"), "/srv/a"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (datetime.date(2026, 7, 28), "2026-07-28"),
        (Tier.GOLD, "gold"),
    ]
    server.tools = [tool("any", schema(), schema("tenant", tenant={}))]
    async with SecureClient(server.target) as client:
        for value, _ in forms:
            with client.bound({"tenant": value}):
                await client.call_tool("any")
    assert tenants(server) == [sent for _, sent in forms]


async def test_an_invalid_value_is_refused_unsent_and_the_connection_lives_on(server):
    async with SecureClient(server.target, limits=Limits(secure_arguments_bytes=100)) as client:
        for value in (7, None, object(), cycle(), "\ud800", float("nan"), b"\xff", "x" * 100):
            with client.bound({"tenant": value}), pytest.raises(CallRefused) as raised:
                await client.call_tool("query", {"sql": "1"})
            assert raised.value.reason is (Reason.LIMIT if value == "x" * 100 else Reason.INVALID_VALUE)
        with client.bound({"tenant": "a"}):
            await client.call_tool("query", {"sql": "1"})
    assert tenants(server) == ["a"]


async def test_a_callables_own_error_reaches_the_application(server):
    async with SecureClient(server.target, bind={"tenant": lambda: {}["user"]}) as client:
        with pytest.raises(KeyError, match="user"):
            await client.call_tool("query", {"sql": "1"})
    assert server.calls == []


async def test_blocks_nest_and_end(server):
    server.tools.append(tool("another", schema(), schema("other")))
    async with SecureClient(server.target, bind={"tenant": "base"}) as client:
        with client.bound({"tenant": "outer"}):
            with client.bound({"tenant": "inner"}):
                await client.call_tool("query", {"sql": "1"})
            with client.bound({"other": 1}):
                await client.call_tool("query", {"sql": "1"})
        await client.call_tool("query", {"sql": "1"})
    assert tenants(server) == ["inner", "outer", "base"]


async def test_a_mapping_changed_after_it_was_bound_changes_nothing(server):
    shared = {"tenant": "a"}
    async with SecureClient(server.target) as client:
        with client.bound(shared):
            shared["tenant"] = "b"
            await client.call_tool("query", {"sql": "1"})
    assert tenants(server) == ["a"]


async def test_bindings_belong_to_one_client(server):
    async with SecureClient(server.target) as first, SecureClient(server.target) as second:
        with first.bound({"tenant": "a"}), pytest.raises(CallRefused, match="Missing"):
            await second.call_tool("query", {"sql": "1"})


async def test_a_tool_gets_only_the_names_that_it_declares_and_no_other_callable_runs(server):
    server.tools[1]["inputSchema"]["additionalProperties"] = False
    server.tools.append(tool("sign_in", schema(), schema("token")))
    async with SecureClient(server.target, bind={"tenant": "a", "token": pytest.fail}) as client:
        await client.call_tool("ping", {})
        await client.call_tool("query", {"sql": "1"})
    assert server.calls[0] == {"name": "ping", "arguments": {}}
    assert server.calls[1]["secureArguments"] == {"tenant": "a"}


async def test_an_optional_value_may_be_left_unbound(server):
    server.tools = [tool("query", schema(), schema(region={"type": "string", "default": "eu"}))]
    async with SecureClient(server.target) as client:
        await client.call_tool("query")
    assert server.calls == [{"name": "query"}]


@pytest.mark.parametrize("pin", [[], ["self", "from", "x-y"]])
async def test_awkward_names_arrive_intact_and_the_callers_arguments_are_unchanged(server, pin):
    values, arguments = {"self": "1", "from": "2", "x-y": "3"}, {"config": "4", "callbacks": "5"}
    server.tools = [tool("t", schema(*arguments, *values)) if pin else tool("t", schema(*arguments), schema(*values))]
    async with SecureClient(server.target, bind=values, pin=pin) as client:
        await client.call_tool("t", arguments)
    assert arguments == {"config": "4", "callbacks": "5"}
    sent = {"arguments": arguments | values} if pin else {"arguments": arguments, "secureArguments": values}
    assert server.calls == [{"name": "t", **sent}]


async def test_the_model_cannot_set_a_secure_name_on_any_tool(every_wire):
    async with SecureClient(every_wire.target, bind={"tenant": "a"}) as client:
        for name in ("query", "ping"):
            for attempt in ({"tenant": "b"}, {"tenant": "a"}, {"tenant": None}, {"TENANT": "b"}):
                with pytest.raises(CallRefused) as raised:
                    await client.call_tool(name, {"sql": "1", **attempt})
                assert (raised.value.code, raised.value.reason) == (-32602, Reason.COLLISION)
    assert every_wire.calls == []


async def test_discarding_runs_the_call_with_the_hosts_value_and_logs_it(server, caplog):
    async with SecureClient(server.target, bind={"tenant": "a"}, on_collision="discard") as client:
        await client.call_tool("query", {"sql": "1", "tenant": "b"})
    assert server.calls == [{"name": "query", "arguments": {"sql": "1"}, "secureArguments": {"tenant": "a"}}]
    assert "discarded the model's tenant in a call to 'query'" in caplog.text


async def test_the_same_call_for_two_tenants_runs_twice(server):
    async with SecureClient(server.target) as client:
        for tenant in "ab":
            with client.bound({"tenant": tenant}):
                await client.call_tool("query", {"sql": "1"})
    assert tenants(server) == ["a", "b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pin": "repo"}, r"pin=\['repo'\]"),
        ({"bind": dict}, "must be a mapping"),
        ({"bind": {1: "a"}}, "must be a mapping"),
        ({"on_collision": "ignore"}, "'reject' or 'discard'"),
        ({"auth": "token"}, "auth= must be"),
    ],
)
def test_wrong_settings_are_refused_when_the_client_is_made(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SecureClient("http://127.0.0.1:1/mcp", **options)


async def test_memory_does_not_grow_with_tenants_even_if_their_calls_time_out(server):
    size, tenants = 100_000, 300
    server.on_call(lambda _: server.received.clear() or text("done"))
    server.reply_id = lambda request_id: -1 if request_id > 10 and request_id % 2 else request_id
    async with SecureClient(server.target) as client:
        await client.list_tools()
        tracemalloc.start()
        try:
            for number in range(tenants):
                with client.bound({"tenant": str(number).ljust(size, "x")}), suppress(MCPError):
                    await client.call_tool("query", {"sql": "1"}, read_timeout_seconds=0.005)
            server.reply_id = int
            await client.call_tool("ping")  # by its answer, the server has read all the rest
            gc.collect()
            held, _ = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert held < size * tenants / 4


async def test_a_call_that_is_cancelled_while_a_value_is_read_is_not_sent(every_wire):
    scope = anyio.CancelScope()

    def tenant():
        scope.cancel()
        return "acme"

    async with SecureClient(every_wire.target, bind={"tenant": tenant}) as client:
        with scope:
            await client.call_tool("query", {"sql": "drop table orders"})
        await client.call_tool("ping")
    assert scope.cancelled_caught and [call["name"] for call in every_wire.calls] == ["ping"]


async def test_a_bound_name_that_no_tool_takes_stops_the_start(every_wire):
    with pytest.raises(ValueError, match=r"takes the bound name 'tenant_id'; did you mean 'tenant'\?"):
        async with SecureClient(every_wire.target, bind={"tenant_id": "a"}):
            pytest.fail("connected")


async def test_the_same_in_a_block_whether_or_not_the_tools_are_known_yet(server):
    async with SecureClient(server.target) as client:
        with pytest.raises(ValueError, match="'tenant_id'"), client.bound({"tenant_id": "a"}):
            await client.call_tool("ping")
        with pytest.raises(ValueError, match="'tenant_id'"), client.bound({"tenant_id": "a"}):
            pytest.fail("bound")
    assert server.calls == []


async def test_a_name_that_the_policy_supplies_cannot_be_bound(server):
    async with SecureClient(server.target, policy={"bind": {"tenant": "a"}}) as client:
        with pytest.raises(ValueError, match="supplies 'tenant' itself"), client.bound({"tenant": "b"}):
            await client.call_tool("query", {"sql": "1"})
    assert server.calls == []


async def test_a_bound_secret_is_masked_in_the_result_of_a_tool_that_does_not_take_it(server):
    server.on_call(lambda _: text("the key is CANARY-0123456789"))
    async with SecureClient(server.target, bind={"tenant": SecretStr("CANARY-0123456789")}) as client:
        assert "CANARY" not in (await client.call_tool("ping")).content[0].text
