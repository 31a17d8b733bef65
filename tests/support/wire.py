"""A raw MCP client for tests: plain dicts in and out, with neither the SDK nor the product in between.

with connect(url_or_command, MODERN) as wire:
    reply = wire.call("query", {"sql": "select 1"}, {"tenant": "a"})
    assert reply.status in (200, None) and reply.text == "1"
"""

import http.client
import itertools
import json
import subprocess
import threading
from concurrent.futures import Future
from contextlib import closing, suppress
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from tests.support.processes import stop

MODERN, LEGACY = "2026-07-28", "2025-11-25"
ERAS = (MODERN, LEGACY)
EXTENSION = "io.modelcontextprotocol/secure-params"
CAPABLE = {"extensions": {EXTENSION: {}}}
CAN_BE_ASKED = {**CAPABLE, "elicitation": {}}
META = "io.modelcontextprotocol/"
CLIENT_INFO = {"name": "wire", "version": "1"}
TIMEOUT = 60  # only a hang takes this long, even on a busy machine
ABSENT = object()


@dataclass
class Reply:
    """A response, with what the server sent while it was awaited. `status` is None over stdio."""

    message: dict | None = None
    status: int | None = None
    headers: dict = field(default_factory=dict)
    notifications: list = field(default_factory=list)
    requests: list = field(default_factory=list)
    body: bytes = b""
    """An HTTP body that is neither JSON nor an event stream."""

    @property
    def result(self):
        assert self.message and "result" in self.message, self
        return self.message["result"]

    @property
    def error(self):
        assert self.message and "error" in self.message, self
        return self.message["error"]

    @property
    def text(self):
        return "".join(block.get("text", "") for block in self.result["content"])


def connect(target, era=MODERN, **options):
    """A wire to a URL or a command. Entering it performs the handshake of a legacy era."""
    return HttpWire(target, era, **options) if isinstance(target, str) else StdioWire(target, era, **options)


class Wire:
    """`answer` takes a server-initiated request and returns its result. It and `capabilities` may be reassigned."""

    def __init__(self, era, *, capabilities=CAPABLE, answer=None, handshake=True):
        self.era, self.capabilities, self.answer = era, capabilities, answer
        self.modern = era == MODERN
        self.initialized = None
        self._handshake = handshake and not self.modern
        self._ids = itertools.count(1)

    def __enter__(self):
        try:
            if self._handshake:
                params = {"protocolVersion": self.era, "capabilities": self.capabilities, "clientInfo": CLIENT_INFO}
                self.initialized = self.request("initialize", params)
                self.era = self.initialized.result["protocolVersion"]
                self.notify("notifications/initialized")
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *exc_info):
        self.close()

    def message(self, method, params=None, id=None):
        """A request, with the envelope of a modern one under the `_meta` that `params` has."""
        params = dict(params or {})
        if self.modern:
            envelope = {"protocolVersion": self.era, "clientCapabilities": self.capabilities, "clientInfo": CLIENT_INFO}
            params["_meta"] = {META + key: value for key, value in envelope.items()} | params.get("_meta", {})
        return {"jsonrpc": "2.0", "id": next(self._ids) if id is None else id, "method": method, "params": params}

    def start(self, method, params=None, *, id=None, headers=None):
        """Send a request, and return a Future of its Reply."""
        return self.send(self.message(method, params, id), headers=headers)

    def request(self, method, params=None, *, id=None, headers=None):
        return self.start(method, params, id=id, headers=headers).result(TIMEOUT)

    def notify(self, method, params=None):
        return self.send({"jsonrpc": "2.0", "method": method, "params": params or {}}).result(TIMEOUT)

    def call(self, name, arguments=ABSENT, secure=ABSENT, *, id=None, headers=None, **params):
        given = {"name": name, "arguments": arguments, "secureArguments": secure, **params}
        return self.request("tools/call", {k: v for k, v in given.items() if v is not ABSENT}, id=id, headers=headers)

    def tools(self):
        """Every page of `tools/list`, by name."""
        tools, params = {}, {}
        while True:
            page = self.request("tools/list", params).result
            tools |= {tool["name"]: tool for tool in page["tools"]}
            if page.get("nextCursor") is None:
                return tools
            params = {"cursor": page["nextCursor"]}

    def server_capabilities(self):
        return (self.request("server/discover") if self.modern else self.initialized).result["capabilities"]

    def send(self, message, *, raw=None, headers=None):
        """Send `message` as it is, or the bytes `raw` in its place, and return a Future of the Reply.

        A header whose value is None is left out, and one whose value is a list is repeated.
        """
        raise NotImplementedError

    def _receive(self, message, replies):
        """Note a server's request or notification in `replies`, and answer a request."""
        for reply in replies:
            (reply.requests if "id" in message else reply.notifications).append(message)
        if "id" in message:
            unknown = {"error": {"code": -32601, "message": "Method not found"}}
            outcome = {"result": self.answer(message)} if self.answer else unknown
            self.send({"jsonrpc": "2.0", "id": message["id"], **outcome})


