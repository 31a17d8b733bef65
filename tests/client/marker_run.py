"""Every kind of outcome of a call, with all that an application could print of it on stderr, logs and spans included.

It is a program because a tracer provider, once set, stays for the life of a process.
"""

import asyncio
import socket
import sys
import traceback

import uvicorn
from mcp import StdioServerParameters
from mcp.types import ElicitResult
from pydantic import SecretStr

from mcp_secure_params import SecureClient
from tests.client.raw_server import Failure, raw_server, schema, tool
from tests.server import fleet
from tests.support.wire import ERAS

VALUES = {"tenant_id": "CANARY-tenant", "token": SecretStr("CANARY-token")}
CALLS = {
    "success": ("query", {"sql": "1"}, {}),
    "secret in a result": ("leak", {"how": "result"}, {}),
    "notifications": ("leak", {"how": "notifications"}, {}),
    "input round": ("delete", {}, {}),
    "collision": ("query", {"sql": "1", "tenant_id": "b"}, {}),
    "bad argument": ("query", {"sql": "1", "limit": "abc"}, {}),
    "missing value": ("typed", {}, {"account": "CANARY-account"}),
    "invalid value": ("query", {"sql": "1"}, {"tenant_id": ["CANARY-list"]}),
    "value without JSON": ("query", {"sql": "1"}, {"tenant_id": b"CANARY-\xff"}),
    "value that the server refuses": ("typed", {}, {"shard": 1, "account": "CANARY-account"}),
    "unauthorized": ("query", {"sql": "1"}, {"tenant_id": "forbidden-CANARY"}),
    "unknown tool": ("nothing", {}, {}),
    "tool error": ("leak", {"how": "tool error"}, {}),
    "protocol error": ("leak", {"how": "protocol error"}, {}),
    "crash": ("leak", {"how": "crash"}, {}),
    "unmaskable": ("fingerprint", {}, {}),
}


def show(thing):
    # In a successful result a tenant id is data, and may be shown.
    text = repr(thing) if getattr(thing, "is_error", False) else repr(thing).replace("CANARY-tenant", "")
    print(text, file=sys.stderr)


async def on_event(*arguments):
    show(arguments[-1])
    return ElicitResult(action="accept", content={"ok": True})


async def on_log(params):
    print(repr(params), file=sys.stderr)


async def run(target, calls, **options):
    callbacks = {"elicitation_callback": on_event, "logging_callback": on_log, "log_level": "debug"}
    async with SecureClient(target, bind=VALUES, **callbacks, **options) as client:
        print(repr(client), repr(await client.list_tools()), file=sys.stderr)
        for label, (name, arguments, bindings) in calls.items():
            try:
                with client.bound(bindings):
                    result = await client.call_tool(name, arguments, progress_callback=on_event)
                show(result)
                print(label, "tool error" if result.is_error else "result", sep=": ")
            except Exception as error:
                print(label, "raised", sep=": ")
                while error:  # error reporters also follow a suppressed context
                    print(repr(error), vars(error), *traceback.format_exception(error), file=sys.stderr)
                    error = error.__cause__ or error.__context__


def careless(request):
    raise Failure(-32603, f"Cannot run {request.params['arguments']}")


async def main():
    stdio = StdioServerParameters(command=sys.executable, args=["-m", "tests.server.fleet", "sdk"])
    with socket.create_server(("127.0.0.1", 0)) as listener:
        http = uvicorn.Server(uvicorn.Config(fleet.http_app("sdk"), log_config=None))
        serving = asyncio.create_task(http.serve([listener]))
        for target in (fleet.build("sdk"), stdio, f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"):
            for mode in ("auto", "legacy"):
                await run(target, CALLS, mode=mode)
        http.should_exit = True
        await serving
    for era in ERAS:
        for transport in ("stdio", "http"):
            with raw_server(era, transport) as server:
                server.tools = [tool("pinned", schema(*VALUES))]
                server.on_call(careless)
                await run(server.target, {"careless server": ("pinned", {}, {})}, pin=list(VALUES))


if __name__ == "__main__":
    fleet.trace_everything()
    asyncio.run(main())
