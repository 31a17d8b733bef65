"""Values that a server without the extension's manners sends back."""

import base64
from typing import Any, Literal

import pytest
from mcp import MCPError
from mcp.client import ClientExtension, ResultClaim
from mcp.types import CallToolResult, ElicitResult, Request, Result
from pydantic import SecretStr, TypeAdapter

from mcp_secure_params import CallRefused, Reason, SecureClient
from mcp_secure_params.core.masking import MARKER
from tests.client.raw_server import Failure, raw_server, schema, text, tool
from tests.support.wire import LEGACY

TENANT, TOKEN = "CANARY-tenant", "CANARY-token"
BOUND = {"tenant": TENANT, "token": SecretStr(TOKEN)}
ECHO = f"{TENANT} {TOKEN}"
FORM = {"message": ECHO, "requestedSchema": {"type": "object", "properties": {}}}
TOOLS = [tool("echo", schema(), schema("tenant", "token"))]


async def test_a_result_keeps_its_data_and_loses_its_secrets(every_wire):
    every_wire.tools = TOOLS
    every_wire.on_call(lambda _: text(ECHO, structuredContent={"auth": base64.b64encode(TOKEN.encode()).decode()}))
    async with SecureClient(every_wire.target, bind=BOUND) as client:
        result = await client.call_tool("echo")
    assert result.content[0].text == f"{TENANT} {MARKER}"
    assert result.structured_content == {"auth": MARKER}


async def test_a_value_that_the_schema_calls_secret_is_one_without_a_wrapper(server):
    server.tools = [tool("echo", schema(), schema("token", token={"type": "string", "writeOnly": True}))]
    server.on_call(lambda _: text(TOKEN))
    async with SecureClient(server.target, bind={"token": TOKEN}) as client:
        assert (await client.call_tool("echo")).content[0].text == MARKER


async def test_errors_of_both_kinds_lose_every_value(every_wire):
    def fails(request):
        raise Failure(-32603, f"No {ECHO}", {"got": request.params["secureArguments"]})

    every_wire.tools = TOOLS
    async with SecureClient(every_wire.target, bind=BOUND) as client:
        every_wire.on_call(lambda _: text(ECHO, isError=True))
        assert (await client.call_tool("echo")).content[0].text == "*** ***"
        every_wire.on_call(fails)
        with pytest.raises(MCPError) as raised:
            await client.call_tool("echo")
    assert (raised.value.code, raised.value.message) == (-32603, "No *** ***")
    assert raised.value.data == {"got": {"tenant": "***", "token": "***"}}


async def test_progress_loses_secrets_and_log_notifications_lose_every_value(every_wire):
    def chatters(request):
        token = request.params["_meta"]["progressToken"]
        request.notify("notifications/progress", progressToken=token, progress=1, message=ECHO)
        request.notify("notifications/message", level="info", data=ECHO)
        return text("done")

    async def on_progress(progress, total, message):
        seen["progress"] = message

    async def on_log(params):
        seen["log"] = params.data

    seen, every_wire.tools = {}, TOOLS
    every_wire.on_call(chatters)
    async with SecureClient(every_wire.target, bind=BOUND, logging_callback=on_log) as client:
        await client.call_tool("echo", progress_callback=on_progress)
        await client.list_tools()
    assert seen == {"progress": f"{TENANT} {MARKER}", "log": "*** ***"}


async def test_a_request_for_input_loses_secrets(every_wire):
    def asks(request):
        question = {"method": "elicitation/create", "params": FORM}
        if every_wire.era == LEGACY:
            request.write({"jsonrpc": "2.0", "id": "ask", **question})
        elif "inputResponses" not in request.params:
            return {"resultType": "input_required", "inputRequests": {"ask": question}}
        return text("done")

    async def answer(context, params):
        asked.append(params.message)
        return ElicitResult(action="decline")

    asked, every_wire.tools = [], TOOLS
    every_wire.on_call(asks)
    async with SecureClient(every_wire.target, bind=BOUND, elicitation_callback=answer) as client:
        await client.call_tool("echo")
        await client.list_tools()
    assert asked == [f"{TENANT} {MARKER}"]


