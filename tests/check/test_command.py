"""The command as a user meets it: the three reports, the exit status, and the line for each mistake."""

import json
import os
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.check.faulty_server import Server, over_http
from tests.check.reading import ARGUMENTS, VALUES, script
from tests.support.processes import free_port, program
from tests.support.wire import TIMEOUT

CALL = ("--tool", "query", "--arguments", json.dumps(ARGUMENTS), "--secure", json.dumps(VALUES))
SLEEPER = (sys.executable, "-c", "import time; time.sleep(60)")


def check(*words, columns=80):
    env = os.environ | {"COLUMNS": str(columns)}
    command = [program("mcp-secure-params"), "check", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=env, timeout=TIMEOUT)


def server(fault="none"):
    return ("--", *script("faulty_server", fault))


@pytest.mark.parametrize("columns", [80, 120])
def test_the_table_fits_and_a_failure_has_its_exchange_and_its_fix(columns):
    done = check("server", *CALL, *server("discards"), columns=columns)
    rows = [line.split() for line in done.stdout.splitlines()]
    assert done.returncode == 1 and max(map(len, done.stdout.splitlines())) <= columns
    assert ["missing-required-secure-arguments-rejected-32602", "pass", "pass"] in [row[:3] for row in rows]
    assert ["server-reject-colliding-argument", "FAIL", "FAIL"] in [row[:3] for row in rows]
    words = " ".join(done.stdout.split())
    assert '"arguments": {"sql": "select 1", "tenant_id": "conformance-canary"}' in words
    assert '"text": "ran for ***"' in words and "Fix Answer the JSON-RPC error -32602" in words


def test_json_has_the_official_shape_and_junit_agrees_with_it(tmp_path):
    done = check("server", *CALL, "--json", "--junit", junit := tmp_path / "new" / "junit.xml", *server("discards"))
    entries = {entry["id"]: entry for entry in json.loads(done.stdout)}
    for entry in entries.values():
        assert entry.keys() >= {"id", "name", "description", "status", "timestamp", "specReferences", "details"}
    assert {entry["status"] for entry in entries.values()} == {"SUCCESS", "FAILURE", "WARNING", "SKIPPED"}
    failed = [id for id, entry in entries.items() if entry["status"] == "FAILURE"]
    assert failed == ["sep-3221-server-reject-colliding-argument"]
    for suite in ElementTree.parse(junit).getroot():
        assert [case.get("name") for case in suite if case.find("failure") is not None] == failed
        assert (suite.get("tests"), suite.get("failures")) == (str(len(suite)), "1")


def test_a_warning_exits_0_and_no_report_has_a_value_that_the_server_quoted(tmp_path):
    with over_http(Server("quotes")) as url:
        runs = [check("server", url, *CALL, *flags) for flags in (["--json"], ["--junit", tmp_path / "junit.xml"])]
    assert [run.returncode for run in runs] == [0, 0]
    for report in (*(run.stdout + run.stderr for run in runs), (tmp_path / "junit.xml").read_text()):
        assert "is invalid in" in " ".join(report.split())
        assert not any(str(value) in "".join(report.split()) for value in VALUES.values())


def test_a_server_without_the_extension_fails():
    done = check("server", *server("no extension"))
    assert done.returncode == 1 and "does not declare the extension" in done.stdout


def test_a_peer_s_text_stays_text():
    assert "\\x1b]0;owned\\x07[red]faulty" in check("server", *server("escapes")).stdout


def test_a_client_is_reported_in_the_same_way():
    done = check("client", "--json", "--", *script("faulty_client", "retries bare"))
    failed = [entry["id"] for entry in json.loads(done.stdout) if entry["status"] != "SUCCESS"]
    assert (done.returncode, failed) == (1, ["sep-3221-mrtr-retransmit-secure-arguments"])


MISTAKES = {
    "no target": (["server"], 2, "name a server"),
    "no such command": (["server", "--", "no-such-server"], 1, "no such command"),
    "silent server": (["server", "--timeout", "0.2", "--", *SLEEPER], 1, "did not answer initialize in 0.2 s"),
    "crash": (["server", *CALL, "--", sys.executable, "-c", "exit('no db for acme')"], 1, "words: no db for ***"),
    "bad JSON": (["server", "--tool", "query", "--secure", "{tenant_id: acme}", *server()], 2, "--secure is not JSON"),
    "no tool": (["server", "--secure", "{}", *server()], 2, "name its tool with --tool"),
    "unknown tool": (["server", "--tool", "qery", *server()], 2, "one of 'confirm', 'query', 'report'"),
    "missing value": (["server", *CALL[:4], *server()], 2, "--secure does not fit 'query': it lacks 'tenant_id'"),
    "invalid value": (["server", *CALL[:5], json.dumps(VALUES | {"shard": "acme"}), *server()], 2, "'shard' breaks"),
    "swapped": (["server", *CALL[:3], CALL[5], *server()], 2, "move it to --secure"),
    "no client": (["client"], 2, "name the client's command"),
    "no such client": (["client", "--", "no-such-client"], 1, "no such command"),
    "not a client": (["client", "--", sys.executable, "-c", "pass"], 1, "without sending a request"),
    "silent client": (["client", "--timeout", "0.2", "--", *SLEEPER], 1, "stopped at the --timeout"),
}


def assert_one_line(done, status, words):
    assert (done.returncode, done.stdout, len(done.stderr.splitlines())) == (status, "", 1), done
    assert words in done.stderr and "acme" not in done.stderr


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_mistake_gets_one_line(mistake):
    words, status, expected = MISTAKES[mistake]
    assert_one_line(check(*words), status, expected)


def test_a_dead_url_and_a_wrong_path_get_one_line():
    assert_one_line(check("server", f"http://127.0.0.1:{free_port()}/mcp"), 1, "cannot be reached")
    with over_http(Server()) as url:
        assert_one_line(check("server", url.removesuffix("mcp")), 1, "often /mcp")


def test_a_server_that_wants_credentials_gets_those_of_header_and_the_report_masks_them():
    with over_http(Server("wants a key")) as url:
        assert_one_line(check("server", url), 1, "give credentials with --header")
        report = check("server", url, "--json", "--header", "Authorization: Bearer key-of-mine").stdout
    assert "*** may not list" in report and "key-of-mine" not in report
