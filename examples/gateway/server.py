"""An ordinary MCP server, which believes whatever tenant it is sent."""

from mcp.server import MCPServer

ORDERS = {"acme": {"anvil": 3}, "globex": {"anvil": 99}}

server = MCPServer("orders", log_level="WARNING")


@server.tool()
def orders(item: str, tenant: str) -> str:
    """Look up the orders for an item."""
    return f"{tenant} has {ORDERS.get(tenant, {}).get(item, 0)} orders of {item}"


server.run()
