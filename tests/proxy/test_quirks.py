"""Whatever server the official SDK's client can use, it can use through the proxy, with the same outcome."""

import gzip
import json
import os
import sys
import zlib
from contextlib import ExitStack

import pytest
from mcp import Client, MCPError, StdioServerParameters

from tests.support.processes import free_port, listening, program
from tests.support.quirky import ECHO, EVENTS, JSON, TEXT, Plain, event, quirky_server

pytestmark = pytest.mark.system

ARGUMENTS = {"text": "café"}


class Stateless(Plain):
    has_sessions = False


class IdsAsText(Plain):
    def response(self, result):
        return {**super().response(result), "id": str(self.message["id"])}


class UnknownMember(Plain):
    def response(self, result):
        return {**super().response(result), "unknown": None}


class ErrorWithNoId(Plain):
    def answer_call(self, response):
        self.send_json(self.error(-32000, "no stock"), 400)


class ErrorWithAWordForId(Plain):
    def answer_call(self, response):
        self.send_json(self.error(-32000, "no stock", "server-error"), 500)


class ErrorEventWithAWordForId(Plain):
    def answer_call(self, response):
        self.send_events(event(self.error(-32000, "no stock", "")))


class Created(Plain):
    def send(self, status, body=b"", headers=None):
        super().send(201 if status == 200 else status, body, headers)

    def answer_call(self, response):
        self.send_events(event(response))


class NotificationsGetABody(Plain):
    def accept(self):
        self.send(200, b"Accepted", {"content-type": JSON})


class NotificationsAreRefused(Plain):
    def accept(self):
        self.send(400, b"what?")


class NotificationsGetAnOpenStream(Plain):
    def accept(self):
        self.send(200, b"", {"content-type": EVENTS, "content-length": 1000})


class Gzip(Plain):
    coding, compress = "gzip", staticmethod(gzip.compress)

    def send(self, status, body=b"", headers=None):
        super().send(status, self.compress(body), {**(headers or {}), "content-encoding": self.coding})


class GzipEvents(Gzip):
    def answer_call(self, response):
        self.send_events(event(response))

    def send_events(self, body):
        self.send(200, body, {"content-type": EVENTS})


class Deflate(Gzip):
    coding, compress = "deflate", staticmethod(zlib.compress)


class BareDeflate(Gzip):
    coding, compress = "deflate", staticmethod(lambda body: zlib.compress(body, wbits=-15))


class CharsetAsCoding(Gzip):
    coding, compress = "UTF-8", staticmethod(bytes)


class Latin1Events(Plain):
    def answer_call(self, response):
        self.send(200, event(response).decode().encode("latin-1"), {"content-type": f"{EVENTS}; charset=ISO-8859-1"})


class MislabelledJson(Plain):
    def answer_call(self, response):
        self.send_json(response, headers={"content-type": "Application/JSON;charset=ISO-8859-1"})


class BadUtf8InEvents(Plain):
    def answer_call(self, response):
        self.send_events(event(response).decode().encode("latin-1"))


class OddEvents(Plain):
    def answer_call(self, response):
        lines = json.dumps(response, indent=1).encode().replace(b"\n", b"\rdata:")
        self.send_events(b"\xef\xbb\xbf: hi\n\nevent: ping\ndata: x\n\ndata:\n\ndata:%b\r\n\r\n" % lines)


class NotANumber(Plain):
    @property
    def tool(self):
        number = {"type": "number", "maximum": float("inf"), "default": float("nan")}
        return {**ECHO, "inputSchema": {"type": "object", "properties": {"tenant": TEXT, "text": TEXT, "n": number}}}

    def answer_call(self, response):
        response["result"]["structuredContent"] = {"mean": float("nan"), "least": float("-inf")}
        self.send_json(response)


class AddsASlash(Plain):
    def take(self):
        if self.path.endswith("/"):
            super().take()
        else:
            self.send(307, b"", {"location": f"http://{self.headers['host']}{self.path}/"})


class RedirectsOften(Plain):
    def take(self):
        super().take() if self.path.count("/") > 6 else self.send(308, b"", {"location": f"{self.path}/on"})


class StickyCookies(Plain):
    def take(self):
        if "mcp-session-id" in self.headers and self.headers["cookie"] != "node=a; zone=1":
            self.send(404)
        else:
            super().take()

    def greet(self, headers):
        cookies = ["node=a; Path=/; HttpOnly", "zone=1; Path=/", "other=1; Path=/elsewhere", "gone=1; Max-Age=0"]
        super().greet({**headers, "set-cookie": cookies})


