"""The proxy as it is deployed: from a file, over HTTP, with tokens."""

import json
import signal
import socket
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.support.collector import collecting, total
from tests.support.deployment import ASKABLE, BY_CLAIM, KEY, Ledger, Replica, json_lines, until
from tests.support.issuer import AUDIENCE, Issuer
from tests.support.processes import program
from tests.support.wire import ERAS, LEGACY, MODERN, TIMEOUT, connect

pytestmark = pytest.mark.system

MARKER = "marker-7f3a9c"
WORKERS = pytest.mark.parametrize("workers", [1, 2])


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module")
def ledger(tmp_path_factory):
    with Ledger(tmp_path_factory.mktemp("ledger")) as ledger:
        yield ledger


@pytest.fixture(scope="module")
def proxy(tmp_path_factory, issuer, ledger):
    directory = tmp_path_factory.mktemp("proxy")
    (directory / "key").write_text("first-password\n")
    rules = {
        "claim": BY_CLAIM,
        "nested": {"bind": {"tenant": {"claim": ["org", "id"]}}},
        "choice": {"expose": {"tenant": {"in_claim": "orgs"}}},
        "My file": {"bind": {"tenant": {"file": "key", "secret": False}, "key": {"file": "key"}}},
        "per-tool": {"bind": {"tenant": "007"}, "tools": {"hold": {"bind": {"tenant": "other"}}}, "hide": ["fail"]},
    }
    servers = {name: {"url": ledger.url, **each} for name, each in rules.items()}
    settings = {"auth": issuer.auth, "limits": {"in_flight_per_caller": 2}, "mcpServers": servers}
    with Replica(directory, settings) as proxy:
        yield proxy


@pytest.fixture
def gate(tmp_path):
    """The file that `hold` waits for."""
    yield (gate := tmp_path / "gate")
    gate.touch()


def pinned(ledger, tenant, **settings):
    return {"mcpServers": {"orders": {"url": ledger.url, "bind": {"tenant": tenant}}}, **settings}


def seen(reply):
    """The arguments that the server got."""
    return json.loads(reply.text)


def hold(wire, ledger, gate):
    before = len(ledger.calls)
    future = wire.start("tools/call", {"name": "hold", "arguments": {"note": str(gate)}})
    until(lambda: len(ledger.calls) > before)
    return future


@pytest.mark.parametrize("era", ERAS)
def test_a_call_is_pinned_to_the_tokens_claim_and_the_token_goes_no_further(proxy, issuer, ledger, era):
    for org in ("acme", "globex"):
        with proxy.wire(issuer.headers(org=org), era, "/mcp/claim") as wire:
            assert "tenant" not in json.dumps(wire.tools())
            assert seen(wire.call("echo", {})) == {"tenant": org}
            assert wire.call("echo", {"tenant": "other"}).error["data"]["reason"] == "collision"
    assert not ledger.calls[-1]["authorized"]


def test_a_nested_claim_is_found(proxy, issuer):
    assert seen(proxy.wire(issuer.headers(org={"id": "x"}), path="/mcp/nested").call("echo")) == {"tenant": "x"}


@pytest.mark.parametrize(
    ("server", "org"),
    [("claim", None), ("claim", ""), ("claim", ["a", "b"]), ("nested", "id"), ("nested", {"id": None})],
)
def test_a_token_without_a_usable_claim_is_refused_and_nothing_goes_upstream(proxy, issuer, ledger, server, org):
    before = ledger.calls
    assert proxy.wire(issuer.headers(org=org), path=f"/mcp/{server}").call("echo").error["code"] == -32602
    assert ledger.calls == before


@pytest.mark.parametrize("orgs", [["acme", "initech"], "acme"])
def test_the_host_may_choose_what_the_token_grants(proxy, issuer, orgs):
    wire = proxy.wire(issuer.headers(orgs=orgs), path="/mcp/choice")
    assert seen(wire.call("echo", {}, {"tenant": "acme"})) == {"tenant": "acme"}


@pytest.mark.parametrize("orgs", [["initech"], [], "acme-labs", None, [["acme"]]])
def test_the_host_may_choose_nothing_else(proxy, issuer, ledger, orgs):
    before, wire = ledger.calls, proxy.wire(issuer.headers(orgs=orgs), path="/mcp/choice")
    assert wire.call("echo", {}, {"tenant": "acme"}).error["data"]["reason"] == "unauthorized"
    assert ledger.calls == before


