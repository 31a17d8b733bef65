"""A SecureServer for many tenants.

python -m tests.client.shop [PORT]
"""

import sys
from contextlib import contextmanager
from typing import Annotated

from mcp import MCPError, StdioServerParameters
from mcp.server.mcpserver import Image
from mcp.server.mcpserver.exceptions import ToolError
from pydantic import BaseModel, Field, SecretStr

from mcp_secure_params import Secure, SecureServer
from tests.support.processes import ROOT, free_port, listening

PNG = bytes.fromhex("89504e470d0a1a0a0000000d49484452")
COMMAND = [sys.executable, "-m", "tests.client.shop"]
STDIO = StdioServerParameters(command=COMMAND[0], args=COMMAND[1:], cwd=ROOT)

server = SecureServer("shop", log_level=None, authorize=lambda tool, values, _: values["tenant_id"] != "banned")


class Totals(BaseModel):
    orders: int


@server.tool()
async def orders(item: str, tenant_id: Secure[str], api_key: Secure[SecretStr]) -> str:
    """Look up the orders for an item."""
    return f"{item} of {tenant_id} with {api_key.get_secret_value()}"


@server.tool()
async def totals(tenant_id: Secure[str]) -> Totals:
    return Totals(orders=3)


@server.tool()
async def chart(tenant_id: Secure[str]) -> Image:
    return Image(data=PNG, format="png")


@server.tool()
async def fail(code: int, tenant_id: Secure[str]) -> str:
    """Fail with a JSON-RPC error or, for code 0, with a tool error."""
    message = f"out of stock at {tenant_id}"
    raise MCPError(code, message) if code else ToolError(message)


@server.tool()
async def clash(
    config: str,
    callbacks: str,
    run_manager: str,
    ctx: str,
    self: str,
    from_: Annotated[str, Field(alias="from")],
    x_y: Annotated[str, Field(alias="x-y")],
    tenant_id: Secure[str],
) -> str:
    return " ".join([config, callbacks, run_manager, ctx, self, from_, x_y])


@contextmanager
def shop_url():
    port = free_port()
    with listening([*COMMAND, port], port, cwd=ROOT):
        yield f"http://127.0.0.1:{port}/mcp"


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1])) if sys.argv[1:] else server.run()
