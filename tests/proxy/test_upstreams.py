"""Children and HTTP servers that are noisy, fail, or must not learn something."""

import json
import signal
import subprocess

import psutil
import pytest

from tests.support.deployment import KEY, until
from tests.support.listening import Listening
from tests.support.processes import free_port, listening
from tests.support.proxy import TRANSPORTS, http_proxy, proxy_command, scripted_command, scripted_server, through_proxy
from tests.support.scripted import journal, seen
from tests.support.wire import ERAS, LEGACY, MODERN, TIMEOUT, connect

SECRET = "CANARY-secret-1"


def run(wire, *script):
    return wire.call("plain", {"script": script})


def gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_a_childs_environment_has_no_secret_and_no_key():
    env = {"API_TOKEN": SECRET, "COPY": SECRET, "ORDINARY": "kept", **KEY}
    with through_proxy("stdio", MODERN, scripted_command(), "--bind-secret", "token=API_TOKEN", env=env) as wire:
        environment = seen(run(wire, ["environment"]))["environment"]
    assert environment.keys() & env.keys() == {"ORDINARY"}


def test_a_childs_stderr_and_stray_output_are_masked_and_cannot_drive_the_terminal(tmp_path):
    flags, log = ["--bind-secret", "token=API_TOKEN", "--expose", "tenant"], tmp_path / "log"
    script = [["stderr", f"\x1b]0;title\x07 {SECRET} for globex-inc"], ["stdout", f"debug: {SECRET}"]]
    with (
        log.open("w") as stderr,
        through_proxy("stdio", MODERN, scripted_command(), *flags, env={"API_TOKEN": SECRET}, stderr=stderr) as wire,
    ):
        wire.call("query", {"script": script}, {"tenant": "globex-inc"})
    assert "\\x1b]0;title\\x07 *** for ***\n" in log.read_text() and "debug: ***\n" in log.read_text()


@pytest.mark.parametrize("era", ERAS)
def test_noise_on_a_childs_stdout_does_not_reach_ours(era):
    with through_proxy("stdio", era, scripted_command()) as wire:
        assert seen(run(wire, ["stdout", "Welcome!"], ["stdout", ""], ["stdout", '{"status":200}'], ["stdout", "[1]"]))
        assert all(message["jsonrpc"] == "2.0" for message in wire.received)


@pytest.mark.parametrize("upstream", [("stdio",), ("http",), ("http", "--sse")], ids=str)
def test_a_large_reply_is_intact_and_one_past_the_limit_is_an_error(upstream):
    with scripted_server(*upstream) as target, through_proxy("stdio", MODERN, target) as wire:
        other = wire.start("tools/call", {"name": "plain", "arguments": {"script": [["wait", "go"]]}})
        for size in (100_000, 5_000_000):
            assert run(wire, ["large", size]).text == "x" * size
        assert "limit of 67108864 bytes" in run(wire, ["large", 65 * 2**20]).error["message"]
        run(wire, ["open", "go"])
        assert seen(other.result(TIMEOUT))


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("down", TRANSPORTS)
def test_a_crash_fails_the_calls_in_flight_and_the_next_call_works(down, era):
    with through_proxy(down, era, scripted_command()) as wire:
        first = seen(run(wire, ["spawn"]))
        waiting = wire.start("tools/call", {"name": "plain", "arguments": {"script": [["wait", "never"]]}}, id="w")
        until(lambda: len(journal(wire, "tools/call")) == 2)
        assert "exited with status 3" in run(wire, ["exit", 3]).error["message"]
        failed = waiting.result(TIMEOUT)
        assert failed.message["id"] == "w" and failed.error["data"]["reason"] == "upstream_failed"
        assert seen(run(wire))["pid"] != first["pid"]
        assert len(journal(wire, "tools/call")) == 1, "a call was replayed"
        until(lambda: gone(first["spawned"]))


def test_a_child_that_keeps_crashing_is_started_ever_more_slowly(tmp_path):
    starts = tmp_path / "starts"
    script = f'date +%s.%N >> "{starts}"; [ "$(wc -l < "{starts}")" -gt 1 ] && exit 1; exec "$@"'
    with through_proxy("http", MODERN, ["sh", "-c", script, "sh", *scripted_command()]) as wire:
        run(wire, ["exit", 1])
        assert "exited with status 1" in until(
            lambda: (e := run(wire).error["message"]) and starts.read_text().count("\n") > 10 and e
        )
    # Each attempt starts the child twice, once for each era, and the fifth follows a pause of 0.8 seconds.
    times = list(map(float, starts.read_text().split()))
    assert times[9] - times[8] >= 0.8


