"""The official conformance suite loses no scenario through the proxy, or under `serve`."""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import yaml

from tests.support.node import PROGRAMS, node_program
from tests.support.processes import ROOT, free_port, listening, program
from tests.support.proxy import TRANSPORTS, http_proxy
from tests.support.wire import ERAS, MODERN

# Over stdio, each of the legacy scenarios starts a server of its own.
pytestmark = [pytest.mark.system, pytest.mark.timeout(300)]
REQUIREMENTS = PROGRAMS.parent / "@modelcontextprotocol/conformance/requirements"


@contextmanager
def serving(script):
    """Yield a fixture server as a target, by transport."""
    command, port = [sys.executable, "-I", str(ROOT / "tests/system" / script)], free_port()
    with listening([*command, port], port, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
        yield {"stdio": command, "http": f"http://127.0.0.1:{port}/mcp"}


def run_suite(url, directory, *options):
    command = [*node_program("conformance"), "server", "--url", url, "--output-dir", directory, *options]
    subprocess.run(command, stdout=subprocess.DEVNULL, cwd=directory)


def checks_in(directory):
    """The checks that a run left, by scenario."""
    return {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-.+Z", path.parent.name)[1]: json.loads(path.read_text())
        for path in directory.glob("*/checks.json")
    }


def faults(directory, scenarios):
    """Each warning or failure of `scenarios`, all of which must have left their checks in `directory`."""
    results = checks_in(directory)
    return [
        (scenario, check["id"], check.get("errorMessage"))
        for scenario in scenarios
        for check in results[scenario]
        if check["status"] in ("FAILURE", "WARNING")
    ]


def server_scenarios(era):
    """Those that the revision requires, and those that the suite runs with them and does not score."""
    listed = yaml.safe_load((REQUIREMENTS / f"{era}.yaml").read_text())
    return listed["server"] + [each["scenario"] for each in listed["not_scored"] if each["leg"] == "server"]


@contextmanager
def reached(route, targets):
    if route == "direct":
        yield targets["http"]
    else:
        with http_proxy(targets[route], "--allow", "all") as (url, _):
            yield url


@pytest.fixture(scope="module")
def sdk_server():
    with serving("conformance_server.py") as targets:
        yield targets


@pytest.fixture(scope="module")
def task_server():
    with serving("task_server.py") as targets:
        yield targets


@pytest.mark.parametrize("route", ["direct", *TRANSPORTS])
@pytest.mark.parametrize("era", ERAS)
def test_every_scenario_of_the_revision_passes(sdk_server, era, route, tmp_path):
    scenarios = [name for name in server_scenarios(era) if not name.startswith("tasks-")]  # the SDK has no tasks
    with reached(route, sdk_server) as url:
        run_suite(url, tmp_path, "--requirements", era)
    assert len(scenarios) >= 33 and faults(tmp_path, scenarios) == []


@pytest.mark.parametrize("era", ERAS)
def test_a_secure_server_gets_the_same_results_under_serve_as_under_run(era, tmp_path):
    script = str(ROOT / "tests/system/conformance_server.py")
    commands = {
        "run": [sys.executable, "-I", script],
        "serve": [program("mcp-secure-params"), "serve", f"{script}:server", "--listen"],
    }
    scenarios, statuses = [name for name in server_scenarios(era) if not name.startswith("tasks-")], {}
    for way, command in commands.items():
        (directory := tmp_path / way).mkdir()
        port, env = free_port(), os.environ | {"CONFORMANCE_SECURE": "1"}
        with listening([*command, port], port, env=env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL):
            run_suite(f"http://127.0.0.1:{port}/mcp", directory, "--requirements", era)
        assert faults(directory, scenarios) == []
        checks = checks_in(directory)
        # Our listener answers in JSON where it can and keeps no event store, which the scenarios of SSE note.
        compared = [name for name in scenarios if not name.startswith("server-sse-")]
        statuses[way] = {(name, check["id"], check["status"]) for name in compared for check in checks[name]}
    assert statuses["serve"] == statuses["run"]


@pytest.mark.parametrize("route", TRANSPORTS)
def test_the_scenarios_of_the_tasks_extension_pass(task_server, route, tmp_path):
    scenarios = [name for name in server_scenarios(MODERN) if name.startswith("tasks-")]
    scenarios.remove("tasks-mrtr-composition")  # a FastMCP tool cannot ask first and become a task afterwards
    with reached(route, task_server) as url, ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda name: run_suite(url, tmp_path, "--scenario", name), scenarios))
    assert len(scenarios) >= 9 and faults(tmp_path, scenarios) == []
