"""A plain FastMCP server with tasks, which knows nothing of secure parameters.

`export` is for our own tests. The official conformance suite fixes the names of the other tools.

python task_server.py [PORT]
"""

import sys

import anyio
import fastmcp
from fastmcp import Context, FastMCP
from fastmcp.exceptions import ToolError
from fastmcp.utilities.tasks import TaskConfig
from fastmcp_tasks import TasksExtension
from mcp import MCPError
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult

fastmcp.settings.check_for_updates = "off"
server = FastMCP("tasks")
server.add_extension(TasksExtension(url="memory://"))
Asking = str | InputRequiredResult


def ask(*messages):
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}}
    forms = [ElicitRequestFormParams(message=message, requested_schema=schema) for message in messages]
    return InputRequiredResult(input_requests={f"q{i}": ElicitRequest(params=form) for i, form in enumerate(forms)})


@server.tool(task=True)
async def export(how: str, tenant: str, token: str, ctx: Context) -> Asking:
    if how == "crash":
        raise ValueError(f"{tenant} with {token}")
    if how == "protocol error":
        raise MCPError(-32001, f"{tenant} with {token}")
    if how == "wait":
        await ctx.report_progress(1, 2, f"{tenant} with {token}")
        await anyio.sleep_forever()
    if how == "ask" and not ctx.input_responses:
        return ask(f"Use {token}?")
    return f"{'worker' if ctx.is_background_task else 'request'}: {tenant[::-1]} with {token}"


@server.tool
def greet(name: str) -> str:
    return f"Hello, {name}!"


@server.tool(task=True)
async def slow_compute(seconds: float, label: str = "") -> str:
    await anyio.sleep(seconds)
    return f"Computed {label}"


@server.tool(task=TaskConfig(mode="required"))
async def failing_job() -> str:
    raise ToolError("It always fails")


@server.tool(task=True)
async def protocol_error_job() -> str:
    raise MCPError(-32603, "It always breaks")


@server.tool(task=True)
async def confirm_delete(ctx: Context, filename: str = "") -> Asking:
    return f"Deleted {filename}" if ctx.input_responses else ask("Delete?")


@server.tool(task=True)
async def multi_input(ctx: Context) -> Asking:
    return "Answered" if ctx.input_responses else ask("First?", "Second?")


if __name__ == "__main__":
    http = {"transport": "http", "host": "127.0.0.1", "port": int(sys.argv[1])} if sys.argv[1:] else {}
    server.run(show_banner=False, log_level="ERROR", **http)
