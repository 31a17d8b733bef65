"""A server whose secure tools run as tasks, mounted under `shop`. `dump` returns all that the queue has stored."""

import logging

import anyio
from fastmcp import Context
from fastmcp_tasks import TasksExtension
from mcp import MCPError
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import SecretStr

from mcp_secure_params import Secure
from mcp_secure_params.integrations.fastmcp import SecureFastMCP
from tests.server.fleet import YES_OR_NO, trace_everything

child = SecureFastMCP("child")
server = SecureFastMCP("parent")


@child.tool(task=True)
async def export(how: str, tenant: Secure[str], token: Secure[SecretStr], ctx: Context) -> str | InputRequiredResult:
    secret = token.get_secret_value()
    logging.getLogger("export").info("exporting %s with %s", tenant, secret)
    if how == "crash":
        raise ValueError(f"{tenant} with {secret}")
    if how == "protocol error":
        raise MCPError(-32001, f"{tenant} with {secret}")
    if how == "wait":
        await ctx.report_progress(1, 2, f"exporting {tenant} using {secret}")
        await anyio.sleep_forever()
    if how == "ask" and not ctx.input_responses:
        ask = ElicitRequestFormParams(message=f"Use {secret}?", requested_schema=YES_OR_NO)
        return InputRequiredResult(input_requests={"confirm": ElicitRequest(params=ask)})
    return f"{'worker' if ctx.is_background_task else 'request'}: {tenant[::-1]} with {secret}"


@server.tool
async def dump() -> str:
    async with server.docket.redis() as redis:
        readers = [redis.get, redis.hgetall, redis.xrange]
        stored = []
        for key in await redis.keys("*"):
            for read in readers:
                try:
                    stored.append((key, await read(key)))
                except Exception:  # the key holds another type
                    continue
    return repr(stored)


server.mount(child, namespace="shop")
server.add_extension(TasksExtension())

if __name__ == "__main__":
    trace_everything()
    server.run()
