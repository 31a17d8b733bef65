import asyncio
import hashlib
import json
import socket
import time
from contextlib import asynccontextmanager

import pytest

from mcp_secure_params.config.auth import AUTH
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.proxy.identity import auth, denials, keys
from mcp_secure_params.proxy.identity.auth import Authenticator
from mcp_secure_params.proxy.identity.denials import Denial, DenialLog
from mcp_secure_params.transport.targets import is_trustworthy
from tests.support.issuer import AUDIENCE, Issuer, SigningKey

CLIENT = "6e74172b-be56"


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture
def other():
    with Issuer() as issuer:
        yield issuer


def trusting(issuer, **changes):
    return started(issuer.auth | changes)


@asynccontextmanager
async def started(settings, *, strict=False):
    authenticator = Authenticator(AUTH.read(node_of(settings)))
    try:
        await authenticator.start(strict=strict)
        yield authenticator
    finally:
        await authenticator.close()


async def refusal(authenticator, authorization, path="/mcp"):
    with pytest.raises(Denial) as raised:
        await authenticator.verify(authorization, path)
    assert authenticator.known(authorization, path) is None
    return raised.value


async def until(condition):
    async with asyncio.timeout(10):
        while not condition():
            await asyncio.sleep(0.005)


@pytest.mark.parametrize("algorithm", ["RS256", "PS384", "ES256", "EdDSA"])
async def test_a_good_token_names_its_caller_and_is_then_known(algorithm):
    with Issuer(key=SigningKey(algorithm)) as issuer:
        bearer = issuer.bearer("alice", org={"id": 7})
        async with trusting(issuer) as authenticator:
            assert authenticator.known(bearer, "/mcp") is None
            caller = await authenticator.verify(bearer, "/mcp")
            assert (caller.id, caller.claims["org"]) == ("alice", {"id": 7})
            assert authenticator.known(bearer, "/mcp") is caller


async def test_tokens_as_real_providers_make_them_are_accepted(issuer):
    issuer.keys.insert(0, SigningKey())
    soon = int(time.time()) + 20
    async with trusting(issuer) as authenticator:
        for bearer in (
            issuer.bearer(aud=["account", AUDIENCE]),
            issuer.bearer(aud=AUDIENCE + "/"),
            issuer.bearer(nbf=soon, iat=soon),
            issuer.bearer(exp=soon + 0.5),
            issuer.bearer(header={"kid": None, "typ": "at+jwt"}),
            issuer.bearer(None, client_id="alice"),
            issuer.bearer().replace("Bearer ", "bearer  "),
        ):
            assert (await authenticator.verify(bearer, "/mcp")).id == "alice"


async def test_every_bad_token_is_refused_and_is_not_repeated(issuer):
    async with trusting(issuer) as authenticator:
        for fault, bearer in issuer.bad_bearers().items():
            error = await refusal(authenticator, bearer)
            assert error.cause != "keys_unavailable", fault
            assert "eyJ" not in f"{error} {error.__context__}"


@pytest.mark.parametrize(
    ("claims", "cause"),
    [
        ({"iss": "https://other.example.com"}, "issuer"),
        ({"aud": "https://other.example.com"}, "audience"),
        ({"aud": None}, "audience"),
        ({"exp": None}, "malformed"),
        ({"exp": 10**400}, "malformed"),
        ({"nbf": "soon"}, "malformed"),
        ({"iat": 2**40}, "not_yet_valid"),
        ({"sub": 7}, "malformed"),
        ({"token_use": "id"}, "id_token"),
    ],
)
async def test_a_fault_in_a_claim_names_the_claim(issuer, claims, cause):
    async with trusting(issuer) as authenticator:
        error = await refusal(authenticator, issuer.bearer(**claims))
        assert error.cause == cause and f"claim {next(iter(claims))}" in str(error)


@pytest.mark.parametrize("configured", [AUDIENCE, [f"{AUDIENCE}/mcp/orders", f"{AUDIENCE}/mcp/billing"]])
async def test_a_token_for_one_server_opens_no_other_even_once_it_is_known(issuer, configured):
    async with trusting(issuer, audience=configured) as authenticator:
        orders = issuer.bearer(aud=f"{AUDIENCE}/mcp/orders")
        for path in ("/mcp/orders", "/mcp/orders/"):
            assert await authenticator.verify(orders, path) is authenticator.known(orders, path)
        for path in ("/mcp", "/mcp/billing", "/mcp/orders2", "/mcp/orders/x"):
            assert (await refusal(authenticator, orders, path)).cause == "audience"
        for audience in (f"{AUDIENCE}/mcp", f"{AUDIENCE}.example/mcp/orders", "/mcp/orders"):
            await refusal(authenticator, issuer.bearer(aud=audience), "/mcp/orders")


