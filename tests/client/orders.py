"""A shop that knows nothing of us, and the policy that keeps each user to their own orders."""

import json

import anyio
from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

OWNED = {"order_id": {"owned": {"tool": "get_order", "at": "user_id", "is": "${value:user_id}"}}}
POLICY = {"expose": ["user_id"], "confine": OWNED}


def ordinary_shop():
    """The server, and what it has cancelled. Order N is that of user N % 100."""
    server, cancelled = MCPServer("shop", log_level=None), []

    @server.tool()
    async def whoami(user_id: str) -> str:
        return user_id

    @server.tool()
    async def get_order(order_id: int) -> str:
        if order_id >= 1000:
            raise ToolError("No such order")
        await anyio.lowlevel.checkpoint()
        return json.dumps({"id": order_id, "user_id": f"u{order_id % 100}"})

    @server.tool()
    async def cancel(order_id: int | list[int]) -> str:
        cancelled.append(order_id)
        return "cancelled"

    @server.tool()
    async def export_all() -> str:
        return "everything"

    @server.resource("orders://{user}/latest")
    def latest(user: str) -> str:
        return f"the latest of {user}"

    @server.prompt()
    def apologise(user_id: str, order_id: str, tone: str = "kind") -> str:
        return f"Apologise to {user_id} for {order_id}"

    return server, cancelled