class StdioWire(Wire):
    """`received` holds every message so far. `stderr` is a file for the server's own."""

    def __init__(self, command, era, *, env=None, cwd=None, stderr=None, **options):
        super().__init__(era, **options)
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, env=env, cwd=cwd
        )
        self.received = []
        self._waiting = {}
        self._ended = None
        self._writing = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def send(self, message, *, raw=None, headers=None):
        future = Future()
        if "id" in message and "method" in message:
            self._waiting[message["id"]] = (future, Reply())
        else:
            future.set_result(Reply())
        if self._ended:
            raise self._ended
        with self._writing:
            self.process.stdin.write((raw or json.dumps(message).encode()) + b"\n")
            self.process.stdin.flush()
        return future

    def close(self):
        with suppress(BrokenPipeError):
            self.process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(5)
        stop(self.process)
        self._reader.join(5)

    def _read(self):
        try:
            with self.process.stdout as lines:
                for line in lines:
                    message = json.loads(line)
                    self.received.append(message)
                    if "method" in message:
                        self._receive(message, [reply for _, reply in list(self._waiting.values())])
                    elif waiting := self._waiting.pop(message.get("id"), None):
                        future, reply = waiting
                        reply.message = message
                        future.set_result(reply)
            raise ConnectionError("the server closed its stdout")
        except Exception as error:
            self._ended = error
            for future, _ in list(self._waiting.values()):
                future.set_exception(error)


class HttpWire(Wire):
    """Each message has a connection of its own. `headers` go with all of them."""

    def __init__(self, url, era, *, headers=None, **options):
        super().__init__(era, **options)
        self.url, self.headers, self.session = urlsplit(url), headers or {}, None

    def send(self, message, *, raw=None, headers=None):
        future = Future()
        body, headers = raw or json.dumps(message).encode(), self._headers(message, headers or {})

        def post():
            try:
                future.set_result(self._exchange("POST", body, headers))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=post, daemon=True).start()
        return future

    def close(self):
        if self.session:
            with suppress(OSError):
                self._exchange("DELETE", b"", self._headers({}, {}))

    def _headers(self, message, given):
        headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
        headers["mcp-session-id"] = self.session
        if message.get("method") != "initialize":
            headers["mcp-protocol-version"] = self.era
        if self.modern:
            params = message.get("params") or {}
            name = params.get("name") or params.get("uri") or params.get("taskId")
            headers |= {"mcp-method": message.get("method"), "mcp-name": name if isinstance(name, str) else None}
        return headers | {name.lower(): value for name, value in (self.headers | given).items()}

    def _exchange(self, method, body, headers):
        with closing(http.client.HTTPConnection(self.url.hostname, self.url.port, timeout=TIMEOUT)) as connection:
            connection.putrequest(method, self.url.path or "/", skip_host="host" in headers)
            for name, value in {**headers, "content-length": str(len(body))}.items():
                for each in value if isinstance(value, list) else [] if value is None else [value]:
                    connection.putheader(name, each)
            connection.endheaders(body)
            with connection.getresponse() as response:
                return self._read(response)

    def _read(self, response):
        reply = Reply(status=response.status, headers={k.lower(): v for k, v in response.getheaders()})
        self.session = reply.headers.get("mcp-session-id", self.session)
        kind = reply.headers.get("content-type", "")
        if kind.startswith("text/event-stream"):
            for message in _events(response):
                if "method" not in message:
                    reply.message = message
                    break
                self._receive(message, [reply])
        elif (body := response.read()) and kind.startswith("application/json"):
            reply.message = json.loads(body)
        else:
            reply.body = body
        return reply


def _events(lines):
    data = b""
    for line in lines:
        if line.startswith(b"data:"):
            data += line[5:]
        elif not line.strip():
            if data.strip():
                yield json.loads(data)
            data = b""
