"""A server written from the proposal alone. It is right in all things but its one fault.

python faulty_server.py FAULT serves stdio, and `over_http` serves from a thread.
"""

import json
import sys
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

EXTENSION, TASKS = "io.modelcontextprotocol/secure-params", "io.modelcontextprotocol/tasks"
META = "io.modelcontextprotocol/"
TYPES = {"tenant_id": str, "token": str, "shard": int}


class Refused(Exception):
    def __init__(self, code, message, **data):
        self.error = {"code": code, "message": message, "data": data}


class Server:
    """Its tools `query`, `confirm` and `report` answer at once, after an input round, and as a task."""

    def __init__(self, fault=""):
        self.fault = fault
        self.identifier = "com.google.cloud/toolbox.v1" if fault == "toolbox identifier" else EXTENSION
        self.session = {}
        self.requests = []

    def has(self, *faults):
        return self.fault in faults

    def answer(self, request, headers=None):
        """The response, and its HTTP status."""
        self.requests.append(request)
        params = request.get("params", {})
        modern = META + "protocolVersion" in params.get("_meta", {})
        try:
            return {"jsonrpc": "2.0", "id": request["id"], "result": self.run(request, modern, headers)}, 200
        except Refused as refused:
            if self.has("no message"):
                del refused.error["message"]
            status = 400 if modern and not self.has("status 200") else 200
            return {"jsonrpc": "2.0", "id": request["id"], "error": refused.error}, status

    def run(self, request, modern, headers):
        method, params = request["method"], request.get("params", {})
        if self.has("legacy only" if modern else "modern only"):
            raise Refused(-32601, "Method not found")
        if self.has("wants a key") and method == "tools/list":
            raise Refused(-32603, f"{headers['authorization'].split()[1]} may not list")
        if method in ("initialize", "server/discover"):
            self.session = params.get("capabilities", self.session)
            silent = self.has("no extension", "silent discover" if modern else "silent initialize")
            return {
                "protocolVersion": "2025-11-25",
                "supportedVersions": ["2026-07-28"],
                "capabilities": {"extensions": {} if silent else {self.identifier: {}, TASKS: {}}},
                "serverInfo": {"name": "\x1b]0;owned\x07[red]faulty" if self.has("escapes") else "faulty"},
            }
        declared = (params["_meta"][META + "clientCapabilities"] if modern else self.session).get("extensions", {})
        if method == "tools/list":
            return self.page(self.identifier in declared, params.get("cursor"))
        if method == "tools/call":
            return self.call(params, declared, modern, headers if modern else None)
        return self.task(method)

    def page(self, capable, cursor):
        public = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}
        properties = {
            "tenant_id": {"type": "string", "x-mcp-header": "Tenant"},
            "token": {"type": "string", "writeOnly": True},
            "shard": {"type": "integer"},
        }
        secure = {"type": "object", "properties": properties, "required": list(properties)}
        match self.fault:
            case "unknown type":
                properties["shard"]["type"] = "whole"
            case "no root type":
                del secure["type"]
            case "draft 7":
                secure["$schema"] = "http://json-schema.org/draft-07/schema#"
            case "dangling reference":
                properties["shard"] = {"$ref": "#/$defs/gone"}
            case "overlap":
                public["properties"]["tenant_id"] = {"type": "string"}
            case "hidden overlap":
                public |= {"anyOf": [{"$ref": "#/$defs/a"}], "$defs": {"a": {"properties": {"shard": {}}}}}
            case "secret header":
                properties["token"]["x-mcp-header"] = "Token"
            case "no list":
                raise Refused(-32603, "Internal error")
        scope = {"cacheScope": "public" if self.has("public list") and cursor else "private"}
        if not cursor:
            return {"tools": [{"name": "ping", "inputSchema": {"type": "object"}}], "nextCursor": "2", **scope}
        shown = (capable or self.has("unfiltered")) and not self.has("no extension")
        names = ("query", "confirm", "report") if shown else ()
        return {"tools": [{"name": it, "inputSchema": public, "secureInputSchema": secure} for it in names], **scope}

    def call(self, params, declared, modern, headers):
        if self.identifier not in declared and not self.has("ignores capability"):
            wanted = {} if self.has("bare -32021") else {self.identifier: {}}
            raise Refused(-32021, "Missing capability", requiredCapabilities={"extensions": wanted})
        if self.has("wants sampling"):
            raise Refused(-32021, "Missing capability", requiredCapabilities={"sampling": {}})
        arguments, values = params["arguments"], self.values(params, headers or {})
        try:
            self.validate(values)
        except Refused as refused:
            if self.has("refuses to the model"):
                return text(refused.error["message"], isError=True)
            raise
        mismatch = headers is not None and headers.get("mcp-param-tenant") != values.get("tenant_id")
        if mismatch and not self.has("ignores headers", "argument wins"):
            raise Refused(-32020, "Header mismatch")
        if not isinstance(arguments.get("sql"), str):
            if self.has("argument error"):
                raise Refused(-32602, "sql must be a string")
            return text("sql must be a string", isError=True)
        if params["name"] == "report" and TASKS in declared:
            self.stored = values
            return {"resultType": "task", "taskId": "t", "status": "working"}
        if params["name"] == "confirm" and modern:
            state = "asked" if self.has("loose state") else str(hash(json.dumps(values, sort_keys=True)))
            if "requestState" not in params:
                asked = {"sure": {"method": "elicitation/create", "params": {"message": "Sure?"}}}
                return {"resultType": "input_required", "inputRequests": asked, "requestState": state}
            if params["requestState"] != state:
                raise Refused(-32602, "Invalid state")
        if self.has("tool fails"):
            return text("the database is down", isError=True)
        return text(f"ran for {values.get('tenant_id')}")

    def values(self, params, headers):
        arguments, values = params["arguments"], params.get("secureArguments", {})
        if not isinstance(values, dict) or ("SecureArguments" in params and not self.has("second spelling")):
            raise Refused(-32602, "Malformed call")
        if self.has("dies"):
            sys.exit(3)
        fold = str if self.has("exact names") else lambda name: name.lower().replace("-", "_")
        colliding = {key: value for key, value in arguments.items() if fold(key) in TYPES}
        match self.fault:
            case "argument fills in":
                values, colliding = colliding | values, colliding.keys() & values.keys()
            case "argument wins":
                return values | {key: value for key, value in colliding.items() if key in values}
            case "discards":
                return values
            case "null passes":
                colliding = [key for key, value in colliding.items() if value is not None]
            case "reads _meta":
                values = values or params.get("_meta", {}).get("secureArguments", {})
            case "reads header" if "mcp-param-tenant" in headers:
                values = {"tenant_id": headers["mcp-param-tenant"]} | values
            case "refuses all":
                values = {}
        if colliding:
            raise Refused(-32602, "A secure name is in arguments")
        return values

    def validate(self, values):
        for name, kind in TYPES.items():
            if name not in values:
                if not (self.has("has a default") and name == "shard"):
                    raise Refused(-32602, "Something is missing" if self.has("vague") else f"{name} is missing")
            elif self.has("coerces") and kind is int and str(values[name]).isdigit():
                continue
            elif type(values[name]) is not kind and not self.has("no validation"):
                raise Refused(-32602, f"{name} is invalid" + (f" in {values}" if self.has("quotes") else ""))
        if values.keys() - TYPES.keys() and not self.has("extra keys"):
            raise Refused(-32602, "Unknown key")
        if self.has("knows its tenants") and values["tenant_id"] not in ("acme", "globex"):
            raise Refused(-32602, "Not allowed")

    def task(self, method):
        if method == "tasks/update":
            return {"input": self.stored} if self.has("update echoes") else {}
        task = {"taskId": "t", "status": "completed", "result": text(f"ran for {self.stored.get('tenant_id')}")}
        match self.fault:
            case "task echoes":
                task["request"] = {"secureArguments": self.stored}
            case "task result has secret":
                task["result"] = text(self.stored["token"])
        return task


def text(words, **more):
    return {"content": [{"type": "text", "text": words}], **more}


@contextmanager
def over_http(server):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.path != "/mcp":
                return self.send_error(404)
            if server.has("wants a key") and "authorization" not in self.headers:
                return self.send_error(401)
            response, status = server.answer(request, self.headers) if "id" in request else (None, 202)
            body = json.dumps(response).encode() if response else b""
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body)))
            self.end_headers()
            return self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{listener.server_port}/mcp"
        finally:
            listener.shutdown()


if __name__ == "__main__":
    server = Server(sys.argv[1])
    for request in map(json.loads, sys.stdin):
        if "id" in request:
            print(json.dumps(server.answer(request)[0]), flush=True)
