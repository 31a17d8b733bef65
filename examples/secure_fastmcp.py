"""A FastMCP server with a mounted secure tool and a response cache, which keeps each tenant's results apart.

python examples/secure_fastmcp.py
"""

from fastmcp.server.middleware.caching import ResponseCachingMiddleware

from mcp_secure_params import Secure
from mcp_secure_params.integrations.fastmcp import SecureFastMCP

TOTALS = {"acme": {"anvil": 15}, "globex": {"anvil": 99}}

orders = SecureFastMCP("orders")


@orders.tool
def total(item: str, tenant: Secure[str]) -> float:
    """Add up the orders for an item."""
    return TOTALS.get(tenant, {}).get(item, 0)


server = SecureFastMCP("shop", middleware=[ResponseCachingMiddleware()])
server.mount(orders)

if __name__ == "__main__":
    server.run()
