"""A server of either era that does what a call's `script` argument says. It needs only the standard library.

Unless the script ends otherwise, a call's result reports what the server saw, in hex so that no mask touches it.
"""

import argparse
import gzip
import itertools
import json
import os
import subprocess
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import SimpleQueue

META = "io.modelcontextprotocol/"
TEXT = {"type": "string"}


def tool(name, /, required=(), extra=None, **properties):
    schema = {"type": "object", "properties": {"script": {"type": "array"}, **properties}, "required": list(required)}
    return {"name": name, "inputSchema": schema, **(extra or {})}


TOOLS = [
    tool("plain"),
    tool("query", ["tenant"], tenant=TEXT, token=TEXT, sql=TEXT),
    {"name": "ping", "inputSchema": {"type": "object", "properties": {}, "additionalProperties": False}},
]


class Stop(Exception):
    """Ends a script without a result."""


class Server:
    def __init__(self, options):
        self.options = options
        self.tools = json.loads(Path(options.tools).read_text()) if options.tools else TOOLS
        self.journal, self.hello = [], {}
        self.gates = defaultdict(threading.Event)
        self.answers = defaultdict(SimpleQueue)
        self.listeners = {}
        self.ids = itertools.count(1)
        self.endless_page_size = None

    def handle(self, raw, send, headers=None):
        """`send` takes a message, bytes to write as they are, or an iterator of the pieces of one message."""
        message = json.loads(raw)
        seen = {"message": message, "raw": raw.decode(), "headers": headers}
        self.journal.append(seen)
        method, params = message.get("method"), message.get("params") or {}
        if method is None:
            return self.answers[message["id"]].put(message)
        if method == "notifications/cancelled":
            self.listeners.pop(params["requestId"], None)
        if "id" not in message:
            return None
        modern = META + "protocolVersion" in params.get("_meta", {})
        try:
            if self.options.era == ("legacy" if modern else "modern"):
                outcome = self.refuse()
            else:
                outcome = self.outcome(method, params, {**seen, "modern": modern}, send)
        except Stop:
            return None
        if modern and "result" in outcome:
            outcome["result"] = {"resultType": "complete", **outcome["result"]}
        return send({"jsonrpc": "2.0", "id": message["id"], **outcome})

    def refuse(self):
        if self.options.strangers == "ignore":
            raise Stop
        if self.options.strangers == "crash":
            os._exit(1)
        return {"error": {"code": -32601, "message": "Method not found"}}

    def outcome(self, method, params, seen, send):
        changing = {"listChanged": True}
        capabilities = {"tools": changing, "prompts": changing, "resources": {"subscribe": True, **changing}}
        capabilities |= {"completions": {}, "logging": {}, "experimental": {"x": {}}}
        info, about = {"name": "scripted", "version": "1"}, {"capabilities": capabilities, "instructions": "Be brief."}
        match method:
            case "initialize":
                self.hello = params
                return {"result": {"protocolVersion": params["protocolVersion"], "serverInfo": info, **about}}
            case "server/discover":
                return {"result": {"supportedVersions": ["2026-07-28"], "_meta": {META + "serverInfo": info}, **about}}
            case "tools/list" if self.endless_page_size is not None:
                name = f"tool-{next(self.ids)}"
                page = [tool(name, extra={"description": "x" * self.endless_page_size})]
                return {"result": {"tools": page, "nextCursor": name}}
            case "tools/list":
                start, size = int(params.get("cursor", 0)), self.options.page
                more = {"nextCursor": str(start + size)} if start + size < len(self.tools) else {}
                return {"result": {"tools": self.tools[start : start + size], "cacheScope": "public", **more}}
            case "subscriptions/listen":
                id = seen["message"]["id"]
                self.listeners[send if self.options.port else id] = (id, params["notifications"], send)
                acknowledged = {"notifications": params["notifications"], "_meta": {META + "subscriptionId": id}}
                send(note("notifications/subscriptions/acknowledged", acknowledged))
                if self.options.port:
                    threading.Event().wait()
                raise Stop
            case "resources/subscribe" | "resources/unsubscribe" | "logging/setLevel":
                return {"result": {}}
        return self.run((params.get("arguments") or {}).get("script", []), params, seen, send)

    def run(self, script, params, seen, send):
        report = {**seen, "pid": os.getpid(), "hello": self.hello, "answers": []}
        done = 0
        if seen["modern"] and "requestState" in params:
            done, report["answers"] = json.loads(params["requestState"])
            report["answers"].append({"result": params.get("inputResponses", {}).get("question")})
        for number, (verb, *given) in list(enumerate(script, 1))[done:]:
            if verb in ("result", "error"):
                return {verb: given[0]}
            if verb == "ask" and seen["modern"]:
                state = json.dumps([number, report["answers"]])
                asked = {"question": {"method": given[0], "params": given[1]}}
                return {"result": {"resultType": "input_required", "inputRequests": asked, "requestState": state}}
            self.step(verb, given, report, send)
        return {"result": {"content": [{"type": "text", "text": json.dumps(report).encode().hex()}]}}

    def step(self, verb, given, report, send):
        message = report["message"]
        match verb:
            case "ask":
                id = f"server-{next(self.ids)}"
                send({**note(*given), "id": id})
                report["answers"].append(self.answers[id].get())
            case "progress":
                send(
                    note(
                        "notifications/progress",
                        {"progressToken": message["params"]["_meta"]["progressToken"], **given[0]},
                    )
                )
            case "notify":
                send(note(*given))
            case "announce":
                self.announce(*given)
            case "tools":
                self.tools = given[0]
            case "wait":
                self.gates[given[0]].wait()
            case "open":
                self.gates[given[0]].set()
            case "journal":
                report["journal"] = list(self.journal)
            case "environment":
                report["environment"] = dict(os.environ)
            case "raw":
                send(b'{"jsonrpc":"2.0","id":%s,"result":%s}' % (json.dumps(message["id"]).encode(), given[0].encode()))
                raise Stop
            case "large":
                send(
                    {
                        "result": {"content": [{"type": "text", "text": "x" * given[0]}]},
                        "jsonrpc": "2.0",
                        "id": message["id"],
                    }
                )
                raise Stop
            case "flood":
                token = json.dumps(message["params"].get("_meta", {}).get("progressToken"))
                template = given[1] if isinstance(given[1], str) else json.dumps(given[1]).replace('"<TOKEN>"', token)
                for number in range(given[0]):
                    text = template.replace("<N>", str(number))
                    send(text.encode() if isinstance(given[1], str) else json.loads(text))
            case "endless":
                start = b'{"jsonrpc":"2.0","id":%s,"result":{"text":"' % json.dumps(message["id"]).encode()
                send(itertools.chain([start], itertools.repeat(b"x" * 65536)))
                raise Stop
            case "compressed":
                send((200, {"content-type": given[0], "content-encoding": "gzip"}))
                send(gzip.compress(b" " * given[1], 1))
                raise Stop
            case "pages":
                self.endless_page_size = given[0]
            case "stdout":
                send(given[0].encode())
            case "stderr":
                print(given[0], file=sys.stderr, flush=True)
            case "status":
                send(tuple(given))
                raise Stop
            case "spawn":
                stubborn = "import signal, time; signal.signal(signal.SIGTERM, signal.SIG_IGN); time.sleep(120)"
                report["spawned"] = subprocess.Popen([sys.executable, "-c", stubborn]).pid
            case "exit":
                os._exit(given[0])

    def announce(self, method, params):
        for id, wanted, send in list(self.listeners.values()):
            if wanted is None:
                send(note(method, params))
            elif wanted.get(method.split("/")[1] + "ListChanged") or params.get("uri") in wanted.get(
                "resourceSubscriptions", ()
            ):
                send(note(method, {**params, "_meta": {META + "subscriptionId": id}}))


