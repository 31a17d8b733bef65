"""What `serve` and `app:` add to the raw-wire tests, which run under `serve` too."""

import subprocess
from contextlib import ExitStack

import pytest
from mcp.server.auth.settings import AuthSettings

from mcp_secure_params import SecureServer
from mcp_secure_params.app import settings as app_settings
from mcp_secure_params.app.loading import load
from mcp_secure_params.cli.proxy import settings_from_flags
from mcp_secure_params.cli.rule_options import NO_RULES
from mcp_secure_params.cli.serving import ServingOptions
from mcp_secure_params.core.errors import SettingsError
from mcp_secure_params.transport.targets import App
from tests.support.deployment import Replica, json_lines, until
from tests.support.issuer import Issuer
from tests.support.listening import Listening
from tests.support.processes import ROOT, free_port, listening, program
from tests.support.wire import ERAS, LEGACY, TIMEOUT, connect

SERVE = [program("mcp-secure-params"), "serve"]
SHOP = f"{ROOT}/tests/server/shop_app.py"
UNBUFFERED = {"PYTHONUNBUFFERED": "1"}
SERVER = "from mcp_secure_params import SecureServer\nserver = SecureServer('x', **globals().get('options', {}))\n"


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    """The URL of the shop under `serve`, and its log."""
    log, port = tmp_path_factory.mktemp("shop") / "log", free_port()
    command = [*SERVE, f"{SHOP}:server", "--listen", port]
    with log.open("w") as file, listening(command, port, stdout=file, stderr=file):
        yield f"http://127.0.0.1:{port}/mcp", log


@pytest.fixture(params=ERAS)
def wire(shop, request):
    with connect(shop[0], request.param) as wire:
        yield wire


def test_on_stdio_nothing_but_messages_uses_the_channel_and_the_lifespan_runs_once(tmp_path):
    log = tmp_path / "log"
    with (
        log.open("w") as file,
        connect([*SERVE, "tests.server.shop_app:server"], LEGACY, cwd=ROOT, stderr=file) as wire,
    ):
        assert wire.call("noisy").text.strip() == "''"
        assert wire.call("surroundings").text == "open None"
        until(lambda: "printed by a tool" in log.read_text())
    assert wire.process.returncode == 0
    for line in ("printed by the import", "written by the import", "the lifespan began", "the lifespan ended"):
        assert log.read_text().count(line) == 1


def test_all_clients_share_one_lifespan_and_a_tool_sees_its_own_headers(shop, wire):
    assert wire.call("surroundings", headers={"x-probe": "mine"}).text == "open mine"
    assert shop[1].read_text().count("the lifespan began") == 1


def test_a_fraction_arrives_as_a_float(wire):
    assert wire.call("total", {"rate": 0.1}, {"tenant": "a"}).text == "0.1 for a"


def test_without_rules_resources_and_prompts_are_open(wire):
    assert wire.request("resources/read", {"uri": "shop://hours"}).result["contents"][0]["text"] == "9 to 5"
    assert wire.request("prompts/get", {"name": "greeting"}).result["messages"][0]["content"]["text"] == "Hello"


def test_the_servers_own_limits_hold(wire):
    assert "1000 bytes" in wire.call("total", {}, {"tenant": "a" * 1000}).error["message"]


def test_a_sync_tool_does_not_block_other_calls(shop):
    with connect(shop[0]) as wire:
        blocked = wire.start("tools/call", {"name": "block"})
        until(lambda: "blocking" in shop[1].read_text())
        wire.call("release")
        assert blocked.result(TIMEOUT).text == "true"


def test_cancelling_a_call_cancels_its_tool(shop, wire):
    with Listening(wire, "tools/call", {"name": "hang", "arguments": {"label": wire.era}}):
        until(lambda: f"hanging {wire.era}" in shop[1].read_text())
    until(lambda: f"cancelled {wire.era}" in shop[1].read_text())


def test_a_cancellation_that_escapes_a_tool_is_answered_as_a_failure(wire):
    assert wire.call("await_cancelled").error["code"] == -32603


@pytest.mark.parametrize("tool", ["leave", "leave_with_context"])
def test_a_tool_that_exits_fails_only_its_own_call(wire, tool):
    assert wire.call(tool).error["code"] == -32603
    assert wire.call("total", {}, {"tenant": "a"}).text


def test_one_callers_sync_tools_leave_threads_for_the_others(tmp_path):
    servers = {"shop": {"app": f"{SHOP}:server"}}
    with Issuer() as issuer, Replica(tmp_path, {"auth": issuer.auth, "mcpServers": servers}, env=UNBUFFERED) as proxy:
        greedy, other = proxy.wire(issuer.headers("greedy")), proxy.wire(issuer.headers("other"))
        calls = [greedy.start("tools/call", {"name": "block"}) for _ in range(45)]
        until(lambda: proxy.log.read_text().count("blocking") >= 20)
        assert other.call("noisy").text.strip() == "''"
        assert proxy.log.read_text().count("blocking") == 20
        greedy.call("release")
        assert {call.result(TIMEOUT).text for call in calls} == {"true"}


