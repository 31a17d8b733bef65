"""The proxy's caller and request, as an app sees them under the SDK's own HTTP server."""

import math
from collections.abc import Mapping

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from starlette.authentication import AuthCredentials, UnauthenticatedUser
from starlette.requests import Request

from mcp_secure_params.policy.requirement import scopes_of
from mcp_secure_params.upstream.origin import CallOrigin


def user_of(origin: CallOrigin | None) -> AuthenticatedUser | None:
    """What `get_access_token()` reads. None where callers are not authenticated."""
    if origin is None or origin.caller.id is None:
        return None
    caller, claims = origin.caller, origin.caller.claims
    token = AccessToken(
        token=(origin.headers or {}).get("authorization", "").partition(" ")[2].strip(),
        client_id=str(claims.get("client_id") or claims.get("azp") or caller.id),
        scopes=sorted(scopes_of(caller)),
        expires_at=int(caller.expires) if math.isfinite(caller.expires) else None,
        subject=str(claims["sub"]) if "sub" in claims else None,
        claims=claims,
    )
    return AuthenticatedUser(token)


def http_request(headers: Mapping[str, str], user: AuthenticatedUser | None) -> Request:
    """What `ctx.request` holds. It has the client's headers and identity, and no body."""
    scope = {
        "type": "http",
        "method": "POST",
        "path": "/mcp",
        "query_string": b"",
        "headers": [(name.encode("latin-1"), value.encode("latin-1")) for name, value in headers.items()],
        "user": user or UnauthenticatedUser(),
        "auth": AuthCredentials(user.scopes if user else None),
    }
    return Request(scope)
