"""Opens a connection to an origin: with TLS if it is https, and through the proxy that the environment names."""

import asyncio
import base64
import functools
import os
import socket
import ssl
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from typing import TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from mcp_secure_params.transport.targets import is_loopback

P = TypeVar("P", bound=asyncio.Protocol)

# A proxy's answer to CONNECT is a few lines.
MAX_TUNNEL_REPLY_BYTES = 16 * 1024


@dataclass(frozen=True, slots=True)
class Origin:
    """A scheme, a host and a port, and the proxy that leads there, if any."""

    secure: bool
    host: str
    port: int
    proxy: SplitResult | None = field(repr=False)

    @classmethod
    def of(cls, url: SplitResult) -> "Origin":
        host, secure = url.hostname or "", url.scheme == "https"
        port = url.port or (443 if secure else 80)
        proxy = None if is_loopback(host) else _proxy_for(url.scheme, host, port)
        return cls(secure, host.encode("idna").decode(), port, proxy)

    @property
    def authority(self) -> str:
        """The value of the Host header."""
        return self._address.removesuffix(":443" if self.secure else ":80")

    @property
    def _address(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    async def connect(self, protocol: Callable[[], P]) -> P:
        loop, tls = asyncio.get_running_loop(), _tls() if self.secure else None
        if self.proxy is None:
            return (await loop.create_connection(protocol, self.host, self.port, ssl=tls))[1]
        if self.proxy.scheme != "http":
            raise ConnectionError("the proxy that the environment names must be an http:// one")
        address = self.proxy.hostname or "", self.proxy.port or 80
        if tls is None:
            return (await loop.create_connection(protocol, *address))[1]
        reader, writer = await asyncio.open_connection(*address, limit=MAX_TUNNEL_REPLY_BYTES)
        try:
            headers = {"host": self._address, **basic_credentials("proxy-authorization", self.proxy)}
            lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
            writer.write(f"CONNECT {self._address} HTTP/1.1\r\n{lines}\r\n".encode())
            if (status := (await reader.readuntil(b"\r\n\r\n"))[9:12]) != b"200":
                raise ConnectionError(f"the proxy that the environment names answered HTTP {int(status)}")
            tunnel = writer.get_extra_info("socket").dup()
        finally:
            writer.transport.abort()
        return (await loop.create_connection(protocol, sock=tunnel, ssl=tls, server_hostname=self.host))[1]


def basic_credentials(header: str, url: SplitResult) -> dict[str, str]:
    """The header for the user and the password in `url`, if it has any."""
    if url.username is None:
        return {}
    pair = f"{unquote(url.username)}:{unquote(url.password or '')}"
    return {header: f"Basic {base64.b64encode(pair.encode()).decode()}"}


def describe(error: BaseException) -> str:
    """Why a connection failed, in a few words."""
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({getattr(error, 'verify_message', None) or error})"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason})"
    if isinstance(error, socket.gaierror):
        return error.strerror or "its name is not known"
    if isinstance(error, OSError) and error.errno:
        return os.strerror(error.errno)
    if isinstance(error, TimeoutError):
        return "the connection timed out"
    return (isinstance(error, OSError) and str(error)) or "the connection was closed"


def _proxy_for(scheme: str, host: str, port: int) -> SplitResult | None:
    from urllib.request import getproxies, proxy_bypass  # slow to import, and loopback never needs it

    proxies = getproxies()
    if not (proxy := proxies.get(scheme) or proxies.get("all")):
        return None
    if "no" in proxies:
        exempt = any(_exempts(entry.strip().lower(), scheme, host, port) for entry in proxies["no"].split(","))
    else:
        exempt = bool(proxy_bypass(host))  # macOS and Windows have a list of their own
    return None if exempt else urlsplit(proxy if "://" in proxy else f"http://{proxy}")


def _exempts(entry: str, scheme: str, host: str, port: int) -> bool:
    """Whether one entry of NO_PROXY covers an origin. The forms are those of httpx2, which the SDK uses."""
    if entry == "*":
        return True
    only_scheme, has_scheme, entry = entry.rpartition("://")
    if has_scheme and only_scheme not in (scheme, "all"):
        return False
    with suppress(ValueError):  # an address or a network
        return ip_address(host) in ip_network(entry, strict=False)
    try:
        parts = urlsplit(f"//{entry}")
        name, only_port = parts.hostname or "", parts.port
    except ValueError:
        return False
    if only_port not in (None, port) or (parts.path and not has_scheme):
        return False
    if has_scheme and name in ("", "*"):
        return True
    if name.startswith((".", "*.")):
        return host.endswith(name.removeprefix("*"))
    with_subdomains = name.startswith("*") or not has_scheme
    name = name.removeprefix("*")
    return bool(name) and (host == name or (with_subdomains and host.endswith(f".{name}")))


@functools.cache
def _tls() -> ssl.SSLContext:
    import truststore

    context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if sys.platform in ("win32", "darwin"):
        return context  # it asks the system about each certificate
    # Elsewhere it reads the whole bundle into OpenSSL for each connection. Have it do so once, and keep what it filled.
    return context.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_hostname="localhost").context