@pytest.mark.parametrize("ending", ["stdin", signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=str)
def test_no_descendant_outlives_the_proxy(ending):
    with through_proxy("stdio", LEGACY, scripted_command()) as wire:
        assert not gone(seen(run(wire, ["spawn"]))["spawned"])
        family = [each.pid for each in psutil.Process(wire.process.pid).children(recursive=True)]
        wire.process.stdin.close() if ending == "stdin" else wire.process.send_signal(ending)
        assert wire.process.wait(TIMEOUT) == (-signal.SIGKILL if ending == signal.SIGKILL else 0)
        until(lambda: all(map(gone, family)))


def test_requests_piped_in_are_answered_before_the_proxy_exits(tmp_path):
    with connect("http://unused", MODERN) as wire:
        lines = [json.dumps(wire.message("tools/call", {"name": "plain"}, id)) for id in (1, 2)]
    (tmp_path / "in").write_text("\r\n".join(lines))
    with (tmp_path / "in").open() as stdin, (tmp_path / "out").open("w") as stdout:
        assert subprocess.run(proxy_command(scripted_command()), stdin=stdin, stdout=stdout).returncode == 0
    assert {json.loads(line)["id"] for line in (tmp_path / "out").read_text().splitlines() if '"result"' in line} == {
        1,
        2,
    }


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("status", [404, 500, 202])
def test_an_http_failure_is_a_prompt_error_and_the_next_call_works(era, status):
    with scripted_server("http") as url, through_proxy("http", era, url) as wire:
        reply = wire.call("plain", {"script": [["status", status]]}, id="mine")
        assert reply.message["id"] == "mine" and f"HTTP {status}" in reply.error["message"]
        assert seen(run(wire))


@pytest.mark.parametrize("era", ERAS)
def test_a_server_that_restarts_is_found_again(era):
    port = free_port()
    command = scripted_command("--port", port)
    with listening(command, port) as first, through_proxy("http", era, f"http://127.0.0.1:{port}/mcp") as wire:
        assert run(wire, ["exit", 1]).error["data"]["reason"] == "upstream_failed"
        first.wait()
        assert "cannot be reached" in run(wire).error["message"]
        with listening(command, port) as second:
            assert seen(until(lambda: "result" in (reply := run(wire)).message and reply))["pid"] == second.pid


def test_values_follow_no_redirect_to_another_origin():
    with (
        scripted_server("http") as url,
        scripted_server("http") as other,
        through_proxy("stdio", MODERN, url, "--bind", "tenant=a") as wire,
    ):
        reply = wire.call("query", {"script": [["status", 307, {"location": other}]]})
        assert "redirects to another origin" in reply.error["message"]
        with connect(other) as direct:
            assert journal(direct) == []


@pytest.mark.parametrize("era", ERAS)
def test_the_server_sees_the_configured_token_and_never_the_callers(era):
    flags, theirs = ["--header", f"Authorization: Bearer {SECRET}"], {"Authorization": "Bearer G", "Cookie": "G"}
    with scripted_server("http") as url, through_proxy("http", era, url, *flags, headers=theirs) as wire:
        received = [each["headers"] for each in journal(wire) if "headers" in each]
        assert {(each["authorization"], each.get("cookie")) for each in received} == {(f"Bearer {SECRET}", None)}
        assert run(wire, ["error", {"code": 1, "message": f"bad token {SECRET}"}]).error["message"] == "bad token ***"


def test_a_subscription_to_a_legacy_server_survives_its_crash():
    wanted = {"notifications": {"resourceSubscriptions": ["a:b"]}}
    with (
        http_proxy(scripted_command("--era", "legacy"), "--allow", "resources") as (url, _),
        connect(url) as wire,
        Listening(wire, "subscriptions/listen", wanted) as stream,
    ):
        stream.next("notifications/subscriptions/acknowledged")
        run(wire, ["exit", 1])
        until(lambda: journal(wire, "resources/subscribe"))
        run(wire, ["announce", "notifications/resources/updated", {"uri": "a:b"}])
        assert stream.next("notifications/resources/updated")["params"]["uri"] == "a:b"


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (["no-such-server", "--token", "CANARY"], "cannot start no-such-server: no such command"),
        (["false"], "false exited with status 1"),
        ("http://user:CANARY@127.0.0.1:{port}/mcp?key=CANARY", "/mcp cannot be reached"),
    ],
    ids=["missing", "exits", "dead"],
)
def test_a_server_that_is_not_there_is_one_line_for_the_user_and_an_error_for_the_host(target, cause):
    target = target.format(port=free_port()) if isinstance(target, str) else target
    hello = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {}}) + "\n"
    done = subprocess.run(proxy_command(target), input=hello, capture_output=True, text=True)
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and cause in done.stderr
    assert cause in json.loads(done.stdout)["error"]["message"] and "CANARY" not in done.stdout + done.stderr
