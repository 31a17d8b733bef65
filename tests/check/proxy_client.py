"""The proxy's upstream side, as the checker runs it: a host without the extension, behind `proxy --bind`."""

import json
import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[2]))

from tests.support.processes import program
from tests.support.wire import connect

context = json.loads(os.environ["MCP_CONFORMANCE_CONTEXT"])
flags = [f"--bind={name}={value}" for name, value in context["secureArguments"].items()]
command = [program("mcp-secure-params"), "proxy", *flags, sys.argv[-1]]
with connect(command, os.environ["MCP_CONFORMANCE_PROTOCOL_VERSION"], capabilities={"elicitation": {}}) as wire:
    listed = wire.tools()
    for call in (it for it in context["toolCalls"] if it["name"] in listed):
        result = wire.call(call["name"], call["arguments"]).message.get("result", {})
        if result.get("resultType") == "input_required":
            answers = {key: {"action": "accept", "content": {}} for key in result["inputRequests"]}
            wire.call(call["name"], call["arguments"], inputResponses=answers, requestState=result["requestState"])
