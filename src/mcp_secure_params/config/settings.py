"""What a proxy is asked to do, whether by flags or by a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from mcp_secure_params.config.url_template import UrlTemplate
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.policy.policy import Policy
from mcp_secure_params.transport.targets import App, Target

if TYPE_CHECKING:  # a proxy that is run by flags has no auth, and starts faster without its reader
    from mcp_secure_params.config.auth import AuthSettings
AnyTarget = Target | App | UrlTemplate
"""Where a proxy's server may be."""


@dataclass(frozen=True, slots=True)
class ServerSettings:
    """One upstream server: where it is, and its rules."""

    name: str
    target: AnyTarget
    policy: Policy = field(default_factory=Policy)


@dataclass(frozen=True, slots=True)
class Address:
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> "Address":
        """Read `[HOST:]PORT`."""
        host, _, port = text.strip().rpartition(":")
        if not (port.isascii() and port.isdigit() and 0 < int(port) < 2**16) or "/" in host:
            raise SettingsError(f"cannot listen on {text!r}: write PORT or HOST:PORT, such as 127.0.0.1:8080")
        return cls(host.strip("[]") or "127.0.0.1", int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True, slots=True)
class Settings:
    servers: Mapping[str, ServerSettings]
    listen: Address | None = None
    auth: "AuthSettings | None" = None
    no_auth: bool = False
    """Whether to serve a non-loopback address to callers who are not authenticated."""
    allowed_hosts: frozenset[str] = frozenset()
    """`Host` names to accept, besides loopback, the listening address and the audience's host."""
    allowed_origins: frozenset[str] = frozenset()
    audit: Path | None = None
    metrics: bool = False
    tracing: bool = False
    workers: int = 1
    limits: Limits = DEFAULT_LIMITS
