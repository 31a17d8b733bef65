"""What an `MCPServer` tool can do, a secure tool can too."""

from __future__ import annotations

import gc
import logging
import socket
import threading
from contextlib import asynccontextmanager
from typing import Annotated

import anyio
import pytest
import uvicorn
from fastapi import FastAPI
from mcp import MCPError
from mcp.client.sse import sse_client
from mcp.server import MethodMiddleware
from mcp.server.mcpserver import Context, Elicit, Resolve
from mcp.server.request_state import RequestStateSecurity
from mcp_types import ElicitResult
from pydantic import BaseModel, SecretStr

from mcp_secure_params import CallRefused, Secure, SecureClient, SecureServer
from mcp_secure_params.server.function import AdmittedCall
from tests.server.fleet import build
from tests.support.wire import connect

MODES = ["auto", "legacy"]
MARKER = "MARKER-5d1e-value"


class Answer(BaseModel):
    ok: bool


def database(tenant: Secure[str]) -> str:
    return f"db-{tenant}"


async def confirm(table: str, tenant: str, name: Annotated[str, Resolve(database)]) -> Elicit[Answer]:
    return Elicit(f"Drop {table} of {tenant} in {name}?", Answer)


def drop(
    table: str,
    tenant: Secure[str],
    answer: Annotated[Answer, Resolve(confirm)],
    again: Annotated[Answer, Resolve(confirm)],
    ctx: Context,
) -> str:
    return f"{ctx.mcp_server.name}: {tenant} {answer.ok} {again.ok}"


def whose(tenant: Secure[str], region: Secure[str] = "eu", token: Secure[SecretStr | None] = None) -> str:
    return f"of {tenant}"


def server_of(*tools, **options):
    return SecureServer("test", tools=tools, log_level=None, **options)


@asynccontextmanager
async def serving(app):
    server = uvicorn.Server(uvicorn.Config(app, log_config=None))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(server.serve, [listener])
            try:
                yield f"http://127.0.0.1:{listener.getsockname()[1]}"
            finally:
                server.should_exit = True


async def raw_call(url, *arguments, **params):
    def call():
        with connect(url) as wire:
            return wire.call(*arguments, **params)

    return await anyio.to_thread.run_sync(call)


@pytest.mark.parametrize("mode", MODES)
async def test_resolvers_take_secure_values_by_name_and_ask_once(mode):
    asked = []

    async def answer(context, params):
        asked.append(params.message)
        return ElicitResult(action="accept", content={"ok": True})

    async with SecureClient(server_of(drop), mode=mode, bind={"tenant": "a"}, elicitation_callback=answer) as client:
        assert (await client.call_tool("drop", {"table": "t"})).content[0].text == "test: a True True"
    assert asked == ["Drop t of a in db-a?"]


async def test_the_applications_middleware_works_and_sees_no_value():
    seen = []

    class Typed(MethodMiddleware):
        async def on_list_tools(self, ctx, params, call_next):
            return await call_next(ctx, params)

    async def record(ctx, call_next):
        seen.append(repr(ctx))
        return await call_next(ctx)

    async with SecureClient(server_of(whose, middleware=[Typed(), record]), bind={"tenant": MARKER}) as client:
        assert (await client.call_tool("whose")).content[0].text == f"of {MARKER}"
    assert "tools/call" in "".join(seen) and MARKER not in "".join(seen)


async def test_middleware_that_redirects_a_call_cannot_take_its_values_to_another_tool():
    def other(tenant: Secure[str]) -> str:
        return f"other {tenant}"

    async def redirect(ctx, call_next):
        if ctx.method == "tools/call":
            ctx.params = {**ctx.params, "name": "other"}
        return await call_next(ctx)

    async with SecureClient(server_of(whose, other, middleware=[redirect]), bind={"tenant": "a"}) as client:
        assert "takes values from the application" in (await client.call_tool("whose")).content[0].text


