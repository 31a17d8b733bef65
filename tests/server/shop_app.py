"""The app that test_serve.py serves. Without `authorize` or a tracer, its plain tools take the short path."""

import asyncio
import logging
import os
import subprocess
import sys
import threading
from contextlib import asynccontextmanager
from contextvars import ContextVar

import anyio
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.mcpserver import Context
from pydantic import SecretStr

from mcp_secure_params import Secure, SecureServer
from mcp_secure_params.core.limits import Limits

print("printed by the import")
os.write(1, b"written by the import\n")
asyncio.run(asyncio.sleep(0))  # as a module does that prepares its database
logging.basicConfig(level=logging.DEBUG)
released, remembered = threading.Event(), ContextVar("remembered", default="nobody")


@asynccontextmanager
async def lifespan(server):
    print("the lifespan began")
    async with anyio.create_task_group():
        yield {"pool": "open"}
    print("the lifespan ended")


server = SecureServer("shop", lifespan=lifespan, log_level=None, limits=Limits(secure_arguments_bytes=1000))


@server.tool()
async def total(tenant: Secure[str], rate: float = 1) -> str:
    return f"{rate!r} for {tenant}"


@server.tool()
def noisy() -> str:
    print("printed by a tool")
    return subprocess.check_output([sys.executable, "-Ic", "import sys; print(repr(sys.stdin.read()))"], text=True)


@server.tool()
def block() -> bool:
    print("blocking")
    return released.wait(60)


@server.tool()
async def release() -> None:
    released.set()


@server.tool()
async def hang(label: str) -> None:
    try:
        print(f"hanging {label}")
        await anyio.sleep_forever()
    finally:
        print(f"cancelled {label}")


@server.tool()
async def await_cancelled() -> None:
    (task := asyncio.create_task(anyio.sleep_forever())).cancel()
    await task


@server.tool()
def leave() -> None:
    sys.exit(2)


@server.tool()
async def leave_with_context(ctx: Context) -> None:
    sys.exit(2)


@server.tool()
def crash(tenant: Secure[str], token: Secure[SecretStr]) -> str:
    logging.getLogger("shop").info("using %s of %s", token.get_secret_value(), tenant)
    raise KeyError(f"{token.get_secret_value()} of {tenant}")


@server.tool()
async def remember(tenant: Secure[str]) -> str:
    before = remembered.get()
    remembered.set(tenant)
    return before


@server.tool()
async def surroundings(ctx: Context) -> str:
    return f"{ctx.request_context.lifespan_context['pool']} {(ctx.headers or {}).get('x-probe')}"


@server.tool()
async def whoami(tenant: Secure[str]) -> str:
    token = get_access_token()
    return f"{token.subject} of {tenant} with {token.scopes} in {os.getpid()}"


@server.resource("shop://hours")
def hours() -> str:
    return "9 to 5"


@server.prompt()
def greeting() -> str:
    return "Hello"


def authorize(tool, values, ctx):
    return get_access_token().claims["org"] == values["tenant"]


guarded = SecureServer("guarded", authorize=authorize, tools=[whoami], log_level=None)
