"""A client written from the proposal alone. It is right in all things but its one fault.

python faulty_client.py FAULT URL
"""

import base64
import json
import os
import socket
import sys

FAULT, URL = sys.argv[1:]
VERSION = os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"]
CONTEXT = json.loads(os.environ["MCP_CONFORMANCE_CONTEXT"])
MODERN = VERSION == "2026-07-28" and FAULT != "legacy only"


def capabilities(method):
    silent = f"silent {method}" == FAULT
    return {"elicitation": {}, "extensions": {} if silent else {"io.modelcontextprotocol/secure-params": {}}}


def request(method, params, headers=""):
    if MODERN:
        envelope = {"protocolVersion": VERSION, "clientCapabilities": capabilities(method)}
        params["_meta"] = {f"io.modelcontextprotocol/{key}": value for key, value in envelope.items()}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    # It is started a hundred times, and importing http.client would double that time.
    host, port = URL.split("/")[2].split(":")
    with socket.create_connection((host, int(port))) as connection:
        connection.sendall(f"POST /mcp HTTP/1.0\r\n{headers}content-length: {len(body)}\r\n\r\n{body}".encode())
        return json.loads(connection.makefile("rb").read().partition(b"\r\n\r\n")[2])["result"]


def names(schema):
    defined = [] if FAULT == "shallow names" else schema.get("$defs", {}).values()
    return {name for part in (schema, *defined) for name in part.get("properties", {})}


def call(tool, arguments):
    declared = tool.get("secureInputSchema", {}).get("properties", {})
    values = {name: CONTEXT["secureArguments"][name] for name in declared}
    if arguments.keys() & declared.keys() and FAULT != "passes collision on":
        return
    params = {"name": tool["name"], "arguments": arguments, "secureArguments": values}
    match FAULT:
        case "merges":
            params["arguments"] = arguments | values
        case "loses an argument":
            params["arguments"] = {"sql": arguments["sql"]}
        case "loses a value":
            values.pop("token", None)
        case "sends text":
            params["secureArguments"] = {name: str(value) for name, value in values.items()}
        case "sends all":
            params["secureArguments"] = CONTEXT["secureArguments"]
    headers = ""
    if "region" in values and FAULT != "no header":
        headers = f"mcp-param-region: =?base64?{base64.b64encode(values['region'].encode()).decode()}?=\r\n"
    result = request("tools/call", params, headers)
    if result.get("resultType") == "input_required" and FAULT != "never retries":
        params |= {"requestState": result["requestState"], "inputResponses": {"confirm": {"action": "accept"}}}
        if FAULT == "retries bare":
            del params["secureArguments"]
        elif FAULT == "retries with a fresh token":
            values["token"] += "2"
        request("tools/call", params)


if not MODERN:
    request("initialize", {"protocolVersion": "2025-11-25", "capabilities": capabilities("initialize")})
tools = {tool["name"]: tool for tool in request("tools/list", {})["tools"]}
overlapping = {name for name, it in tools.items() if names(it["inputSchema"]) & names(it.get("secureInputSchema", {}))}
if overlapping and FAULT == "drops the whole list":
    sys.exit("the list is invalid")
for wanted in CONTEXT["toolCalls"]:
    if wanted["name"] not in overlapping or FAULT == "keeps overlap":
        call(tools[wanted["name"]], wanted["arguments"])