def test_no_value_reaches_the_log_on_the_short_path(shop, wire):
    assert wire.call("crash", {}, {"tenant": "MARKER-tenant", "token": "MARKER-token"}).result["isError"]
    until(lambda: "KeyError: '*** of ***'" in shop[1].read_text())
    assert "using *** of ***" in shop[1].read_text() and "MARKER" not in shop[1].read_text()


def test_a_context_variable_that_a_tool_sets_ends_with_its_call(wire):
    assert [wire.call("remember", {}, {"tenant": tenant}).text for tenant in "ab"] == ["nobody", "nobody"]


def test_apps_in_a_config_file_get_tokens_claims_the_audit_trail_and_workers(tmp_path):
    servers = {
        "shop": {"app": f"{SHOP}:server", "bind": {"tenant": {"claim": "org"}}},
        "guarded": {"app": f"{SHOP}:guarded", "expose": ["tenant"]},
    }
    with ExitStack() as stack:
        issuer = stack.enter_context(Issuer())
        replica = stack.enter_context(Replica(tmp_path, {"mcpServers": servers, "auth": issuer.auth, "workers": 2}))
        alice = issuer.headers("alice", org="acme", scope="read write")
        shop = replica.wire(alice, path="/mcp/shop", capabilities={})
        answer, _, pid = shop.call("whoami").text.partition(" in ")
        assert answer == "alice of acme with ['read', 'write']" and int(pid) != replica.process.pid
        assert shop.call("whoami", {"tenant": "globex"}).error["data"]["reason"] == "collision"
        assert shop.request("resources/read", {"uri": "shop://hours"}).error["data"]["reason"] == "closed_method"
        guarded = replica.wire(alice, path="/mcp/guarded")
        assert guarded.call("whoami", {}, {"tenant": "acme"}).text.startswith("alice of acme")
        refused = guarded.call("whoami", {}, {"tenant": "globex"})
        assert (refused.status, refused.error["data"]["reason"]) == (400, "unauthorized")
        replica.stop()
    reasons = sorted(record.get("reason") or record["outcome"] for record in json_lines(replica.audit))
    assert reasons == ["collision", "ok", "ok", "unauthorized"]
    log = replica.log.read_text()
    assert log.count("the lifespan began") == log.count("the lifespan ended") > 0


def test_a_lifespan_that_fails_stops_the_start(tmp_path):
    failing = "import contextlib\n@contextlib.asynccontextmanager\nasync def life(_):\n    yield 1 / 0\n"
    (tmp_path / "failing.py").write_text(f"{failing}options = {{'lifespan': life}}\n{SERVER}")
    done = subprocess.run([*SERVE, "failing:server", "--check"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "ZeroDivisionError" in done.stderr and "the lifespan of x failed" in done.stderr


@pytest.mark.parametrize(
    ("target", "source", "cause"),
    [
        ("absent_app:server", SERVER, "there is no module 'absent_app'"),
        ("misnamed_app:sever", SERVER, "did you mean 'server'"),
        ("other_app:server", "server = 1", "not a SecureServer"),
        ("needy_app:server", "import absent_dependency", "No module named 'absent_dependency'"),
        ("eager_app:server", SERVER + "server.run()", "put its run() under"),
        ("json:server", SERVER, "has the same name as another module"),
    ],
)
def test_an_app_that_cannot_be_loaded_is_refused_with_the_cause(tmp_path, monkeypatch, capfd, target, source, cause):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / f"{target.partition(':')[0].removeprefix('absent_')}.py").write_text(source)
    with pytest.raises(SettingsError) as raised:
        load(App.parse(target, tmp_path))
    assert cause in str(raised.value) + capfd.readouterr().err


@pytest.mark.parametrize("text", ["orders", "orders:", ":server", "orders:a.b", "my-orders:server"])
def test_a_target_needs_a_module_and_a_name(text):
    with pytest.raises(ValueError, match="write MODULE:NAME"):
        App.parse(text, ROOT)


def test_a_server_with_auth_of_its_own_is_not_served_without_it(monkeypatch):
    auth = AuthSettings(issuer_url="https://login.example.com", resource_server_url=None)
    monkeypatch.setattr(
        app_settings, "load", lambda _: SecureServer(auth=auth, token_verifier=object(), log_level=None)
    )
    settings = settings_from_flags(App.parse("orders:server", ROOT), NO_RULES)
    with pytest.raises(SettingsError, match="checks tokens itself"):
        app_settings.with_apps_own(ServingOptions(listen="8000").applied_to(settings))
