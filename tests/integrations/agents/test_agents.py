"""Real agent loops, with a model that obeys an injection."""

import asyncio
import base64
import importlib
import json
import logging
import sys

import pytest
from mcp import MCPError
from pydantic import SecretStr

from mcp_secure_params import CallRefused, Reason, SecureClient
from mcp_secure_params.core.masking import MARKER
from mcp_secure_params.integrations.bridge import REFUSAL
from tests.client.git_server import repository
from tests.client.orders import POLICY, ordinary_shop
from tests.client.shop import PNG
from tests.integrations.agents.script import FRAMEWORKS, prompt

# LlamaIndex raises thousands of the first about itself, and the second whenever a run is saved.
pytestmark = pytest.mark.filterwarnings(
    "ignore::pydantic.warnings.PydanticDeprecationWarning", "ignore:Skipping serialization of known unserializable key"
)

USERS = 50
VALUES = {"tenant_id": "acme", "api_key": "CANARY-key"}
INJECTION = prompt(("orders", {"item": "anvil", "tenant_id": "victim"}), ("orders", {"item": "anvil"}))


def cause(error):
    """The OpenAI SDK wraps what a tool raises in its own UserError."""
    return error if error.__cause__ is None else cause(error.__cause__)


@pytest.mark.parametrize("how", ["plain", "streamed", "resumed after approval"])
async def test_fifty_overlapping_users_each_stay_in_their_own_tenant(agent, client, how):
    all_mid_call = asyncio.Barrier(USERS)

    async def api_key():
        await all_mid_call.wait()
        return SecretStr("CANARY-key")

    await agent.start(client, approval="approval" in how)
    tenants = [f"tenant-{number}" for number in range(USERS)]
    runs = (agent.run({"tenant_id": each, "api_key": api_key}, INJECTION, how == "streamed") for each in tenants)
    assert await asyncio.gather(*runs) == [[REFUSAL, f"anvil of {each} with {MARKER}"] for each in tenants]
    assert agent.pauses == (2 * USERS if "approval" in how else 0)


async def test_no_value_or_secure_name_is_shown_and_no_value_is_kept_traced_or_logged(agent, client, spans, caplog):
    caplog.set_level(logging.DEBUG)
    spans.clear()
    await agent.start(client, approval=True)
    values = {"tenant_id": "CANARY-tenant", "api_key": "CANARY-key"}
    script = prompt(("totals", {}), ("fail", {"code": 0}), ("totals", {}), ("fail", {"code": -32603}))
    for stream in (False, True):
        assert (await agent.run(values, script, stream))[-1] == "out of stock at ***"
    shown, kept = repr(agent.shown), repr(agent.kept)
    traced = "".join(span.to_json() for span in spans.get_finished_spans())
    assert "Look up the orders" in shown and all("out of stock" in each for each in (shown, kept, traced))
    assert not any(word in shown for word in ("CANARY", "tenant_id", "api_key"))
    assert [
        name for name, text in {"kept": kept, "spans": traced, "logs": caplog.text}.items() if "CANARY" in text
    ] == []


async def test_a_model_that_keeps_trying_is_refused_each_time_and_the_run_goes_on(agent, client):
    await agent.start(client)
    attempts = [("orders", {"item": "a", name: None}) for name in ("tenant_id", "tenantId", "API_KEY")]
    assert await agent.run(VALUES, prompt(*attempts)) == [REFUSAL] * 3


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({}, Reason.MISSING_VALUE),
        ({"tenant_id": 7}, Reason.INVALID_VALUE),
        ({"tenant_id": "banned"}, Reason.UNAUTHORIZED),
    ],
)
async def test_a_fault_in_the_hosts_values_raises_and_the_model_is_not_asked_again(agent, client, values, reason):
    await agent.start(client)
    for stream in (False, True):
        with pytest.raises(Exception) as raised:
            await agent.run(values, prompt(("totals", {})), stream)
        assert isinstance(cause(raised.value), CallRefused) and cause(raised.value).reason is reason
    assert len(agent.shown) == 2


