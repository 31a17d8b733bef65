"""`policy=`: the client confines a call as the proxy does."""

import json
import threading
from enum import Enum
from uuid import UUID

import anyio
import pytest
from mcp import ConnectionClosedError, MCPError
from mcp.server import MCPServer
from mcp.types import CancelledNotification, CancelledNotificationParams, ResourceTemplateReference
from pydantic import SecretStr

from mcp_secure_params import CallRefused, Limits, SecureClient
from tests.client.orders import POLICY, ordinary_shop
from tests.client.raw_server import Failure, schema, text, tool


async def test_a_thousand_overlapping_calls_for_a_hundred_users_each_reach_only_their_own_orders():
    (server, cancelled), refused = ordinary_shop(), []

    async def cancel(user, order):
        with client.bound({"user_id": f"u{user}"}):
            if (await client.call_tool("cancel", {"order_id": order})).is_error:
                refused.append(order)

    # Each order is asked for by its owner and then by a neighbour, to whom no verdict may carry over.
    async with SecureClient(server, policy=POLICY) as client, anyio.create_task_group() as group:
        for order in range(500):
            group.start_soon(cancel, order % 100, order)
            group.start_soon(cancel, (order + 1) % 100, order)
    assert sorted(cancelled) == sorted(refused) == list(range(500))


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_anothers_order_reads_as_a_missing_one_and_a_tool_outside_the_scope_is_closed(mode, caplog):
    server, cancelled = ordinary_shop()
    async with SecureClient(server, mode=mode, policy=POLICY, bind={"user_id": "u7"}) as client:
        assert [each.name for each in await client.all_tools()] == ["whoami", "get_order", "cancel"]
        theirs, missing = [await client.call_tool("cancel", {"order_id": order}) for order in (8, 1007)]
        assert not (await client.call_tool("cancel", {"order_id": [7, 107]})).is_error
        with pytest.raises(CallRefused, match="outside the scope"):
            await client.call_tool("export_all")
    assert theirs.is_error and theirs == missing and cancelled == [[7, 107]]
    assert "outside the scope: 'export_all'" in caplog.text


async def test_a_list_of_ids_is_bounded_before_any_is_looked_up(server):
    server.tools = [tool("get_order", schema("order_id")), tool("cancel", schema("user_id", order_id={}))]
    async with SecureClient(server.target, policy=POLICY, bind={"user_id": "u"}, limits=Limits(lookups=3)) as client:
        result = await client.call_tool("cancel", {"order_id": list("abcd")})
    assert "limit of 3" in result.content[0].text and server.calls == []


@pytest.mark.parametrize("fault", ["error", "silence", "prose"])
async def test_a_lookup_that_fails_refuses_the_call(every_wire, fault):
    def answer(request):
        if fault == "error":
            raise Failure(-32603, "down")
        every_wire.reply_id = (lambda _: -1) if fault == "silence" else every_wire.reply_id
        return text("It is the order of u")

    every_wire.tools = [tool("get_order", schema("order_id")), tool("cancel", schema("user_id", "order_id"))]
    every_wire.on_call(answer)
    limits = Limits(lookup_seconds=0.2 if fault == "silence" else 60)
    async with SecureClient(every_wire.target, policy=POLICY, bind={"user_id": "u"}, limits=limits) as client:
        assert (await client.call_tool("cancel", {"order_id": "1"})).is_error
    assert "cancel" not in [call["name"] for call in every_wire.calls]


async def test_the_applications_middleware_sees_nothing_of_a_lookup():
    seen = []

    async def record(message, call_next):
        seen.append(result := await call_next(message))
        return result

    async with SecureClient(ordinary_shop()[0], policy=POLICY, bind={"user_id": "u7"}, middleware=[record]) as client:
        assert (await client.call_tool("cancel", {"order_id": 8})).is_error
    assert seen and "u8" not in repr(seen)