def test_a_tools_own_rule_replaces_the_servers(proxy, issuer, tmp_path):
    wire = proxy.wire(issuer.headers(), path="/mcp/per-tool")
    assert seen(wire.call("echo"))["tenant"] == "007"
    assert seen(wire.call("hold", {"note": str(tmp_path)}))["tenant"] == "other"
    assert "fail" not in wire.tools()


def test_a_file_value_follows_rotation_and_stays_masked(proxy, issuer, ledger):
    wire = proxy.wire(issuer.headers(), path="/mcp/My%20file")
    assert "first-password" not in wire.call("echo").text and ledger.calls[-1]["key"] == "first-password"
    (proxy.directory / "new").write_text("other-password\r\n")
    (proxy.directory / "new").replace(proxy.directory / "key")
    until(lambda: "password" not in wire.call("echo").text and ledger.calls[-1]["key"] == "other-password")


def test_each_bad_token_gets_401_and_nothing_goes_upstream(proxy, issuer, ledger):
    before = ledger.calls
    for fault, bearer in {"none": None, **issuer.bad_bearers()}.items():
        wire = proxy.wire({"authorization": bearer}, path="/mcp/per-tool")
        for reply in (wire.call("echo"), wire.request("tools/list"), wire.request("initialize")):
            assert reply.status == 401, fault
            assert f'resource_metadata="{AUDIENCE}/.well-known/' in reply.headers["www-authenticate"]
    assert ledger.calls == before


def test_metadata_and_health_need_no_token_and_metrics_are_off(proxy, issuer):
    status, body = proxy.get("/.well-known/oauth-protected-resource/mcp/claim")
    assert status == 200 and json.loads(body)["authorization_servers"] == [issuer.url]
    assert proxy.get("/healthz")[0] == 200 and proxy.get("/metrics")[0] in (401, 404)


def test_an_input_round_belongs_to_its_caller(proxy, issuer):
    def wire(sub, org):
        return proxy.wire(issuer.headers(sub, org=org), path="/mcp/claim", capabilities=ASKABLE)

    state = wire("alice", "acme").call("confirm").result["requestState"]
    answer = {"requestState": state, "inputResponses": {"sure": {"action": "accept"}}}
    for other in (wire("bob", "acme"), wire("alice", "globex")):
        assert other.call("confirm", **answer).error["data"]["reason"] == "invalid_state"
    assert seen(wire("alice", "acme").call("confirm", **answer)) == {"tenant": "acme"}


def test_a_session_is_of_no_use_to_another_caller(proxy, issuer):
    with proxy.wire(issuer.headers("alice", org="acme"), LEGACY, "/mcp/claim") as wire:
        assert wire.call("echo", headers=issuer.headers("bob", org="globex")).status in (403, 404)
        assert seen(wire.call("echo", headers=issuer.headers("alice", org="initech"))) == {"tenant": "initech"}


def test_a_caller_at_its_limit_is_refused_and_others_are_served(proxy, issuer, ledger, gate):
    greedy, other = (proxy.wire(issuer.headers(sub, org=sub), path="/mcp/claim") for sub in ("greedy", "other"))
    held = [hold(greedy, ledger, gate) for _ in range(2)]
    assert greedy.call("echo").error["data"]["reason"] == "limit"
    assert seen(other.call("echo")) == {"tenant": "other"}
    gate.touch()
    assert all(future.result(TIMEOUT).result for future in held) and greedy.call("echo").result


@WORKERS
def test_a_graceful_stop_leaves_one_line_a_call_and_the_values_nowhere(tmp_path, issuer, ledger, workers):
    server = {"url": ledger.url, "bind": {"tenant": {"claim": "org"}, "key": {"env": "API_KEY"}}}
    settings = {"auth": issuer.auth, "metrics": True, "tracing": True, "mcpServers": {"orders": server}}
    trace = uuid.uuid4().hex
    with collecting() as collector:
        env = collector.env | {"API_KEY": f"{MARKER}-key"}  # and no shared key: workers must agree on one
        with Replica(tmp_path, settings, "--workers", str(workers), env=env) as proxy:
            wire = proxy.wire(issuer.headers(org=MARKER) | {"traceparent": f"00-{trace}-{'1' * 16}-01"})
            for _ in range(10):
                wire.call("fail")
                wire.call("echo", {"tenant": MARKER})
                wire.call("echo", {}, {MARKER: MARKER})
                wire.call(MARKER)
                wire.call("echo", {"note": MARKER})
            until(lambda: total(proxy.get("/metrics")[1], "mcp_proxy_calls_total") == 50)
            metrics = proxy.get("/metrics")[1]
            proxy.stop()
    records = json_lines(proxy.audit)
    assert sorted((each["decision"], each["reason"] or each["outcome"], each["overridden"]) for each in records) == [
        *[("allowed", "error", [])] * 10,
        *[("allowed", "ok", [])] * 10,
        *[("refused", "collision", ["tenant"])] * 10,
        *[("refused", "undeclared_value", [])] * 10,
        *[("refused", "unknown_tool", [])] * 10,
    ]
    assert len({each["secure"]["tenant"] for each in records if each["decision"] == "allowed"}) == 1
    assert total(metrics, "mcp_proxy_overrides_total") == 10
    assert [span.trace_id.hex() for span in collector.spans] == [trace] * 50
    assert ledger.calls[-1]["traceparent"].split("-")[2] in {span.span_id.hex() for span in collector.spans}
    for output in (proxy.audit.read_text(), metrics.decode(), str(collector.batches), proxy.log.read_text()):
        assert MARKER not in output


