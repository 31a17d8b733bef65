"""`SecureFastMCP`: a FastMCP server whose tools may have `Secure[T]` parameters."""

from mcp_secure_params.integrations import needs_extra

with needs_extra("fastmcp"):
    from mcp_secure_params.integrations.fastmcp.server import SecureFastMCP

__all__ = ["SecureFastMCP"]
