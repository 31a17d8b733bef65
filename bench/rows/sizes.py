"""How the proxy's cost grows with the size of a job. Each job is the first of its kind in a new process."""

import secrets
from functools import partial

from bench.calls import Calls, Failure
from bench.machine import Meter
from bench.stage import PORT, Stage, stdio_upstream
from bench.turns import Comparison, in_turns
from bench.upstream import LINE
from tests.support.proxy import proxy_command

RESULT_BYTES, TOOLS = 10_000_000, 5000
SECRET = secrets.token_urlsafe(30)


def large_result(driver, size):
    driver.calls = Calls(arguments={"bytes": size})
    text = driver.call()
    if SECRET in text or text.count(LINE) != size // len(LINE) // 2 * 2:
        raise Failure("the large result did not arrive whole and masked")


def long_list(driver, size):
    driver.calls = Calls(arguments={"tools": size})
    driver.call()
    tools = driver.request("tools/list")["tools"]
    moved = [tool for tool in tools if "tenant" in tool.get("secureInputSchema", {}).get("properties", ())]
    if len(moved) != size:
        raise Failure(f"{len(moved)} of {size} tools were listed with a secure tenant")


def cost(transport, job, size):
    with Stage() as stage:
        stage.env["KEY"] = SECRET
        rules = "--expose", "tenant", "--bind-secret", "key0=KEY"
        if transport == "stdio":
            driver = stage.stdio(proxy_command(stdio_upstream("--secrets", 1), *rules), Calls())
        else:
            driver = stage.http(proxy_command(stage.http_upstream("--secrets", 1), "--listen", PORT, *rules), Calls())
        driver.call()
        meter = Meter(driver.process.pid)
        before = meter.peak_megabytes()
        job(driver, size)
        # The floor is a page: a small job may fit in memory that the process already has.
        return {"cpu_ms": meter.cpu_seconds() * 1e3, "added_mb": max(meter.peak_megabytes() - before, 0.004)}


def sizes(stage, plan):
    """a 10 MB result and a list of 5,000 tools, beside a tenth of each"""
    jobs = {
        f"A {RESULT_BYTES // 10**6} MB result with a secret to mask": (large_result, RESULT_BYTES),
        f"A list of {TOOLS:,} tools": (long_list, TOOLS),
    }
    for path, (job, size) in jobs.items():
        for transport in ("HTTP", "stdio"):
            sizes = {"Ours": size, "Ours, a tenth of the size": size // 10}
            whole, tenth = in_turns({name: partial(cost, transport, job, n) for name, n in sizes.items()}, plan.rounds)
            for figure in ("cpu_ms", "added_mb"):
                yield Comparison(f"{path}, {transport}", figure, whole, tenth, at_most=12)
