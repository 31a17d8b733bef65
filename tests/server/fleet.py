"""The server that the raw-wire tests call, on either framework.

python -m tests.server.fleet sdk|fastmcp [PORT]
"""

import contextlib
import logging
import sys
import warnings
from collections import Counter
from typing import Annotated
from uuid import UUID

import uvicorn
from mcp import MCPError
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import BaseModel, Field, SecretStr
from starlette.applications import Starlette
from starlette.routing import Mount

from mcp_secure_params import Secure, SecureServer

YES_OR_NO = {"type": "object", "properties": {"ok": {"type": "boolean"}}}


class Region(BaseModel):
    code: str


class TenantScope(BaseModel):
    tenant: str
    region: Region
    password: SecretStr | None = None


class Filter(BaseModel):
    region: Region


class Fingerprint(BaseModel):
    digits: Annotated[str, Field(pattern="^[0-9a-zA-Z-]+$")]


def authorize(tool, values, ctx):
    return not str(values.get("tenant_id")).startswith("forbidden")


def build(framework, **options):
    if framework == "sdk":
        from mcp.server.mcpserver import Context
        from mcp.server.mcpserver.exceptions import ToolError

        server = SecureServer("fleet", authorize=authorize, log_level=None, **options)
    else:
        from fastmcp import Context
        from fastmcp.exceptions import ToolError

        from mcp_secure_params.integrations.fastmcp import SecureFastMCP

        server = SecureFastMCP("fleet", authorize=authorize, **options)
    runs = Counter()

    @server.tool()
    def ping() -> str:
        return "pong"

    @server.tool()
    def count(sql: str) -> int:
        """How many times `query` has run this statement."""
        return runs[sql]

    @server.tool()
    async def query(sql: str, tenant_id: Secure[str], limit: int = 10) -> str:
        """Run a statement.

        Args:
            sql: What to run.
            tenant_id: Whose database.
        """
        runs[sql] += 1
        return f"{sql} on {tenant_id}"

    @server.tool()
    def weather(city: str, units: Secure[str] = "metric") -> str:
        return f"{city} in {units}"

    @server.tool()
    def search(filter: Filter, scope: Secure[TenantScope]) -> str:
        password = scope.password and scope.password.get_secret_value()
        return f"{filter.region.code} {scope.tenant} {scope.region.code} {password}"

    @server.tool()
    def typed(shard: Secure[Annotated[int, Field(ge=1)]], account: Secure[UUID]) -> str:
        return f"{shard!r} {account!r}"

    @server.tool()
    def clash(
        config: Secure[str],
        schema: Secure[str],
        self: Secure[str],
        from_: Secure[Annotated[str, Field(alias="from")]],
        callbacks: str,
        x_y: Annotated[str, Field(alias="x-y")],
    ) -> str:
        return " ".join([config, schema, self, from_, callbacks, x_y])

    @server.tool()
    def routed(region: Secure[Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]]) -> str:
        return region

    @server.tool()
    async def leak(how: str, tenant_id: Secure[str], token: Secure[SecretStr], ctx: Context) -> str:
        text = f"tenant {tenant_id} token {token.get_secret_value()}"
        logging.getLogger("fleet").debug("about to leak %s", text)
        if how == "tool error":
            raise ToolError(text)
        if how == "protocol error":
            raise MCPError(-32001, text, {"detail": text})
        if how == "crash":
            try:
                raise KeyError(text)
            except KeyError as error:
                logging.getLogger("fleet").exception("lookup failed")
                raise ValueError(text) from error
        if how == "notifications":
            await ctx.report_progress(1, 2, text)
            with warnings.catch_warnings(action="ignore"):
                await ctx.info(text)
        return text

    @server.tool()
    def fingerprint(token: Secure[SecretStr]) -> Fingerprint:
        return Fingerprint(digits=token.get_secret_value())

    @server.tool()
    async def delete(tenant_id: Secure[str], token: Secure[SecretStr], ctx: Context) -> str | InputRequiredResult:
        question = f"Delete {tenant_id} with {token.get_secret_value()}?"
        if ctx.request_context.protocol_version < "2026":
            answer = await ctx.session.elicit_form(question, YES_OR_NO, ctx.request_id)
        elif not ctx.input_responses:
            ask = ElicitRequest(params=ElicitRequestFormParams(message=question, requested_schema=YES_OR_NO))
            return InputRequiredResult(input_requests={"confirm": ask}, request_state="asked")
        else:
            assert ctx.request_state == "asked"
            answer = ctx.input_responses["confirm"]
        return f"{answer.action} {tenant_id}"

    return server


def http_app(framework):
    """Each way of serving over HTTP, mounted under a path of its own."""
    variants = {
        "/discard": ({"on_collision": "discard"}, {}),
        "/stateless": ({}, {"stateless_http": True}),
        "/stateless-json": ({}, {"stateless_http": True, "json_response": True}),
        "": ({}, {}),
    }
    apps = {}
    for path, (options, http_options) in variants.items():
        server = build(framework, **options)
        apps[path] = (server.streamable_http_app if framework == "sdk" else server.http_app)(**http_options)

    @contextlib.asynccontextmanager
    async def lifespan(_):
        async with contextlib.AsyncExitStack() as stack:
            for app in apps.values():
                await stack.enter_async_context(app.router.lifespan_context(app))
            yield

    return Starlette(routes=[Mount(path, app) for path, app in apps.items()], lifespan=lifespan)


def trace_everything():
    """Every log record and every span goes to stderr."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

    logging.basicConfig(level=logging.DEBUG, format="%(levelname)s %(name)s %(message)s")
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=sys.stderr)))
    trace.set_tracer_provider(provider)


if __name__ == "__main__":
    framework, *port = sys.argv[1:]
    trace_everything()
    if port:
        uvicorn.run(http_app(framework), host="127.0.0.1", port=int(port[0]), log_config=None)
    else:
        build(framework).run()
