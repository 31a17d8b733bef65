"""The CPU time of this process for two ways of making a call, measured in turns, since a machine's speed drifts."""

import itertools
import statistics
import sys
import time
from pathlib import Path

from mcp import StdioServerParameters

TARGET = 1.10


def bench_server(kind):
    """The server of server_cost.py, "plain" or "secure". Its tools do nothing, which is the worst case for a ratio."""
    script = Path(__file__).with_name("server_cost.py")
    return StdioServerParameters(command=sys.executable, args=[str(script), "serve", "sdk", kind])


async def compare(theirs, ours, rounds, calls):
    """Microseconds a call for each, and the median of the rounds' ratios. Each is an async function of a new number."""
    numbers, times = itertools.count(), {theirs: [], ours: []}
    for turn in range(rounds):
        for call in (theirs, ours) if turn % 2 else (ours, theirs):
            start = time.process_time()
            for number in itertools.islice(numbers, calls):
                await call(number)
            times[call].append((time.process_time() - start) / calls * 1e6)
    ratio = statistics.median(mine / base for base, mine in zip(times[theirs], times[ours], strict=True))
    return statistics.median(times[theirs]), statistics.median(times[ours]), ratio


def report(rows):
    """Print the results of `compare`, by label."""
    print(f"{'':26}{'theirs µs':>10}{'ours µs':>9}{'ratio':>7}")
    for label, (theirs, ours, ratio) in rows.items():
        print(f"{label:26}{theirs:10.0f}{ours:9.0f}{ratio:7.2f}")
    print(f"worst ratio {max(ratio for _, _, ratio in rows.values()):.2f}; the target is at most {TARGET:.2f}")
