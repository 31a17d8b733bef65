"""A legacy stdio server with the tool of notebook.py, whose notes last as long as the process. It starts quickly.

Each note makes a task, if the call asks for one, and the text "ask" first asks the client for a text.
"""

import json
import sys

SCHEMA = {"type": "object", "properties": {"tenant": {"type": "string"}, "text": {"type": "string"}}}
CAPABILITIES = {"tools": {}, "tasks": {"list": {}, "requests": {"tools": {"call": {}}}}}
notes, tasks = [], {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(params):
    tenant, text = params["arguments"].get("tenant"), params["arguments"].get("text")
    if text == "ask":
        send(id="q", method="elicitation/create", params={"message": f"A note for {tenant}?"})
        text = json.loads(sys.stdin.readline())["result"]["content"]["text"]
    notes.append([tenant, text])
    result = {"content": [{"type": "text", "text": json.dumps(notes)}]}
    if "task" not in params:
        return result
    tasks[id := str(len(tasks))] = result
    return {"task": {"taskId": id, "status": "completed"}}


def result_of(method, params):
    match method:
        case "initialize":
            return {"protocolVersion": "2025-11-25", "capabilities": CAPABILITIES, "serverInfo": {"name": "notebook"}}
        case "tools/list":
            return {"tools": [{"name": "note", "inputSchema": SCHEMA}]}
        case "tools/call":
            return call(params)
        case "tasks/result":
            return tasks[params["taskId"]]
        case "tasks/list":
            return {"tasks": [{"taskId": id, "status": "completed"} for id in tasks]}
    return None


while line := sys.stdin.readline():
    if "id" in (request := json.loads(line)):
        if (result := result_of(request["method"], request.get("params"))) is None:
            send(id=request["id"], error={"code": -32601, "message": "Method not found"})
        else:
            send(id=request["id"], result=result)
