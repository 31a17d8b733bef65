"""Secure Parameters (SEP-3221) for MCP."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["CallRefused", "Limits", "Reason", "Secure", "SecureClient", "SecureServer"]

# Importing the SDK takes over a second, and the proxy has no use for it.
_HOMES = {
    "CallRefused": "client",
    "Limits": "core.limits",
    "Reason": "core.errors",
    "Secure": "server",
    "SecureClient": "client",
    "SecureServer": "server",
}

if TYPE_CHECKING:
    from mcp_secure_params.client import CallRefused, SecureClient
    from mcp_secure_params.core.errors import Reason
    from mcp_secure_params.core.limits import Limits
    from mcp_secure_params.server import Secure, SecureServer
else:
    # Hidden from type checkers, which would otherwise accept any misspelt name.
    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
