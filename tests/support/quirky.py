"""A legacy server over HTTP whose habits a test chooses, on a thread of the test's own process.

Its tool `echo` returns its arguments. A quirk is a subclass of `Plain` that overrides one step of a reply.
"""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

TEXT = {"type": "string"}
ECHO = {"name": "echo", "inputSchema": {"type": "object", "properties": {"tenant": TEXT, "text": TEXT}}}
JSON, EVENTS = "application/json", "text/event-stream"


class Plain(BaseHTTPRequestHandler):
    """`self.server.calls` lists the tool calls that ran, and `self.server.kept` is for a quirk's own state."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    has_sessions = True
    tool = ECHO

    def do_POST(self):
        self.message = json.loads(self.rfile.read(int(self.headers["content-length"])))
        self.method = self.message.get("method")
        self.take()

    def do_GET(self):
        self.send(405)

    do_DELETE = do_GET

    def take(self):
        if "id" not in self.message:
            self.accept()
        elif self.method == "initialize":
            self.greet({"mcp-session-id": uuid.uuid4().hex} if self.has_sessions else {})
        elif self.method == "tools/list":
            self.send_json(self.response({"tools": [self.tool]}))
        elif self.method == "tools/call":
            self.server.calls.append(arguments := self.message["params"]["arguments"])
            text = json.dumps(arguments, sort_keys=True, ensure_ascii=False)
            self.answer_call(self.response({"content": [{"type": "text", "text": text}]}))
        else:
            self.send_json(self.error(-32601, "Method not found", self.message["id"]))

    def accept(self):
        self.send(202)

    def greet(self, headers):
        server = {"capabilities": {"tools": {}}, "serverInfo": {"name": "quirky", "version": "1"}}
        self.send_json(self.response({"protocolVersion": "2025-11-25", **server}), headers=headers)

    def answer_call(self, response):
        self.send_json(response)

    def response(self, result):
        return {"jsonrpc": "2.0", "id": self.message["id"], "result": result}

    def error(self, code, text, id=None):
        return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": text}}

    def send_json(self, message, status=200, headers=None):
        self.send(status, encoded(message), {"content-type": JSON, **(headers or {})})

    def send_events(self, body, *, cut=False):
        """With `cut`, the connection breaks where the body ends."""
        self.send(200, body, {"content-type": EVENTS, "content-length": len(body) + cut})
        self.close_connection = cut

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"content-length": len(body), **(headers or {})}.items():
            for each in value if isinstance(value, list) else [value]:
                self.send_header(name, each)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


def encoded(message):
    return json.dumps(message, ensure_ascii=False).encode()


def event(message):
    return b"data: %b\n\n" % encoded(message)


@contextmanager
def quirky_server(quirk):
    """Yield the server, which has a `url`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), quirk) as server:
        server.calls, server.kept, server.url = [], {}, f"http://127.0.0.1:{server.server_port}/mcp"
        server.handle_error = lambda *_: None  # a client may hang up
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
