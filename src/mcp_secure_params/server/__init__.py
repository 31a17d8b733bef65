"""`Secure[T]` and `SecureServer`, on the official SDK."""

from mcp_secure_params.server.marker import Secure
from mcp_secure_params.server.middleware import Authorize
from mcp_secure_params.server.server import SecureServer

__all__ = ["Authorize", "Secure", "SecureServer"]
