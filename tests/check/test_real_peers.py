"""Our server, proxy and client pass with no warning, and the conformance page says what the checker finds."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest

from mcp_secure_params.check import checks
from mcp_secure_params.check.caller import Probe
from mcp_secure_params.check.client import check_client
from mcp_secure_params.check.report import Status
from mcp_secure_params.check.server import check_server
from mcp_secure_params.transport.targets import Command, Url
from tests.check.reading import faults, having
from tests.support.processes import ROOT, free_port, listening, program, toolbox_server
from tests.support.wire import TIMEOUT

SUBJECT = (sys.executable, str(ROOT / "tests/check/subject.py"))
PROXY = (program("mcp-secure-params"), "proxy", "--expose", "tenant", "--expose", "token")
ARCHIVE = Probe("archive", {"table": "orders"}, {"tenant": "acme", "token": "hunter2-secret"})
EXPORT = Probe("export", ARCHIVE.arguments, ARCHIVE.values)
WORDS = {Status.SUCCESS: "pass", Status.FAILURE: "**fail**", Status.WARNING: "warn", Status.SKIPPED: "skip"}


@pytest.fixture(scope="module")
def serve():
    """Starts a command, in which PORT stands for a free port, once. Returns its URL."""
    urls = {}
    env = os.environ | {"FASTMCP_CHECK_FOR_UPDATES": "off"}

    def start(*command):
        if command not in urls:
            port = free_port()
            words = [port if word == "PORT" else word for word in command]
            stack.enter_context(listening(words, port, env=env, stdout=subprocess.DEVNULL))
            urls[command] = f"http://127.0.0.1:{port}/mcp"
        return urls[command]

    with ExitStack() as stack:
        yield start


def assert_published(column, *reports):
    """The column of the conformance page holds the worst status that any of `reports` has for each check."""
    page = (ROOT / "docs/conformance.md").read_text(encoding="utf-8")
    [table] = [it for it in re.findall(r"^\| Check \|.*?\n\n", page, re.M | re.S) if f"| {column} |" in it]
    head, _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.strip().splitlines())
    found = {it.name: WORDS[max(report.worst(it).status for report in reports)] for it in reports[0].checks}
    assert {row[0]: row[head.index(column)] for row in rows} == found


async def judged(target, probe=ARCHIVE):
    report = await check_server(Url(target) if isinstance(target, str) else Command(target), probe, TIMEOUT)
    assert faults(report) == {}
    assert {finding.status for finding in report.findings(checks.COLLISION).values()} == {Status.SUCCESS}
    return report


async def test_our_server_passes_over_http(serve):
    assert_published("SecureServer", await judged(serve(*SUBJECT, "sdk", "PORT")))


async def test_our_server_gets_the_same_results_under_serve(serve):
    url = serve(program("mcp-secure-params"), "serve", f"{SUBJECT[1]}:server", "--listen", "PORT")
    assert_published("SecureServer", await judged(url))


async def test_our_server_passes_over_stdio():
    probe = Probe("total", {"item": "anvil"}, {"tenant": "acme"})
    report = await judged((sys.executable, str(ROOT / "examples/secure_server.py")), probe)
    assert having(report, Status.SKIPPED) == {
        checks.TASK_ECHO.name,
        checks.HEADERS_CHECKED.name,
        checks.STATE_BOUND.name,
    }


@pytest.mark.system
async def test_our_fastmcp_server_passes_and_its_tasks_too(serve):
    url = serve(*SUBJECT, "fastmcp", "PORT")
    assert_published("SecureFastMCP", await judged(url), await judged(url, EXPORT))


@pytest.mark.system
async def test_our_proxy_passes_over_http_for_a_plain_server_and_for_one_with_tasks(serve):
    plain = serve(*PROXY, "--listen", "PORT", "--", *SUBJECT, "plain")
    with_tasks = serve(*PROXY, "--listen", "PORT", serve(*SUBJECT, "fastmcp", "PORT"))
    assert_published("Proxy", await judged(plain), await judged(with_tasks, EXPORT))


async def test_our_proxy_passes_over_stdio(serve):
    report = await judged((*PROXY, serve(*SUBJECT, "plain", "PORT")))
    assert having(report, Status.SKIPPED) == {checks.TASK_ECHO.name, checks.HEADERS_CHECKED.name}


async def test_the_plain_server_behind_the_proxy_fails_by_itself(serve):
    report = await check_server(Url(serve(*SUBJECT, "plain", "PORT")), ARCHIVE, TIMEOUT)
    assert having(report, Status.FAILURE) == {checks.INITIALIZE.name, checks.ADVERTISED.name}


@pytest.mark.parametrize(
    ("column", "script"),
    [("SecureClient", "examples/conformance_client.py"), ("Proxy as a client", "tests/check/proxy_client.py")],
)
async def test_our_clients_pass(column, script):
    report = await check_client([sys.executable, str(ROOT / script)], TIMEOUT)
    assert {it.status for check in report.checks for it in report.findings(check).values()} == {Status.SUCCESS}
    assert_published(column, report)


@pytest.mark.system
async def test_the_page_has_the_results_of_the_real_toolbox_server(tmp_path):
    with toolbox_server(tmp_path) as url:
        report = await check_server(Url(url), Probe("orders", {"item": "anvil"}, {"tenant": "acme"}), TIMEOUT)
    assert_published(f"toolbox-server {report.peer.split()[1].partition('+')[0]}", report)


@pytest.mark.system
async def test_the_page_has_the_results_of_the_real_toolbox_client():
    report = await check_client([sys.executable, str(ROOT / "tests/check/toolbox_client.py")], TIMEOUT)
    assert_published(f"toolbox-core {report.peer.split()[1]}", report)
