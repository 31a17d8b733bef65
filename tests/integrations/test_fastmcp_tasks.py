"""`task=True` tools, on the raw wire."""

import json
import os
import subprocess
import sys
from typing import Annotated

import pytest
from fastmcp_tasks import TasksExtension
from mcp.server.mcpserver.exceptions import InvalidSignature
from pydantic import Field

from mcp_secure_params import Secure
from mcp_secure_params.core.masking import MARKER, Masker
from mcp_secure_params.integrations.fastmcp import SecureFastMCP
from tests.server.conftest import ENVIRONMENT
from tests.support.processes import ROOT, free_port, listening
from tests.support.wire import CAPABLE, EXTENSION, connect

VALUES = {"tenant": "MARKER-tenant-7f3a", "token": "MARKER-token-91c4"}
DONE = f"worker: {VALUES['tenant'][::-1]} with {MARKER}"
ACCEPT = {"action": "accept", "content": {"ok": True}}
WITH_TASKS = {"elicitation": {}, "extensions": {EXTENSION: {}, "io.modelcontextprotocol/tasks": {}}}


def task_server(stderr, **environment):
    command = [sys.executable, "-m", "tests.integrations.fastmcp_task_server"]
    environment = os.environ | ENVIRONMENT | {"FASTMCP_DOCKET_URL": "memory://"} | environment
    return connect(command, cwd=ROOT, env=environment, stderr=stderr, capabilities=WITH_TASKS)


@pytest.fixture(scope="module")
def process(tmp_path_factory):
    log = tmp_path_factory.mktemp("tasks") / "stderr"
    with log.open("wb") as stderr, task_server(stderr) as wire:
        yield wire, log


@pytest.fixture
def wire(process):
    """Afterwards, no spelling of a value may be in a response, the store, a log or a span."""
    wire, log = process
    wire.capabilities = WITH_TASKS
    yield wire
    stored = wire.call("dump").text
    assert "sp1." in stored
    for text in (stored, json.dumps(wire.received), log.read_text()):
        assert Masker(VALUES.values()).text(text).count("***") == text.count("***")


def start(wire, how):
    created = wire.call("shop_export", {"how": how}, VALUES).result
    assert created["resultType"] == "task"
    return created["taskId"]


def poll(wire, task_id, until=lambda task: task["status"] != "working"):
    while not until(task := wire.request("tasks/get", {"taskId": task_id}).result):
        pass
    return task


def test_the_worker_gets_the_values_and_its_result_is_masked(wire):
    result = poll(wire, start(wire, "finish"))["result"]
    assert result["content"][0]["text"] == result["structuredContent"]["result"] == DONE


def test_a_client_without_tasks_runs_the_tool_in_the_request(wire):
    poll(wire, start(wire, "finish"))
    wire.capabilities = CAPABLE
    assert wire.call("shop_export", {"how": "finish"}, VALUES).text == DONE.replace("worker", "request")


def test_a_tasks_failures_are_masked(wire):
    assert "*** with ***" in poll(wire, start(wire, "crash"))["result"]["content"][0]["text"]
    assert poll(wire, start(wire, "protocol error"))["error"]["message"] == "*** with ***"


def test_a_tasks_progress_is_masked(wire):
    task_id = start(wire, "wait")
    assert poll(wire, task_id, lambda task: task.get("statusMessage"))["statusMessage"] == "exporting *** using ***"
    wire.request("tasks/cancel", {"taskId": task_id})


def test_a_task_that_asks_for_input_resumes_with_its_own_values(wire):
    task_id = start(wire, "ask")
    ((key, request),) = poll(wire, task_id)["inputRequests"].items()
    assert request["params"]["message"] == f"Use {MARKER}?"
    wire.request(
        "tasks/update", {"taskId": task_id, "inputResponses": {key: ACCEPT}, "secureArguments": {"tenant": "b"}}
    )
    assert poll(wire, task_id)["result"]["content"][0]["text"] == DONE


@pytest.mark.parametrize(("key", "outcome"), [("k" * 32, DONE), ("x" * 32, "made for another call")])
def test_a_worker_in_another_process_opens_the_values_only_with_the_same_key(key, outcome, tmp_path):
    port, quiet = free_port(), subprocess.DEVNULL
    queue = {"FASTMCP_DOCKET_URL": f"redis://127.0.0.1:{port}/0"}
    with listening(["redis-server", "--bind", "127.0.0.1", "--port", port], port, cwd=tmp_path, stdout=quiet):
        with task_server(quiet, MCP_SECURE_PARAMS_KEY="k" * 32, **queue) as first:
            task_id = start(first, "ask")
            (question,) = poll(first, task_id)["inputRequests"]
        with task_server(quiet, MCP_SECURE_PARAMS_KEY=key, **queue) as second:
            second.request("tasks/update", {"taskId": task_id, "inputResponses": {question: ACCEPT}})
            assert outcome in poll(second, task_id)["result"]["content"][0]["text"]


async def test_a_shared_queue_without_a_shared_key_is_refused_at_start(monkeypatch):
    monkeypatch.delenv("MCP_SECURE_PARAMS_KEY", raising=False)
    server = SecureFastMCP(tasks=True)
    server.add_extension(TasksExtension(url=f"redis://127.0.0.1:{free_port()}"))

    @server.tool
    async def export(tenant: Secure[str]): ...

    with pytest.raises(RuntimeError, match="Set MCP_SECURE_PARAMS_KEY"):
        async with server.lifespan_context():
            pass


def test_a_task_cannot_mirror_a_value_into_a_header_which_would_be_stored():
    async def export(region: Secure[Annotated[str, Field(json_schema_extra={"x-mcp-header": "Region"})]]): ...

    with pytest.raises(InvalidSignature, match="stored in plain text"):
        SecureFastMCP().tool(task=True)(export)
