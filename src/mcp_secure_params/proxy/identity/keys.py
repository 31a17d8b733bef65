"""A token issuer's signing keys: found by discovery, and followed as they rotate."""

import asyncio
import logging
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

import jwt
import msgspec

from mcp_secure_params.config.auth import TENANT, IssuerSettings
from mcp_secure_params.core.limits import MIB
from mcp_secure_params.core.names import quote
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.transport.framing import TooLarge
from mcp_secure_params.transport.http_pool import Endpoint
from mcp_secure_params.transport.messages import TransportError
from mcp_secure_params.transport.targets import Url, is_trustworthy

logger = logging.getLogger(__name__)

# How long a key that the issuer has withdrawn may still be honoured.
REFRESH_SECONDS = 300
# Anyone can present a token with an unknown key, and must not be able to flood the issuer through us.
REFETCH_SECONDS = 5
# An issuer's outage should not be ours, but keys that cannot be confirmed must not be trusted for ever.
STALE_SECONDS = 6 * 3600
# Callers with a new key wait for the fetch.
FETCH_SECONDS = 5
# A hundred times the size of a large provider's documents.
MAX_DOCUMENT_BYTES = 1 * MIB
# RFC 7518, section 3.3.
MIN_RSA_BITS = 2048
# The tenant under which Entra publishes the keys of all tenants.
_ALL_TENANTS = "common"

# By key type and curve. No symmetric one: whoever can check such a token can also make one.
_ALGORITHMS = {
    ("RSA", None): ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    ("EC", "P-256"): ("ES256",),
    ("EC", "P-384"): ("ES384",),
    ("EC", "P-521"): ("ES512",),
    ("OKP", "Ed25519"): ("EdDSA",),
    ("OKP", "Ed448"): ("EdDSA",),
}
ALGORITHMS = tuple(name for names in _ALGORITHMS.values() for name in names)


class KeysUnavailable(Exception):
    """The issuer's keys could not be had. The message says why."""


class IssuerSilent(KeysUnavailable):
    """The issuer did not answer in time."""


@dataclass(frozen=True, slots=True)
class Key:
    """A public signing key, ready for each algorithm that it may be used with."""

    jwk: Json
    by_algorithm: dict[str, jwt.PyJWK] = field(compare=False)

    def may_sign_for(self, issuer: str) -> bool:
        """Entra's key set marks each key with its issuer, and some keys are good for only one tenant."""
        named = self.jwk.get("issuer")
        return not isinstance(named, str) or bool(
            re.fullmatch("[^/]+".join(map(re.escape, named.split(TENANT))), issuer)
        )