async def test_authorize_gets_the_tool_the_parsed_values_with_their_defaults_and_the_context():
    calls = []

    async def authorize(tool, values, ctx):
        calls.append((tool, values, ctx.method, "secureArguments" in ctx.params))
        return True

    async with SecureClient(server_of(whose, authorize=authorize), bind={"tenant": "a", "token": "t"}) as client:
        await client.call_tool("whose")
    assert calls == [("whose", {"tenant": "a", "region": "eu", "token": SecretStr("t")}, "tools/call", False)]


@pytest.mark.parametrize("verdict", [False, None, "no", 1])
async def test_only_true_authorizes(verdict):
    async with SecureClient(server_of(whose, authorize=lambda *_: verdict), bind={"tenant": "a"}) as client:
        with pytest.raises(CallRefused, match="may not call"):
            await client.call_tool("whose")


async def test_a_crash_in_authorize_refuses_the_call_and_shows_no_value(caplog):
    server = server_of(whose, authorize=lambda tool, values, ctx: {}[values["tenant"]])
    async with SecureClient(server, bind={"tenant": MARKER}) as client:
        with pytest.raises(MCPError, match="Internal server error") as raised:
            await client.call_tool("whose")
    error = raised.value
    while error:
        assert MARKER not in repr(error)
        error = error.__cause__ or error.__context__
    assert "KeyError: '***'" in caplog.text and MARKER not in caplog.text


async def test_nothing_is_kept_of_a_tenant_after_its_call():
    async with SecureClient(server_of(whose)) as client:
        for number in range(50):
            with client.bound({"tenant": f"tenant-{number}", "token": f"token-{number}"}):
                await client.call_tool("whose")
        gc.collect()
        # An idle worker thread holds the context of its last job.
        assert sum(type(each) is AdmittedCall for each in gc.get_objects()) <= threading.active_count()


async def test_mounted_in_fastapi_a_refusal_still_has_status_400():
    server = server_of(whose)
    mounted = server.streamable_http_app()
    app = FastAPI(lifespan=lambda _: server.session_manager.run())
    app.mount("/tools", mounted)

    @app.middleware("http")
    async def passing(request, call_next):
        return await call_next(request)

    async with serving(app) as origin:
        assert (await raw_call(f"{origin}/tools/mcp", "whose", {}, {"tenant": "a"})).text == "of a"
        assert (await raw_call(f"{origin}/tools/mcp", "whose", {}, {})).status == 400


async def test_the_sse_transport_works_and_logs_no_value(caplog):
    caplog.set_level(logging.DEBUG)
    async with (
        serving(server_of(whose).sse_app()) as origin,
        SecureClient(sse_client(f"{origin}/sse"), mode="legacy", bind={"tenant": MARKER}) as client,
    ):
        assert (await client.call_tool("whose")).content[0].text == f"of {MARKER}"
    assert "Validated client message: <tools/call" in caplog.text and MARKER not in caplog.text


@pytest.mark.parametrize("shared", ["nothing", "our key", "the SDK's keys"])
async def test_an_input_round_continues_on_another_replica_only_if_they_share_a_key(shared, monkeypatch):
    monkeypatch.delenv("MCP_SECURE_PARAMS_KEY", raising=False)
    if shared == "our key":
        monkeypatch.setenv("MCP_SECURE_PARAMS_KEY", "k" * 32)
    options = {"request_state_security": RequestStateSecurity(keys=["k" * 32])} if shared == "the SDK's keys" else {}
    values = {"tenant_id": "a", "token": "hunter2-hunter2"}
    async with (
        serving(build("sdk", **options).streamable_http_app()) as first,
        serving(build("sdk", **options).streamable_http_app()) as second,
    ):
        state = (await raw_call(f"{first}/mcp", "delete", {}, values)).result["requestState"]
        retry = {"requestState": state, "inputResponses": {"confirm": {"action": "decline"}}}
        same = await raw_call(f"{second}/mcp", "delete", {}, values, **retry)
        other = await raw_call(f"{second}/mcp", "delete", {}, values | {"tenant_id": "b"}, **retry)
    assert same.error["code"] == -32602 if shared == "nothing" else same.text == "decline a"
    assert other.error["code"] == -32602
