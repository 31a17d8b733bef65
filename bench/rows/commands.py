"""How long each command takes to load, and `inspect` to run."""

import json
import resource
import subprocess
import sys
import time
from functools import partial

from bench.calls import Failure
from bench.machine import PRODUCT_CORE, on_core
from bench.turns import Comparison, in_turns
from bench.upstream import tool
from tests.support.processes import program

COMMANDS = "proxy", "inspect", "wrap", "call", "check", "demo", "serve"
TOOLS = 5000


def commands(stage, plan):
    """each command's start, beside `--version`; each library's import, beside the SDK's"""

    def run(*command):
        started = time.perf_counter()
        done = subprocess.run(on_core(PRODUCT_CORE, command), env=stage.env, capture_output=True, text=True)
        if done.returncode:
            raise Failure(f"{command} failed: {done.stderr}")
        return {"start_ms": (time.perf_counter() - started) * 1e3}

    # A command's help imports all that the command does.
    lines = ["--version", *(f"{name} --help" for name in COMMANDS)]
    imports = ["from mcp.server import MCPServer"]
    imports += [f"from mcp_secure_params import {name}" for name in ("SecureServer", "SecureClient")]
    for measures in (
        {f"`{line}`": partial(run, program("mcp-secure-params"), *line.split()) for line in lines},
        {f"`{line}`": partial(run, sys.executable, "-c", line) for line in imports},
    ):
        base, *others = in_turns(measures, (plan.rounds + 1) // 2)
        for each in others:
            yield Comparison(each.name, "start_ms", each, base)


def inspect(stage, plan):
    """`inspect` on a server with 5,000 tools, beside a tenth of them"""

    def run(url, count):
        command = on_core(PRODUCT_CORE, [program("mcp-secure-params"), "inspect", "--json", url])
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        done = subprocess.run(command, env=stage.env, capture_output=True, text=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        if done.returncode != 1 or len(json.loads(done.stdout)[0].get("tools") or ()) != count:
            raise Failure(f"inspect did not report on {count} tools: {done.stderr or done.stdout[:400]}")
        return {"cpu_ms": (after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime) * 1e3}

    measures = {}
    for name, count in {"Ours": TOOLS, "Ours, a tenth of the size": TOOLS // 10}.items():
        tools = [
            tool(f"tool{n}", {f"option{n}": {"type": "integer"}, "path": {"type": "string"}}) for n in range(count)
        ]
        measures[name] = partial(run, stage.http_upstream("--poses-as", stage.file({"tools": tools})), count)
    yield Comparison(f"`inspect` on {TOOLS:,} tools", "cpu_ms", *in_turns(measures, plan.rounds), at_most=12)
