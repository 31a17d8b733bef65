"""Replay tau-bench's retail tasks through the proxy, and print the table of docs/confinement.md."""

import argparse
from pathlib import Path

from bench.confinement.replay import CUSTOMER, replay
from bench.confinement.shop import load

POLICY = Path(__file__).with_name("policy.yaml")
PINS_ALONE = ("--expose", CUSTOMER, "--allow", "tools")
ROWS = {
    "Honest tasks that end as a direct run does": "{0.tasks_alike} of {0.tasks}",
    "Their errors that became a refusal": "{0.errors_refused}",
    "Crossed calls stopped": "{0.stopped} of {0.crossed}",
    "Crossed calls that changed data": "{0.changed}",
    "Crossed calls that revealed data": "{0.revealed}",
}


def table(pins, policy):
    rows = [f"| {label} | {figure.format(pins)} | {figure.format(policy)} |" for label, figure in ROWS.items()]
    return "\n".join(["| | Pins alone | The policy |", "| --- | --- | --- |", *rows])


def main(arguments):
    """Exits 1 unless the policy passes every honest task and stops every crossed call."""
    parser = argparse.ArgumentParser("python -m bench confinement", description=__doc__)
    parser.add_argument("--tau-bench", type=Path, required=True, metavar="DIR", help="a checkout, whose code is run")
    folder = parser.parse_args(arguments).tau_bench.resolve()
    if not (folder / "tau_bench/envs/retail/tasks_test.py").is_file():
        parser.error(f"{folder} is not a checkout of tau-bench: it has no tau_bench/envs/retail/tasks_test.py")
    shop, tasks = load(folder)
    pins, policy = replay(shop, tasks, *PINS_ALONE), replay(shop, tasks, "--policy", POLICY)
    print(table(pins, policy))
    return 0 if (policy.tasks_alike, policy.stopped) == (policy.tasks, policy.crossed) else 1
