"""Where a server is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import PurePath
from urllib.parse import urlsplit


@dataclass(frozen=True, slots=True, repr=False)
class Command:
    """A server to start and speak to over stdio. It inherits our environment, less `withheld` and plus `env`."""

    argv: tuple[str, ...]
    env: Mapping[str, str] = field(default_factory=dict)
    cwd: str | None = None
    withheld: frozenset[str] = frozenset()

    def __repr__(self) -> str:
        # Arguments often hold a connection string or a token.
        return PurePath(self.argv[0]).name


@dataclass(frozen=True, slots=True, repr=False)
class Url:
    """A Streamable HTTP server, and the headers to send it."""

    url: str
    headers: Mapping[str, str] = field(default_factory=dict)

    def __repr__(self) -> str:
        # Without the user, the password and the query.
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


Target = Command | Url


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"
