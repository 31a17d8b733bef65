"""From an `Authorization` header to a caller, by an issuer's token or by an API key."""

import asyncio
import hashlib
import logging
import re
import time
from collections import OrderedDict
from dataclasses import dataclass

from mcp_secure_params.config.auth import TENANT, TENANT_CLAIM, ApiKeys, AuthSettings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.proxy.identity.denials import Cause, Denial
from mcp_secure_params.proxy.identity.resource import ProtectedResource
from mcp_secure_params.proxy.identity.tokens import Jwt, TrustedIssuer

logger = logging.getLogger(__name__)

# Room for a token that lists a few hundred groups.
MAX_TOKEN_LENGTH = 32 * 1024
# Verified tokens are remembered up to this much text: some 20,000 of the usual size.
MAX_CACHED_LENGTH = 16 * 1024 * 1024
# A stream lasts no longer than its caller's credentials, so one that a revoked API key opened ends within this time.
API_KEY_SECONDS = 3600
# A key without `sub` is named by this many digits of its hash: enough to tell keys apart.
KEY_NAME_LENGTH = 16

_BEARER = re.compile(r"bearer +(\S+)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class _Verified:
    caller: Caller
    paths: frozenset[str] | None
    """The servers that the token is for. None is all of them."""

    def opens(self, path: str) -> bool:
        return self.paths is None or path in self.paths


class Authenticator:
    """Verifies bearer tokens, and remembers the good ones. `api_keys` may be replaced at any time."""

    def __init__(self, settings: AuthSettings) -> None:
        self.resource = ProtectedResource(settings)
        self.api_keys: ApiKeys | None = settings.api_keys
        audiences = [audience for issuer in settings.issuers for audience in issuer.audiences]
        # An issuer that is named exactly comes before one that stands for many.
        self._issuers = [
            TrustedIssuer(issuer, self.resource, audiences, self._forget)
            for issuer in sorted(settings.issuers, key=lambda issuer: TENANT in issuer.issuer)
        ]
        self._verified: OrderedDict[str | None, _Verified] = OrderedDict()
        self._cached_length = 0

    async def start(self, *, strict: bool) -> None:
        """An issuer that is down is tried later. Raises SettingsError if `strict`, or if nobody could sign in."""
        faults = await asyncio.gather(*(issuer.keys.start() for issuer in self._issuers))
        others_remain = self.api_keys is not None or not all(faults)
        for issuer, fault in zip(self._issuers, faults, strict=True):
            if fault and (strict or not others_remain):
                raise SettingsError(f"cannot get the keys of the token issuer: {fault}")
            if fault:
                logger.warning("the tokens of %s get 503 until its keys can be had: %s", issuer.settings.issuer, fault)

    async def close(self) -> None:
        await asyncio.gather(*(issuer.keys.close() for issuer in self._issuers))

    def known(self, authorization: str | None, path: str) -> Caller | None:
        """The caller, if this very header was verified before and is still good."""
        known = self._verified.get(authorization)
        return known.caller if known and time.time() < known.caller.expires and known.opens(path) else None

    async def verify(self, authorization: str | None, path: str) -> Caller:
        """The caller of the server at `path`. Raises Denial."""
        if authorization is None or not (bearer := _BEARER.fullmatch(authorization.strip())):
            raise Denial(Cause.MISSING, "A bearer token is required")
        if len(authorization) > MAX_TOKEN_LENGTH:
            raise Denial(Cause.MALFORMED, f"The token is past the limit of {MAX_TOKEN_LENGTH} characters")
        if caller := self._holder_of(bearer[1]):
            return caller
        if (token := Jwt.parse(bearer[1])) is None:
            if self.api_keys:
                raise Denial(Cause.UNKNOWN_API_KEY, "The token is neither a known API key nor a well-formed JWT")
            raise Denial(Cause.MALFORMED, "The token is not a well-formed JWT")
        issuer = self._issuer_of(token)
        paths = await issuer.verify(token)
        verified = _Verified(Caller(self._id_of(token), issuer.claims_of(token), token.claims["exp"]), paths)
        self._remember(authorization, verified)
        if not verified.opens(path):
            raise Denial(Cause.AUDIENCE, "The token's claim aud names another server")
        return verified.caller

    def _holder_of(self, key: str) -> Caller | None:
        if self.api_keys is None:
            return None
        # Only hashes are compared, so the time that it takes says nothing of a key.
        digest = hashlib.sha256(key.encode(errors="replace")).hexdigest()
        if (claims := self.api_keys.claims.get(digest)) is None:
            return None
        return Caller(f"api_key#{claims.get('sub', digest[:KEY_NAME_LENGTH])}", claims, time.time() + API_KEY_SECONDS)

    def _issuer_of(self, token: Jwt) -> TrustedIssuer:
        for issuer in self._issuers:
            if issuer.is_named_by(token):
                return issuer
        if any(TENANT in issuer.settings.issuer for issuer in self._issuers):
            raise Denial(Cause.ISSUER, f"The token's claim iss names another issuer, or does not fit {TENANT_CLAIM}")
        raise Denial(Cause.ISSUER, "The token's claim iss names another issuer")

    def _id_of(self, token: Jwt) -> str:
        """A subject is unique only within its issuer, so it stands alone only where there is no other."""
        alone = len(self._issuers) == 1 and TENANT not in self._issuers[0].settings.issuer and not self.api_keys
        return token.subject if alone else f"{token.claims['iss']}#{token.subject}"

    def _remember(self, authorization: str, verified: _Verified) -> None:
        if authorization not in self._verified:
            self._cached_length += len(authorization)
        self._verified[authorization] = verified
        while self._cached_length > MAX_CACHED_LENGTH:
            self._cached_length -= len(self._verified.popitem(last=False)[0] or "")

    def _forget(self) -> None:
        self._verified.clear()
        self._cached_length = 0
