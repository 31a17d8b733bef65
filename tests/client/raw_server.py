"""A scripted MCP server that records what it is sent, with neither the SDK nor the product in between."""

import json
import socketserver
import sys
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler

from mcp import StdioServerParameters

from tests.support.wire import CAPABLE, LEGACY, MODERN

# A real child on real pipes, while the script stays in the test's process. A line that starts with "!" is for stderr.
RELAY = """
import socket, sys, threading
peer = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
def down():
    for line in peer.makefile("rb"):
        out, line = (sys.stderr, line[1:]) if line.startswith(b"!") else (sys.stdout, line)
        out.buffer.write(line)
        out.buffer.flush()
threading.Thread(target=down, daemon=True).start()
for line in sys.stdin.buffer:
    peer.sendall(line)
"""
POLL_SECONDS = 0.005  # how long a shutdown takes


def schema(*required, **properties):
    """An object schema. Each name in `required` is a string unless `properties` says otherwise."""
    properties = {name: {"type": "string"} for name in required} | properties
    return {"type": "object", "properties": properties, "required": list(required)}


def tool(name, public=None, secure=None, **fields):
    secure_field = {} if secure is None else {"secureInputSchema": secure}
    return {"name": name, "inputSchema": public or schema(), **secure_field, **fields}


def text(words, **fields):
    return {"content": [{"type": "text", "text": words}], **fields}


class Failure(Exception):
    """Raised by a script to answer with a JSON-RPC error: `Failure(code, message, data)`."""


@dataclass
class Request:
    message: dict
    headers: dict
    write: object
    """Sends a message, or raw bytes, ahead of the reply."""

    @property
    def params(self):
        return self.message.get("params", {})

    def notify(self, method, **params):
        self.write({"jsonrpc": "2.0", "method": method, "params": params})


class RawServer:
    """Set `tools`, and put a function from a Request to a result in `scripts` under a method's name."""

    def __init__(self, era):
        self.era, self.tools, self.page_size = era, [], 1000
        self.received = []
        self.reply_id = lambda request_id: request_id
        self.scripts = {"tools/list": self.page, "tools/call": lambda request: text("done")}
        capabilities = {"capabilities": {"tools": {"listChanged": True}, "logging": {}, **CAPABLE}}
        if era == MODERN:
            self.scripts["server/discover"] = lambda _: {"supportedVersions": [MODERN], **capabilities}
        else:
            info = {"protocolVersion": LEGACY, "serverInfo": {"name": "raw", "version": "1"}}
            self.scripts["initialize"] = lambda _: info | capabilities

    def requests(self, method):
        return [request for request in self.received if request.message.get("method") == method]

    @property
    def calls(self):
        """The params of each `tools/call`, without their `_meta`."""
        return [{k: v for k, v in each.params.items() if k != "_meta"} for each in self.requests("tools/call")]

    def on_call(self, script):
        self.scripts["tools/call"] = script

    def page(self, request):
        start = int(request.params.get("cursor", 0))
        end = start + self.page_size
        return {"tools": self.tools[start:end], **({"nextCursor": str(end)} if end < len(self.tools) else {})}

    def handle(self, request):
        self.received.append(request)
        method = request.message.get("method")
        if method is None or "id" not in request.message:
            return
        try:
            if method not in self.scripts:
                raise Failure(-32601, "Method not found")
            defaults = {"resultType": "complete", "ttlMs": 0, "cacheScope": "private"} if self.era == MODERN else {}
            outcome = {"result": defaults | self.scripts[method](request)}
        except Failure as failure:
            outcome = {"error": dict(zip(("code", "message", "data"), failure.args, strict=False))}
        request.write({"jsonrpc": "2.0", "id": self.reply_id(request.message["id"]), **outcome})


def _encoded(message):
    return message if isinstance(message, bytes) else json.dumps(message).encode()


class _Lines(socketserver.StreamRequestHandler):
    disable_nagle_algorithm = True

    def handle(self):
        for line in self.rfile:
            request = Request(json.loads(line), {}, lambda message: self.wfile.write(_encoded(message) + b"\n"))
            self.server.script.handle(request)


class _Http(BaseHTTPRequestHandler):
    def do_POST(self):
        message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        headers = {name.lower(): value for name, value in self.headers.items()}
        is_request = "id" in message and "method" in message
        self.send_response(200 if is_request else 202)
        self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.server.script.handle(Request(message, headers, self._event))

    def do_GET(self):
        self.send_error(405)

    def _event(self, message):
        with suppress(ConnectionError):
            self.wfile.write(b"data: " + _encoded(message) + b"\n\n")

    def log_message(self, *args):
        pass


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128


@contextmanager
def raw_server(era, transport):
    """Yield a RawServer, whose `target` is what a client connects to."""
    with _Listener(("127.0.0.1", 0), _Http if transport == "http" else _Lines) as listener:
        server = listener.script = RawServer(era)
        port = listener.server_address[1]
        relay = StdioServerParameters(command=sys.executable, args=["-IS", "-c", RELAY, str(port)])
        server.target = f"http://127.0.0.1:{port}/mcp" if transport == "http" else relay
        server.transport = transport
        threading.Thread(target=listener.serve_forever, args=(POLL_SECONDS,), daemon=True).start()
        try:
            yield server
        finally:
            listener.shutdown()
