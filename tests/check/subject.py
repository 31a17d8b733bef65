"""One set of tools on each kind of server that the conformance page reports on. `plain` is for the proxy.

python tests/check/subject.py sdk|fastmcp|plain [PORT]
"""

import sys
from typing import Annotated

from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import Field, SecretStr

from mcp_secure_params import Secure, SecureServer

KIND, *PORT = sys.argv[1:] if __name__ == "__main__" else ["sdk"]  # `serve` imports it
Tenant, Token = Annotated[str, Field(json_schema_extra={"x-mcp-header": "Tenant"})], SecretStr
if KIND != "plain":
    Tenant, Token = Secure[Tenant], Secure[Token]

if KIND == "fastmcp":
    from fastmcp import Context
    from fastmcp_tasks import TasksExtension

    from mcp_secure_params.integrations.fastmcp import SecureFastMCP

    server = SecureFastMCP("subject")
    server.add_extension(TasksExtension())

    @server.tool(task=True)
    async def export(table: str, tenant: Secure[str], token: Token) -> str:
        return f"exported {table} of {tenant} with {token.get_secret_value()}"

else:
    from mcp.server.mcpserver import Context, MCPServer

    server = (MCPServer if KIND == "plain" else SecureServer)("subject")


@server.tool()
async def archive(table: str, tenant: Tenant, token: Token, ctx: Context) -> str | InputRequiredResult:
    if ctx.request_context.protocol_version >= "2026" and not ctx.input_responses:
        form = ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
        return InputRequiredResult(input_requests={"sure": ElicitRequest(params=form)}, request_state="asked")
    return f"archived {table} of {tenant}"


if __name__ == "__main__":
    if PORT:
        server.run("streamable-http", host="127.0.0.1", port=int(PORT[0]))
    else:
        server.run()
