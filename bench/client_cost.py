"""What a secure call costs a client, beside the same tool on the plain SDK.

    python bench/client_cost.py

The servers are other processes, so only the client's CPU time counts. Every call has new values. Our client wins
back some of its cost by checking results faster; the last row of each transport turns that check off on both sides.
"""

import asyncio
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from mcp import Client
from pydantic import SecretStr

sys.path.insert(0, str(Path(__file__).parents[1]))

from bench.turns import bench_server, compare, report
from mcp_secure_params import SecureClient
from tests.support.processes import free_port, listening

ROUNDS, CALLS = 40, 25


def over_http(stack, server):
    port = free_port()
    stack.enter_context(listening([server.command, *server.args, port], port, stdout=subprocess.DEVNULL))
    return f"http://127.0.0.1:{port}/mcp"


async def measure(plain, secure, tool):
    async def theirs(number):
        token = {"token": f"tok_{number:036}"} if tool == "secret" else {}
        result = await plain.call_tool(tool, {"query": "select 1", "instance": f"checkout-{number}", **token})
        assert result.content[0].text == f"select 1 on checkout-{number}"

    async def ours(number):
        token = {"token": SecretStr(f"tok_{number:036}")} if tool == "secret" else {}
        with secure.bound({"instance": f"checkout-{number}", **token}):
            result = await secure.call_tool(tool, {"query": "select 1"})
        assert result.content[0].text == f"select 1 on checkout-{number}"

    return await compare(theirs, ours, ROUNDS, CALLS)


async def main():
    rows = {}
    with ExitStack() as stack:
        stdio = [bench_server("plain"), bench_server("secure")]
        http = [over_http(stack, server) for server in stdio]
        for transport, (plain_server, secure_server) in {"stdio": stdio, "http": http}.items():
            async with (
                Client(plain_server) as plain,
                SecureClient(secure_server) as secure,
                SecureClient(plain_server, pin=["instance"]) as pinning,
                Client(plain_server, validate_tool_results=False) as plain_unchecked,
                SecureClient(secure_server, validate_tool_results=False) as secure_unchecked,
            ):
                rows[f"{transport}, tenant"] = await measure(plain, secure, "tenant")
                rows[f"{transport}, tenant and secret"] = await measure(plain, secure, "secret")
                rows[f"{transport}, pinned tenant"] = await measure(plain, pinning, "tenant")
                rows[f"{transport}, results unchecked"] = await measure(plain_unchecked, secure_unchecked, "tenant")
    report(rows)


if __name__ == "__main__":
    asyncio.run(main())