@WORKERS
def test_sigterm_lets_calls_finish_and_leaves_no_process(tmp_path, ledger, gate, workers):
    with Replica(tmp_path, pinned(ledger, "acme", workers=workers)) as proxy:
        held, children = hold(proxy.wire(), ledger, gate), psutil.Process(proxy.process.pid).children()
        proxy.process.terminate()
        until(lambda: proxy.get("/readyz")[0] != 200)
        gate.touch()
        assert seen(held.result(TIMEOUT))["tenant"] == "acme"
        assert proxy.process.wait(TIMEOUT) == 0
    assert [each["outcome"] for each in json_lines(proxy.audit)] == ["ok"]
    assert not psutil.wait_procs(children, TIMEOUT)[1]


def test_a_call_that_is_still_arriving_at_sigterm_is_served_and_recorded(tmp_path, ledger):
    with (
        Replica(tmp_path, pinned(ledger, "acme")) as proxy,
        socket.create_connection(("127.0.0.1", proxy.port)) as slow,
    ):
        body = json.dumps(proxy.wire().message("tools/call", {"name": "echo"}))
        slow.sendall(
            "POST /mcp HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\nexpect: 100-continue\r\n"
            f"mcp-protocol-version: {MODERN}\r\nmcp-method: tools/call\r\nmcp-name: echo\r\n"
            f"content-length: {len(body)}\r\n\r\n".encode()
        )
        assert b" 100 " in slow.recv(100)
        proxy.process.terminate()
        until(lambda: proxy.get("/readyz")[0] is None)
        slow.sendall(body.encode())
        assert b"acme" in slow.makefile("rb").read() and proxy.process.wait(TIMEOUT) == 0
    assert [each["outcome"] for each in json_lines(proxy.audit)] == ["ok"]


@WORKERS
def test_sighup_changes_the_policy_without_dropping_a_call(tmp_path, ledger, gate, workers):
    with Replica(tmp_path, pinned(ledger, "old", workers=workers)) as proxy, proxy.wire(era=LEGACY) as session:
        held = hold(proxy.wire(), ledger, gate)
        proxy.reload(pinned(ledger, "new", workers=workers))
        until(lambda: all(seen(proxy.wire().call("echo"))["tenant"] == "new" for _ in range(10)))
        assert seen(session.call("echo"))["tenant"] == "new"
        gate.touch()
        assert seen(held.result(TIMEOUT))["tenant"] == "old"


@WORKERS
def test_a_bad_file_leaves_the_old_policy_in_force(tmp_path, ledger, workers):
    with Replica(tmp_path, pinned(ledger, "old", workers=workers)) as proxy:
        for server, message in [({"bnid": {}}, "did you mean 'bind'"), ({"bind": {"tennant": "new"}}, "tennant")]:
            proxy.reload({"workers": workers, "mcpServers": {"orders": {"url": ledger.url, **server}}})
            until(lambda message=message: message in proxy.log.read_text())
            assert {seen(proxy.wire().call("echo"))["tenant"] for _ in range(10)} == {"old"}


def test_sighup_reopens_the_audit_trail_even_if_the_file_is_bad(tmp_path, ledger):
    with Replica(tmp_path, pinned(ledger, "acme")) as proxy:
        proxy.wire().call("echo")
        old = proxy.audit.rename(tmp_path / "audit.1")
        proxy.reload({})
        until(proxy.audit.exists)
        proxy.wire().call("fail")
        proxy.stop()
    assert [[each["tool"] for each in json_lines(file)] for file in (old, proxy.audit)] == [["echo"], ["fail"]]


