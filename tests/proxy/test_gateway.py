"""What a client sees of `auth` and `allowed_origins`: metadata, challenges, 403, API keys and the headers of CORS."""

import hashlib
import json
import re
import subprocess
import sys

import httpx2
import pytest

from mcp_secure_params.config.auth import AUTH
from mcp_secure_params.config.loader import load_settings
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.core.notation.node import node_of
from mcp_secure_params.policy.caller import Caller
from mcp_secure_params.policy.policy import Policy, Rules
from mcp_secure_params.policy.requirement import REQUIREMENT, Requirement
from mcp_secure_params.proxy.identity.resource import METADATA_PATH, ProtectedResource
from tests.support.collector import collecting, total
from tests.support.deployment import BY_CLAIM, Ledger, Replica, json_lines, until
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.listening import Listening
from tests.support.proxy import scripted_command
from tests.support.wire import LEGACY, MODERN

PAGE = "https://app.example.com"
ISSUER = "https://id.example.com"
UPDATED = "notifications/resources/updated"
READER = {"org": "acme", "plan": "team", "scope": "read"}


@pytest.fixture(scope="module")
def issuers():
    with Issuer() as first, Issuer() as second:
        yield first, second


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Ledger(tmp_path_factory.mktemp("ledger")) as ledger:
        yield ledger


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, issuers, ledger):
    server = {"url": ledger.url, **BY_CLAIM}
    guarded = {"require": {"scope": "read", "plan": "team"}, "tools": {"hold": {"require": {"scope": "write"}}}}
    settings = {
        "auth": {"issuers": [issuers[0].auth, issuers[1].auth | {"claims": {"org": "globex"}}]},
        "allowed_origins": [PAGE],
        "metrics": True,
        "mcpServers": {"orders": server | guarded, "my notes": server},
    }
    with Replica(tmp_path_factory.mktemp("proxy"), settings) as proxy:
        yield proxy


def ask(proxy, verb, path, **headers):
    return httpx2.request(verb, f"http://127.0.0.1:{proxy.port}{path}", headers=headers, trust_env=False)


def challenge(reply):
    return dict(re.findall(r'(\w+)="([^"]*)"', reply.headers["www-authenticate"]))


def resource(**settings):
    return ProtectedResource(AUTH.read(node_of({"issuer": ISSUER, **settings})))


@pytest.mark.parametrize("path", ["/mcp/orders", "/mcp/orders/", "/mcp/my%20notes"])
def test_the_challenge_leads_to_metadata_of_the_exact_url_and_a_token_for_that_url_opens_it(proxy, issuers, path):
    told = challenge(proxy.wire(path=path).call("echo"))
    assert "error" not in told and told["resource_metadata"] == AUDIENCE + METADATA_PATH + path
    metadata = json.loads(proxy.get(METADATA_PATH + path)[1])
    assert metadata["resource"] == AUDIENCE + path
    assert metadata["authorization_servers"] == [each.url for each in issuers]
    assert told.get("scope", "").split() == metadata.get("scopes_supported", [])
    assert told.get("scope") == ("read write" if "orders" in path else None)
    headers = issuers[0].headers(aud=metadata["resource"], **READER)
    assert proxy.wire(headers, path=path).call("echo").status == 200
    assert proxy.wire(headers, path="/mcp/my%20notes" if "orders" in path else "/mcp/orders").call("echo").status == 401


def test_a_path_stays_text_in_the_challenge(proxy):
    told = challenge(proxy.wire(path="/mcp/%22,%20scope=%22all%0d%0a%5c%ff").call("echo"))
    assert list(told) == ["resource_metadata"]


def test_a_caller_who_fails_a_servers_requirement_gets_403_and_is_told_of_a_scope(proxy, issuers, ledger):
    def attempt(**changes):
        return proxy.wire(issuers[0].headers(**READER | changes), path="/mcp/orders").call("echo")

    before = ledger.calls
    for _ in range(2):  # the token is then a known one
        no_scope, no_plan = attempt(scope="reader"), attempt(plan="free")
        assert no_scope.status == no_plan.status == 403
        assert (challenge(no_scope)["error"], challenge(no_scope)["scope"]) == ("insufficient_scope", "read write")
        assert "www-authenticate" not in no_plan.headers and "'plan'" in no_plan.error["message"]
    assert ledger.calls == before