async def test_no_issuers_token_passes_under_anothers_keys_or_audience(issuer, other):
    ours = f"{AUDIENCE}/mcp"
    issuers = [{"issuer": issuer.url, "audience": ours}, {"issuer": other.url, "audience": "api://other"}]
    async with started({"issuers": issuers}) as authenticator:
        first = await authenticator.verify(issuer.bearer("alice", aud=ours), "/mcp")
        second = await authenticator.verify(other.bearer("alice", aud="api://other"), "/mcp")
        assert (first.id, second.id) == (f"{issuer.url}#alice", f"{other.url}#alice")
        for bearer, cause in (
            (other.bearer(iss=issuer.url, aud=ours), "signature"),
            (issuer.bearer(iss=other.url, aud="api://other"), "signature"),
            (other.bearer(aud=ours), "audience"),
            (issuer.bearer(aud="api://other"), "audience"),
        ):
            assert (await refusal(authenticator, bearer)).cause == cause


async def test_an_issuer_that_is_down_stops_no_other_and_is_used_once_it_is_back(issuer, other, monkeypatch):
    monkeypatch.setattr(keys, "REFETCH_SECONDS", 0)
    other.down = True
    with pytest.raises(SettingsError, match="answered HTTP 503"):
        async with started({"issuers": [issuer.auth, other.auth]}, strict=True):
            pass
    async with started({"issuers": [other.auth, issuer.auth]}) as authenticator:
        assert await authenticator.verify(issuer.bearer(), "/mcp")
        assert (await refusal(authenticator, other.bearer())).cause == "keys_unavailable"
        other.down = False
        assert await authenticator.verify(other.bearer(), "/mcp")


async def test_an_issuer_that_hangs_is_waited_for_only_once(monkeypatch):
    monkeypatch.setattr(keys, "FETCH_SECONDS", 0.05)
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        pytest.raises(SettingsError, match="oauth-authorization-server/realm did not answer"),
    ):
        async with started({"issuer": f"http://127.0.0.1:{silent.getsockname()[1]}/realm", "audience": AUDIENCE}):
            pass


async def test_an_issuers_claims_replace_its_tokens_own_under_every_spelling(issuer):
    async with trusting(issuer, claims={"org": {"id": 7}, "scope": "read"}) as authenticator:
        bearer = issuer.bearer(org={"id": 8, "admin": True}, scp=["write"], plan="team", **{"org.id": 8})
        claims = (await authenticator.verify(bearer, "/mcp")).claims
        assert {name: claims[name] for name in claims.keys() - {"iss", "aud", "sub", "exp"}} == {
            "org": {"id": 7},
            "scope": "read",
            "plan": "team",
        }


async def test_a_shared_issuer_admits_its_listed_tenants_each_under_its_own_name_and_keys(issuer):
    template = issuer.origin + "/{tenantid}/v2.0"
    issuer.documents = {"/common/v2.0/.well-known/openid-configuration": issuer.metadata | {"issuer": template}}
    issuer.keys = [only_t2 := SigningKey(), shared := SigningKey()]
    only_t2.jwk["issuer"], shared.jwk["issuer"] = f"{issuer.origin}/t2/v2.0", template

    def bearer(tenant, **changes):
        return issuer.bearer(**{"iss": f"{issuer.origin}/{tenant}/v2.0", "tid": tenant} | changes)

    async with started({"issuer": template, "audience": AUDIENCE, "tenants": ["t1", "t2"]}) as authenticator:
        callers = [await authenticator.verify(each, "/mcp") for each in (bearer("t1"), bearer("t2", key=only_t2))]
        assert callers[0].id != callers[1].id
        for each, cause in (
            (bearer("t3"), "tenant"),
            (bearer("t3", tid="t1"), "issuer"),
            (bearer("t1", tid=None), "issuer"),
            (bearer("t1", tid=["t1"]), "issuer"),
            (bearer("{tenantid}"), "issuer"),
            (bearer("t1", key=only_t2), "signature"),
        ):
            assert (await refusal(authenticator, each)).cause == cause


async def test_with_client_id_a_token_needs_no_audience_and_may_not_have_anothers(issuer):
    async with started({"issuer": issuer.url, "client_id": CLIENT, "resource": AUDIENCE}) as authenticator:
        for audience in (None, CLIENT, AUDIENCE, f"{AUDIENCE}/mcp"):
            assert await authenticator.verify(issuer.bearer(aud=audience, client_id=CLIENT), "/mcp")
        for claims, cause in (
            ({"aud": None, "client_id": "another"}, "client"),
            ({"aud": AUDIENCE}, "client"),
            ({"aud": "https://other.example.com", "client_id": CLIENT}, "audience"),
            ({"aud": CLIENT, "azp": CLIENT, "iat": 1}, "id_token"),
        ):
            assert (await refusal(authenticator, issuer.bearer(**claims))).cause == cause


