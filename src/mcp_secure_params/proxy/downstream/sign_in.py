"""The HTTP side of `auth`, by MCP's authorization spec: 401, 403, and the metadata that says where to sign in."""

from collections.abc import Iterable

from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.requirement import SCOPE, Requirement
from mcp_secure_params.proxy.downstream.http import Rejection
from mcp_secure_params.proxy.identity.auth import Authenticator
from mcp_secure_params.proxy.identity.denials import Cause, Denial, DenialLog
from mcp_secure_params.proxy.identity.keys import REFETCH_SECONDS
from mcp_secure_params.proxy.proxy import Proxy


class SignInCheck:
    """Lets callers in to a proxy that has `auth`, and tells the others what they lack."""

    def __init__(self, proxy: Proxy, authenticator: Authenticator) -> None:
        self._proxy, self._authenticator, self._resource = proxy, authenticator, authenticator.resource
        self._log = DenialLog()
        self.known = authenticator.known

    async def verify(self, authorization: str | None, path: str) -> Caller:
        """The caller of the server at `path`. Raises Rejection."""
        try:
            return await self._authenticator.verify(authorization, path)
        except Denial as denial:
            raise self._rejection(denial, path) from None

    def check(self, caller: Caller, required: Iterable[Requirement], path: str) -> None:
        """Raises Rejection unless `caller` has what the server at `path` requires."""
        unmet = [claim for requirement in required for claim in requirement.unmet(caller)]
        # The scope comes first, since it may be what makes the issuer add the other claims.
        if SCOPE in unmet:
            raise self._rejection(Denial(Cause.REQUIRED_SCOPE, "The token lacks a scope that this server needs"), path)
        if unmet:
            message = f"The token's claim {quote(unmet[0])} is missing, or is not one that this server requires"
            raise self._rejection(Denial(Cause.REQUIRED_CLAIM, message), path)

    def metadata(self, path: str) -> Json | None:
        """The document at `path`, if that is where a client would look for one."""
        if (server := self._resource.described_at(path)) is None:
            return None
        return self._resource.metadata(server, self._scopes(server or "/mcp"))

    def _scopes(self, path: str) -> list[str]:
        service = self._proxy.routes.get(path)
        return self._resource.scopes(service.enforcement.engine.policy if service else None)

    def _rejection(self, denial: Denial, path: str) -> Rejection:
        self._log.add(denial)
        if self._proxy.metrics:
            self._proxy.metrics.count_refused_token(denial.cause)
        message = str(denial)
        match denial.cause:
            case Cause.KEYS_UNAVAILABLE:
                return Rejection(503, message, ("retry-after", f"{REFETCH_SECONDS:.0f}"))
            case Cause.REQUIRED_CLAIM:  # no challenge, since signing in again would not help
                return Rejection(403, message)
            case Cause.REQUIRED_SCOPE:
                status, error = 403, {"error": "insufficient_scope", "error_description": message}
            case Cause.MISSING:  # RFC 6750, section 3.1: a request that made no attempt gets no error code
                status, error = 401, {}
            case _:
                status, error = 401, {"error": "invalid_token", "error_description": message}
        challenge = self._resource.challenge(path, self._scopes(path), **error)
        return Rejection(status, message, ("www-authenticate", challenge))