def test_two_issuers_equal_subjects_are_different_callers(proxy, issuers):
    first, second = (issuer.headers("same", org="acme") for issuer in issuers)
    with proxy.wire(first, LEGACY, "/mcp/my%20notes") as wire:
        assert json.loads(wire.call("echo").text) == {"tenant": "acme"}
        assert wire.call("echo", headers=second).status == 404
    assert json.loads(proxy.wire(second, path="/mcp/my%20notes").call("echo").text) == {"tenant": "globex"}
    assert [record["caller"] for record in json_lines(proxy.audit)[-2:]] == [f"{each.url}#same" for each in issuers]


def test_an_unknown_path_lists_no_server(proxy, issuers):
    for path in ("/mcp", "/mcp/order"):
        reply = proxy.wire(issuers[0].headers(), path=path).call("echo")
        assert reply.status == 404 and "orders" not in str(reply.message) and "notes" not in str(reply.message)


def test_an_id_token_gets_401_where_the_audience_is_a_client_id(tmp_path, issuers, ledger):
    settings = {"auth": issuers[0].auth | {"audience": "app"}, "mcpServers": {"o": {"url": ledger.url}}}
    with Replica(tmp_path, settings) as proxy:
        tokens = [issuers[0].headers(aud="app", iat=1, **claims) for claims in ({"scp": "read"}, {"nonce": "n"})]
        assert [proxy.wire(headers).call("echo").status for headers in tokens] == [200, 401]


def test_refused_tokens_are_counted_and_logged_once(proxy, issuers):
    for _ in range(5):
        reply = proxy.wire(issuers[0].headers(exp=1), path="/mcp/orders").call("echo")
        assert (challenge(reply)["error"], reply.error["message"]) == ("invalid_token", "The token has expired")
    assert total(proxy.get("/metrics")[1], "mcp_proxy_refused_tokens_total", cause="expired") == 5
    assert until(lambda: proxy.log.read_text().count("(expired)")) == 1


def test_only_an_allowed_page_gets_preflights_and_readable_responses(proxy):
    asked = {"access-control-request-method": "POST", "access-control-request-headers": "authorization,mcp-param-a"}
    preflight = ask(proxy, "OPTIONS", "/mcp/orders", origin=PAGE, **asked)
    assert (preflight.status_code, preflight.headers["access-control-allow-headers"]) == (
        200,
        "authorization, mcp-param-a",
    )
    for reply in (preflight, *(ask(proxy, "GET", path, origin=PAGE) for path in ("/mcp/orders", METADATA_PATH, "/x"))):
        assert (reply.headers["access-control-allow-origin"], reply.headers["vary"]) == (PAGE, "origin")
    for reply in (
        *(ask(proxy, "OPTIONS", "/mcp/orders", origin=each, **asked) for each in (f"{PAGE}.evil.example", "null")),
        ask(proxy, "OPTIONS", "/mcp/orders", origin="http://localhost:1", **asked),
        ask(proxy, "GET", "/metrics", origin=PAGE),
    ):
        assert "access-control-allow-origin" not in reply.headers


@pytest.mark.parametrize("workers", [1, 2])
def test_api_keys_are_reread_on_sighup(tmp_path, ledger, workers):
    def write_keys(key):
        digest = hashlib.sha256(key.encode()).hexdigest()
        (tmp_path / "keys.yaml").write_text(f"- sha256: {digest}\n  claims: {{sub: ci, org: acme}}\n")

    def statuses(key):  # each call has a connection of its own, so they spread over the workers
        return {proxy.wire({"authorization": f"Bearer {key}"}).call("echo").status for _ in range(12)}

    settings = {
        "auth": {"api_keys": "keys.yaml"},
        "workers": workers,
        "mcpServers": {"o": {"url": ledger.url, **BY_CLAIM}},
    }
    write_keys("old")
    with Replica(tmp_path, settings) as proxy:
        assert (statuses("old"), statuses("new"), ledger.calls[-1]["tenant"]) == ({200}, {401}, "acme")
        write_keys("new")
        proxy.reload(settings)
        until(lambda: (statuses("old"), statuses("new")) == ({401}, {200}))
        write_keys("newer")
        proxy.reload(settings | {"misspelt": 1})
        until(lambda: (statuses("new"), statuses("newer")) == ({401}, {200}))
        (tmp_path / "keys.yaml").write_text("# The last key is gone, and the new rules cannot be enforced.\n")
        proxy.reload(settings | {"mcpServers": {"o": {"url": ledger.url, "bind": {"no_such_parameter": "x"}}}})
        until(lambda: statuses("newer") == {401} and proxy.log.read_text().count("not reloaded") == 2)