async def test_an_id_token_does_not_pass_where_the_audience_is_a_client_id(issuer):
    async with trusting(issuer, audience=CLIENT) as authenticator:
        for claims in ({}, {"nonce": "n"}, {"azp": CLIENT}, {"roles": ["a"]}, {"at_hash": "h", "client_id": CLIENT}):
            assert (await refusal(authenticator, issuer.bearer(aud=CLIENT, iat=1, **claims))).cause == "id_token"
        for claims in (
            {"scp": "read", "nonce": "n"},
            {"azp": CLIENT, "azpacr": "1"},
            {"azp": "another"},
            {"typ": "Bearer", "nonce": "n"},
            {"header": {"typ": "application/at+JWT"}},
        ):
            assert await authenticator.verify(issuer.bearer(aud=CLIENT, iat=1, **claims), "/mcp")


async def test_an_api_key_gives_its_claims_and_is_no_issuers_caller(issuer, tmp_path):
    digest = hashlib.sha256(b"the-key").hexdigest()
    (file := tmp_path / "keys.json").write_text(
        json.dumps([{"sha256": digest.upper(), "claims": {"sub": "ci", "n": 7}}])
    )
    async with trusting(issuer, api_keys=file) as authenticator:
        caller = await authenticator.verify("Bearer the-key", "/mcp")
        assert (caller.id, caller.claims) == ("api_key#ci", {"sub": "ci", "n": 7})
        assert (await authenticator.verify(issuer.bearer("api_key#ci"), "/mcp")).id != caller.id
        for wrong in ("the-ke", "THE-KEY", digest, "\udcff"):
            assert (await refusal(authenticator, f"Bearer {wrong}")).cause == "unknown_api_key"


async def test_refusals_are_logged_by_cause_at_a_bounded_rate(caplog, monkeypatch):
    monkeypatch.setattr(denials, "LOG_SECONDS", 0.01)
    log = DenialLog()
    for cause in ["missing", "expired", "audience"] * 1000:
        log.add(Denial(denials.Cause(cause), "Why"))
    assert caplog.messages == ["refused a token (expired): Why", "refused a token (audience): Why"]
    await until(lambda: len(caplog.messages) == 4)
    assert "refused 999 more tokens (expired) in 0.01 seconds" in caplog.messages


async def test_a_known_token_is_not_known_once_it_expires(issuer, monkeypatch):
    async with trusting(issuer) as authenticator:
        caller = await authenticator.verify(bearer := issuer.bearer(), "/mcp")
        monkeypatch.setattr(time, "time", lambda: caller.expires)
        assert authenticator.known(bearer, "/mcp") is None


async def test_only_so_many_tokens_are_remembered(issuer, monkeypatch):
    bearers = [issuer.bearer(f"user-{n}") for n in range(10)]
    monkeypatch.setattr(auth, "MAX_CACHED_LENGTH", 3 * len(bearers[0]))
    async with trusting(issuer) as authenticator:
        for bearer in [*bearers, bearers[-1]]:
            await authenticator.verify(bearer, "/mcp")
        assert [bearer for bearer in bearers if authenticator.known(bearer, "/mcp")] == bearers[-3:]


@pytest.mark.parametrize("same_id", [False, True])
async def test_a_new_key_is_fetched_once_for_all_who_use_it_and_the_old_one_stops_working(issuer, same_id):
    async with trusting(issuer) as authenticator:
        await authenticator.verify(old := issuer.bearer(), "/mcp")
        issuer.keys = [SigningKey(id=issuer.keys[0].id if same_id else None)]
        await asyncio.gather(*(authenticator.verify(issuer.bearer(f"user-{n}"), "/mcp") for n in range(20)))
        assert (await refusal(authenticator, old)).cause == "signature"
        assert issuer.requests.count("/keys") == 2


async def test_unknown_keys_do_not_flood_the_issuer(issuer, monkeypatch):
    monkeypatch.setattr(keys, "REFETCH_SECONDS", 3600)
    async with trusting(issuer) as authenticator:
        for _ in range(50):
            await refusal(authenticator, issuer.bearer(key=SigningKey()))
        assert issuer.requests.count("/keys") == 2


