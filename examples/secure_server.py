"""One server for many tenants. The model chooses the item; the application chooses whose orders it may see.

python examples/secure_server.py
"""

import sqlite3

from mcp_secure_params import Secure, SecureServer

database = sqlite3.connect(":memory:")
database.executescript(
    """
    create table orders (tenant text, item text, total integer);
    insert into orders values ('acme', 'anvil', 10), ('acme', 'anvil', 5), ('globex', 'anvil', 99);
    """
)
server = SecureServer("orders")


@server.tool()
async def total(item: str, tenant: Secure[str]) -> float:
    """Add up the orders for an item.

    Args:
        item: What was ordered.
        tenant: Whose orders.
    """
    statement = "select total(total) from orders where item = ? and tenant = ?"
    return database.execute(statement, (item, tenant)).fetchone()[0]


if __name__ == "__main__":
    server.run()
