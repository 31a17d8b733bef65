"""How long each command takes to load."""

import subprocess
import sys
import time
from functools import partial

from bench.calls import Failure
from bench.machine import PRODUCT_CORE, on_core
from bench.turns import Comparison, in_turns
from tests.support.processes import program

COMMANDS = "proxy", "inspect", "wrap", "call", "check", "demo"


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
