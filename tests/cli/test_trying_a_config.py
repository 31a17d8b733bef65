"""`inspect` and `call` on the proxy's own file, as a team's CI would run them."""

import json
import socket

import pytest

from tests.cli.running import PATIENT, TEXT, assert_one_line, listing, run, run_here, scripted_entry, seen, tool
from tests.support.processes import ROOT
from tests.support.proxy import scripted_server

ALICE = {"sub": "alice", "org": "acme", "plan": "team", "teams": ["red"]}
RULES = {
    "bind": {"tenant": {"claim": "org"}, "team": {"header": "X-Team", "in_claim": "teams"}},
    "expose": ["user"],
    "require": {"plan": ["team"]},
    "confine": {"order_id": {"one_of": ["${value:tenant}-*"]}},
    "tools": {"refund": {"require": {"scope": "write"}}},
}
TOOLS = (
    tool("order", tenant=TEXT, order_id=TEXT),
    tool("refund", tenant=TEXT),
    tool("board", team=TEXT, user=TEXT | {"x-mcp-header": "User"}),
    tool("everything"),
)


@pytest.fixture
def config(tmp_path):
    """Writes a file whose issuer is a socket of ours, and checks afterwards that nothing has connected to that."""
    with socket.create_server(("127.0.0.1", 0)) as issuer:
        auth = {"issuer": f"http://127.0.0.1:{issuer.getsockname()[1]}", "audience": "https://mcp.example.com"}

        def write(name="proxy.yaml", **server):
            server = server or scripted_entry(*listing(tmp_path, *TOOLS), **RULES)
            (file := tmp_path / name).write_text(json.dumps({"listen": 80, "auth": auth, "mcpServers": {"a": server}}))
            return file

        yield write
        issuer.setblocking(False)
        with pytest.raises(BlockingIOError):
            issuer.accept()


def call(file, name, *flags, claims=ALICE, **arguments):
    words = "--claims", json.dumps(claims), "--tool", name, "--arguments", json.dumps(arguments)
    return run_here("call", file, *PATIENT, *words, *flags)


def sent(done):
    assert done.returncode == 0, done.stderr
    return seen(done.stdout)["message"]["params"]["arguments"]


def test_inspect_shows_what_a_caller_is_offered(config):
    def states(*flags):
        done = run_here("inspect", config("proxy.json"), "--json", *PATIENT, *flags)
        return done.returncode, " ".join(each["state"] for each in json.loads(done.stdout)[0].get("tools", ()))

    assert states() == (0, "confined pinned pinned closed")
    assert states("--claims", json.dumps(ALICE)) == (0, "confined closed pinned closed")
    assert states("--claims", json.dumps(ALICE | {"plan": "free"})) == (1, "")


def test_a_call_gets_the_values_of_its_claims_headers_and_host(config):
    assert sent(call(config(), "order", order_id="acme-1")) == {"order_id": "acme-1", "tenant": "acme"}
    assert sent(call(config(), "refund", claims=ALICE | {"scope": "read write"})) == {"tenant": "acme"}
    done = call(config(), "board", "--header", "X-Team: red", "--secure", '{"user": "al"}')
    assert sent(done) == {"team": "red", "user": "al"}


@pytest.mark.parametrize(
    ("words", "given", "reason"),
    [
        (["order"], {"order_id": "globex-1"}, "out_of_bounds"),
        (["order"], {"order_id": "acme-1", "tenant": "globex"}, "collision"),
        (["order"], {"order_id": "acme-1", "claims": ALICE | {"plan": "free"}}, "unauthorized"),
        (["refund"], {}, "unknown_tool"),
        (["everything"], {}, "unknown_tool"),
        (["board", "--header", "X-Team: blue", "--secure", '{"user": "al"}'], {}, "unauthorized"),
        (["board", "--header", "X-Team: red"], {}, "missing_value"),
    ],
)
def test_a_refusal_by_the_policy_exits_3(config, words, given, reason):
    done = call(config(), *words, **given)
    assert done.returncode == 3 and f"the policy refused the call ({reason})" in done.stderr


def test_no_other_failure_passes_for_a_refusal(config, tmp_path):
    assert_one_line(call(config(), "ordr"), 2, "did you mean 'order'")
    assert_one_line(run_here("call", config(), "--tool", "order"), 2, "--claims")
    assert_one_line(call(config(command="no-such-server"), "order"), 1, "no such command")
    assert_one_line(call(config(**scripted_entry(bind={"tenent": "a"})), "query"), 2, "did you mean 'tenant'")
    # A server may itself be a proxy, and give the same reasons.
    refusal = ["error", {"code": -32602, "message": "no", "data": {"reason": "unauthorized"}}]
    assert_one_line(call(config(**scripted_entry()), "plain", script=[refusal]), 1, "the server refused")


def test_under_observe_the_call_runs_with_a_warning(config):
    done = call(config(**scripted_entry(confine={"sql": {"one_of": ["a"]}}, observe=True)), "query", sql="b")
    assert sent(done) == {"sql": "b"} and "would refuse the call (out_of_bounds)" in done.stderr


def test_each_tenant_reaches_the_server_with_its_own_values(config):
    with scripted_server("http") as url:
        values = {"org": {"claim": "org"}}
        file = config(url=url + "?org=${value:org}", headers={"X-Org": "${value:org}"}, values=values)
        assert seen(call(file, "plain").stdout)["headers"]["x-org"] == "acme"
        assert call(file, "plain", claims={"sub": "bob"}).returncode == 3
        assert "--claims" in run_here("inspect", file).stdout
        assert "Tools: 2 open, 1 pinned." in run_here("inspect", file, "--claims", json.dumps(ALICE)).stdout


def test_an_app_is_called_in_the_command_s_own_process(config):
    file = config(app=f"{ROOT}/examples/secure_server.py:server", bind={"tenant": {"claim": "org"}})
    done = run("call", file, *PATIENT, "--claims", json.dumps(ALICE), "--tool=total", '--arguments={"item": "anvil"}')
    assert (done.returncode, done.stdout, done.stderr) == (0, "15.0\n", "")