@pytest.mark.parametrize("era", [MODERN, LEGACY])
def test_a_reload_ends_the_streams_of_callers_who_fail_its_require(tmp_path, issuers, era):
    def settings(**rules):
        command, *args = scripted_command("--era", "legacy")
        server = {"command": command, "args": args, "shared": True, "allow": ["resources"]}
        return {"auth": issuers[0].auth, "mcpServers": {"s": server | rules}}

    def watching(wire):
        if era == LEGACY:
            wire.request("resources/subscribe", {"uri": "a:b"})
            return Listening(wire)
        return Listening(wire, "subscriptions/listen", {"notifications": {"resourceSubscriptions": ["a:b"]}})

    def announce(count):
        team.call("plain", {"script": [["announce", UPDATED, {"uri": "a:b"}]]})
        until(lambda: len(kept.all(UPDATED)) == count)

    with (
        Replica(tmp_path, settings()) as proxy,
        proxy.wire(issuers[0].headers("free", plan="free"), era) as free,
        proxy.wire(issuers[0].headers("team", plan="team"), era) as team,
        watching(free) as ended,
        watching(team) as kept,
    ):
        until(lambda: era == LEGACY or (ended.received and kept.received))
        announce(1)
        ended.next(UPDATED)
        proxy.reload(settings(require={"plan": "team"}))
        until(lambda: "reloaded" in proxy.log.read_text())
        announce(2)
        announce(3)
        assert len(ended.all(UPDATED)) == 1


def test_a_listeners_settings_are_not_silently_ignored_on_stdio(tmp_path, ledger):
    (file := tmp_path / "proxy.json").write_text(
        json.dumps({"metrics": True, "allowed_origins": [PAGE], "mcpServers": {"o": {"url": ledger.url}}})
    )
    command = [sys.executable, "-m", "mcp_secure_params", "proxy", "--check", "--config", file]
    logs = [subprocess.check_output([*command, *more], stderr=subprocess.STDOUT) for more in ([], ["--server", "o"])]
    assert b"no effect: allowed_origins, metrics" in logs[0] and b"no effect" not in logs[1]


@pytest.mark.parametrize(
    "given", ["https://gw.example/team", "https://gw.example/team/mcp/", "https://gw.example/team/mcp/a"]
)
def test_a_resource_may_have_a_prefix_and_may_be_a_servers_own_url(given):
    gateway = resource(audience=given)
    assert gateway.challenge("/mcp/b", []) == f'Bearer resource_metadata="https://gw.example{METADATA_PATH}/team/mcp/b"'
    assert (
        gateway.described_at(f"{METADATA_PATH}/team/mcp/b")
        == gateway.path_of("https://gw.example/team/mcp/b")
        == "/mcp/b"
    )
    assert gateway.metadata("/mcp/b", [])["resource"] == "https://gw.example/team/mcp/b"
    assert gateway.metadata(gateway.described_at(METADATA_PATH), [])["resource"] == given
    assert gateway.path_of("https://gw.example/mcp/b") is gateway.described_at(f"{METADATA_PATH}s") is None


def test_without_a_public_url_the_challenge_points_nowhere():
    assert resource(audience="api://orders").challenge("/mcp", []) == "Bearer"


def test_chosen_scopes_gain_the_servers_own_and_not_its_tools():
    server, tool = (Rules(require=(Requirement({"scope": scopes}),)) for scopes in (("read", "admin"), ("write",)))
    asked = [
        resource(audience="a", scopes=chosen).scopes(Policy(server, {"t": tool})) for chosen in (["email"], ["admin"])
    ]
    assert asked == [["email", "read"], ["admin"]]


@pytest.mark.parametrize(
    ("required", "claims", "met"),
    [
        ({"scope": "a"}, {"scp": ["b", "a"]}, True),
        ({"scope": "a"}, {"scope": "ab b:a"}, False),
        ({"verified": True, "level": 3}, {"verified": True, "level": 3}, True),
        ({"level": 1}, {"level": True}, False),
        ({"plan": "team"}, {"plan": "team free"}, False),
        ({"realm.roles": "a"}, {"realm": {"roles": ["a"]}}, True),
        ({"realm.roles": "a"}, {"realm": ["roles"]}, False),
        ({"https://example.com/roles": "a"}, {"https://example.com/roles": ["a"]}, True),
        ({"plan": "null"}, {}, False),
    ],
)
def test_a_requirement_is_met_by_a_whole_value(required, claims, met):
    assert (REQUIREMENT.read(node_of(required)).unmet(Caller("alice", claims)) == []) is met


