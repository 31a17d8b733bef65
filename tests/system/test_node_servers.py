"""The official Python client, through the proxy, to the reference servers on the TypeScript SDK."""

import json
import os

import anyio
import pytest
from mcp import Client, MCPError
from mcp_types import CreateMessageResult, ElicitResult, ListRootsResult, Root, TextContent

from mcp_secure_params.core.masking import MARKER
from tests.support.fronts import MODES, every_front, front, text_of
from tests.support.node import node_program, node_script
from tests.support.processes import ROOT
from tests.support.proxy import TRANSPORTS, proxy_command
from tests.support.wire import ERAS, LEGACY, MODERN, TIMEOUT, connect

pytestmark = [pytest.mark.system, pytest.mark.filterwarnings("ignore::mcp.MCPDeprecationWarning")]
every_upstream = pytest.mark.parametrize("upstream", TRANSPORTS)
# A legacy server that is shared by modern clients cannot ask any of them.
fronts_that_can_be_asked = pytest.mark.parametrize(
    ("transport", "era"), [("stdio", MODERN), ("stdio", LEGACY), ("http", LEGACY)]
)
DOCUMENT = "demo://resource/static/document/architecture.md"


async def eventually(condition):
    with anyio.fail_after(TIMEOUT):
        while not await condition():
            await anyio.sleep(0.02)


def roots_of(directory):
    async def list_roots(context):
        return ListRootsResult(roots=[Root(uri=directory.as_uri())])

    return list_roots


@every_front
async def test_a_bound_path_confines_the_filesystem_server_to_one_file(transport, era, tmp_path):
    (tmp_path / "mine").write_text("one\ntwo\n")
    command = [*node_program("mcp-server-filesystem"), tmp_path]
    rules = "--bind", f"path={tmp_path / 'mine'}", "--hide", "read_multiple_files", "--allow", "tools"
    with front(transport, command, *rules) as target:
        async with Client(target, mode=MODES[era]) as client:
            assert client.protocol_version == era
            tools = (await client.list_tools()).tools
            assert len(tools) >= 13 and not any("path" in tool.input_schema.get("properties", {}) for tool in tools)
            assert (await client.call_tool("read_text_file", {"head": 1})).structured_content == {"content": "one"}
            with pytest.raises(MCPError, match="'path'"):
                await client.call_tool("read_text_file", {"path": str(tmp_path / "theirs")})
            with pytest.raises(MCPError, match="Unknown tool"):
                await client.call_tool("read_multiple_files", {"paths": [str(tmp_path / "theirs")]})


@fronts_that_can_be_asked
async def test_the_filesystem_server_gets_the_clients_roots(transport, era, tmp_path):
    async def list_roots(context):
        return ListRootsResult(roots=[Root(uri=root.as_uri())])

    async def is_allowed():
        return text_of(await client.call_tool("list_allowed_directories")).endswith(str(root))

    (root := tmp_path / "first").mkdir()
    with front(transport, node_program("mcp-server-filesystem")) as target:
        async with Client(target, mode=MODES[era], list_roots_callback=list_roots) as client:
            await eventually(is_allowed)
            if era == LEGACY:
                (root := tmp_path / "second").mkdir()
                await client.send_roots_list_changed()
                await eventually(is_allowed)


@pytest.mark.parametrize(
    ("habit", "era", "gets_roots"),
    [("waits", LEGACY, True), ("waits", MODERN, False), ("gives-up", LEGACY, True), ("gives-up", MODERN, True)],
)
async def test_a_server_that_wants_roots_before_the_client_can_be_asked_still_works(habit, era, gets_roots, tmp_path):
    command = [*node_script(ROOT / "tests/system/impatient_server.js"), habit]
    with front("stdio", command) as target, anyio.fail_after(TIMEOUT / 3):
        async with Client(target, mode=MODES[era], list_roots_callback=roots_of(tmp_path)) as client:
            roots = json.loads(text_of(await client.call_tool("roots")))
    assert roots == ([{"uri": tmp_path.as_uri()}] if gets_roots else [])


