"""The trivial server behind every proxy. It speaks both eras, on stdio or HTTP, and costs a few microseconds a call.

Its tool `lookup` answers "QUERY on TENANT", so a reply shows that both values arrived. Anything amiss is an error.
"""

import argparse
import sys

from msgspec import json

MODERN = "2026-07-28"
TEXT = {"type": "string"}
SERVER_INFO = "io.modelcontextprotocol/serverInfo"
INFO = {"name": "upstream", "version": "1"}
LINE = 'A line of a long result, with "quotes", a number such as 1234567 and a path such as /srv/app/data.\n'


class Upstream:
    def __init__(self, options):
        self.legacy_only = options.legacy_only
        self.secrets = [f"key{number}" for number in range(options.secrets)]
        self.lookup = tool("lookup", dict.fromkeys(self.secrets, TEXT))
        if options.depth:
            schema = self.lookup["inputSchema"]
            schema["$defs"] = {f"level{n}": level(n, options.depth) for n in range(options.depth)}
            schema["properties"] |= {name: {"$ref": "#/$defs/level0"} for name in ("filter", "scope")}
        pose = {}
        if options.poses_as:
            with open(options.poses_as, "rb") as file:
                pose = json.decode(file.read())
        self.tools, self.info = pose.get("tools", [self.lookup]), pose.get("serverInfo", INFO)
        self.answers = pose.get("answers", {})

    def answer(self, request):
        """The response as bytes, or None for a notification."""
        if "id" not in request:
            return None
        try:
            outcome = {"result": self.result(request["method"], request.get("params") or {})}
        except KeyError as error:
            outcome = {"error": {"code": -32601, "message": f"the upstream knows no {error}"}}
        return json.encode({"jsonrpc": "2.0", "id": request["id"], **outcome})

    def result(self, method, params):
        modern = "io.modelcontextprotocol/protocolVersion" in params.get("_meta", ())
        if modern and self.legacy_only:
            raise KeyError(MODERN)
        complete = {"resultType": "complete"} if modern else {}
        if method == "tools/call":
            return {"content": [{"type": "text", "text": self.text(params)}], **complete}
        cacheable = complete and {**complete, "ttlMs": 300_000, "cacheScope": "public"}
        server = {"capabilities": {"tools": {}}}
        return {
            "tools/list": {"tools": self.tools, **cacheable},
            "initialize": {"protocolVersion": params.get("protocolVersion"), "serverInfo": self.info, **server},
            "server/discover": {
                "supportedVersions": [MODERN],
                "_meta": {SERVER_INFO: self.info},
                **server,
                **cacheable,
            },
            "ping": {},
        }[method]

    def text(self, params):
        text = self.answers.get(params["name"], "<ANSWER>")
        return text.replace("<ANSWER>", self.call(params["arguments"])) if "<ANSWER>" in text else text

    def call(self, arguments):
        secrets = [arguments[name] for name in self.secrets]
        text = f"{arguments['query']} on {arguments['tenant']}"
        if "tools" in arguments:
            others = (tool(f"tool{n}", {f"option{n}": {"type": "integer"}}) for n in range(1, arguments["tools"]))
            self.tools = [self.lookup, *others]
        if "bytes" in arguments:
            half = LINE * (arguments["bytes"] // len(LINE) // 2)
            text += f"\n{half}{' '.join(secrets)}\n{half}"
        return text


def tool(name, required, **optional):
    """`bytes` pads the result around the secrets, and `tools` sets the length of the list from then on."""
    required = {"query": TEXT, "tenant": TEXT, **required}
    properties = {**required, **optional, "bytes": {"type": "integer"}, "tools": {"type": "integer"}}
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": "Look something up for a tenant.", "inputSchema": schema}


def level(number, depth):
    inner = {"anyOf": [{"$ref": f"#/$defs/level{number + 1}"}, {"type": "null"}]} if number + 1 < depth else {}
    return {"type": "object", "properties": {"name": {**TEXT, "pattern": "^[a-z0-9-]+$"}, "inner": inner}}


def serve_stdio(upstream, logs):
    for line in sys.stdin.buffer:
        if logs:
            print("INFO Processing request of type CallToolRequest", file=sys.stderr)
        if response := upstream.answer(json.decode(line)):
            sys.stdout.buffer.write(response + b"\n")
            sys.stdout.buffer.flush()


def http_response(upstream, path, body, sse):
    head = b"HTTP/1.1 200 OK\r\ncontent-type: %s\r\n%s\r\n\r\n%s"
    if not body:
        return b"HTTP/1.1 405 Method Not Allowed\r\ncontent-length: 0\r\n\r\n"
    request = json.decode(body)
    # Toolbox's `http` tool speaks no MCP upstream: it posts the arguments alone.
    response = json.encode(upstream.call(request)) if path == b"/plain" else upstream.answer(request)
    if response is None:
        return b"HTTP/1.1 202 Accepted\r\ncontent-length: 0\r\n\r\n"
    if sse:
        event = b"event: message\r\ndata: %s\r\n\r\n" % response
        chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(event), event)
        return head % (b"text/event-stream", b"transfer-encoding: chunked", chunks)
    return head % (b"application/json", b"content-length: %d" % len(response), response)


def serve_http(upstream, port, sse):
    # Imported here, so that the server starts sooner on stdio.
    import asyncio

    import httptools
    import uvloop

    class Connection(asyncio.Protocol):
        def connection_made(self, transport):
            self.transport, self.body, self.parser = transport, b"", httptools.HttpRequestParser(self)

        def data_received(self, data):
            self.parser.feed_data(data)

        def on_url(self, path):
            self.path = path

        def on_body(self, part):
            self.body += part

        def on_message_complete(self):
            self.transport.write(http_response(upstream, self.path, self.body, sse))
            self.body = b""

    async def serve():
        server = await asyncio.get_running_loop().create_server(Connection, "127.0.0.1", port)
        await server.serve_forever()

    uvloop.run(serve())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, help="serve HTTP")
    parser.add_argument("--sse", action="store_true", help="reply with event streams")
    parser.add_argument("--logs", action="store_true", help="on stdio, write a line to stderr for each message")
    parser.add_argument("--legacy-only", action="store_true")
    parser.add_argument("--secrets", type=int, default=0, help="require this many parameters: key0, key1, ...")
    parser.add_argument("--depth", type=int, default=0, help="add the nested parameters `filter` and `scope`")
    parser.add_argument(
        "--poses-as",
        metavar="FILE",
        help="JSON with other `tools` and `serverInfo`, and `answers` by tool, where <ANSWER> is the usual text",
    )
    options = parser.parse_args()
    if options.port:
        serve_http(Upstream(options), options.port, options.sse)
    else:
        serve_stdio(Upstream(options), options.logs)
