"""The front door of an HTTP proxy: who may come in, and which path leads where."""

import functools
from collections.abc import Callable
from ipaddress import ip_address
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from mcp_secure_params.config.settings import Settings
from mcp_secure_params.core.names import quote
from mcp_secure_params.policy.caller import ANONYMOUS, Caller
from mcp_secure_params.proxy.downstream.http import Rejection, serve
from mcp_secure_params.transport.http_exchange import Exchange
from mcp_secure_params.transport.targets import is_loopback
from mcp_secure_params.upstream.background import report_bug

if TYPE_CHECKING:
    from mcp_secure_params.proxy.proxy import Proxy

# Real traffic has a handful of each, so judging them again for every request would be waste.
KNOWN_HOSTS = 256
_TEXT = [("content-type", "text/plain")]


class Listener:
    def __init__(self, proxy: "Proxy") -> None:
        self._proxy = proxy
        self._settings = proxy.settings
        self._check_source = _source_check(proxy.settings)

    async def __call__(self, exchange: Exchange) -> None:
        proxy, headers = self._proxy, exchange.headers
        if self._settings is not proxy.settings:
            self._settings, self._check_source = proxy.settings, _source_check(proxy.settings)
        try:
            # Probes come by whatever name the platform gives this replica, and learn nothing.
            if exchange.path in ("/healthz", "/readyz"):
                well = exchange.path == "/healthz" or proxy.ready
                return exchange.respond(200 if well else 503, b"ok\n" if well else b"not ready\n", _TEXT)
            self._check_source(headers.get("host", ""), headers.get("origin"))
            if not exchange.path.startswith("/mcp"):
                return await self._serve_document(exchange)
            auth = proxy.authenticator
            caller = (
                ANONYMOUS if auth is None else auth.known(headers.get("authorization")) or await self._verify(exchange)
            )
            if (service := proxy.routes.get(exchange.path)) is None:
                raise Rejection(404, "There is no server here; the paths are " + ", ".join(proxy.paths))
            await serve(exchange, service, caller, sticky=proxy.settings.workers == 1)
        except Rejection as rejection:
            await exchange.answer(rejection.response, rejection.status, rejection.headers)
        except Exception as error:
            report_bug(error)
            exchange.respond(500)

    async def _verify(self, exchange: Exchange) -> Caller:
        from mcp_secure_params.proxy.identity.auth import Unauthenticated

        assert self._proxy.authenticator
        try:
            return await self._proxy.authenticator.verify(exchange.headers.get("authorization"), exchange.path)
        except Unauthenticated as error:
            header = (
                ("www-authenticate", error.challenge)
                if error.status == 401
                else ("retry-after", f"{error.retry_seconds:.0f}")
            )
            raise Rejection(error.status, str(error), header) from None

    async def _serve_document(self, exchange: Exchange) -> None:
        proxy = self._proxy
        if exchange.verb == "GET" and exchange.path == "/metrics" and proxy.metrics:
            body, kind = proxy.metrics.render()
            exchange.respond(200, body, [("content-type", kind)])
        elif (
            exchange.verb == "GET" and proxy.authenticator and (metadata := proxy.authenticator.metadata(exchange.path))
        ):
            await exchange.answer(metadata)
        else:
            raise Rejection(404, "There is nothing here; MCP is served under /mcp")


def _source_check(settings: Settings) -> Callable[[str, str | None], None]:
    """Refuses a web page that reaches us by DNS rebinding, or from a site that is not ours."""
    assert settings.listen
    names = {_host_name(host) for host in settings.allowed_hosts} | {settings.listen.host.lower()}
    if settings.auth:
        names.add(_host_name(settings.auth.audience.partition("://")[2]))
    origins = {origin.lower().rstrip("/") for origin in settings.allowed_origins}
    local = is_loopback(settings.listen.host)

    @functools.lru_cache(KNOWN_HOSTS)
    def check(host: str, origin: str | None) -> None:
        name = _host_name(host)
        # Rebinding needs a name, so a bare address is safe.
        if not (name and (name in names or is_loopback(name) or _is_address(name))):
            raise Rejection(403, f"The Host {quote(host)} is not allowed; name it in allowed_hosts or --allow-host")
        if origin is None or origin.lower() in origins:
            return
        if not (local and is_loopback(_host_name(origin.partition("://")[2]))):
            raise Rejection(403, f"The Origin {quote(origin)} is not allowed; name it in allowed_origins")

    return check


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
