"""An HTTP server of either era, in this process, that keeps notes for each session and can be made to fail.

Its tool `note` takes `tenant` and `text`, and answers with every [tenant, text] that its session has been given.
"""

import json
import socket
import threading
import uuid
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.support.wire import LEGACY, MODERN

SCHEMA = {"type": "object", "properties": {"tenant": {"type": "string"}, "text": {"type": "string"}}}
DROP = "drop"


class Seen(NamedTuple):
    message: dict
    path: str
    headers: dict

    @property
    def method(self):
        return self.message.get("method")


def refusal(status, id=None, message="refused"):
    return status, {"jsonrpc": "2.0", "id": id, "error": {"code": -32000, "message": message}}


def note(wire, text, tenant=None):
    """The notes of the session that the call reached. `tenant` is the host's value, if it gives one."""
    return json.loads(wire.call("note", {"text": text}, {"tenant": tenant} if tenant else {}).text)


class Notebook:
    """`before` and `after` take a `Seen`, and may return what to answer in place of it: (status, body), or DROP.

    `before` is asked before a request is read, and `after` once it has run. `forgotten` answers for an unknown session.
    """

    def __init__(self, *eras, gives_sessions=True):
        self.eras, self.gives_sessions = eras, gives_sessions
        self.before = self.after = lambda seen: None
        self.forgotten = lambda seen: (404, b"")
        self.tools = lambda seen: [{"name": "note", "inputSchema": SCHEMA}]
        self.sessions, self.seen, self.ran = {}, [], []
        self.port, self._sockets = 0, set()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}/mcp"

    def count(self, method):
        return sum(each.method == method for each in self.seen)

    def __enter__(self):
        self._server = _Server(("127.0.0.1", self.port), _Handler)
        self._server.notebook, self.port = self, self._server.server_port
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *exc_info):
        """Stop, as if killed. It can be entered again, on the same port."""
        self._server.shutdown()
        self._server.server_close()
        self.drop_connections()
        self.sessions.clear()

    def drop_connections(self):
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def answer(self, seen):
        message, session = seen.message, seen.headers.get("mcp-session-id")
        modern = seen.headers.get("mcp-protocol-version") == MODERN
        if (MODERN if modern else LEGACY) not in self.eras:
            return refusal(400, message="wrong era")
        notes, headers = [], {}
        if self.gives_sessions and seen.method == "initialize":
            headers["mcp-session-id"] = session = uuid.uuid4().hex
            self.sessions[session] = notes
        elif self.gives_sessions and not modern and (notes := self.sessions.get(session)) is None:
            return self.forgotten(seen)
        if "id" not in message:
            return 202, b""
        result = self._result(seen, notes) | ({"resultType": "complete"} if modern else {})
        return self.after(seen) or (200, {"jsonrpc": "2.0", "id": message["id"], "result": result}, headers)

    def _result(self, seen, notes):
        about = {"capabilities": {"tools": {}}}
        match seen.method:
            case "initialize":
                return {"protocolVersion": LEGACY, "serverInfo": {"name": "notebook", "version": "1"}, **about}
            case "server/discover":
                return {"supportedVersions": [MODERN], **about}
            case "tools/list":
                return {"tools": self.tools(seen)}
            case "tools/call":
                arguments = seen.message["params"].get("arguments", {})
                self.ran.append(seen)
                notes.append([arguments.get("tenant"), arguments.get("text")])
                return {"content": [{"type": "text", "text": json.dumps(notes)}]}
        return {}


class _Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, request, client_address):
        pass  # the proxy hangs up on what it has given up


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.notebook._sockets.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.notebook._sockets.discard(self.connection)

    def log_message(self, *args):
        pass

    def do_POST(self):
        notebook, headers = self.server.notebook, {name.lower(): value for name, value in self.headers.items()}
        seen = Seen(json.loads(self.rfile.read(int(headers["content-length"]))), self.path, headers)
        notebook.seen.append(seen)
        if (outcome := notebook.before(seen) or notebook.answer(seen)) == DROP:
            self.close_connection = True
        else:
            self.reply(*outcome)

    def do_GET(self):
        self.reply(405, b"")

    def do_DELETE(self):
        self.server.notebook.sessions.pop(self.headers["mcp-session-id"], None)
        self.reply(200, b"")

    def reply(self, status, body, headers=None):
        kind = "text/plain" if isinstance(body, bytes) else "application/json"
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"content-type": kind, "content-length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
