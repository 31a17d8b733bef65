"""What a secure call costs a server, beside the same tool on the plain framework.

    python bench/server_cost.py [sdk|fastmcp]

Each server is a process of its own that reports its CPU time. The two take turns, in short rounds, and the figure is
the median of the rounds' ratios. The tool does nothing, and every call has new values, so this is the worst case.
"""

import http.client
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import SecretStr

sys.path.insert(0, str(Path(__file__).parents[1]))

from tests.support.processes import free_port, listening, stop
from tests.support.wire import MODERN, Wire

ROUNDS, CALLS = 60, 50
TARGET = 1.10
QUIET = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_SHOW_SERVER_BANNER": "false", "FASTMCP_LOG_LEVEL": "WARNING"}


def serve(framework, kind, port=None):
    from mcp.server import MCPServer

    from mcp_secure_params import Secure, SecureServer

    if framework == "sdk":
        server = (SecureServer if kind == "secure" else MCPServer)("bench", log_level="WARNING")
    else:
        from fastmcp import FastMCP

        from mcp_secure_params.integrations.fastmcp import SecureFastMCP

        server = (SecureFastMCP if kind == "secure" else FastMCP)("bench")
    Text, Secret = (Secure[str], Secure[SecretStr]) if kind == "secure" else (str, SecretStr)

    @server.tool()
    async def tenant(query: str, instance: Text) -> str:
        return f"{query} on {instance}"

    @server.tool()
    async def secret(query: str, instance: Text, token: Secret) -> str:
        return f"{query} on {instance}"

    @server.tool()
    async def cpu() -> str:
        return str(time.process_time())

    if port:
        server.run("streamable-http", port=int(port))
    else:
        server.run()


@contextmanager
def over_stdio(command):
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=os.environ | QUIET)

    def exchange(message):
        process.stdin.write(json.dumps(message).encode() + b"\n")
        process.stdin.flush()
        return json.loads(process.stdout.readline())

    try:
        yield exchange
    finally:
        stop(process)


@contextmanager
def over_http(command):
    port = free_port()
    connection = http.client.HTTPConnection("127.0.0.1", port)  # kept open, or accepting would dilute the ratio
    headers = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
    headers |= {"mcp-protocol-version": MODERN, "mcp-method": "tools/call"}

    def exchange(message):
        connection.request(
            "POST", "/mcp", json.dumps(message).encode(), headers | {"mcp-name": message["params"]["name"]}
        )
        return json.load(connection.getresponse())

    with listening([*command, port], port, env=os.environ | QUIET, stdout=subprocess.DEVNULL):
        yield exchange
        connection.close()


def microseconds(exchange, kind, tool, numbers):
    """The server's CPU time for one call, over one round."""
    wire = Wire(MODERN)

    def call(name, **params):
        return exchange(wire.message("tools/call", {"name": name, **params}))["result"]["content"][0]["text"]

    start = float(call("cpu"))
    for number in itertools.islice(numbers, CALLS):
        values = {"instance": f"checkout-{number}"} | ({"token": f"tok_{number:036}"} if tool == "secret" else {})
        arguments = {"query": "select 1"}
        params = (
            {"arguments": arguments, "secureArguments": values}
            if kind == "secure"
            else {"arguments": arguments | values}
        )
        assert call(tool, **params) == f"select 1 on checkout-{number}"
    return (float(call("cpu")) - start) / (CALLS + 1) * 1e6


def main(framework="sdk"):
    numbers, worst = itertools.count(), 0.0
    print(f"{'transport':10}{'values':8}{'plain µs':>10}{'secure µs':>11}{'ratio':>7}")
    for transport, connect in (("stdio", over_stdio), ("http", over_http)):
        with ExitStack() as stack:
            command = [sys.executable, __file__, "serve", framework]
            servers = {kind: stack.enter_context(connect([*command, kind])) for kind in ("plain", "secure")}
            for tool in ("tenant", "secret"):
                times = {kind: [] for kind in servers}
                for turn in range(ROUNDS):
                    for kind in sorted(servers, reverse=turn % 2 == 1):
                        times[kind].append(microseconds(servers[kind], kind, tool, numbers))
                ratio = statistics.median(ours / theirs for theirs, ours in zip(*times.values(), strict=True))
                plain, secure = map(statistics.median, times.values())
                print(f"{transport:10}{tool:8}{plain:10.0f}{secure:11.0f}{ratio:7.2f}")
                worst = max(worst, ratio)
    print(f"worst ratio {worst:.2f}; the target is at most {TARGET:.2f}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["serve"]:
        serve(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
