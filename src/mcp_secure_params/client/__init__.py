"""The host's side of the extension, on the official SDK."""

from mcp_secure_params.client.errors import CallRefused
from mcp_secure_params.client.secure_client import SecureClient

__all__ = ["CallRefused", "SecureClient"]