class ClosesAStream(Plain):
    cut, polls = False, ()

    def answer_call(self, response):
        self.server.kept["polls"] = [*self.polls, event(response)]
        self.send_events(b"id: 1\nretry: 10\ndata:\n\n", cut=self.cut)

    def do_GET(self):
        if self.headers["last-event-id"] != "1":
            self.send(405)
        elif isinstance(poll := self.server.kept["polls"].pop(0), int):
            self.send(poll)
        else:
            self.send_events(poll)


class DropsAStream(ClosesAStream):
    cut = True


class PollsWithoutIds(ClosesAStream):
    polls = (b"", b": not yet\n\n", b"", b"", b"")


class FailsToResumeOnce(ClosesAStream):
    polls = (503,)


class DropsInsideAnEvent(ClosesAStream):
    def send_events(self, body, *, cut=False):
        first = body.startswith(b"id: 1")
        super().send_events(body + b'id: 2\ndata: {"json' if first else body, cut=first)


class ResumesWithoutASession(ClosesAStream):
    has_sessions = False


def subclasses(kind):
    return [each for child in kind.__subclasses__() for each in (child, *subclasses(child))]


QUIRKS = [Plain, *(quirk for quirk in subclasses(Plain) if quirk.__module__ == __name__)]

CHILD = """
import json, sys
for line in sys.stdin:
    if "id" in (request := json.loads(line)):
        text = json.dumps(request.get("params", {}).get("arguments"), sort_keys=True, ensure_ascii=False)
        result = {
            "protocolVersion": "2025-11-25", "capabilities": {"tools": {}}, "serverInfo": {"name": "c", "version": "1"},
            "tools": [json.loads(sys.argv[1])], "content": [{"type": "text", "text": text}],
        }
        response = {"jsonrpc": "2.0", "id": str(request["id"]), "result": result}
        sys.stdout.buffer.write(f"a banner\\r\\n{json.dumps(response, ensure_ascii=False)}\\r\\n".encode("cp1252"))
        sys.stdout.flush()
"""
CHILD_ARGUMENTS = ["-I", "-c", CHILD, json.dumps(ECHO)]


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    """Each quirk's server by name, and the URL of one proxy in front of them all."""
    with ExitStack() as stack:
        servers = {quirk.__name__: stack.enter_context(quirky_server(quirk)) for quirk in QUIRKS}
        targets = {name: {"url": server.url} for name, server in servers.items()}
        targets["child"] = {"command": sys.executable, "args": CHILD_ARGUMENTS}
        config, port = tmp_path_factory.mktemp("quirks") / "proxy.json", free_port()
        bound = {name: {**target, "bind": {"tenant": "acme"}} for name, target in targets.items()}
        config.write_text(json.dumps({"mcpServers": bound}))
        command = [program("mcp-secure-params"), "proxy", "--config", str(config), "--listen", str(port)]
        stack.enter_context(listening(command, port, env=os.environ))
        yield servers, f"http://127.0.0.1:{port}/mcp"


async def outcome(target, mode, arguments):
    async with Client(target, mode=mode, read_timeout_seconds=30) as client:
        tools = [tool.name for tool in (await client.list_tools()).tools]
        try:
            result = await client.call_tool("echo", arguments)
        except MCPError as error:
            return tools, error.message
        return tools, result.content[0].text, repr(result.structured_content)


@pytest.mark.parametrize("name", [quirk.__name__ for quirk in QUIRKS])
async def test_a_server_gives_the_same_outcome_directly_and_through_the_proxy(deployment, name):
    servers, proxy = deployment
    direct = await outcome(servers[name].url, "legacy", {"tenant": "acme", **ARGUMENTS})
    assert "acme" in direct[1] or direct[1] == "no stock"
    for mode in ("legacy", "auto"):
        assert await outcome(f"{proxy}/{name}", mode, ARGUMENTS) == direct
    assert len(servers[name].calls) == 3


async def test_so_does_a_child_with_a_banner_ids_as_text_and_the_encoding_of_windows(deployment):
    child = StdioServerParameters(command=sys.executable, args=CHILD_ARGUMENTS)
    direct = await outcome(child, "legacy", {"tenant": "acme", **ARGUMENTS})
    assert "caf\ufffd" in direct[1] and await outcome(f"{deployment[1]}/child", "auto", ARGUMENTS) == direct