@pytest.mark.parametrize("left", [0, 1])
async def test_a_withdrawn_key_is_noticed_even_if_only_known_tokens_arrive(issuer, monkeypatch, left):
    monkeypatch.setattr(keys, "REFRESH_SECONDS", 0.01)
    monkeypatch.setattr(keys, "REFETCH_SECONDS", 0)
    async with trusting(issuer) as authenticator:
        await authenticator.verify(bearer := issuer.bearer(), "/mcp")
        issuer.keys = [SigningKey() for _ in range(left)]
        await until(lambda: authenticator.known(bearer, "/mcp") is None)
        await refusal(authenticator, bearer)


async def test_during_an_outage_known_keys_work_for_a_while_and_others_get_503(issuer, monkeypatch):
    monkeypatch.setattr(keys, "REFETCH_SECONDS", 0)
    async with trusting(issuer) as authenticator:
        issuer.down = True
        stranger = issuer.bearer(key=SigningKey())
        assert (await refusal(authenticator, stranger)).cause == "keys_unavailable"
        await authenticator.verify(bearer := issuer.bearer(), "/mcp")
        monkeypatch.setattr(keys, "STALE_SECONDS", 0)
        await refusal(authenticator, stranger)
        assert (await refusal(authenticator, bearer)).cause == "keys_unavailable"
        issuer.down = False
        assert await authenticator.verify(bearer, "/mcp")
        assert (await refusal(authenticator, stranger)).cause == "signature"


@pytest.mark.parametrize(
    ("path", "place"),
    [
        ("", "/.well-known/openid-configuration"),
        ("/", "/.well-known/openid-configuration"),
        ("/realm", "/.well-known/oauth-authorization-server/realm"),
        ("/realm", "/.well-known/openid-configuration/realm"),
        ("/realm", "/realm/.well-known/openid-configuration"),
    ],
)
async def test_the_issuer_is_discovered_at_each_place_that_the_spec_lists(path, place):
    with Issuer(path) as issuer:
        issuer.documents = {place: issuer.metadata}
        async with trusting(issuer) as authenticator:
            assert await authenticator.verify(issuer.bearer(), "/mcp")


async def test_jwks_url_replaces_discovery(issuer):
    async with trusting(issuer, jwks_url=f"{issuer.origin}/keys"):
        assert issuer.requests == ["/keys"]


@pytest.mark.filterwarnings("ignore:The RSA key is")
async def test_keys_that_are_weak_or_for_another_use_are_ignored(issuer):
    unusable = [SigningKey("RS256", bits=1024), SigningKey(), SigningKey("PS256")]
    unusable[1].jwk["use"], unusable[2].jwk["alg"] = "enc", "RS256"
    junk = [None, "key", {"kty": []}, {"kty": "oct", "k": "AAAA"}, {"kty": "RSA", "n": 1, "e": ""}]
    issuer.documents["/keys"] = {"keys": [*junk, *(key.jwk for key in unusable + issuer.keys)]}
    async with trusting(issuer) as authenticator:
        assert await authenticator.verify(issuer.bearer(), "/mcp")
        for key in unusable:
            assert (await refusal(authenticator, issuer.bearer(key=key))).cause == "signature"


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda issuer: issuer.metadata.update(issuer=issuer.url + "/"), "auth.issuer must be exactly that"),
        (lambda issuer: issuer.metadata.pop("jwks_uri"), "has no jwks_uri"),
        (lambda issuer: issuer.metadata.update(jwks_uri="ftp://127.0.0.1/keys"), "must start with https://"),
        (lambda issuer: issuer.documents.clear(), "answered HTTP 404; check auth.issuer"),
        (lambda issuer: issuer.documents.update({"/keys": b"<html>"}), "did not answer with a JSON object"),
        (lambda issuer: issuer.documents.update({"/keys": b" " * 1_100_000}), "past the limit"),
        (lambda issuer: issuer.documents.update({"/keys": {}}), "not a JSON Web Key Set"),
        (lambda issuer: issuer.keys.clear(), "no public RSA, EC or EdDSA signing key"),
        (lambda issuer: issuer.__exit__(), "cannot be reached"),
    ],
)
async def test_an_issuer_that_cannot_be_used_stops_the_start(issuer, spoil, cause):
    spoil(issuer)
    with pytest.raises(SettingsError, match=cause):
        async with trusting(issuer):
            pass


def test_keys_are_trusted_only_over_https_or_from_loopback():
    urls = [
        "https://id.example",
        "http://localhost:1",
        "http://[::1]",
        "http://id.example",
        "http://localhost@x",
        "//[",
    ]
    assert list(map(is_trustworthy, urls)) == [True, True, True, False, False, False]
