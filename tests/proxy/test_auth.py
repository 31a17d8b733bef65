import asyncio
import time
from contextlib import asynccontextmanager

import pytest

from mcp_secure_params.config.auth import AuthSettings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.proxy.identity import auth, keys
from mcp_secure_params.proxy.identity.auth import Authenticator, Unauthenticated
from mcp_secure_params.transport.targets import is_trustworthy
from tests.support.issuer import AUDIENCE, Issuer, SigningKey

METADATA = "/.well-known/oauth-protected-resource"


@pytest.fixture
def issuer():
    with Issuer() as issuer:
        yield issuer


@asynccontextmanager
async def trusting(issuer, **changes):
    authenticator = Authenticator(AuthSettings(**issuer.auth | changes))
    await authenticator.start()
    try:
        yield authenticator
    finally:
        await authenticator.close()


async def refusal(authenticator, authorization):
    with pytest.raises(Unauthenticated) as raised:
        await authenticator.verify(authorization, "/mcp")
    assert authenticator.known(authorization) is None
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
            assert authenticator.known(bearer) is None
            caller = await authenticator.verify(bearer, "/mcp")
            assert (caller.id, caller.claims["org"]) == ("alice", {"id": 7})
            assert authenticator.known(bearer) is caller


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


async def test_every_bad_token_gets_401_and_is_not_repeated(issuer):
    async with trusting(issuer) as authenticator:
        for fault, bearer in issuer.bad_bearers().items():
            error = await refusal(authenticator, bearer)
            assert error.status == 401, fault
            assert f'resource_metadata="{AUDIENCE}{METADATA}"' in error.challenge
            assert "eyJ" not in f"{error} {error.challenge} {error.__context__}"


async def test_the_challenge_has_an_error_code_only_if_a_token_was_tried(issuer):
    async with trusting(issuer) as authenticator:
        assert (await refusal(authenticator, None)).challenge == f'Bearer resource_metadata="{AUDIENCE}{METADATA}"'
        expired = await refusal(authenticator, issuer.bearer(exp=1))
        assert expired.challenge.startswith('Bearer error="invalid_token", error_description="The token has expired"')


@pytest.mark.parametrize(
    ("audience", "challenge"),
    [
        ("https://gw.example/team/mcp", f'Bearer resource_metadata="https://gw.example{METADATA}/team/mcp"'),
        ("api://orders", "Bearer"),
    ],
)
async def test_the_challenge_points_to_where_the_audience_has_its_metadata(issuer, audience, challenge):
    async with trusting(issuer, audience=audience) as authenticator:
        assert (await refusal(authenticator, None)).challenge == challenge


def test_metadata_is_at_the_well_known_paths_only(issuer):
    authenticator = Authenticator(AuthSettings(**issuer.auth))
    for path in (METADATA, f"{METADATA}/mcp", f"{METADATA}/mcp/orders"):
        document = authenticator.metadata(path)
        assert (document["resource"], document["authorization_servers"]) == (AUDIENCE, [issuer.url])
    assert authenticator.metadata("/mcp") is authenticator.metadata(f"{METADATA}s") is None


async def test_a_known_token_is_not_known_once_it_expires(issuer, monkeypatch):
    async with trusting(issuer) as authenticator:
        caller = await authenticator.verify(bearer := issuer.bearer(), "/mcp")
        monkeypatch.setattr(time, "time", lambda: caller.expires)
        assert authenticator.known(bearer) is None


async def test_only_so_many_tokens_are_remembered(issuer, monkeypatch):
    bearers = [issuer.bearer(f"user-{n}") for n in range(10)]
    monkeypatch.setattr(auth, "MAX_CACHED_LENGTH", 3 * len(bearers[0]))
    async with trusting(issuer) as authenticator:
        for bearer in [*bearers, bearers[-1]]:
            await authenticator.verify(bearer, "/mcp")
        assert [bearer for bearer in bearers if authenticator.known(bearer)] == bearers[-3:]


@pytest.mark.parametrize("same_id", [False, True])
async def test_a_new_key_is_fetched_once_for_all_who_use_it_and_the_old_one_stops_working(issuer, same_id):
    async with trusting(issuer) as authenticator:
        await authenticator.verify(old := issuer.bearer(), "/mcp")
        issuer.keys = [SigningKey(id=issuer.keys[0].id if same_id else None)]
        await asyncio.gather(*(authenticator.verify(issuer.bearer(f"user-{n}"), "/mcp") for n in range(20)))
        assert (await refusal(authenticator, old)).status == 401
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
        await until(lambda: authenticator.known(bearer) is None)
        await refusal(authenticator, bearer)


async def test_during_an_outage_known_keys_work_for_a_while_and_others_get_503(issuer, monkeypatch):
    monkeypatch.setattr(keys, "REFETCH_SECONDS", 0)
    async with trusting(issuer) as authenticator:
        issuer.down = True
        stranger = issuer.bearer(key=SigningKey())
        assert (await refusal(authenticator, stranger)).status == 503
        await authenticator.verify(bearer := issuer.bearer(), "/mcp")
        monkeypatch.setattr(keys, "STALE_SECONDS", 0)
        await refusal(authenticator, stranger)
        assert (await refusal(authenticator, bearer)).status == 503
        issuer.down = False
        assert await authenticator.verify(bearer, "/mcp")
        assert (await refusal(authenticator, stranger)).status == 401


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
            assert (await refusal(authenticator, issuer.bearer(key=key))).status == 401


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
        await Authenticator(AuthSettings(**issuer.auth)).start()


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
