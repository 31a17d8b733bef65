"""Measure mcp-secure-params beside its peers, and print the tables of docs/performance.md."""

import argparse
import sys
import time
from pathlib import Path

if sys.platform != "linux":
    sys.exit("error: the benchmark needs Linux, to pin processes to cores and read their CPU time")

import shutil

from msgspec import json

from bench import machine, peers, report
from bench.calls import Failure
from bench.rows import http
from bench.stage import Stage
from bench.turns import Plan

ROWS = {row.__name__: row for row in (*(http.toolbox, http.fastmcp, http.production, http.gateways, http.inputs),)}


def parse(arguments):
    rows = "\n".join(f"  {name:12}{row.__doc__}" for name, row in ROWS.items())
    parser = argparse.ArgumentParser(
        "python -m bench", description=__doc__, epilog=f"rows:\n{rows}", formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", metavar="ROW", help="what to measure (default: every row)")
    parser.add_argument("--seconds", type=float, default=Plan.seconds, help="length of a round (default: %(default)s)")
    parser.add_argument(
        "--rounds", type=int, default=Plan.rounds, help="rounds for each product (default: %(default)s)"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every round's figures")
    options = parser.parse_args(arguments)
    options.rows = options.rows or list(ROWS)
    if unknown := [name for name in options.rows if name not in ROWS]:
        parser.error(f"there is no row {unknown[0]!r}; choose from {', '.join(ROWS)}")
    if options.seconds <= 0 or options.rounds <= 0:
        parser.error("--seconds and --rounds must be positive")
    if len(machine.CORES) < 2 or not shutil.which("taskset"):
        parser.error("the benchmark needs two cores, and `taskset` from util-linux")
    return options


def main(arguments=None):
    """Exits 1 if a row failed. A missed target is a result, not a failure."""
    options = parse(arguments)
    plan, results = Plan(options.seconds, options.rounds), {}
    for name in options.rows:
        started = time.monotonic()
        try:
            with machine.on_driver_core(), Stage() as stage:
                results[name] = list(ROWS[name](stage, plan))
        except (Failure, AssertionError, OSError) as error:
            print(f"{name}: FAILED: {error}", *getattr(error, "__notes__", ()), sep="\n", file=sys.stderr)
        else:
            print(f"{name}: {time.monotonic() - started:.0f} s", file=sys.stderr)
    setting = f"{machine.description()}. {peers.versions()}. Medians of {plan.rounds} rounds of {plan.seconds:g} s."
    tables = report.markdown(results, setting)
    print(tables)
    if options.json:
        options.json.write_bytes(json.format(json.encode(report.document(results, setting))))
    if results.keys() != set(options.rows):
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
