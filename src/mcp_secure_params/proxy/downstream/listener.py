"""The front door of an HTTP proxy: who may come in, and which path leads where."""

from typing import TYPE_CHECKING

from mcp_secure_params.policy.caller import ANONYMOUS
from mcp_secure_params.proxy.downstream.http import Rejection, serve
from mcp_secure_params.proxy.downstream.origins import Origins, preflight
from mcp_secure_params.proxy.proxy import Proxy
from mcp_secure_params.transport.http_exchange import Exchange
from mcp_secure_params.upstream.background import report_bug

if TYPE_CHECKING:
    from mcp_secure_params.proxy.downstream.sign_in import SignInCheck

_TEXT = [("content-type", "text/plain")]


class Listener:
    """The handler of every HTTP request to a proxy that has started."""

    def __init__(self, proxy: Proxy) -> None:
        self._proxy = proxy
        self._settings, self._origins = proxy.settings, Origins(proxy.settings)
        self._sign_in: SignInCheck | None = None
        if proxy.authenticator:
            from mcp_secure_params.proxy.downstream import sign_in  # a proxy without auth starts faster without it

            self._sign_in = sign_in.SignInCheck(proxy, proxy.authenticator)

    async def __call__(self, exchange: Exchange) -> None:
        proxy, headers, path = self._proxy, exchange.headers, exchange.path
        if self._settings is not proxy.settings:
            self._settings, self._origins = proxy.settings, Origins(proxy.settings)
        try:
            # Probes come by whatever name the platform gives this replica, and learn nothing.
            if path in ("/healthz", "/readyz"):
                well = path == "/healthz" or proxy.ready
                return exchange.respond(200 if well else 503, b"ok\n" if well else b"not ready\n", _TEXT)
            cors = self._origins.admit(headers.get("host", ""), headers.get("origin"))
            if cors and path != "/metrics":
                exchange.extra_headers = cors
                if exchange.verb == "OPTIONS":  # a browser asks without its token
                    return exchange.respond(200, b"", preflight(headers))
            if not path.startswith("/mcp"):
                return await self._serve_document(exchange)
            caller = ANONYMOUS
            if sign_in := self._sign_in:
                authorization = headers.get("authorization")
                caller = sign_in.known(authorization, path) or await sign_in.verify(authorization, path)
            if (service := proxy.routes.get(path)) is None:
                raise Rejection(404, "There is no server here; each is at /mcp/NAME")
            if sign_in and (required := service.enforcement.engine.policy.rules.require):
                sign_in.check(caller, required, path)
            await serve(exchange, service, caller, sticky=proxy.settings.workers == 1)
        except Rejection as rejection:
            await exchange.answer(rejection.response, rejection.status, rejection.headers)
        except Exception as error:
            report_bug(error)
            exchange.respond(500)

    async def _serve_document(self, exchange: Exchange) -> None:
        metrics = self._proxy.metrics
        if exchange.verb == "GET" and exchange.path == "/metrics" and metrics:
            body, kind = metrics.render()
            exchange.respond(200, body, [("content-type", kind)])
        elif exchange.verb == "GET" and self._sign_in and (metadata := self._sign_in.metadata(exchange.path)):
            await exchange.answer(metadata)
        else:
            raise Rejection(404, "There is nothing here; MCP is served under /mcp")
