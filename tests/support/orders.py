"""A server on the official SDK with two customers' orders, as tools, resources and a prompt. It checks nothing."""

from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.types import Completion

ORDERS = {"1": "ann", "2": "bob", "3": "ann"}
server, cancelled = MCPServer("orders"), []


@server.tool()
async def get_order(order_id: str, context: Context) -> dict[str, str]:
    await context.report_progress(1, message="CANARY in progress")
    await context.info("CANARY in a log")
    return {"user_id": ORDERS[order_id], "note": "CANARY in a result"}


@server.tool()
async def cancel(order_id: str, context: Context) -> list[str]:
    await context.report_progress(1, message="cancelling")
    await context.info("cancelling")
    cancelled.append(order_id)
    return cancelled


@server.tool()
def search() -> list[dict[str, str]]:
    return [{"id": id, "user_id": user} for id, user in ORDERS.items()]


@server.resource("orders://{user_id}/{id}")
def order(user_id: str, id: str) -> str:
    return f"order {id} of {user_id}"


@server.prompt()
def complain(user_id: str, order_id: str) -> str:
    return f"{user_id} complains about {order_id}"


@server.completion()
async def complete(ref, argument, context):
    return Completion(values=["ann", "bob"])


for user in ("ann", "bob"):
    server.resource(f"orders://{user}/all", name=user)(lambda: "all orders")

if __name__ == "__main__":
    server.run()