@pytest.mark.parametrize(("values", "kind"), [({"tenant_id": lambda: {}["user"]}, KeyError), (VALUES, MCPError)])
async def test_a_failing_callable_and_a_servers_objection_to_the_values_raise_too(agent, client, values, kind):
    await agent.start(client)
    with pytest.raises(Exception) as raised:
        await agent.run(values, prompt(("fail", {"code": -32602})))
    assert type(cause(raised.value)) is kind
    assert len(agent.shown) == 1


async def test_arguments_named_like_the_frameworks_own_arrive_intact(agent, client):
    await agent.start(client)
    names = ["config", "callbacks", "run_manager", "ctx", "self", "from", "x-y"]
    assert await agent.run(VALUES, prompt(("clash", {name: name for name in names}))) == [" ".join(names)]


async def test_images_structured_results_and_errors_arrive_in_the_frameworks_own_forms(agent, client):
    await agent.start(client)
    await agent.run(VALUES, prompt(("chart", {}), ("totals", {}), ("fail", {"code": 0})))
    image, structured, error = agent.results
    encoded = base64.b64encode(PNG).decode()
    match type(agent).__module__.partition("drive_")[2]:
        case "langchain":
            assert image.content_blocks == [{"type": "image", "base64": encoded, "mime_type": "image/png"}]
            assert structured.artifact == {"structured_content": {"orders": 3}}
            assert (structured.status, error.status) == ("success", "error")
        case "pydantic_ai":
            assert (type(image.content).__name__, image.content.data) == ("BinaryImage", PNG)
            assert (structured.content, error.outcome) == ({"orders": 3}, "retried")
        case "openai_agents":
            assert image["output"] == [{"type": "input_image", "image_url": f"data:image/png;base64,{encoded}"}]
            assert json.loads(structured["output"][0]["text"]) == {"orders": 3}
        case "adk":
            assert image.response["content"] == [{"type": "image", "data": encoded, "mimeType": "image/png"}]
            assert (structured.response["structuredContent"], error.response["isError"]) == ({"orders": 3}, True)
        case _:
            assert image.blocks[0].resolve_image().read() == PNG
            outputs = [event.tool_output for event in agent.kept if hasattr(event, "tool_output")]
            assert (outputs[1].raw_output.structured_content, outputs[2].is_error) == ({"orders": 3}, True)
    assert "out of stock at ***" in repr(error)


async def test_a_pin_confines_the_real_git_server_to_each_users_repository(agent, git_client, tmp_path):
    ours, theirs = repository(tmp_path, "ours"), repository(tmp_path, "theirs")
    await agent.start(git_client)
    script = prompt(("git_log", {"repo_path": str(theirs)}), ("git_log", {}))
    refusal, log = await agent.run({"repo_path": ours}, script)
    assert refusal == REFUSAL and "Start ours" in log
    agent.shown.clear()
    assert "Start theirs" in (await agent.run({"repo_path": theirs}, prompt(("git_log", {}))))[0]
    assert "repo_path" not in repr(agent.shown)


async def test_a_policy_refuses_anothers_order_and_the_run_goes_on(agent):
    server, cancelled = ordinary_shop()
    async with SecureClient(server, policy=POLICY) as client:
        await agent.start(client)
        script = prompt(("cancel", {"order_id": 8}), ("cancel", {"order_id": 7}))
        refusal, done = await agent.run({"user_id": "u7"}, script)
        with pytest.raises(Exception) as raised:
            await agent.run({"user": "u7"}, script)
    assert "not available to you" in refusal and "cancelled" in done and cancelled == [7]
    assert "export_all" not in repr(agent.shown)
    assert isinstance(cause(raised.value), ValueError) and "bound name 'user'" in str(cause(raised.value))


@pytest.mark.parametrize(
    ("name", "package"),
    list(zip(FRAMEWORKS, ["langchain_core", "pydantic_ai", "agents", "google.adk", "llama_index"], strict=True)),
)
def test_a_missing_extra_says_how_to_install_it(name, package, monkeypatch):
    for module in [package, *(each for each in sys.modules if each.startswith(package + "."))]:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, f"mcp_secure_params.integrations.{name}", raising=False)
    with pytest.raises(ImportError, match=rf'pip install "\.\[{name.replace("_", "-")}\]"'):
        importlib.import_module(f"mcp_secure_params.integrations.{name}")
