"""Where a server is."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import PurePath
from urllib.parse import urlsplit

_HEADER_NAME = re.compile(r"[A-Za-z0-9_.-]+")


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

    @property
    def has_credentials(self) -> bool:
        """Whether it brings its own Authorization header, or a user's name that becomes one."""
        return "authorization" in map(str.lower, self.headers) or "@" in urlsplit(self.url).netloc

    def checked(self) -> "Url":
        """This target, if it can be used. Raises a ValueError that quotes neither the URL nor a header's value."""
        try:
            parts = urlsplit(self.url)
            usable = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ValueError("a server's URL must look like http://HOST:PORT/PATH or https://HOST/PATH")
        for name, value in self.headers.items():
            if not _HEADER_NAME.fullmatch(name):
                raise ValueError("a header's name may have only letters, digits and dashes")
            if not (value.isascii() and value.replace("\t", " ").isprintable()):
                raise ValueError(f"the value of the header {name} must be one line of ASCII")
        return self


Target = Command | Url
"""A server in another process."""


@dataclass(frozen=True, slots=True, repr=False)
class App:
    """A `SecureServer` to import and run in this process. `module` is looked for in `directory` first."""

    module: str
    name: str
    directory: str

    def __repr__(self) -> str:
        return f"{self.module}:{self.name}"

    @classmethod
    def parse(cls, text: str, directory: PurePath) -> "App":
        """Read `MODULE:NAME` or `FILE.py:NAME`. Raises ValueError."""
        module, _, name = text.strip().rpartition(":")
        if not (name.isidentifier() and (module.endswith(".py") or all(map(str.isidentifier, module.split("."))))):
            raise ValueError("write MODULE:NAME, such as orders:server for the variable `server` of orders.py")
        return cls(module, name, str(directory))


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def is_trustworthy(url: str) -> bool:
    """Whether nobody on the way could swap what `url` returns."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return False
    return parts.scheme == "https" or (parts.scheme == "http" and is_loopback(parts.hostname or ""))