def test_a_full_disk_stops_calls_until_there_is_room(tmp_path, ledger):
    (tmp_path / "audit.jsonl").symlink_to("/dev/full")
    with Replica(tmp_path, pinned(ledger, "acme")) as proxy:
        proxy.wire().call("echo")
        until(lambda: proxy.get("/readyz")[0] == 503)
        before = ledger.calls
        assert proxy.wire().call("echo").error["data"]["reason"] == "audit_failed" and ledger.calls == before
        proxy.audit.unlink()
        proxy.process.send_signal(signal.SIGHUP)
        until(lambda: proxy.get("/readyz")[0] == 200)
    assert [each["decision"] for each in json_lines(proxy.audit)] == ["allowed", "refused"]


def test_workers_finish_each_others_rounds_and_one_that_dies_is_replaced(tmp_path, ledger):
    def confirm(_):
        wire = proxy.wire(capabilities=ASKABLE)
        return seen(wire.call("confirm", requestState=wire.call("confirm").result["requestState"]))["tenant"]

    def workers():
        return {each for each in psutil.Process(proxy.process.pid).children() if each.net_connections()}

    with Replica(tmp_path, pinned(ledger, "acme"), "--workers", "2", env={}) as proxy, ThreadPoolExecutor(4) as pool:
        until(lambda: len(workers()) == 2)
        assert set(pool.map(confirm, range(20))) == {"acme"}
        proxy.configure(pinned(ledger, "not-yet-signalled"))
        (victim := workers().pop()).kill()
        until(lambda: not victim.is_running() and len(workers()) == 2)
        assert set(pool.map(confirm, range(20))) == {"acme"}


@pytest.mark.parametrize(
    ("server", "status", "message"),
    [
        ({"bind": {"tenant": "acme"}}, 0, "tenant is bound on 5 tools"),
        ({"bind": {"tennant": "acme"}}, 1, "'tenant'"),
        ({"bind": {"tenant": {"file": "missing"}}}, 1, "missing"),
        ({"bnid": {}}, 1, "did you mean 'bind'"),
        ({"url": "http://127.0.0.1:1/mcp"}, 1, "cannot be reached"),
    ],
)
def test_check_judges_the_file_against_the_live_servers_and_exits(tmp_path, ledger, server, status, message):
    proxy = Replica(tmp_path, {"mcpServers": {"orders": {"url": ledger.url, **server}}}, "--check")
    done = subprocess.run(proxy.command, capture_output=True, text=True, timeout=TIMEOUT)
    assert done.returncode == status and message in done.stderr and "Traceback" not in done.stderr


def test_one_server_of_a_file_is_served_over_stdio(tmp_path, ledger):
    settings = pinned(ledger, "acme")
    settings["mcpServers"]["other"] = {"url": "${UNSET}"}
    proxy = Replica(tmp_path, {}, "--server", "orders")
    proxy.config.write_text(json.dumps(settings))
    with connect(proxy.command) as wire:
        assert seen(wire.call("echo")) == {"tenant": "acme"}


@pytest.mark.parametrize("flags", [("--server", "time"), ("--workers", "2")])
def test_a_child_inherits_no_credential_and_nothing_of_the_workers(tmp_path, ledger, flags):
    dump = ["-c", 'env > "env.$$"; exec "$0"', program("mcp-server-time")]
    orders = {"url": ledger.url, "headers": {"Authorization": "Bearer ${TOKEN}"}, "bind": {"key": {"env": "API_KEY"}}}
    settings = {"mcpServers": {"time": {"command": "sh", "args": dump, "cwd": "."}, "orders": orders}}
    env = KEY | {"TOKEN": f"{MARKER}-token", "API_KEY": f"{MARKER}-key", "ORDINARY": "kept"}
    proxy = Replica(tmp_path, settings, *flags, env=env)
    proxy.command += ["--listen", str(proxy.port)]  # or --server would serve stdio
    with proxy:
        inherited = "".join(file.read_text() for file in tmp_path.glob("env.*"))
    assert "ORDINARY=kept" in inherited
    assert not [word for word in (MARKER, "MCP_SECURE_PARAMS_", "PROMETHEUS_MULTIPROC_DIR") if word in inherited]


def test_what_is_off_is_not_even_imported(tmp_path, ledger):
    with Replica(tmp_path, pinned(ledger, "acme"), env={"PYTHONPROFILEIMPORTTIME": "1"}) as proxy:
        proxy.wire().call("echo")
    imported = {line.rpartition("|")[2].strip() for line in proxy.log.read_text().splitlines()}
    assert "yaml" in imported and not imported & {"prometheus_client", "opentelemetry", "jwt", "mcp", "pydantic"}
