"""The client's checks of SEP-3221, and its mirrored headers, as a server sees them."""

import itertools

import httpx2
import pytest
from mcp.client.streamable_http import streamable_http_client
from mcp.types import ElicitResult
from pydantic import SecretStr

from mcp_secure_params import CallRefused, Reason, SecureClient
from tests.client.raw_server import Failure, raw_server, schema, text, tool
from tests.support.wire import EXTENSION, LEGACY, META

DECLARED = {EXTENSION: {}, "com.google.cloud/toolbox.v1": {}}
CONFIRM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
REGION = {"type": "string", "x-mcp-header": "Region"}


async def accept(context, params):
    return ElicitResult(action="accept", content={})


def asks_twice(request):
    asked = int(request.params.get("requestState", 0))
    if asked == 2:
        return text("done")
    question = {"sure": {"method": "elicitation/create", "params": CONFIRM}}
    return {"resultType": "input_required", "inputRequests": question, "requestState": str(asked + 1)}


def mirrored(request):
    return {name: value for name, value in request.headers.items() if name.startswith("mcp-param-")}


@pytest.mark.parametrize("mode", ["auto", "2026-07-28"])
async def test_every_modern_request_declares_the_extension(modern, mode):
    async with SecureClient(modern.target, bind={"tenant": "a"}, mode=mode) as client:
        await client.call_tool("query", {"sql": "1"})
    assert {"tools/list", "tools/call"} <= {request.message["method"] for request in modern.received}
    for request in modern.received:
        assert request.params["_meta"][META + "clientCapabilities"]["extensions"] == DECLARED


@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_a_legacy_session_declares_the_extension_in_initialize(transport):
    with raw_server(LEGACY, transport) as server:
        async with SecureClient(server.target) as client:
            assert EXTENSION in client.server_capabilities.extensions
    [initialize] = server.requests("initialize")
    assert initialize.params["capabilities"]["extensions"] == DECLARED


async def test_the_models_arguments_and_the_hosts_values_travel_apart(every_wire):
    async with SecureClient(every_wire.target, bind={"tenant": "a"}) as client:
        result = await client.call_tool("query", {"sql": "select 1"})
    assert result.content[0].text == "done"
    assert every_wire.calls == [{"name": "query", "arguments": {"sql": "select 1"}, "secureArguments": {"tenant": "a"}}]


async def test_a_call_without_a_required_value_is_not_sent(every_wire):
    async with SecureClient(every_wire.target) as client:
        with pytest.raises(CallRefused, match="Missing secure parameter: 'tenant'") as raised:
            await client.call_tool("query", {"sql": "1"})
    assert (raised.value.code, raised.value.reason) == (-32602, Reason.MISSING_VALUE)
    assert every_wire.calls == []


async def test_tools_whose_schemas_overlap_or_are_invalid_are_dropped(every_wire, caplog):
    behind_a_ref = {"type": "object", "allOf": [{"$ref": "#/$defs/x"}], "$defs": {"x": schema("tenant")}}
    unsafe = [
        tool("plain", schema("tenant"), schema("tenant")),
        tool("hidden", behind_a_ref, schema("tenant")),
        tool("look_alike", schema("Tenant"), schema("tenant")),
        tool("not_an_object", schema(), {"type": "string"}),
        tool("not_a_schema", schema(), schema(tenant={"type": 7})),
        tool("remote", schema(), schema(tenant={"$ref": f"{every_wire.transport}.json"})),
    ]
    every_wire.tools += unsafe
    async with SecureClient(every_wire.target, bind={"tenant": "a"}) as client:
        for _ in range(2):
            assert [each.name for each in (await client.list_tools()).tools] == ["query", "ping"]
        for each in unsafe:
            with pytest.raises(CallRefused, match="was dropped"):
                await client.call_tool(each["name"])
    assert every_wire.calls == []
    assert caplog.text.count("hiding '") == len(unsafe)


async def test_every_retry_after_input_required_repeats_the_values(modern):
    modern.on_call(asks_twice)
    fresh = (f"tenant-{number}" for number in itertools.count())
    async with SecureClient(modern.target, bind={"tenant": fresh.__next__}, elicitation_callback=accept) as client:
        await client.call_tool("query", {"sql": "1"})
        await client.call_tool("query", {"sql": "1"})
    assert [call["secureArguments"]["tenant"] for call in modern.calls] == ["tenant-0"] * 3 + ["tenant-1"] * 3
    assert [call.get("requestState") for call in modern.calls[:3]] == [None, "1", "2"]
    assert modern.calls[1]["inputResponses"]["sure"]["action"] == "accept"


async def test_a_call_made_while_answering_for_another_has_its_own_values(server):
    server.on_call(lambda request: asks_twice(request) if request.params["arguments"]["sql"] == "outer" else text(""))

    async def call_for_b(context, params):
        with client.bound({"tenant": "b"}):
            await client.session.call_tool("query", {"sql": "inner"})
        return await accept(context, params)

    async with SecureClient(server.target, bind={"tenant": "a"}, elicitation_callback=call_for_b) as client:
        await client.call_tool("query", {"sql": "outer"})
    assert [call["secureArguments"]["tenant"] for call in server.calls] == list("ababa")


