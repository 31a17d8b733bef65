"""The legacy form of tasks through the proxy, on the real `server-everything`."""

import json

import pytest

from mcp_secure_params.core.masking import MARKER
from tests.support.deployment import KEY, Replica, until
from tests.support.issuer import Issuer
from tests.support.proxy import TRANSPORTS, through_proxy
from tests.support.wire import LEGACY

pytestmark = pytest.mark.system
TOOL, TOPIC = "simulate-research-query", "MARKER-topic-2c8d"
RELATED = "io.modelcontextprotocol/related-task"


@pytest.fixture(scope="module")
def issuer():
    with Issuer() as issuer:
        yield issuer


def start(wire, **arguments):
    return wire.call(TOOL, arguments, task={"ttl": 60_000}).result["task"]["taskId"]


def listed(wire):
    return [task["taskId"] for task in wire.request("tasks/list").result["tasks"]]


@pytest.mark.parametrize("upstream", TRANSPORTS)
def test_a_secret_is_in_no_response_notification_or_question_of_a_task(everything, upstream):
    def choose(question):
        questions.append(question["params"])
        return {"action": "accept", "content": {"interpretation": "historical"}}

    questions, options = [], {"env": {"TOPIC": TOPIC}, "capabilities": {"elicitation": {}}, "answer": choose}
    with through_proxy("stdio", LEGACY, everything[upstream], "--bind-secret", "topic=TOPIC", **options) as wire:
        assert "tasks" in wire.server_capabilities()
        task_id = start(wire, ambiguous=True)
        until(lambda: '"***"' in wire.request("tasks/get", {"taskId": task_id}).result.get("statusMessage", ""))
        report = wire.request("tasks/result", {"taskId": task_id})
        assert f"Research Report: {MARKER} (historical)" in report.text
        assert listed(wire) == [task_id]
    (question,) = questions
    assert question["_meta"][RELATED] == report.result["_meta"][RELATED] == {"taskId": task_id}
    statuses = [each["params"] for each in wire.received if each.get("method") == "notifications/tasks/status"]
    assert {status["taskId"] for status in statuses} == {task_id}
    assert "MARKER" not in json.dumps(wire.received)


@pytest.mark.parametrize("upstream", TRANSPORTS)
def test_another_caller_cannot_read_cancel_or_list_a_task(everything, upstream, issuer, tmp_path):
    target = everything[upstream]
    server = {"url": target} if upstream == "http" else {"command": target[0], "args": target[1:]}
    settings = {"auth": issuer.auth, "mcpServers": {"research": server | {"bind": {"topic": {"claim": "org"}}}}}
    with (
        Replica(tmp_path, settings, env=KEY) as proxy,
        proxy.wire(issuer.headers("alice", org=TOPIC), LEGACY) as alice,
        proxy.wire(issuer.headers("bob", org="other"), LEGACY) as bob,
    ):
        hers, his = start(alice), start(bob)
        for method in ("tasks/get", "tasks/result", "tasks/cancel"):
            assert bob.request(method, {"taskId": hers}).error["data"]["reason"] == "invalid_state"
        assert (listed(alice), listed(bob)) == ([hers], [his])
        report = bob.request("tasks/result", {"taskId": his})
        assert "Research Report: other" in report.text
        assert all(each["params"].get("taskId", his) == his for each in report.notifications)
        assert alice.request("tasks/cancel", {"taskId": start(alice)}).result["status"] == "cancelled"
