"""The proxy as OAuth clients see it: a URL for each server, its metadata (RFC 9728) and its challenges (RFC 6750)."""

import re
from urllib.parse import quote, unquote, urlsplit

from mcp_secure_params.config.auth import TENANT, AuthSettings, IssuerSettings
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.policy import Policy
from mcp_secure_params.policy.requirement import SCOPE

METADATA_PATH = "/.well-known/oauth-protected-resource"

_SERVER_PATH = re.compile(r"/mcp(/[^/]+)?/?")
# Entra's name for "whichever organisation the user is in".
_ANY_TENANT = "organizations"


class ProtectedResource:
    """Every URL here comes from the settings, since `Host` is the caller's to choose."""

    def __init__(self, settings: AuthSettings) -> None:
        self._settings = settings
        self.url = settings.resource or ""
        parts = urlsplit(self.url)
        self._origin = f"{parts.scheme}://{parts.netloc}" if settings.resource else None
        # What a load balancer takes off the front of a path. The resource may itself be the URL of a server.
        self._prefix = re.sub(r"/mcp(/[^/]+)?$", "", parts.path.rstrip("/"))

    def path_of(self, url: str) -> str | None:
        """The path on which we serve `url`, without a final slash, if it is the public URL of a server."""
        if self._origin is None or not url.startswith(base := self._origin + self._prefix):
            return None
        path = unquote(url.removeprefix(base))
        return path.removesuffix("/") if _SERVER_PATH.fullmatch(path) else None

    def described_at(self, path: str) -> str | None:
        """The path of the server whose metadata is at `path`; "" for the proxy as a whole, and None for no metadata."""
        if not self._settings.issuers or not f"{path}/".startswith(f"{METADATA_PATH}/"):
            return None
        described = path.removeprefix(METADATA_PATH).removeprefix(unquote(self._prefix))
        return described if _SERVER_PATH.fullmatch(described) else ""

    def metadata(self, path: str, scopes: list[str]) -> Json:
        """The document for the server at `path`. RFC 9728, section 3.3, has it name the very URL that was called."""
        settings = self._settings
        if self._origin and path:
            resource = self._origin + self._prefix + _escaped(path)
        else:
            resource = settings.resource or (*settings.issuers[0].audiences, *settings.issuers[0].client_ids)[0]
        return {
            "resource": resource,
            "authorization_servers": [url for issuer in settings.issuers for url in _sign_in_at(issuer)],
            **({"scopes_supported": scopes} if scopes else {}),
            "bearer_methods_supported": ["header"],
        }

    def challenge(self, path: str, scopes: list[str], **parameters: str) -> str:
        """The value of `WWW-Authenticate` for a request to `path`."""
        if self._origin and self._settings.issuers:
            parameters["resource_metadata"] = self._origin + METADATA_PATH + self._prefix + _escaped(path)
        if scopes:
            parameters["scope"] = " ".join(scopes)
        return ("Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items())).strip()

    def scopes(self, policy: Policy | None) -> list[str]:
        """The scopes that a client should ask for, to use the server that has `policy`.

        A tool is unknown to a caller who lacks its scope, so no challenge can tell of that scope later. It is
        therefore asked for at once, unless `auth.scopes` says what to ask for.
        """
        chosen = self._settings.scopes
        scopes = list(chosen or ())
        if policy is None:
            return scopes
        all_rules = [policy.rules, *(policy.tools.values() if chosen is None else ())]
        for requirement in (each for rules in all_rules for each in rules.require):
            will_do = requirement.claims.get(SCOPE, ())
            # Entra is asked for `api://APP/read`, and grants `read`.
            asked = {name for scope in scopes for name in (scope, scope.rpartition("/")[2])}
            if will_do and asked.isdisjoint(will_do):
                scopes.append(will_do[0])
        return scopes


def _escaped(path: str) -> str:
    """`path` as it stands in a URL (RFC 3986, section 3.3). It is then safe between a header's quotes too."""
    return quote(path, safe="/:@!$&'()*+,;=")


def _sign_in_at(issuer: IssuerSettings) -> list[str]:
    if TENANT not in issuer.issuer:
        return [issuer.issuer]
    return [issuer.for_tenant(tenant) for tenant in issuer.tenants or [_ANY_TENANT]]
