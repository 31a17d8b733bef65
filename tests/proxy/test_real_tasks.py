"""Tasks through the proxy, on a real task server whose tool has only ordinary parameters."""

import json
import subprocess
import sys

import pytest

from mcp_secure_params.core.masking import MARKER
from tests.support.deployment import ASKABLE, KEY, Replica, until
from tests.support.issuer import Issuer
from tests.support.processes import ROOT, free_port, listening
from tests.support.proxy import TRANSPORTS, through_proxy
from tests.support.wire import EXTENSION, LEGACY, MODERN

pytestmark = pytest.mark.system

SERVER = [sys.executable, "-I", str(ROOT / "tests/system/task_server.py")]
TENANT, TOKEN = "MARKER-tenant-7f3a", "MARKER-token-91c4"
DONE = f"worker: {TENANT[::-1]} with {MARKER}"
ACCEPT = {"action": "accept", "content": {"ok": True}}


@pytest.fixture(scope="module")
def url():
    port = free_port()
    with listening([*SERVER, port], port, stderr=subprocess.DEVNULL):
        yield f"http://127.0.0.1:{port}/mcp"


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


@pytest.fixture(scope="module", params=TRANSPORTS)
def proxy(request, url, issuer, tmp_path_factory):
    """Once it has stopped, no value may be in its log or its audit trail."""
    target = {"url": url} if request.param == "http" else {"command": SERVER[0], "args": SERVER[1:]}
    rules = {"bind": {"tenant": {"claim": "org"}, "token": {"env": "TOKEN"}}}
    settings = {"auth": issuer.auth, "mcpServers": {"exports": target | rules}}
    with Replica(tmp_path_factory.mktemp("proxy"), settings, env=KEY | {"TOKEN": TOKEN}) as proxy:
        yield proxy
    assert "MARKER" not in proxy.log.read_text() + proxy.audit.read_text()


@pytest.fixture
def alice(proxy, issuer):
    with proxy.wire(issuer.headers("alice", org=TENANT), capabilities=ASKABLE) as wire:
        yield wire


def without_values(reply):
    assert "MARKER" not in json.dumps([reply.message, reply.notifications, reply.headers])
    return reply


def start(wire, how, *values):
    created = without_values(wire.call("export", {"how": how}, *values)).result
    assert created["resultType"] == "task"
    return created["taskId"]


def poll(wire, task_id, condition=lambda task: task["status"] != "working"):
    def reached():
        task = without_values(wire.request("tasks/get", {"taskId": task_id})).result
        assert task["taskId"] == task_id
        return condition(task) and task

    return until(reached)


def test_the_worker_gets_the_values_and_its_result_is_masked(alice):
    result = poll(alice, start(alice, "finish"))["result"]
    assert result["content"][0]["text"] == DONE


def test_a_tasks_failures_are_masked(alice):
    assert "*** with ***" in poll(alice, start(alice, "crash"))["result"]["content"][0]["text"]
    assert poll(alice, start(alice, "protocol error"))["error"]["message"] == "*** with ***"


def test_a_tasks_progress_is_masked_and_its_caller_can_cancel_it(alice):
    task_id = start(alice, "wait")
    assert poll(alice, task_id, lambda task: task.get("statusMessage"))["statusMessage"] == "*** with ***"
    assert without_values(alice.request("tasks/cancel", {"taskId": task_id})).result
    assert poll(alice, task_id)["status"] == "cancelled"


@pytest.mark.parametrize(("who", "org"), [("bob", "other"), ("bob", TENANT), ("alice", "other")])
def test_only_its_caller_in_its_tenant_can_touch_a_task(proxy, issuer, alice, who, org):
    task_id = start(alice, "ask")
    ((key, question),) = poll(alice, task_id)["inputRequests"].items()
    assert question["params"]["message"] == f"Use {MARKER}?"
    update = {"taskId": task_id, "inputResponses": {key: ACCEPT}}
    attempts = {
        "tasks/get": {"taskId": task_id},
        "tasks/update": update,
        "tasks/cancel": {"taskId": task_id},
        "tasks/list": {},
        "subscriptions/listen": {"notifications": {"taskIds": [task_id]}},
    }
    with proxy.wire(issuer.headers(who, org=org), capabilities=ASKABLE) as other:
        for method, params in attempts.items():
            refusal = without_values(other.request(method, params)).error
            assert refusal["data"]["reason"] in ("invalid_state", "unauthorized", "closed_method"), method
    assert poll(alice, task_id)["status"] == "input_required"
    assert without_values(alice.request("tasks/update", update)).result
    assert poll(alice, task_id, lambda task: task["status"] == "completed")["result"]["content"][0]["text"] == DONE


def test_a_legacy_client_gets_the_result_without_a_task(proxy, issuer):
    with proxy.wire(issuer.headers(org=TENANT), LEGACY) as wire:
        assert wire.call("export", {"how": "finish"}).text == DONE.replace("worker", "request")


def test_a_hosts_value_is_consumed_when_the_task_is_made(url):
    flags = ["--expose", "tenant", "--bind-secret", "token=TOKEN"]
    capabilities = {**ASKABLE, "extensions": {EXTENSION: {}, **ASKABLE["extensions"]}}
    with through_proxy("stdio", MODERN, url, *flags, env={"TOKEN": TOKEN}, capabilities=capabilities) as wire:
        task_id = start(wire, "ask", {"tenant": TENANT})
        (key,) = poll(wire, task_id)["inputRequests"]
        update = {"taskId": task_id, "inputResponses": {key: ACCEPT}, "secureArguments": {"tenant": "other"}}
        assert wire.request("tasks/update", update).result
        assert poll(wire, task_id, lambda task: task["status"] == "completed")["result"]["content"][0]["text"] == DONE
    assert "MARKER" not in json.dumps(wire.received)


def test_a_client_that_does_not_declare_tasks_is_told_so_whatever_id_it_names(alice):
    task_ids = [start(alice, "finish"), "unknown"]
    alice.capabilities = {}
    assert [alice.request("tasks/get", {"taskId": each}).error["code"] for each in task_ids] == [-32021, -32021]