async def test_keep_filters_a_result_and_hides_why_a_call_failed(every_wire):
    rows = [{"org": "acme"}, {"org": "globex"}]

    def answer(request):
        if request.params["name"] == "get":
            raise Failure(-32602, "No such row")
        return text(json.dumps({"rows": rows}))

    every_wire.tools = [tool("search"), tool("get")]
    every_wire.on_call(answer)
    keep = {"at": "org", "is": "${value:org}"}
    tools = {"search": {"keep": {"each": "rows", **keep}}, "get": {"keep": keep}}
    policy = {"values": {"org": {"host": True}}, "tools": tools}
    async with SecureClient(every_wire.target, policy=policy, bind={"org": "acme"}) as client:
        assert json.loads((await client.call_tool("search")).content[0].text) == {"rows": rows[:1]}
        assert "not available to you" in (await client.call_tool("get")).content[0].text
    assert every_wire.calls == [{"name": "search"}, {"name": "get"}]


async def test_resources_and_prompts_are_held_to_the_bindings():
    policy = {"expose": ["user_id"], "resources": ["orders://${value:user_id}/*"], "prompts": ["apologise"]}
    async with SecureClient(ordinary_shop()[0], policy=policy) as client:
        with client.bound({"user_id": "u7"}):
            assert (await client.read_resource("orders://u7/latest")).contents[0].text == "the latest of u7"
            [listed] = (await client.list_prompts()).prompts
            assert [each.name for each in listed.arguments] == ["order_id", "tone"]
            prompt = await client.get_prompt("apologise", {"order_id": "7"})
            assert prompt.messages[0].content.text == "Apologise to u7 for 7"
            with pytest.raises(CallRefused, match="set by the application"):
                await client.get_prompt("apologise", {"order_id": "7", "user_id": "u8"})
        with client.bound({"user_id": "u8"}), pytest.raises(MCPError, match="not available to you"):
            await client.read_resource("orders://u7/latest")


async def test_a_pin_gives_a_scope_unless_it_is_a_secret_or_the_policy_opens_the_tools(server):
    server.tools = [tool("log", schema("repo")), tool("ping")]

    async def offered(value, **options):
        async with SecureClient(server.target, pin=["repo"], bind={"repo": value}, **options) as client:
            return [each.name for each in await client.all_tools()]

    assert await offered("mine") == ["log"]
    assert await offered(SecretStr("mine")) == await offered("mine", policy={"allow": "tools"}) == ["log", "ping"]


@pytest.mark.parametrize("options", [{}, {"pin": ["root"]}, {"policy": {"profile": "filesystem"}}])
async def test_a_profile_takes_its_values_from_the_bindings(tmp_path, options):
    server = MCPServer("secure-filesystem-server", log_level=None)
    server.add_tool(lambda path: path, "get_file_info")
    server.add_tool(lambda path: path, "added_in_a_later_release")
    async with SecureClient(server, bind={"root": tmp_path}, **options) as client:
        assert [each.name for each in await client.all_tools()] == ["get_file_info"]
        assert (await client.call_tool("get_file_info", {"path": "a"})).content[0].text == str(tmp_path / "a")
        assert (await client.call_tool("get_file_info", {"path": "../a"})).is_error


