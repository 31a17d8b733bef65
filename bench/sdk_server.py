"""A server whose tools do nothing, the worst case for a ratio: sdk_server.py sdk|fastmcp plain|secure [PORT]

`tenant` and `secret` have no `outputSchema`; `typed_tenant` and `typed_secret` have one.
"""

import sys

from pydantic import SecretStr

from mcp_secure_params import Secure


def serve(framework, kind, port=None):
    secure = kind == "secure"
    if framework == "sdk":
        from mcp.server import MCPServer

        from mcp_secure_params import SecureServer

        server = (SecureServer if secure else MCPServer)("bench", log_level="WARNING")
        untyped = {"structured_output": False}
    else:
        from fastmcp import FastMCP

        from mcp_secure_params.integrations.fastmcp import SecureFastMCP

        server = (SecureFastMCP if secure else FastMCP)("bench")
        untyped = {"output_schema": None}
    Text, Secret = (Secure[str], Secure[SecretStr]) if secure else (str, SecretStr)

    for prefix, options in {"": untyped, "typed_": {}}.items():

        @server.tool(name=f"{prefix}tenant", **options)
        async def tenant(query: str, tenant: Text) -> str:
            return f"{query} on {tenant}"

        @server.tool(name=f"{prefix}secret", **options)
        async def secret(query: str, tenant: Text, token: Secret) -> str:
            return f"{query} on {tenant}"

    if port:
        server.run("streamable-http", port=int(port))
    else:
        server.run()


if __name__ == "__main__":
    serve(*sys.argv[1:])