async def test_the_session_underneath_is_no_way_around_the_rules(every_wire):
    every_wire.tools = [tool("log", schema("repo"))]
    async with SecureClient(every_wire.target, bind={"repo": "mine"}, pin=["repo"]) as client:
        assert (await client.session.list_tools()).tools[0].input_schema["properties"] == {}
        with pytest.raises(CallRefused):
            await client.session.call_tool("log", {"repo": "theirs"})
        await client.session.call_tool("log")
    assert every_wire.calls == [{"name": "log", "arguments": {"repo": "mine"}}]


async def test_a_reply_whose_id_was_turned_into_text_is_still_screened(server):
    server.reply_id = str
    server.tools = [tool("log", schema("repo"))]
    async with SecureClient(server.target, pin=["repo"]) as client:
        assert (await client.list_tools()).tools[0].input_schema["properties"] == {}


async def test_meta_and_progress_pass_untouched(every_wire):
    def reports(request):
        request.notify("notifications/progress", progressToken=request.params["_meta"]["progressToken"], progress=1)
        return text("done")

    async def note(progress, total, message):
        seen.append(progress)

    seen = []
    every_wire.on_call(reports)
    async with SecureClient(every_wire.target, bind={"tenant": "a"}) as client:
        await client.call_tool("query", {"sql": "1"}, progress_callback=note, meta={"com.example/x": 1})
        await client.list_tools()
    assert seen == [1]
    assert every_wire.requests("tools/call")[0].params["_meta"]["com.example/x"] == 1


@pytest.mark.parametrize(
    ("value", "header"), [("eu", "eu"), ("東京", "=?base64?5p2x5Lqs?="), ("a\r\nb", "=?base64?YQ0KYg==?=")]
)
async def test_a_secure_value_is_mirrored_from_a_plain_url(http, value, header):
    http.tools = [tool("query", schema(zone={"type": "string", "x-mcp-header": "Zone"}), schema(region=REGION))]
    async with SecureClient(http.target, bind={"region": value}) as client:
        await client.call_tool("query", {"zone": "z"})
    assert mirrored(http.requests("tools/call")[0]) == {"mcp-param-region": header, "mcp-param-zone": "z"}
    assert http.calls[0]["secureArguments"] == {"region": value}


async def test_a_pinned_value_is_mirrored_through_the_applications_own_transport(http):
    http.tools = [tool("query", schema(region=REGION))]
    async with httpx2.AsyncClient(headers={"x-mine": "1"}) as own:
        transport = streamable_http_client(http.target, http_client=own)
        async with SecureClient(transport, bind={"region": "eu"}, pin=["region"]) as client:
            await client.call_tool("query")
    [request] = http.requests("tools/call")
    assert (mirrored(request), request.headers["x-mine"]) == ({"mcp-param-region": "eu"}, "1")


async def test_a_legacy_request_has_no_mirrored_headers():
    with raw_server(LEGACY, "http") as server:
        server.tools = [tool("query", schema(), schema(region=REGION))]
        async with SecureClient(server.target, bind={"region": "eu"}) as client:
            await client.call_tool("query")
    assert mirrored(server.requests("tools/call")[0]) == {}


async def test_a_number_too_large_for_its_header_is_a_tool_error_if_it_is_the_models(http):
    http.tools = [tool("query", schema(shard={"type": "integer", "x-mcp-header": "Shard"}))]
    async with SecureClient(http.target) as client:
        assert (await client.call_tool("query", {"shard": 2**53})).is_error
    assert http.calls == []


async def test_a_secret_is_never_mirrored(http):
    http.tools = [tool("query", schema(), schema(region=REGION))]
    async with SecureClient(http.target, bind={"region": SecretStr("eu")}) as client:
        with pytest.raises(CallRefused, match="bound as a secret"):
            await client.call_tool("query")
    assert http.calls == []


async def test_a_header_that_the_server_starts_to_want_is_added_on_the_sdks_retry(http):
    def wants_the_header(request):
        if not mirrored(request):
            raise Failure(-32020, "Header mismatch")
        return text("done")

    http.tools = [tool("query", schema(), schema("region"))]
    async with SecureClient(http.target, bind={"region": iter(["eu", "us"]).__next__}) as client:
        await client.list_tools()
        http.tools = [tool("query", schema(), schema(region=REGION))]
        http.on_call(wants_the_header)
        await client.call_tool("query")
    assert [mirrored(request) for request in http.requests("tools/call")] == [{}, {"mcp-param-region": "eu"}]


async def test_auth_and_middleware_work_as_on_the_sdks_client_and_middleware_sees_no_value(http):
    async def spy(message, call_next):
        seen.append(dict(message.params))
        return await call_next(message)

    seen, auth = [], httpx2.BasicAuth("me", "pw")
    async with SecureClient(http.target, bind={"tenant": "CANARY"}, auth=auth, middleware=[spy]) as client:
        await client.call_tool("query", {"sql": "select 1"})
        assert (client.server, client.auth) == (http.target, auth)
    assert http.requests("tools/call")[0].headers["authorization"] == "Basic bWU6cHc="
    assert http.calls[0]["secureArguments"] == {"tenant": "CANARY"}
    assert "select 1" in repr(seen) and "CANARY" not in repr(seen)
