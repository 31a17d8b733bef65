"""Two databases, and two servers for them that differ in one annotation.

python -m mcp_secure_params.cli.demo.servers ordinary|secure DIRECTORY
"""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver.exceptions import ToolError

from mcp_secure_params.server import Secure, SecureServer


def run_query(directory: Path, instance: str, query: str) -> str:
    """Like a service account, this can read every instance."""
    databases = {path.stem: path for path in directory.glob("*.db")}
    try:
        with closing(sqlite3.connect(f"{databases[instance].as_uri()}?mode=ro", uri=True)) as connection:
            return "\n".join(", ".join(map(str, row)) for row in connection.execute(query))
    except sqlite3.Error as error:
        raise ToolError(str(error)) from None


def ordinary(directory: Path) -> MCPServer:
    server = MCPServer("ordinary", log_level="CRITICAL")

    @server.tool()
    def execute_sql(query: str, instance: str) -> str:
        return run_query(directory, instance, query)

    return server


def secure(directory: Path) -> MCPServer:
    server: MCPServer = SecureServer("secure", log_level="CRITICAL")

    @server.tool()
    def execute_sql(query: str, instance: Secure[str]) -> str:
        return run_query(directory, instance, query)

    return server


if __name__ == "__main__":
    {"ordinary": ordinary, "secure": secure}[sys.argv[1]](Path(sys.argv[2]).resolve()).run()
