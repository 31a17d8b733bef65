"""The checks of a JWT access token (RFC 9068, section 4), with allowance for what large providers really issue."""

import re
import sys
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

import jwt

from mcp_secure_params.config.auth import TENANT, TENANT_CLAIM, TENANT_ID, IssuerSettings
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.requirement import SCOPE_CLAIMS
from mcp_secure_params.proxy.identity.denials import Cause, Denial
from mcp_secure_params.proxy.identity.keys import ALGORITHMS, Key, KeySet
from mcp_secure_params.proxy.identity.resource import ProtectedResource

# An issuer whose clock runs ahead makes tokens that seem not yet valid. Expiry gets no such grace.
SKEW_SECONDS = 60

# Providers differ in what they call the client.
_CLIENT_CLAIMS = ("client_id", "azp", "cid", "appid")
# What access tokens have and ID tokens do not: a grant, or how the client proved itself.
_ACCESS_CLAIMS = (*SCOPE_CLAIMS, "client_id", "cid", "appid", "azpacr", "gty")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:.*")
_UNREADABLE = (jwt.PyJWTError, ValueError, TypeError, RecursionError)


@dataclass(frozen=True, slots=True)
class Jwt:
    """A token that has been taken apart. Nothing in it is believed until `TrustedIssuer.verify` has passed it."""

    text: str = field(repr=False)
    header: Json
    claims: Json = field(repr=False)

    @classmethod
    def parse(cls, text: str) -> "Jwt | None":
        try:
            parts = jwt.decode_complete(text, options={"verify_signature": False})
        except _UNREADABLE:
            return None  # the library's message may quote the token
        return cls(text, parts["header"], parts["payload"])

    @property
    def audiences(self) -> set[str]:
        """Without a final slash, which clients that pass the resource through a URL parser add to a bare origin."""
        given = self.claims.get("aud")
        items = given if isinstance(given, list) else [given]
        return {each.removesuffix("/") for each in items if isinstance(each, str)}

    @property
    def subject(self) -> str:
        """Whose token it is. One that a client got for itself may name only the client."""
        if not isinstance(self.claims.get("sub", ""), str):
            raise Denial(Cause.MALFORMED, "The token's claim sub must be text")
        if subject := self.first_text(("sub", *_CLIENT_CLAIMS)):
            return subject
        raise Denial(Cause.MALFORMED, "The token has no claim sub, and names no client")

    def first_text(self, names: Collection[str]) -> str | None:
        return next((value for name in names if isinstance(value := self.claims.get(name), str) and value), None)

    def is_signed_by(self, key: Key) -> bool:
        algorithm = self.header["alg"]
        try:
            jwt.PyJWS().decode(self.text, key.by_algorithm[algorithm], [algorithm])
        except _UNREADABLE:
            return False
        return True