def test_spans_follow_the_conventions_for_mcp(tmp_path, ledger):
    settings = {"tracing": True, "mcpServers": {"o": {"url": ledger.url}}}
    with collecting() as collector, Replica(tmp_path, settings, env=collector.env) as proxy:
        proxy.wire().call("echo", id=0)
        with proxy.wire(era=LEGACY) as wire:
            wire.call("fail", id="b")
        proxy.stop()
    names = ["jsonrpc.request.id", "mcp.protocol.version", "rpc.response.status_code", "error.type"]
    spans = [{each.key: each.value.string_value for each in span.attributes} for span in collector.spans]
    assert [list(map(span.get, names)) for span in spans] == [
        ["0", MODERN, None, None],
        ["b", LEGACY, "-32601", "-32601"],
    ]


SHARED = {"issuer": ISSUER + "/{tenantid}", "audience": "a"}
PLAIN = {"issuer": ISSUER, "audience": "a"}
TID = {"values": {"t": {"claim": "tid"}}}
DIGEST = "0" * 64


@pytest.mark.parametrize(
    ("auth", "server", "cause"),
    [
        (SHARED, {}, "any organisation"),
        (SHARED, {"tools": {"t": {"bind": {"tenant": {"claim": "tid"}}}}}, "any organisation"),
        (SHARED, TID, "any organisation"),
        (SHARED, TID | {"tools": {"t": {"bind": {"tenant": "${value:t}"}}}}, "any organisation"),
        (SHARED, TID | {"confine": {"db": {"one_of": "${value:t}", "required": False}}}, "any organisation"),
        (SHARED | {"tenants": []}, {}, "cannot be empty"),
        (SHARED | {"issuer": "https://{tenantid}.example.com"}, {}, "in its path"),
        (PLAIN | {"tenants": ["t"]}, {}, "tenants needs {tenantid}"),
        ({"issuer": ISSUER}, {}, "'audience' is missing"),
        ({"issuers": [PLAIN, PLAIN]}, {}, "listed twice"),
        ({"issuers": [PLAIN], "audience": "b"}, {}, "move audience into"),
        (PLAIN | {"resource": "mcp.example.com"}, {}, "public URL"),
        (PLAIN | {"scopes": "read write"}, {}, "one scope"),
        (PLAIN, {"require": {"scope": 'a"b'}}, "one scope"),
        ({"api_keys": "none.yaml"}, {}, "cannot read"),
        ({"api_keys": [{"sha256": "the-key", "claims": {}}]}, {}, "64 hexadecimal digits"),
        ({"api_keys": [{"sha256": DIGEST, "claims": {}}] * 2}, {}, "listed twice"),
    ],
)
def test_settings_that_are_unsafe_or_unclear_are_refused(tmp_path, auth, server, cause):
    if isinstance(auth.get("api_keys"), list):
        (tmp_path / "keys.json").write_text(json.dumps(auth["api_keys"]))
        auth = {"api_keys": "keys.json"}
    (file := tmp_path / "proxy.json").write_text(
        json.dumps({"auth": auth, "mcpServers": {"s": {"command": "s"} | server}})
    )
    with pytest.raises(SettingsError, match=re.escape(cause)) as raised:
        load_settings(file)
    assert "the-key" not in str(raised.value)


@pytest.mark.parametrize(
    "rules",
    [
        {"require": {"tid": "t"}},
        {"bind": {"tenant": {"claim": "tid"}}},
        {"expose": {"tenant": {"in_claim": "tid"}}},
        {"values": {"root": {"claim": "tid"}}, "profile": "filesystem"},
        TID | {"bind": {"database": "shop_${value:t}"}},
        TID | {"confine": {"db": {"one_of": "${value:t}"}}},
        TID | {"headers": {"X-Tenant": "${value:t}"}},
    ],
)
def test_any_tenant_may_sign_in_where_each_server_reads_the_tenant(tmp_path, rules):
    (file := tmp_path / "proxy.json").write_text(
        json.dumps({"auth": SHARED, "mcpServers": {"s": {"url": "http://127.0.0.1:1/mcp"} | rules}})
    )
    assert load_settings(file).auth.admits_any_tenant


def test_a_listener_without_auth_loads_no_token_code():
    program = (
        "import sys, mcp_secure_params.cli.proxy, mcp_secure_params.proxy.downstream.listener; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert [
        name
        for name in loaded
        if name in ("jwt", "mcp_secure_params.config.auth") or ".identity" in name or "sign_in" in name
    ] == []