class KeySet:
    """The issuer's current keys. `on_withdrawal` is called whenever one of them stops being trusted."""

    def __init__(self, settings: IssuerSettings, on_withdrawal: Callable[[], None]) -> None:
        self._settings, self._url = settings, settings.jwks_url
        self._on_withdrawal = on_withdrawal
        self._keys: list[Key] = []
        self._confirmed = self._refetched = -float("inf")
        self._fetching: asyncio.Task[None] | None = None
        self._following: asyncio.Task[None] | None = None
        self.failing = False
        """Whether the latest attempt to fetch the keys failed."""

    async def start(self) -> str | None:
        """Fetch the keys, and follow them from now on. The result says why they could not be had, if so."""
        self._following = asyncio.create_task(self._follow())
        try:
            await self._fetch()
        except KeysUnavailable as error:
            self.failing = True
            return str(error)
        return None

    async def close(self) -> None:
        tasks = [task for task in (self._following, self._fetching) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    def matching(self, key_id: str | None, algorithm: str, issuer: str) -> list[Key]:
        keys = [key for key in self._keys if algorithm in key.by_algorithm and key_id in (None, key.jwk.get("kid"))]
        return [key for key in keys if key.may_sign_for(issuer)] if TENANT in self._settings.issuer else keys

    async def refetch(self) -> None:
        """Fetch the keys again, unless that was done a moment ago. Concurrent callers share one fetch."""
        idle = self._fetching is None or self._fetching.done()
        if idle and time.monotonic() >= self._refetched + REFETCH_SECONDS:
            self._fetching = asyncio.create_task(self._refresh())
        if self._fetching:
            await asyncio.shield(self._fetching)

    async def _follow(self) -> None:
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self.refetch()

    async def _refresh(self) -> None:
        try:
            await self._fetch()
        except KeysUnavailable as error:
            self.failing = True
            logger.warning("cannot refresh the keys of %s: %s", self._settings.issuer, error)
            if time.monotonic() > self._confirmed + STALE_SECONDS:
                self._replace([])
        self._refetched = time.monotonic()

    async def _fetch(self) -> None:
        self._url = self._url or await _discover(self._settings)
        listed = (await _get(self._url)).get("keys")
        if not isinstance(listed, list):
            raise KeysUnavailable(f"{Url(self._url)} is not a JSON Web Key Set")
        self._replace([key for jwk in listed if (key := _signing_key(jwk))])
        if not self._keys:
            raise KeysUnavailable(f"{Url(self._url)} has no public RSA, EC or EdDSA signing key of a safe size")
        self._confirmed, self.failing = time.monotonic(), False

    def _replace(self, keys: list[Key]) -> None:
        withdrawn = any(key not in keys for key in self._keys)
        self._keys = keys
        if withdrawn:
            self._on_withdrawal()


def _signing_key(jwk: Any) -> Key | None:
    """None for a key that we must not use, or cannot. RFC 7517, section 5, says to ignore those."""
    try:
        algorithms = tuple(name for name in _ALGORITHMS[jwk["kty"], jwk.get("crv")] if jwk.get("alg", name) == name)
        if jwk.get("use", "sig") != "sig" or "verify" not in jwk.get("key_ops", ["verify"]) or "d" in jwk:
            return None
        by_algorithm = {name: jwt.PyJWK(jwk, name) for name in algorithms}
        public = by_algorithm[algorithms[0]].key
    except (LookupError, TypeError, ValueError, jwt.PyJWTError):
        return None
    return None if jwk["kty"] == "RSA" and public.key_size < MIN_RSA_BITS else Key(jwk, by_algorithm)


def _metadata_urls(issuer: str) -> list[str]:
    """The places that MCP's authorization spec lists, in its order."""
    parts = urlsplit(issuer)
    origin, path = f"{parts.scheme}://{parts.netloc}", parts.path.rstrip("/")
    return [
        f"{origin}/.well-known/oauth-authorization-server{path}",
        f"{origin}/.well-known/openid-configuration{path}",
        f"{origin}{path}/.well-known/openid-configuration",
    ]


async def _discover(settings: IssuerSettings) -> str:
    """The URL of the issuer's keys."""
    issuers = [settings.for_tenant(tenant) for tenant in (_ALL_TENANTS, *settings.tenants[:1])]
    places = [url for issuer in issuers for url in _metadata_urls(issuer)]
    unreadable = unfit = ""
    for url in dict.fromkeys(places):
        try:
            metadata = await _get(url)
        except IssuerSilent:
            raise  # the other places are on the same host, and other issuers' callers wait for the start
        except KeysUnavailable as error:
            unreadable = str(error)
            continue
        if (named := metadata.get("issuer")) not in (settings.issuer, *issuers):  # RFC 8414, section 3.3
            unfit = unfit or f"{Url(url)} calls the issuer {quote(str(named))}; auth.issuer must be exactly that"
        elif isinstance(found := metadata.get("jwks_uri"), str):
            return found
        else:
            unfit = f"{Url(url)} has no jwks_uri; set auth.jwks_url"
    raise KeysUnavailable(unfit or f"{unreadable}; check auth.issuer, or set auth.jwks_url")


async def _get(url: str) -> Json:
    if not is_trustworthy(url):
        raise KeysUnavailable(f"{quote(url)} must start with https://, unless the host is loopback")
    try:
        async with asyncio.timeout(FETCH_SECONDS):
            response = await Endpoint(url).fetch("GET", {"accept": "application/json"})
            try:
                if response.status != 200:
                    raise KeysUnavailable(f"{Url(url)} answered HTTP {response.status}")
                return msgspec.json.decode(await response.body(MAX_DOCUMENT_BYTES), type=Json)
            finally:
                response.release()
    except TooLarge:
        cause = f"is past the limit of {MAX_DOCUMENT_BYTES} bytes"
    except TimeoutError:
        raise IssuerSilent(f"{Url(url)} did not answer within {FETCH_SECONDS} seconds") from None
    except (msgspec.DecodeError, RecursionError):
        cause = "did not answer with a JSON object"
    except TransportError as error:
        cause = str(error)
    raise KeysUnavailable(f"{Url(url)} {cause}")
