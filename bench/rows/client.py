"""What a secure call costs a client, beside the same tool on the plain SDK. Every call has new values.

The client is this process and the servers are others, so only the client's CPU time counts. Where a tool has an
`outputSchema`, ours wins back some of its cost by checking results with a compiled validator.
"""

import asyncio
import itertools
import re
import time

from mcp import Client, StdioServerParameters
from pydantic import SecretStr

from bench.calls import SECRET, Failure
from bench.machine import PRODUCT_CORE, on_core
from bench.stage import PORT, script
from bench.turns import LIBRARY_TARGET, Comparison, Series, order
from mcp_secure_params import SecureClient

SCHEMAS = {"": "no `outputSchema`", "typed_": "with `outputSchema`"}


def stdio_server(kind):
    command, *arguments = on_core(PRODUCT_CORE, script("sdk_server.py", "sdk", kind))  # the core that we are not on
    return StdioServerParameters(command=command, args=arguments)


async def compare(path, plan, callers):
    """`callers` has ours and theirs, by name: async functions of a query and a tenant, which return the result."""
    numbers, plan = itertools.count(), plan.in_short_turns()
    series = {name: Series(name, []) for name in callers}
    for name in order(list(callers), plan.rounds):
        results, until, start = {}, time.perf_counter() + plan.seconds, time.process_time()
        while not results or time.perf_counter() < until:
            number = next(numbers)
            results[number] = await callers[name](f"q{number}", f"t{number}")
        series[name].rounds.append({"cpu_us": (time.process_time() - start) / len(results) * 1e6})
        for number, result in results.items():
            if not re.search(rf"q{number} on t{number}\b", str(result)):
                raise Failure(f"call {number} of {name} got {result}")
    return Comparison(path, "cpu_us", *series.values(), at_most=LIBRARY_TARGET)


def callers(plain, secure, tool):
    def token(tenant, kind):
        return {"token": kind(SECRET.replace("<N>", tenant))} if tool.endswith("secret") else {}

    async def ours(query, tenant):
        with secure.bound({"tenant": tenant, **token(tenant, SecretStr)}):
            return await secure.call_tool(tool, {"query": query})

    async def theirs(query, tenant):
        return await plain.call_tool(tool, {"query": query, "tenant": tenant, **token(tenant, str)})

    return {"`SecureClient`": ours, "`Client`": theirs}


async def measure(plan, transport, plain_server, secure_server):
    async with (
        Client(plain_server) as plain,
        SecureClient(secure_server) as secure,
        SecureClient(plain_server, pin=["tenant"]) as pinning,
    ):
        cases = [("a tenant", secure, "tenant", ""), ("a tenant and a secret", secure, "secret", "")]
        cases += [("a pinned tenant", pinning, "tenant", ""), ("a tenant and a secret", secure, "secret", "typed_")]
        return [
            await compare(
                f"`SecureClient`, {transport}, {label}, {SCHEMAS[prefix]}",
                plan,
                callers(plain, ours, prefix + tool),
            )
            for label, ours, tool, prefix in cases
        ]


def client(stage, plan):
    """SecureClient beside the plain SDK"""
    kinds = "plain", "secure"
    yield from asyncio.run(measure(plan, "stdio", *map(stdio_server, kinds)))
    urls = [stage.url(script("sdk_server.py", "sdk", kind, PORT), PRODUCT_CORE) for kind in kinds]
    yield from asyncio.run(measure(plan, "HTTP", *urls))