async def test_a_policy_may_be_a_file(tmp_path):
    (path := tmp_path / "policy.yaml").write_text(json.dumps(POLICY))
    async with SecureClient(ordinary_shop()[0], policy=path, bind={"user_id": "u7"}) as client:
        assert [(await client.call_tool("cancel", {"order_id": order})).is_error for order in (7, 8)] == [False, True]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"confin": {}}, "policy.confin: unknown key; did you mean 'confine'"),
        ({"bind": {"tenant": {"claim": "org"}}}, "only the proxy has"),
        ({"bind": {"tenant": lambda: "a"}}, r"policy\.bind\.tenant: expected text, .* found a function"),
        ("no-such-file.yaml", "cannot read"),
        (7, "path of a file or a mapping"),
    ],
)
def test_a_mistake_in_a_policy_is_refused_when_the_client_is_made(policy, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SecureClient("http://127.0.0.1:1/mcp", policy=policy)


async def test_the_applications_middleware_does_not_see_why_a_lookup_failed(server):
    seen = []

    async def record(message, call_next):
        try:
            return await call_next(message)
        except MCPError as error:
            seen.append(error.message)
            raise

    def fails(request):
        raise Failure(-32603, "The order of Bob is locked")

    server.tools = [tool("get_order", schema("order_id")), tool("cancel", schema("user_id", "order_id"))]
    server.on_call(fails)
    async with SecureClient(server.target, policy=POLICY, bind={"user_id": "u"}, middleware=[record]) as client:
        assert (await client.call_tool("cancel", {"order_id": "1"})).is_error
    assert seen and "Bob" not in repr(seen)


async def test_a_lost_connection_is_raised_and_not_taken_for_anothers_object(http):
    def hang_up(request):
        raise ConnectionResetError

    http.tools = [tool("get_order", schema("order_id")), tool("cancel", schema("user_id", "order_id")), tool("get")]
    http.on_call(hang_up)
    policy = {**POLICY, "tools": {"get": {"keep": {"is": "${value:user_id}"}}}}
    async with SecureClient(http.target, policy=policy, bind={"user_id": "u"}) as client:
        for name, arguments in (("cancel", {"order_id": "1"}), ("get", {})):
            with pytest.raises(ConnectionClosedError):
                await client.call_tool(name, arguments)


async def test_a_reply_to_a_cancelled_call_does_not_pass_keep_unjudged(server):
    arrived, cancelled = threading.Event(), threading.Event()

    def late(request):
        arrived.set()
        cancelled.wait(60)
        return text("globex")

    async def cancel():
        await anyio.to_thread.run_sync(arrived.wait)
        params = CancelledNotificationParams(request_id=server.requests("tools/call")[0].message["id"])
        await client.session.send_notification(CancelledNotification(params=params))
        cancelled.set()

    server.tools = [tool("get")]
    server.on_call(late)
    policy = {"tools": {"get": {"keep": {"is": "acme"}}}}
    async with SecureClient(server.target, policy=policy) as client, anyio.create_task_group() as group:
        group.start_soon(cancel)
        with pytest.raises(MCPError, match="cancelled"):
            await client.call_tool("get")


async def test_a_completion_offers_only_what_leads_to_an_open_resource(every_wire):
    template = "orders://{tenant}/all"
    every_wire.scripts["resources/templates/list"] = lambda _: {
        "resourceTemplates": [{"name": "o", "uriTemplate": template}]
    }
    every_wire.scripts["completion/complete"] = lambda _: {"completion": {"values": ["acme", "globex"]}}
    async with SecureClient(every_wire.target, policy={"resources": ["orders://acme/*"]}) as client:
        result = await client.complete(ResourceTemplateReference(uri=template), {"name": "tenant", "value": ""})
    assert result.completion.values == ["acme"]


async def test_a_policy_mapping_takes_paths_enums_ids_and_a_dicts_keys(server, tmp_path):
    shop = Enum("Database", {"SHOP": "shop"}).SHOP
    server.tools = [tool("read", schema("path", "id", "database"))]
    confine = {"path": {"under": tmp_path}, "id": {"one_of": {UUID(int=1): 0}.keys()}, "database": {"one_of": [shop]}}
    arguments = {"path": str(tmp_path.resolve() / "a"), "id": str(UUID(int=1)), "database": "shop"}
    async with SecureClient(server.target, policy={"confine": confine}) as client:
        await client.call_tool("read", arguments)
        assert (await client.call_tool("read", {**arguments, "id": str(UUID(int=2))})).is_error
    assert server.calls == [{"name": "read", "arguments": arguments}]
