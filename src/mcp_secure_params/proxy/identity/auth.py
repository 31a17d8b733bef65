"""The proxy as an OAuth resource server, by MCP's authorization spec."""

import re
import time
from collections import OrderedDict
from urllib.parse import quote, urlsplit

import jwt

from mcp_secure_params.config.auth import AuthSettings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.identity.keys import ALGORITHMS, REFETCH_SECONDS, Key, KeySet, KeysUnavailable

METADATA_PATH = "/.well-known/oauth-protected-resource"
# Room for a token that lists a few hundred groups.
MAX_TOKEN_LENGTH = 32 * 1024
# Verified tokens are remembered up to this much text: some 20,000 of the usual size.
MAX_CACHED_LENGTH = 16 * 1024 * 1024
# An issuer whose clock runs ahead makes tokens that seem not yet valid. Expiry gets no such grace.
SKEW_SECONDS = 60

_BEARER = re.compile(r"bearer +(\S+)", re.IGNORECASE)
# A token that a client got for itself may have no subject. Providers differ in what they call the client.
_ID_CLAIMS = ("sub", "client_id", "azp", "cid")
# The library's own messages may quote the token.
_FAULTS: dict[type[Exception], str] = {
    jwt.ExpiredSignatureError: "The token has expired",
    jwt.ImmatureSignatureError: "The token is not valid yet",
    jwt.InvalidAudienceError: "The token is for another audience",
    jwt.InvalidIssuerError: "The token is from another issuer",
    jwt.MissingRequiredClaimError: "The token must have the claims iss, aud and exp",
}
_MALFORMED = "The token is not a well-formed JWT"


class Unauthenticated(Exception):
    """A request without an acceptable token. `challenge` is the value for `WWW-Authenticate`."""

    retry_seconds = REFETCH_SECONDS
    """When it is worth trying again after a 503."""

    def __init__(self, message: str, challenge: str, status: int = 401) -> None:
        super().__init__(message)
        self.challenge, self.status = challenge, status


class Authenticator:
    """Turns an `Authorization` header into a caller."""

    def __init__(self, settings: AuthSettings) -> None:
        self._settings = settings
        # Clients that pass the resource through a URL parser add a slash to a bare origin.
        self._audiences = [settings.audience.removesuffix("/"), settings.audience.removesuffix("/") + "/"]
        self._metadata_url = _metadata_url(settings.audience)
        self._verified: OrderedDict[str | None, Caller] = OrderedDict()
        self._cached_length = 0
        self._keys = KeySet(settings, on_withdrawal=self._forget)

    async def start(self) -> None:
        try:
            await self._keys.start()
        except KeysUnavailable as error:
            raise SettingsError(f"cannot get the keys of the token issuer: {error}") from None

    async def close(self) -> None:
        await self._keys.close()

    def known(self, authorization: str | None) -> Caller | None:
        """The caller, if this very header was verified before and is still good."""
        caller = self._verified.get(authorization)
        return caller if caller is not None and time.time() < caller.expires else None

    async def verify(self, authorization: str | None, path: str = "") -> Caller:
        """The caller, or raises Unauthenticated. One audience covers every `path`."""
        if authorization is None or not (bearer := _BEARER.fullmatch(authorization.strip())):
            # RFC 6750, section 3.1: a request that made no attempt gets no error code.
            raise Unauthenticated("A bearer token is required", self._challenge())
        if len(authorization) > MAX_TOKEN_LENGTH:
            raise self._invalid(f"The token is past the limit of {MAX_TOKEN_LENGTH} characters")
        try:
            claims = await self._claims(bearer[1])
        except (jwt.PyJWTError, ValueError, TypeError, OverflowError, RecursionError) as error:
            fault = _FAULTS.get(type(error), _MALFORMED)
        else:
            return self._remember(authorization, self._caller(claims))
        raise self._invalid(fault)

    def metadata(self, path: str) -> Json | None:
        """The document of RFC 9728, if `path` is where a client would look for it."""
        if path != METADATA_PATH and not path.startswith(METADATA_PATH + "/"):
            return None
        return {
            "resource": self._settings.audience,
            "authorization_servers": [self._settings.issuer],
            "bearer_methods_supported": ["header"],
        }

    async def _claims(self, token: str) -> Json:
        header = jwt.get_unverified_header(token)
        key_id, algorithm = header.get("kid"), header.get("alg")
        if algorithm not in ALGORITHMS:
            raise self._invalid("The token must be signed with RSA, ECDSA or EdDSA")
        if (claims := self._decode(token, algorithm, self._keys.matching(key_id, algorithm))) is not None:
            return claims
        # Even if the key's id is known: some issuers keep the id when they change the key.
        await self._keys.refetch()
        keys = self._keys.matching(key_id, algorithm)
        if (claims := self._decode(token, algorithm, keys)) is not None:
            return claims
        if self._keys.failing and not keys:
            raise Unauthenticated("The keys of the token's issuer cannot be had just now", self._challenge(), 503)
        raise self._invalid("The token is not signed by any of the issuer's keys")

    def _decode(self, token: str, algorithm: str, keys: list[Key]) -> Json | None:
        for key in keys:
            try:
                return jwt.decode(
                    token,
                    key.public,
                    [algorithm],
                    options={"require": ["iss", "aud", "exp"]},
                    issuer=[self._settings.issuer],
                    audience=self._audiences,
                    leeway=SKEW_SECONDS,
                )
            except jwt.InvalidSignatureError:
                continue
        return None

    def _caller(self, claims: Json) -> Caller:
        if type(claims["exp"]) not in (int, float):
            raise self._invalid(_MALFORMED)
        if claims["exp"] <= time.time():
            raise self._invalid(_FAULTS[jwt.ExpiredSignatureError])
        for name in _ID_CLAIMS:
            if isinstance(id := claims.get(name), str) and id:
                return Caller(id, claims, claims["exp"])
        raise self._invalid("The token names neither a subject nor a client")

    def _remember(self, authorization: str, caller: Caller) -> Caller:
        if authorization not in self._verified:
            self._cached_length += len(authorization)
        self._verified[authorization] = caller
        while self._cached_length > MAX_CACHED_LENGTH:
            self._cached_length -= len(self._verified.popitem(last=False)[0] or "")
        return caller

    def _forget(self) -> None:
        self._verified.clear()
        self._cached_length = 0

    def _invalid(self, message: str) -> Unauthenticated:
        return Unauthenticated(message, self._challenge(error="invalid_token", error_description=message))

    def _challenge(self, **parameters: str) -> str:
        if self._metadata_url:
            parameters["resource_metadata"] = self._metadata_url
        return ("Bearer " + ", ".join(f'{name}="{value}"' for name, value in parameters.items())).strip()


def _metadata_url(audience: str) -> str | None:
    """RFC 9728, section 3.1. It comes from the audience, since `Host` is the caller's to choose."""
    if not re.match(r"https?://[\w.-]|https?://\[[0-9a-fA-F:]+\]", audience):
        return None
    parts = urlsplit(audience)
    return quote(f"{parts.scheme}://{parts.netloc}{METADATA_PATH}{parts.path.rstrip('/')}", safe=":/%[]@")
