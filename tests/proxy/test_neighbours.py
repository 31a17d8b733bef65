"""One caller's large or refused calls leave the others alone."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from mcp_secure_params.core.finder import SEARCH_WINDOW
from mcp_secure_params.core.masking import MARKER
from tests.support.processes import free_port, listening, program
from tests.support.quirky import ECHO, Plain, event, quirky_server
from tests.support.wire import ERAS, connect

SECRET = "sk-0123456789abcdef"
MEBIBYTE = 1024 * 1024


class Obliging(Plain):
    """The argument `text` says how to answer."""

    tool = {**ECHO, "inputSchema": {**ECHO["inputSchema"], "additionalProperties": True}}  # noqa: RUF012

    def answer_call(self, response):
        match self.message["params"]["arguments"].get("text"):
            case "busy":
                self.send(429, b"slow down", {"retry-after": "7"})
            case "busy, in JSON":
                self.send_json(self.error(-32000, "slow down"), 429, {"retry-after": "7"})
            case "long":
                text = "x" * (SEARCH_WINDOW - 5) + f" {SECRET} é" + "y" * MEBIBYTE
                self.send_events(event(self.response({"content": [{"type": "text", "text": text}]})))
            case "dense":
                self.send_json(self.response({"content": [], "structuredContent": {"v": [0.5] * 200_000}}))
            case _:
                self.send_json(self.response({"content": []}))


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with quirky_server(Obliging) as server:
        config, port = tmp_path_factory.mktemp("neighbours") / "proxy.json", free_port()
        target = {"url": server.url, "headers": {"Authorization": f"Bearer {SECRET}"}, "bind": {"tenant": "acme"}}
        limits = {"request_bytes": 3 * MEBIBYTE, "reply_bytes": 3 * MEBIBYTE, "buffered_bytes": 32 * MEBIBYTE}
        config.write_text(json.dumps({"mcpServers": {"a": target}, "limits": limits}))
        with listening([program("mcp-secure-params"), "proxy", "--config", str(config), "--listen", str(port)], port):
            yield f"http://127.0.0.1:{port}/mcp"


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("text", ["busy", "busy, in JSON"])
def test_a_servers_429_reaches_the_client_with_its_retry_after(url, era, text):
    with connect(url, era) as wire:
        reply = wire.call("echo", {"text": text})
        assert (reply.status, reply.headers["retry-after"], "error" in reply.message) == (429, "7", True)
        assert wire.call("echo", {}).status == 200


def test_large_results_arrive_whole_and_masked_and_give_their_memory_back(url):
    with connect(url) as wire:
        for _ in range(4):  # together they are over one caller's share
            text = wire.call("echo", {"text": "long"}).text
            assert text == "x" * (SEARCH_WINDOW - 5) + f" {MARKER} é" + "y" * MEBIBYTE


def test_a_message_whose_values_have_no_room_is_refused_and_others_go_on(url):
    with connect(url) as wire, ThreadPoolExecutor() as threads:
        dense_request = threads.submit(wire.call, "echo", {"v": [0.5] * 200_000})
        assert wire.call("echo", {}).result["content"] == []
        assert dense_request.result().status == 413 and "buffered bytes" in dense_request.result().error["message"]
        assert "buffered bytes" in wire.call("echo", {"text": "dense"}).error["message"]
        assert wire.call("echo", {"v": [0.5] * 50_000}).result["content"] == []


def test_a_call_may_have_only_so_many_arguments(url):
    with connect(url) as wire:
        assert wire.call("echo", {f"k{number}": 0 for number in range(19_999)}).status == 200
        assert wire.call("echo", {f"k{number}": 0 for number in range(20_001)}).status == 413
