"""A server that needs a sign-in, and that quotes the caller's token in each result and log message."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

_RESULTS = {
    "initialize": {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}, "logging": {}}},
    "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if not self.path.startswith("/.well-known/oauth-protected-resource"):
            return self.reply(405, {})
        server = self.server
        metadata = {"resource": server.url, "authorization_servers": [server.issuer], "scopes_supported": server.scopes}
        return self.reply(200, metadata)

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/token":
            return self.reply(*self.server.issue(dict(parse_qsl(body.decode())), self.headers))
        message, token = json.loads(body), self.headers.get("authorization", "").removeprefix("Bearer ")
        self.server.seen.append(token)
        if (status := self.server.judge(token)) != 200:
            error = "invalid_token" if status == 401 else "insufficient_scope"
            return self.reply(status, {}, {"www-authenticate": f'Bearer error="{error}", scope="orders:read"'})
        if "id" not in message:
            return self.reply(202, {})
        answer = {"jsonrpc": "2.0", "id": message["id"]}
        if message["method"] != "tools/call":
            known = message["method"] in _RESULTS
            error = {"error": {"code": -32601, "message": "unknown"}}
            return self.reply(200, answer | ({"result": _RESULTS[message["method"]]} if known else error))
        log = {"jsonrpc": "2.0", "method": "notifications/message", "params": {"level": "error", "data": token}}
        answer["result"] = {"content": [{"type": "text", "text": f"you are {token}"}]}
        events = "".join(f"data: {json.dumps(each)}\n\n" for each in (log, answer))
        return self.reply(200, events, {"content-type": "text/event-stream"})

    def reply(self, status, body, headers=None):
        data = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        for name, value in {"content-type": "application/json", "content-length": len(data), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


@contextmanager
def protected_server(judge, issuer=None, issue=None):
    """`judge` gives the HTTP status for a token, and `issue` answers /token. It has a `url`, and the tokens `seen`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.judge, server.issuer, server.issue, server.scopes, server.seen = (
            judge,
            issuer,
            issue,
            ["orders:read"],
            [],
        )
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
