"""Each recipe of docs/sign-in.md takes access tokens of its provider's shape, and refuses its ID tokens."""

import json
import re
import time

import pytest
import yaml

from tests.support.deployment import Ledger, Replica
from tests.support.issuer import Issuer, SigningKey
from tests.support.processes import ROOT

PAGE = (ROOT / "docs/sign-in.md").read_text(encoding="utf-8")
RECIPES = dict(re.findall(r"^### ([^\n]+).*?```yaml\n(.*?)```", PAGE.partition("## Recipes")[2], re.M | re.S))
URL, CLIENT, API = "https://mcp.example.com", "1example23456789", "00001111-aaaa-2222-bbbb-3333cccc4444"

AUTH0 = {"sub": "auth0|1", "org_id": "acme", "scope": "openid orders:read"}
OKTA = {"ver": 1, "jti": "AT.1", "aud": "api://default", "cid": CLIENT, "org_id": "acme", "scp": ["orders:read"]}
ENTRA = {"ver": "2.0", "aud": API, "tid": "acme", "oid": "1", "preferred_username": "alice@acme.example"}
COGNITO = {"token_use": "access", "client_id": CLIENT, "org_id": "acme", "scope": "openid orders/read"}
KEYCLOAK = {"azp": CLIENT, "sid": "1", "realm_access": {"roles": ["offline_access", "buyer"]}}
KEYCLOAK_ACCESS = KEYCLOAK | {"typ": "Bearer", "aud": [URL, "account"], "scope": "organization orders:read"}
# The claims of its access tokens and of an ID token, and the scopes that a client should ask for.
SHAPES = {
    "Auth0": (
        [
            AUTH0 | {"aud": [f"{URL}/mcp", "https://example.eu.auth0.com/userinfo"], "azp": CLIENT},
            AUTH0 | {"aud": f"{URL}/mcp", "client_id": CLIENT, "header": {"typ": "at+jwt"}},
        ],
        {"aud": CLIENT, "org_id": "acme", "sid": "1"},
        ["orders:read"],
    ),
    "Okta": ([OKTA | {"uid": "1"}], {"aud": CLIENT, "org_id": "acme", "at_hash": "1"}, ["orders:read"]),
    "Microsoft Entra": (
        [ENTRA | {"azp": CLIENT, "azpacr": "0", "scp": "orders.read"}],
        ENTRA,
        [f"api://{API}/orders.read"],
    ),
    "Amazon Cognito": (
        [COGNITO | {"aud": None}, COGNITO | {"aud": f"{URL}/mcp"}],
        {"token_use": "id", "aud": CLIENT, "org_id": "acme"},
        ["orders/read"],
    ),
    "Keycloak": (
        [KEYCLOAK_ACCESS | {"organization": ["acme"]}, KEYCLOAK_ACCESS | {"organization": {"acme": {"id": "1"}}}],
        KEYCLOAK | {"typ": "ID", "aud": [CLIENT, URL], "organization": ["acme"]},
        ["organization", "orders:read"],
    ),
}


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Ledger(tmp_path_factory.mktemp("ledger")) as ledger:
        yield ledger


@pytest.mark.parametrize("provider", sorted({*RECIPES, *SHAPES}))
def test_the_recipe_works(provider, ledger, tmp_path):
    settings, (access_tokens, id_token, scopes) = yaml.safe_load(RECIPES[provider]), SHAPES[provider]
    path = re.sub("https://[^/]+", "", settings["auth"]["issuer"])
    with Issuer(path, key=SigningKey("RS256")) as issuer:
        published = path.replace("{tenantid}", "common").rstrip("/")
        issuer.documents = {f"{published}/.well-known/openid-configuration": issuer.metadata}
        settings["auth"]["issuer"], settings["mcpServers"]["orders"]["url"] = issuer.url, ledger.url
        common = {"iss": issuer.url.replace("{tenantid}", "acme"), "iat": int(time.time())}
        with Replica(tmp_path, settings) as proxy:
            for claims in access_tokens:
                assert json.loads(proxy.wire(issuer.headers(**common | claims)).call("echo").text) == {"tenant": "acme"}
            assert proxy.wire(issuer.headers(**common | id_token)).call("echo").status == 401
            metadata = json.loads(proxy.get("/.well-known/oauth-protected-resource/mcp")[1])
    assert (metadata["resource"], metadata["scopes_supported"]) == (f"{URL}/mcp", scopes)
    assert metadata["authorization_servers"] == [issuer.url.replace("{tenantid}", "organizations")]
