"""A light modern HTTP server that writes down each call before it runs it: `python ledger.py PORT FILE`.

Its tools take `tenant`, `note` and `key`, and answer with their arguments. `hold` first waits for the file named in
`note` to exist, `confirm` asks for input, `report` makes a task, and `fail` fails with its arguments in the message.

At `/NAME/mcp` it is a vendor: it also lists `only_NAME`, and `order`, whose `note` "NAME 1" is an order of NAME's.
"""

import asyncio
import json
import os
import re
import sys
import uuid

SCHEMA = {"type": "object", "properties": {name: {"type": "string"} for name in ("tenant", "note", "key")}}
TOOLS = [{"name": name, "inputSchema": SCHEMA} for name in ("echo", "hold", "confirm", "report", "fail")]
CAPABILITIES = {"tools": {}, "extensions": {"io.modelcontextprotocol/tasks": {}}}
QUESTION = {"mode": "form", "message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
TIMES = {"createdAt": "2027-01-01T00:00:00Z", "lastUpdatedAt": "2027-01-01T00:00:00Z", "ttlMs": 600_000}
CACHING = {"ttlMs": 0, "cacheScope": "private"}

tasks = {}


async def call(params):
    name, arguments = params["name"], params.get("arguments", {})
    result = {"content": [{"type": "text", "text": json.dumps(arguments)}]}
    if name == "fail":
        raise LookupError(f"cannot use {arguments}")
    while name == "hold" and not os.path.exists(arguments["note"]):
        await asyncio.sleep(0.01)
    if name == "confirm" and params.get("requestState") != "asked":
        questions = {"sure": {"method": "elicitation/create", "params": QUESTION}}
        return {"resultType": "input_required", "inputRequests": questions, "requestState": "asked"}
    if name == "report":
        tasks[id := uuid.uuid4().hex] = result
        return {"resultType": "task", "taskId": id, "status": "working", **TIMES}
    return result


def vendors_answer(method, params, account, key):
    if method == "tools/list":
        return {"tools": [*TOOLS, *({"name": name, "inputSchema": SCHEMA} for name in ("order", f"only_{account}"))]}
    note = params["arguments"]["note"]
    entry = {"tool": params["name"], "note": note, "owner": note.split()[0], "account": account, "key": key}
    os.write(ledger, json.dumps(entry).encode() + b"\n")
    return {"content": [{"type": "text", "text": json.dumps(entry)}]}


async def answer(method, params, head):
    if method.startswith("tools/") and (vendor := re.match(r"(?s)post /(\w+)/mcp .*bearer (\S+)", head.decode())):
        return vendors_answer(method, params, *vendor.groups())
    if method == "server/discover":
        return {"supportedVersions": ["2026-07-28"], "capabilities": CAPABILITIES, **CACHING}
    if method == "tools/list":
        return {"tools": TOOLS, **CACHING}
    if method == "tasks/get":
        return {"taskId": params["taskId"], "status": "completed", "result": tasks[params["taskId"]], **TIMES}
    if method != "tools/call":
        raise LookupError("no such method")
    entry = {
        **params.get("arguments", {}),
        "traceparent": params["_meta"].get("traceparent"),
        "authorized": b"\nauthorization:" in head,
    }
    os.write(ledger, json.dumps(entry).encode() + b"\n")
    return await call(params)


async def serve(reader, writer):
    try:
        while True:
            head = (await reader.readuntil(b"\r\n\r\n")).lower()
            request = json.loads(await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1])))
            try:
                reply = {
                    "result": {"resultType": "complete", **await answer(request["method"], request["params"], head)}
                }
            except LookupError as error:
                reply = {"error": {"code": -32601, "message": str(error)}}
            body = json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}).encode()
            fields = b"content-type: application/json\r\ncontent-length: %d" % len(body)
            writer.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (fields, body))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def main(port):
    await (await asyncio.start_server(serve, "127.0.0.1", port)).serve_forever()


if __name__ == "__main__":
    ledger = os.open(sys.argv[2], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    asyncio.run(main(int(sys.argv[1])))
