"""Tools that run one SQLite statement on the file that BENCH_DATABASE names.

`serve` imports `server`. As a program, `sqlite_app.py secure|plain PORT` runs it on the SDK's own HTTP server.
"""

import os
import sqlite3
import sys
import threading

from mcp.server import MCPServer
from mcp.server.mcpserver import Context

from mcp_secure_params import Secure, SecureServer

STATEMENT = "select ? || ' on ' || name as answer from tenants where name = ?"


def build(secure):
    server = (SecureServer if secure else MCPServer)("bench", log_level="WARNING")
    Tenant = Secure[str] if secure else str
    local = threading.local()  # a connection serves only the thread that opened it

    def select(query, tenant):
        if not hasattr(local, "database"):
            local.database = sqlite3.connect(os.environ["BENCH_DATABASE"])
        return local.database.execute(STATEMENT, (query, tenant)).fetchone()[0]

    @server.tool()
    async def lookup(query: str, tenant: Tenant) -> str:
        return select(query, tenant)

    @server.tool()
    def lookup_in_thread(query: str, tenant: Tenant) -> str:
        return select(query, tenant)

    @server.tool()
    async def lookup_with_context(query: str, tenant: Tenant, ctx: Context) -> str:
        return select(query, tenant)

    return server


server = build(secure=True)

if __name__ == "__main__":
    build(sys.argv[1] == "secure").run("streamable-http", port=int(sys.argv[2]))
