"""What a proxy is asked to do, whether by flags or by a file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from mcp_secure_params.config.auth import AuthSettings
from mcp_secure_params.core.admission import OnCollision
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.limits import DEFAULT_LIMITS, Limits
from mcp_secure_params.transport.targets import App, Target

# Features that can name another tenant and that no rule covers. "all" opens these, and unknown methods too.
SIDE_DOORS = ("resources", "prompts", "completions")


@dataclass(frozen=True, slots=True)
class Text:
    """Bound text. It takes its type from the parameter's schema."""

    text: str = field(repr=False)
    secret: bool = False
    variables: tuple[str, ...] = ()
    """The environment variables that it came from, which no child may inherit if it is secret."""


@dataclass(frozen=True, slots=True)
class File:
    """Bound text that follows a file."""

    path: Path
    secret: bool = True


@dataclass(frozen=True, slots=True)
class Claim:
    """A claim of the caller's verified token, by the keys that lead to it."""

    path: tuple[str, ...]
    secret: bool = False


Source = Text | File | Claim


@dataclass(frozen=True, slots=True)
class Exposure:
    """A parameter that the host supplies."""

    required: bool = True
    secret: bool = False
    in_claim: tuple[str, ...] | None = None


@dataclass(frozen=True, slots=True)
class Rules:
    bind: Mapping[str, Source] = field(default_factory=dict)
    expose: Mapping[str, Exposure] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ServerSettings:
    name: str
    target: Target | App
    rules: Rules = Rules()
    tools: Mapping[str, Rules] = field(default_factory=dict)
    """Rules for single tools. For a parameter that both name, they replace the server's."""
    hide: frozenset[str] = frozenset()
    allow: frozenset[str] = frozenset()
    on_collision: OnCollision = "reject"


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
    auth: AuthSettings | None = None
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