async def test_two_sessions_of_one_listener_keep_their_own_roots(tmp_path):
    async def sees_only(client, name):
        return text_of(await client.call_tool("list_allowed_directories")).split("\n")[1:] == [str(tmp_path / name)]

    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    with front("http", node_program("mcp-server-filesystem")) as url:
        async with (
            Client(url, mode="legacy", list_roots_callback=roots_of(tmp_path / "a")) as a,
            Client(url, mode="legacy", list_roots_callback=roots_of(tmp_path / "b")) as b,
        ):
            await eventually(lambda: sees_only(b, "b"))
            await eventually(lambda: sees_only(a, "a"))


@every_upstream
@every_front
async def test_progress_content_and_open_doors_arrive(everything, upstream, transport, era):
    async def note(progress, total, message):
        steps.append(progress)

    steps = []
    with front(transport, everything[upstream], "--bind", "steps=3", "--bind", "a=40", "--allow", "all") as target:
        async with Client(target, mode=MODES[era]) as client:
            assert "42" in text_of(await client.call_tool("get-sum", {"b": 2}))
            await client.call_tool("trigger-long-running-operation", {"duration": 0.15}, progress_callback=note)
            assert steps == [1, 2, 3]
            assert "image" in [block.type for block in (await client.call_tool("get-tiny-image")).content]
            assert (await client.call_tool("get-structured-content", {"location": "Chicago"})).structured_content
            assert "Architecture" in (await client.read_resource(DOCUMENT)).contents[0].text
            assert "Oslo" in (await client.get_prompt("args-prompt", {"city": "Oslo"})).messages[0].content.text


@every_upstream
@fronts_that_can_be_asked
async def test_the_server_samples_elicits_and_lists_roots(everything, upstream, transport, era, tmp_path):
    async def sample(context, params):
        text = params.messages[0].content.text[::-1]
        return CreateMessageResult(role="assistant", content=TextContent(text=text), model="none")

    async def fill_in(context, params):
        return ElicitResult(action="accept", content={"name": "Filled In"})

    callbacks = {
        "sampling_callback": sample,
        "elicitation_callback": fill_in,
        "list_roots_callback": roots_of(tmp_path),
    }
    with front(transport, everything[upstream]) as target:
        async with Client(target, mode=MODES[era], **callbacks) as client:
            assert "fedcba" in text_of(await client.call_tool("trigger-sampling-request", {"prompt": "abcdef"}))
            assert "Filled In" in text_of(await client.call_tool("trigger-elicitation-request"))
            assert tmp_path.as_uri() in text_of(await client.call_tool("get-roots-list"))


@every_upstream
@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_legacy_client_hears_logs_and_resource_updates(everything, upstream, transport):
    async def hear(message):
        heard.append(message.model_dump_json())

    async def has_heard(*words):
        return any(all(word in message for word in words) for message in heard)

    heard = []
    with front(transport, everything[upstream], "--allow", "resources") as target:
        async with Client(target, mode="legacy", message_handler=hear) as client:
            await client.set_logging_level("debug")
            await client.subscribe_resource(DOCUMENT)
            await client.call_tool("toggle-subscriber-updates")
            await eventually(lambda: has_heard("notifications/message", "Subscribe"))
            await eventually(lambda: has_heard("notifications/resources/updated", DOCUMENT))


@every_upstream
@pytest.mark.parametrize("transport", TRANSPORTS)
async def test_a_modern_client_listens_for_resource_updates(everything, upstream, transport):
    with front(transport, everything[upstream], "--allow", "resources") as target, anyio.fail_after(TIMEOUT):
        async with Client(target) as client, client.listen(resource_subscriptions=[DOCUMENT]) as events:
            await client.call_tool("toggle-subscriber-updates")
            assert (await anext(aiter(events))).uri == DOCUMENT


@pytest.mark.parametrize("era", ERAS)
def test_the_servers_environment_has_no_bound_secret_and_no_sealing_key(everything, era):
    secret = "MARKER-secret-4b7e"
    hidden = {"API_KEY": secret, "COPY": secret, "MCP_SECURE_PARAMS_KEY": "MARKER-key-" + "0" * 32}
    command = proxy_command(everything["stdio"], "--bind-secret", "message=API_KEY")
    with connect(command, era, env={"PATH": os.defpath, "PLAIN": "inherited", **hidden}) as wire:
        environment = json.loads(wire.call("get-env", {}).text)
        assert wire.call("echo", {}).text == f"Echo: {MARKER}"
    assert environment["PLAIN"] == "inherited" and not environment.keys() & hidden.keys()
    assert "MARKER" not in json.dumps(wire.received)
