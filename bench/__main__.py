"""Measure mcp-secure-params beside its peers, and print each figure with its target."""

import argparse
import shutil
import sys
import time
import traceback
from pathlib import Path

if sys.platform != "linux":
    sys.exit("error: the benchmark needs Linux, to pin processes to cores and read their CPU time")

from msgspec import json

from bench import confinement, machine, page, peers, report
from bench.calls import Failure
from bench.rows import client, commands, frameworks, http, neighbour, policy, serve, server, sizes, stdio
from bench.stage import Stage
from bench.turns import Plan

PROXY_ROWS = (
    http.toolbox,
    http.release,
    http.fastmcp,
    http.production,
    http.gateways,
    stdio.stdio,
    stdio.start,
    sizes.sizes,
)
POLICY_ROWS = policy.policy, policy.rules, policy.tenants, policy.profile
# The frameworks are last, since importing them slows this process's garbage collector.
OTHER_ROWS = (
    serve.serve,
    neighbour.neighbour,
    server.server,
    client.client,
    http.inputs,
    commands.commands,
    commands.inspect,
    frameworks.frameworks,
)
ROWS = {row.__name__: row for row in (*PROXY_ROWS, *POLICY_ROWS, *OTHER_ROWS)}


def parse(arguments):
    rows = "\n".join(f"  {name:12}{row.__doc__}" for name, row in ROWS.items())
    rows += "\n\n`confinement --tau-bench DIR` counts what a policy stops, and times nothing."
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog=f"rows:\n{rows}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="what to measure (default: every row)")
    parser.add_argument("--seconds", type=float, default=Plan.seconds, help="length of a round (default: %(default)s)")
    parser.add_argument(
        "--rounds", type=int, default=Plan.rounds, help="rounds for each product (default: %(default)s)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every round's figures")
    parser.add_argument("--docs", action="store_true", help="measure what docs/performance.md shows, and rewrite it")
    options = parser.parse_args(arguments)
    options.rows = list(dict.fromkeys([*(page.ROWS if options.docs else ()), *options.rows])) or list(ROWS)
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if options.seconds <= 0 or options.rounds <= 0:
        parser.error("--seconds and --rounds must be positive")
    if len(machine.CORES) < 2 or not shutil.which("taskset"):
        parser.error("the benchmark needs two cores, and `taskset` from util-linux")
    return options


def main(arguments=None):
    """Exits 1 if a row failed. A missed target is a result, not a failure."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if arguments[:1] == ["confinement"]:
        return confinement.main(arguments[1:])
    options = parse(arguments)
    plan, results = Plan(options.seconds, options.rounds), {}
    for name in options.rows:
        started = time.monotonic()
        try:
            with machine.on_driver_core(), Stage() as stage:
                results[name] = list(ROWS[name](stage, plan))
        except Exception as error:  # the other rows are still worth having
            trace = traceback.format_exception_only if isinstance(error, Failure) else traceback.format_exception
            print(f"{name} failed: {''.join(trace(error))}", file=sys.stderr)
        else:
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    setting = f"{machine.description()}. {peers.versions()}. `--seconds {plan.seconds:g} --rounds {plan.rounds}`."
    tables = report.markdown(results, setting)
    print(tables)
    if options.json:
        options.json.write_bytes(json.format(json.encode(report.document(results, setting))))
    if results.keys() != set(options.rows):
        return 1
    if options.docs:
        page.publish(results, setting)
    return 0


if __name__ == "__main__":
    sys.exit(main())