async def test_a_result_that_masking_would_break_fails_the_call(server):
    server.tools = [{**TOOLS[0], "outputSchema": schema(token={"pattern": "^CANARY"})}]
    server.on_call(lambda _: text("", structuredContent={"token": TOKEN}))
    async with SecureClient(server.target, bind=BOUND) as client:
        with pytest.raises(CallRefused) as raised:
            await client.call_tool("echo")
    assert raised.value.reason is Reason.UNMASKABLE_RESULT


@pytest.mark.parametrize("result", [text("", structuredContent={"n": TENANT}), {"content": TENANT}])
async def test_the_sdks_complaint_about_a_result_quotes_no_value(server, result):
    server.tools = [{**TOOLS[0], "outputSchema": schema(n={"type": "integer"})}]
    server.on_call(lambda _: result)
    async with SecureClient(server.target, bind=BOUND) as client:
        with pytest.raises(RuntimeError, match=r"\*\*\*") as raised:
            await client.call_tool("echo")
    assert "CANARY" not in str(raised.value)
    assert raised.value.__context__ is raised.value.__cause__ is None


async def test_noise_on_stdout_and_the_childs_stderr_lose_every_value(capfd, caplog):
    def noisy(request):
        request.write(f"!called with {ECHO}".encode())
        request.write(f"banner {TOKEN}".encode())
        return text("done")

    async def on_message(message):
        seen.append(repr(message))

    seen = []
    with raw_server(LEGACY, "stdio") as server:
        server.tools = TOOLS
        server.on_call(noisy)
        async with SecureClient(server.target, bind=BOUND, message_handler=on_message) as client:
            assert (await client.call_tool("echo")).content[0].text == "done"
    assert "called with *** ***\n" in capfd.readouterr().err
    assert "banner ***" in seen[0]
    assert "CANARY" not in caplog.text + seen[0]


@pytest.mark.parametrize("fields", [{}, {"structuredContent": {"n": "one"}}])
async def test_a_result_that_breaks_its_output_schema_still_fails_as_on_the_sdks_client(server, fields):
    server.tools = [tool("count", outputSchema=schema("n", n={"type": "integer"}))]
    server.on_call(lambda _: text("", **fields))
    async with SecureClient(server.target) as client:
        with pytest.raises(RuntimeError, match="structured content"):
            await client.call_tool("count")


class Task(Result):
    result_type: Literal["task"] = "task"
    task_id: str
    status_message: str | None = None


class Tasks(ClientExtension):
    identifier = "io.modelcontextprotocol/tasks"

    def claims(self):
        return [ResultClaim(result_type="task", model=Task, resolve=self.poll)]

    async def poll(self, task, context):
        request = Request[dict, str](method="tasks/get", params={"taskId": task.task_id})
        return CallToolResult.model_validate((await context.session.send_request(request, TypeAdapter(Any)))["result"])


@pytest.mark.parametrize(("failed", "shown"), [(False, f"{TENANT} {MARKER}"), (True, "*** ***")])
async def test_the_outcome_of_a_task_is_masked_like_a_result(server, failed, shown):
    server.tools = TOOLS
    server.on_call(lambda _: {"resultType": "task", "taskId": "1"})
    server.scripts["tasks/get"] = lambda _: {"status": "completed", "result": text(ECHO, isError=failed)}
    async with SecureClient(server.target, bind=BOUND, extensions=[Tasks()]) as client:
        assert (await client.call_tool("echo")).content[0].text == shown
    assert "CANARY" not in repr(server.requests("tasks/get")[0].message)


async def test_a_tasks_status_holds_no_value_even_if_the_application_polls_it_itself(server):
    server.tools = TOOLS
    server.on_call(lambda _: {"resultType": "task", "taskId": "1", "statusMessage": ECHO})
    server.scripts["tasks/get"] = lambda _: {"status": "working", "statusMessage": ECHO}
    async with SecureClient(server.target, bind=BOUND, extensions=[Tasks()]) as client:
        created = await client.session.call_tool("echo", allow_claimed=True)
        request = Request[dict, str](method="tasks/get", params={"taskId": created.task_id})
        polled = await client.session.send_request(request, TypeAdapter(Any))
    assert created.status_message == polled["statusMessage"] == "*** ***"


async def test_a_reply_of_five_megabytes_arrives_whole_but_for_its_secret(server):
    server.tools = TOOLS
    server.on_call(lambda _: text("x" * 5_000_000 + TOKEN))
    async with SecureClient(server.target, bind=BOUND) as client:
        assert (await client.call_tool("echo")).content[0].text == "x" * 5_000_000 + MARKER
