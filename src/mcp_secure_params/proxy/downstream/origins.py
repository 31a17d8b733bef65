"""Which web pages may call the proxy: the checks of `Host` and `Origin`, and the headers of CORS."""

import functools
import re
from collections.abc import Mapping
from ipaddress import ip_address
from urllib.parse import urlsplit

from mcp_secure_params.config.settings import Settings
from mcp_secure_params.core.names import quote
from mcp_secure_params.proxy.downstream.http import Rejection
from mcp_secure_params.transport.http_exchange import Headers
from mcp_secure_params.transport.targets import is_loopback

# Real traffic has a handful of each, so judging them again for every request would be waste.
KNOWN_HOSTS = 256
# How long a browser may reuse the answer to a preflight. Chromium keeps none for longer.
PREFLIGHT_SECONDS = 7200

_READABLE = "mcp-session-id, mcp-protocol-version, www-authenticate, retry-after"
_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]+")


class Origins:
    """Refuses a web page that reaches us by DNS rebinding, or from a site that is not ours."""

    def __init__(self, settings: Settings) -> None:
        assert settings.listen
        self._names = {_host_name(host) for host in settings.allowed_hosts} | {settings.listen.host.lower()}
        if settings.auth and settings.auth.resource:
            self._names.add(_host_name(urlsplit(settings.auth.resource).netloc))
        self._origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
        self._local = is_loopback(settings.listen.host)
        self.admit = functools.lru_cache(KNOWN_HOSTS)(self._admit)

    def _admit(self, host: str, origin: str | None) -> Headers:
        """The headers that let the page at `origin` read the response. Raises Rejection."""
        name = _host_name(host)
        # Rebinding needs a name, so a bare address is safe.
        if not (name and (name in self._names or is_loopback(name) or _is_address(name))):
            raise Rejection(403, f"The Host {quote(host)} is not allowed; name it in allowed_hosts or --allow-host")
        if origin is None:
            return ()
        if origin.lower() in self._origins:
            return (
                ("access-control-allow-origin", origin),
                ("access-control-expose-headers", _READABLE),
                ("vary", "origin"),
            )
        # Local tools send such an origin. Without the headers, a page that has one still cannot call a tool.
        if self._local and is_loopback(_host_name(origin.partition("://")[2])):
            return ()
        raise Rejection(403, f"The Origin {quote(origin)} is not allowed; name it in allowed_origins")


def preflight(headers: Mapping[str, str]) -> Headers:
    """The answer to an allowed page that asks what it may send: any header, since tools name their own."""
    asked = _HEADER_NAME.findall(headers.get("access-control-request-headers", ""))
    return (
        ("access-control-allow-methods", "GET, POST, DELETE"),
        ("access-control-allow-headers", ", ".join(asked)),
        ("access-control-max-age", str(PREFLIGHT_SECONDS)),
    )


def _host_name(authority: str) -> str:
    try:
        return "" if "@" in authority or "," in authority else urlsplit(f"//{authority}").hostname or ""
    except ValueError:
        return ""


def _is_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True
