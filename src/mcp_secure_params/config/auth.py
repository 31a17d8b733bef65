"""The `auth` section of the proxy's file: whose tokens and which API keys are accepted."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from mcp_secure_params.config.document import parse_document, read_text
from mcp_secure_params.config.targets import URL
from mcp_secure_params.core.notation.node import Node
from mcp_secure_params.core.notation.shapes import PATH, UNREAD, WORD, Shape, json_text, list_of, mapping_of, record
from mcp_secure_params.core.protocol import Json
from mcp_secure_params.policy.requirement import SCOPES
from mcp_secure_params.transport.targets import is_trustworthy

# Microsoft Entra has an issuer for each organisation, and names them all by a URL with this in it.
TENANT = "{tenantid}"
TENANT_CLAIM = "tid"
TENANT_ID = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")

# No user, query or fragment, and nothing that would need quoting in a header.
_PUBLIC_URL = re.compile(r"https?://([\w.-]+|\[[0-9a-f:.]+\])(:[0-9]+)?(/[\w.~%:@/+-]*)?", re.ASCII | re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class IssuerSettings:
    """One issuer of tokens, and what its tokens must be for."""

    issuer: str
    audiences: tuple[str, ...] = ()
    client_ids: tuple[str, ...] = ()
    tenants: tuple[str, ...] = ()
    """What may stand for `TENANT`. If there are none, any tenant may."""
    jwks_url: str | None = None
    claims: Json = field(default_factory=dict, repr=False)
    """They replace those of its tokens."""

    def for_tenant(self, tenant: str) -> str:
        return self.issuer.replace(TENANT, tenant)


@dataclass(frozen=True, slots=True)
class ApiKeys:
    """The file of API keys. Two are equal if they are the same file, so that a reload may change what is in it."""

    path: Path
    claims: Mapping[str, Json] = field(compare=False, repr=False)
    """By the key's SHA-256, in lower-case hexadecimal."""


@dataclass(frozen=True, slots=True)
class AuthSettings:
    issuers: tuple[IssuerSettings, ...]
    resource: str | None = None
    """The proxy's public URL."""
    scopes: tuple[str, ...] | None = None
    api_keys: ApiKeys | None = None

    @property
    def admits_any_tenant(self) -> bool:
        """Whether the users of any organisation can get a token that is accepted."""
        return any(TENANT in each.issuer and not each.tenants for each in self.issuers)


def _trustworthy(url: str, node: Node) -> str:
    if not is_trustworthy(url):
        raise node.error("must start with https://, unless the host is loopback")
    return url


def _issuer_url(url: str, node: Node) -> str:
    if "#" in url or TENANT in urlsplit(url).netloc or re.search("[{}]", url.replace(TENANT, "")):
        raise node.error(f"can have no # and no braces, except for {TENANT} in its path")
    return _trustworthy(url, node)


def _resource(url: str, node: Node) -> str:
    if not _PUBLIC_URL.fullmatch(url):
        raise node.error("expected the proxy's public URL, without a query, such as https://mcp.example.com")
    return url


def _tenant(word: str, node: Node) -> str:
    if not TENANT_ID.fullmatch(word):
        raise node.error(f"expected a tenant's id, as in the {TENANT_CLAIM} claim")
    return word


def _some(words: tuple[str, ...], node: Node) -> tuple[str, ...]:
    if not words:
        raise node.error("cannot be empty")
    return words


def _digest(word: str, node: Node) -> str:
    if not re.fullmatch("[0-9a-fA-F]{64}", word):
        raise node.error("expected the key's SHA-256 in 64 hexadecimal digits; get it with: printf %s KEY | sha256sum")
    return word.lower()


_CLAIMS = mapping_of(Shape({}, lambda node: json.loads(json_text(node))))
_API_KEY = record({"sha256": WORD.then(_digest), "claims": _CLAIMS}, required=("sha256", "claims"))


def read_api_keys(path: Path) -> ApiKeys:
    """Raises SettingsError."""
    claims: dict[str, Json] = {}
    text = read_text(path)
    # Deleting the last key leaves no list at all, and must revoke that key like any other.
    empty = all(line.lstrip()[:1] in ("", "#") for line in text.splitlines())
    for node in () if empty else parse_document(path, text).items():
        key = _API_KEY.read(node)
        if key["sha256"] in claims:
            raise node.error("this key is listed twice")
        claims[key["sha256"]] = key["claims"]
    return ApiKeys(path, claims)


_NAMES = list_of(WORD).then(_some)
_ISSUER_FIELDS: dict[str, Shape[Any]] = {
    "issuer": URL.then(_issuer_url).about(f"The issuer of tokens, exactly as in their iss claim, or with {TENANT}."),
    "audience": _NAMES.about("What its tokens have in their aud claim. By default, the resource."),
    "client_id": _NAMES.about("The clients whose tokens are accepted. Without audience, they need no aud claim."),
    "tenants": list_of(WORD.then(_tenant)).then(_some).about(f"The tenants that may stand for {TENANT}."),
    "jwks_url": URL.then(_trustworthy).about("Where the issuer's keys are. By default it is discovered."),
    "claims": _CLAIMS.about("Claims that replace those of this issuer's tokens."),
}
_ISSUER = record(_ISSUER_FIELDS, required=("issuer",))
_AUTH = record(
    {
        "resource": WORD.then(_resource).about("The proxy's public URL. By default, the audience if that is a URL."),
        "scopes": SCOPES.about("The scopes that clients are told to ask for. By default, those that are required."),
        **_ISSUER_FIELDS,
        "issuers": list_of(Shape(_ISSUER.schema, UNREAD.read)).about("Several issuers, in place of issuer."),
        "api_keys": PATH.then(lambda path, _: read_api_keys(path)).about(
            "A file with a list of {sha256, claims}. It is reread on SIGHUP."
        ),
    }
)


def _auth(given: Json, node: Node) -> AuthSettings:
    entries = [(_ISSUER.read(each), each) for each in given.get("issuers", ())]
    if beside := [name for name in _ISSUER_FIELDS if name in given]:
        if entries:
            raise node.error(f"has both issuers and {beside[0]}; move {beside[0]} into an item of issuers")
        entries = [(given, node)]
    if not entries and "api_keys" not in given:
        raise node.error("the key 'issuer' is missing; give it, or issuers, or api_keys")
    audiences = [audience for entry, _ in entries for audience in entry.get("audience", ())]
    resource = given.get("resource") or next(filter(_PUBLIC_URL.fullmatch, audiences), None)
    issuers: dict[str, IssuerSettings] = {}
    for entry, place in entries:
        issuer = _issuer(entry, place, given.get("resource"))
        if issuers.setdefault(issuer.issuer, issuer) is not issuer:
            raise place.error("this issuer is listed twice; audience and client_id may be lists")
    return AuthSettings(tuple(issuers.values()), resource, given.get("scopes"), given.get("api_keys"))


def _issuer(given: Json, node: Node, resource: str | None) -> IssuerSettings:
    if "issuer" not in given:
        raise node.error("the key 'issuer' is missing")
    if "tenants" in given and TENANT not in given["issuer"]:
        raise node.error(f"tenants needs {TENANT} in the issuer")
    audiences = given.get("audience", ())
    if not audiences and "client_id" not in given:
        if resource is None:
            raise node.error("the key 'audience' is missing; give it, or client_id, or auth.resource")
        audiences = (resource,)
    return IssuerSettings(
        given["issuer"],
        audiences,
        given.get("client_id", ()),
        given.get("tenants", ()),
        given.get("jwks_url"),
        given.get("claims", {}),
    )


AUTH = _AUTH.then(_auth)
