"""A multi-tenant server on PostgreSQL. The model writes any SQL; the application decides whose rows it sees.

Run it as: DATABASE_URL=postgresql://orders_mcp@127.0.0.1/shop python server.py [PORT]
"""

import json
import os
import sys
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager

import psycopg
from mcp.server.mcpserver.exceptions import ToolError
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from mcp_secure_params import Secure, SecureServer

# More would only crowd the model's context.
MAX_ROWS = 200


async def forget(connection: psycopg.AsyncConnection) -> None:
    """Prepared statements and advisory locks survive a rollback, and the next caller may be another tenant."""
    await connection.execute("discard all")


pool = AsyncConnectionPool(
    os.environ["DATABASE_URL"], kwargs={"autocommit": True, "prepare_threshold": None}, reset=forget, open=False
)


@asynccontextmanager
async def lifespan(server: SecureServer) -> AsyncIterator[None]:
    async with pool:
        yield


server = SecureServer("orders", lifespan=lifespan)


@asynccontextmanager
async def transaction_of(tenant: str, *, keep: bool) -> AsyncIterator[psycopg.AsyncConnection]:
    try:
        async with pool.connection() as connection, connection.transaction(force_rollback=not keep):
            await connection.execute("select tenancy.enter(%s)", [tenant])
            yield connection
    except psycopg.Error as error:
        raise ToolError(error.diag.message_primary or "The statement returned no result; send one query") from None


@server.tool()
async def query(sql: str, tenant_id: Secure[str]) -> str:
    """Run one read-only PostgreSQL statement. The table is orders(item text, total integer)."""
    rows = []
    async with transaction_of(tenant_id, keep=False) as connection:
        await connection.execute("set transaction read only")
        # `stream` uses the extended protocol, in which PostgreSQL takes exactly one statement. `execute` would take
        # "commit; select tenancy.enter('globex'); ...", which starts a transaction for another tenant.
        async with aclosing(connection.cursor(row_factory=dict_row).stream(sql)) as stream:
            async for row in stream:
                if len(rows) == MAX_ROWS:
                    raise ToolError(f"The result is past the limit of {MAX_ROWS} rows; add a LIMIT")
                rows.append(row)
    return json.dumps(rows, default=str)


@server.tool()
async def add_order(item: str, total: int, tenant_id: Secure[str]) -> str:
    """Record an order."""
    async with transaction_of(tenant_id, keep=True) as connection:
        await connection.execute("insert into public.orders (item, total) values (%s, %s)", [item, total])
    return "Recorded."


if __name__ == "__main__":
    server.run("streamable-http", port=int(sys.argv[1]) if len(sys.argv) > 1 else 9000)
