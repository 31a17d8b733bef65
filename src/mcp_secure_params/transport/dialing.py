"""Opens a connection to an origin: with TLS if it is https, and through the proxy that the environment names."""

import asyncio
import base64
import functools
import os
import socket
import ssl
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar
from urllib.parse import SplitResult, unquote, urlsplit

from mcp_secure_params.transport.targets import is_loopback

P = TypeVar("P", bound=asyncio.Protocol)

# A proxy's answer to CONNECT is a few lines.
MAX_TUNNEL_REPLY_BYTES = 16 * 1024


@dataclass(frozen=True, slots=True)
class Origin:
    secure: bool
    host: str
    port: int
    proxy: SplitResult | None = field(repr=False)

    @classmethod
    def of(cls, url: SplitResult) -> "Origin":
        host, secure = url.hostname or "", url.scheme == "https"
        proxy = None if is_loopback(host) else _proxy_for(url.scheme, host)
        return cls(secure, host.encode("idna").decode(), url.port or (443 if secure else 80), proxy)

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


def _proxy_for(scheme: str, host: str) -> SplitResult | None:
    from urllib.request import getproxies, proxy_bypass  # slow to import, and loopback never needs it

    proxies = getproxies()
    proxy = proxies.get(scheme) or proxies.get("all")
    return urlsplit(proxy if "://" in proxy else f"http://{proxy}") if proxy and not proxy_bypass(host) else None


@functools.cache
def _tls() -> ssl.SSLContext:
    import truststore

    return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