class TrustedIssuer:
    """One issuer in the settings, with its keys. It accepts no audience that only other issuers have."""

    def __init__(
        self,
        settings: IssuerSettings,
        resource: ProtectedResource,
        all_audiences: Collection[str],
        on_withdrawal: Callable[[], None],
    ) -> None:
        self.settings, self.keys = settings, KeySet(settings, on_withdrawal)
        self._resource = resource
        own = {audience.removesuffix("/") for audience in settings.audiences}
        self._foreign = {audience.removesuffix("/") for audience in all_audiences} - own
        # A lone audience stands for the whole proxy. In a list, the URL of a server stands for that server.
        self._for_all_servers = own if len(own) == 1 else {each for each in own if not resource.path_of(each)}

    def is_named_by(self, token: Jwt) -> bool:
        """Whether the token says that it is from this issuer, and for `TENANT` from the tenant that it names."""
        tenant = token.first_text([TENANT_CLAIM]) or ""
        if TENANT in self.settings.issuer and not TENANT_ID.fullmatch(tenant):
            return False
        return token.claims.get("iss") == self.settings.for_tenant(tenant)

    async def verify(self, token: Jwt) -> frozenset[str] | None:
        """The paths of the servers that the token is for, or None if it is for all. Raises Denial."""
        settings = self.settings
        await self._check_signature(token)
        if settings.tenants and token.claims[TENANT_CLAIM] not in settings.tenants:
            raise Denial(Cause.TENANT, f"The token's claim {TENANT_CLAIM} is not one of the allowed tenants")
        _check_times(token.claims)
        if _declares_another_use(token):
            raise Denial(Cause.ID_TOKEN, "The token's claim token_use or typ says that it is not an access token")
        if settings.client_ids and token.first_text(_CLIENT_CLAIMS) not in settings.client_ids:
            raise Denial(Cause.CLIENT, "The token's claim client_id is not one of the allowed clients")
        return self._paths(token)

    def claims_of(self, token: Jwt) -> Json:
        """The token's claims, with this issuer's in place of any that a rule would read under the same name."""
        fixed = self.settings.claims
        replaced = {*fixed, *(() if fixed.keys().isdisjoint(SCOPE_CLAIMS) else SCOPE_CLAIMS)}
        return {name: value for name, value in token.claims.items() if name.partition(".")[0] not in replaced} | fixed

    async def _check_signature(self, token: Jwt) -> None:
        key_id, algorithm = token.header.get("kid"), token.header.get("alg")
        if algorithm not in ALGORITHMS:
            raise Denial(Cause.SIGNATURE, "The token must be signed with RSA, ECDSA or EdDSA")
        if any(map(token.is_signed_by, self.keys.matching(key_id, algorithm, token.claims["iss"]))):
            return
        # Even if the key's id is known: some issuers keep the id when they change the key.
        await self.keys.refetch()
        keys = self.keys.matching(key_id, algorithm, token.claims["iss"])
        if any(map(token.is_signed_by, keys)):
            return
        if self.keys.failing and not keys:
            raise Denial(Cause.KEYS_UNAVAILABLE, "The keys of the token's issuer cannot be had just now")
        raise Denial(Cause.SIGNATURE, "The token is not signed by any of the issuer's keys")

    def _paths(self, token: Jwt) -> frozenset[str] | None:
        given, ours = token.audiences - self._foreign, self._for_all_servers
        if not self.settings.audiences:  # the client was checked instead, so only a token for something else is refused
            if "aud" not in token.claims:
                return None
            ours = {*self.settings.client_ids, self._resource.url.removesuffix("/")} - {""}
        if matched := given & ours:
            # An ID token's audience is a client's id, so it cannot be mistaken for a URI of ours.
            for_our_uri = any(map(_URI.fullmatch, matched.difference(self.settings.client_ids)))
            if not (for_our_uri or _is_access_token(token)):
                raise Denial(Cause.ID_TOKEN, "The token seems to be an ID token: it has no claim scope or client_id")
            return None
        paths = [path for url in given if (path := self._resource.path_of(url))]
        if not paths:
            raise Denial(Cause.AUDIENCE, "The token's claim aud is missing, or names another audience")
        return frozenset(path + end for path in paths for end in ("", "/"))


def _check_times(claims: Json) -> None:
    if "exp" not in claims:
        raise Denial(Cause.MALFORMED, "The token has no claim exp")
    for name in ("exp", "nbf", "iat"):
        value = claims.get(name, 0)
        if type(value) not in (int, float) or not abs(value) <= sys.float_info.max:
            raise Denial(Cause.MALFORMED, f"The token's claim {name} must be a number of seconds")
    if claims["exp"] <= time.time():
        raise Denial(Cause.EXPIRED, "The token has expired")
    for name in ("nbf", "iat"):
        if claims.get(name, 0) > time.time() + SKEW_SECONDS:
            raise Denial(Cause.NOT_YET_VALID, f"The token is not valid yet, by its claim {name}")


def _declared_use(token: Jwt) -> str:
    """What Cognito's `token_use` or Keycloak's `typ` says that the token is, in lower case."""
    return (token.first_text(("token_use", "typ")) or "").lower()


def _declares_another_use(token: Jwt) -> bool:
    return _declared_use(token) in ("id", "refresh", "offline", "logout")


def _is_access_token(token: Jwt) -> bool:
    """Tells an access token from an ID token, which has the same issuer, keys and audience (RFC 8725, section 3.12)."""
    claims, media_type = token.claims, str(token.header.get("typ")).lower().removeprefix("application/")
    if media_type == "at+jwt" or _declared_use(token) in ("access", "bearer"):
        return True
    if "at_hash" in claims or "c_hash" in claims:
        return False
    if any(name in claims for name in _ACCESS_CLAIMS):
        return True
    # OpenID Connect, section 2: an ID token always has `iat`, and its `azp` is among its audiences.
    party = token.first_text(["azp"])
    return "nonce" not in claims and ("iat" not in claims or (party is not None and party not in token.audiences))
