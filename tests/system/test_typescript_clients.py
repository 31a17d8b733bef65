"""The official TypeScript clients, which lack the extension, in front of the proxy."""

import json
import subprocess
import sys
from contextlib import ExitStack

import pytest

from mcp_secure_params.core.masking import MARKER
from tests.support.node import node_script
from tests.support.processes import ROOT, free_port, listening, toolbox_server
from tests.support.proxy import TRANSPORTS, http_proxy, proxy_command
from tests.support.wire import LEGACY, MODERN, TIMEOUT

pytestmark = pytest.mark.system


@pytest.fixture(params=[("v1", LEGACY), ("v2", LEGACY), ("v2", MODERN)], ids="-".join)
def client(request):
    return dict(zip(("sdk", "era"), request.param, strict=True))


@pytest.fixture(params=TRANSPORTS)
def run(request, client):
    """Makes `calls`, each a name and arguments, through a new proxy. Returns what the client saw."""

    def run(upstream, flags, *calls):
        with ExitStack() as stack:
            target = proxy_command(upstream, *flags)
            if request.param == "http":
                target, _ = stack.enter_context(http_proxy(upstream, *flags))
            plan = {**client, "target": target, "calls": [{"name": name, "arguments": given} for name, given in calls]}
            command = [*node_script(ROOT / "tests/system/client.js"), json.dumps(plan)]
            seen = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=TIMEOUT).stdout)
        assert seen["era"] == client["era"] and "error" not in seen, seen.get("error")
        return seen

    return run


@pytest.fixture(scope="module")
def toolbox(tmp_path_factory):
    with toolbox_server(tmp_path_factory.mktemp("toolbox")) as url:
        yield url


@pytest.fixture(scope="module")
def fleet():
    port = free_port()
    with listening(
        [sys.executable, "-m", "tests.server.fleet", "sdk", port], port, cwd=ROOT, stderr=subprocess.DEVNULL
    ):
        yield f"http://127.0.0.1:{port}/mcp"


def test_a_secure_tool_of_toolbox_works_through_a_bound_value(run, toolbox):
    calls = ("orders", {"item": "anvil"}), ("orders", {"item": "anvil", "tenant": "globex"})
    seen = run(toolbox, ["--bind", "tenant=acme"], *calls)
    answered, refused = seen["results"]
    assert json.loads(answered["content"][0]["text"]) == {"total": 10} and refused == {"code": -32602}
    assert "tenant" not in json.dumps(seen["tools"])


def test_our_server_asks_the_client_and_answers_in_its_output_schema(run, fleet):
    seen = run(fleet, ["--bind", "tenant_id=acme", "--bind", "token=MARKER-token"], ("delete", {}))
    assert seen["questions"] == [f"Delete acme with {MARKER}?"]
    assert seen["results"][0]["structuredContent"] == {"result": "accept acme"}


def test_a_legacy_servers_progress_and_structured_content_arrive(run, everything):
    calls = ("trigger-long-running-operation", {"duration": 0.3}), ("get-structured-content", {})
    seen = run(everything["stdio"], ["--bind", "steps=3", "--bind", "location=Chicago"], *calls)
    assert seen["progress"][0] == 1
    assert seen["results"][1]["structuredContent"].keys() == {"temperature", "conditions", "humidity"}
