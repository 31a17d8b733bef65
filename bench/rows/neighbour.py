"""How long one caller's small calls wait while another sends or receives the worst messages that the limits allow.

Each caller has a server of its own behind one proxy, so that only the proxy can make one wait for the other.
"""

import http.client
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from msgspec import json

from bench.calls import Calls, Failure
from bench.stage import PORT, Stage
from bench.turns import Comparison, Series, in_turns
from bench.upstream import LINE, TEXT, tool
from mcp_secure_params.core.limits import DEFAULT_LIMITS
from tests.support.processes import program
from tests.support.wire import MODERN

TARGET_MS = 250
SECRET = "sk-0123456789abcdefghijklmnop"
# Room for the rest of the message.
REQUEST_BYTES, REPLY_BYTES = DEFAULT_LIMITS.request_bytes - 1000, DEFAULT_LIMITS.reply_bytes - 10_000
LOOKUP = tool("lookup", {"key0": TEXT, "v": {}})
DISCOVERY_AND_LIST = {"supportedVersions": [MODERN], "capabilities": {"tools": {}}, "tools": [LOOKUP], "ttlMs": 300_000}
HEADERS = {
    "content-type": "application/json",
    "accept": "application/json, text/event-stream",
    "mcp-protocol-version": MODERN,
    "mcp-method": "tools/call",
    "mcp-name": "lookup",
}


def text(unit, size):
    unit = json.encode(unit)[1:-1]
    return b'"v":"%b"' % (unit * (size // len(unit)))


def items(item, count):
    return b'"v":[%b0]' % (b"%b," % item * count)


def keys(count):
    return b'"v":{%b}' % b",".join(b'"k%d":0' % number for number in range(count))


ROW = b'{"id":4711,"name":"customer 4711","price":1.25,"tags":["a","b"]}'
# Members of an object. The counts are just under what the memory budget allows one caller.
REQUESTS = {
    "16 MiB of text": partial(text, LINE + "€", REQUEST_BYTES),
    "1.8 million decimals": partial(items, b"0.1", 1_800_000),
    "1.8 million empty lists": partial(items, b"[]", 1_800_000),
    "1.2 million keys": partial(keys, 1_200_000),
}
REPLIES = {
    "64 MiB of text": partial(text, f"{LINE * 10_000}{SECRET} €", REPLY_BYTES),
    "32 MiB of text with emoji": partial(text, f"{LINE * 10_000}{SECRET} \N{GRINNING FACE}", REPLY_BYTES // 2),
    "64 MiB of a secret": partial(text, f"{SECRET} ", REPLY_BYTES),
    "400,000 rows": partial(items, ROW, 400_000),
    "1.8 million decimals": partial(items, b"0.1", 1_800_000),
    "lists nested 100 deep": partial(items, b"[" * 100 + b"]" * 100, 2000),
}


class HeavyHandler(BaseHTTPRequestHandler):
    """Answers a call with its server's `members`, and decodes no call, which would hold up this process's clock."""

    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.headers["mcp-method"] == "tools/call":
            id = re.search(rb'"id":([0-9]+)', body[:100] + body[-100:])[1]
            head = b'{"jsonrpc":"2.0","id":%b,"result":{"content":[],"structuredContent":{' % id
            parts = [head, self.server.members, b"}}}"]
        else:
            parts = [json.encode({"jsonrpc": "2.0", "id": json.decode(body)["id"], "result": DISCOVERY_AND_LIST})]
        self.send_response(200)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(sum(map(len, parts))))
        self.end_headers()
        self.wfile.writelines(parts)

    def log_message(self, *arguments):
        pass


def post(port, server, body):
    with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("POST", f"/mcp/{server}", body, HEADERS)
        return connection.getresponse().read()


def longest_wait(request_members, reply_members):
    with Stage() as stage:
        heavy = stage.enter_context(ThreadingHTTPServer(("127.0.0.1", 0), HeavyHandler))
        heavy.members = reply_members
        threading.Thread(target=heavy.serve_forever, daemon=True).start()
        stage.callback(heavy.shutdown)
        stage.env["KEY"] = SECRET
        rules = {"expose": ["tenant"], "bind": {"key0": {"env": "KEY"}}}
        urls = {"heavy": f"http://127.0.0.1:{heavy.server_port}/mcp", "light": stage.http_upstream("--secrets", 1)}
        config = stage.file({"mcpServers": {name: {"url": url, **rules} for name, url in urls.items()}})
        _, port = stage.listen([program("mcp-secure-params"), "proxy", "--config", config, "--listen", PORT])

        calls, waits = Calls(), []
        body = calls.next()[1].replace(b'"query"', request_members + b',"query"')
        large = stage.enter_context(ThreadPoolExecutor()).submit(post, port, "heavy", body)
        while not (waits and large.done()):
            number, request = calls.next()
            started = time.perf_counter()
            calls.verify(number, post(port, "light", request))
            waits.append(time.perf_counter() - started)
            time.sleep(0.005)
        reply = large.result()
        if b'"structuredContent":{"v"' not in reply[:200] or SECRET.encode() in reply:
            raise Failure(f"the large call should get its result, masked, and got {reply[:300]!r}")
        return {"wait_ms": max(waits) * 1e3}


def neighbour(stage, plan):
    """a small call's longest wait beside the largest and slowest messages"""
    target = Series("The target", [{"wait_ms": TARGET_MS}] * plan.rounds)
    for direction, shapes in (("request", REQUESTS), ("reply", REPLIES)):
        for name, make in shapes.items():
            members = (make(), b'"v":0') if direction == "request" else (b'"v":0', make())
            (ours,) = in_turns({"Ours": partial(longest_wait, *members)}, plan.rounds)
            yield Comparison(f"Beside a {direction} with {name}", "wait_ms", ours, target, at_most=1)
