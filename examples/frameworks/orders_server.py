"""The server that these examples share. They run it in their own process; a URL or a command works the same way."""

from mcp_secure_params import Secure, SecureServer

server = SecureServer("orders", log_level="WARNING")


@server.tool()
def orders(item: str, tenant: Secure[str]) -> str:
    """Look up the orders for an item."""
    return f"3 orders of {item} at {tenant}"