def note(method, params):
    return {"jsonrpc": "2.0", "method": method, "params": params}


def framed(message, before, after):
    """The pieces to write."""
    if isinstance(message, Iterator):
        return itertools.chain([before], message, [after])
    return [before + (message if isinstance(message, bytes) else json.dumps(message).encode()) + after]


def serve_stdio(server):
    writing = threading.Lock()

    def send(message):
        with writing:
            sys.stdout.buffer.writelines(framed(message, b"", b"\n"))
            sys.stdout.buffer.flush()

    for line in sys.stdin.buffer:
        if b'"initialize"' in line and server.options.era != "modern":
            server.listeners["session"] = (None, None, send)
        threading.Thread(target=server.handle, args=(line.rstrip(b"\n"), send), daemon=True).start()


def serve_http(server):
    sessions = set()

    class Handler(BaseHTTPRequestHandler):
        streaming = answered = False
        session = None

        def log_message(self, *args):
            pass

        def begin(self, status, headers):
            self.answered = True
            self.send_response(status)
            for name, value in {**headers, **({"mcp-session-id": self.session} if self.session else {})}.items():
                self.send_header(name, value)
            self.end_headers()

        def send(self, message):
            if isinstance(message, tuple):
                return self.begin(message[0], message[1] if message[1:] else {})
            if not self.answered:
                self.streaming = server.options.sse or (isinstance(message, dict) and "method" in message)
                self.begin(200, {"content-type": "text/event-stream" if self.streaming else "application/json"})
            try:
                self.wfile.writelines(framed(message, *((b"data: ", b"\r\n\r\n") if self.streaming else (b"", b""))))
            except (OSError, ValueError):
                return None

        def note_hang_up(self, raw):
            if not self.connection.recv(1) and not self.finished:
                server.journal.append({"hung_up": json.loads(raw).get("id"), "message": {}})

        def do_POST(self):
            raw = self.rfile.read(int(self.headers["content-length"]))
            if self.headers.get("mcp-session-id", "") not in {"", *sessions}:
                return self.begin(404, {})
            if json.loads(raw).get("method") == "initialize":
                sessions.add(session := f"{os.getpid()}-{next(server.ids)}")
                self.session = session
            self.finished = False
            threading.Thread(target=self.note_hang_up, args=(raw,), daemon=True).start()
            server.handle(raw, self.send, {name.lower(): value for name, value in self.headers.items()})
            self.finished = True
            return self.answered or self.begin(202, {})

        def do_GET(self):
            self.streaming = True
            server.listeners[self.headers["mcp-session-id"]] = (None, None, self.send)
            self.begin(200, {"content-type": "text/event-stream"})
            self.connection.recv(1)

        def do_DELETE(self):
            sessions.discard(self.headers["mcp-session-id"])
            server.journal.append({"ended": self.headers["mcp-session-id"], "message": {}})
            self.begin(200, {})

    ThreadingHTTPServer.request_queue_size = 256
    ThreadingHTTPServer.handle_error = lambda *args: None
    ThreadingHTTPServer(("127.0.0.1", server.options.port), Handler).serve_forever()


def seen(reply):
    """What the server reported in a call's result."""
    return json.loads(bytes.fromhex(reply.text))


def journal(wire, method=None):
    """What the server has received so far, but for the call that asks."""
    entries = seen(wire.call("plain", {"script": [["journal"]]}))["journal"]
    others = [each for each in entries if '["journal"]' not in json.dumps(each["message"])]
    return [each for each in others if method is None or each["message"].get("method") == method]


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--era", choices=["modern", "legacy", "both"], default="both")
    parser.add_argument("--strangers", choices=["refuse", "ignore", "crash"], help="what to do with the other era")
    parser.add_argument("--port", type=int)
    parser.add_argument("--sse", action="store_true")
    parser.add_argument("--tools")
    parser.add_argument("--page", type=int, default=10**6)
    parser.add_argument("--slow-start", type=float, default=0)
    options = parser.parse_args()
    time.sleep(options.slow_start)
    (serve_http if options.port else serve_stdio)(Server(options))
