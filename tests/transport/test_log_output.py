import re
import subprocess
import sys

LINES = 20_000
TALKER = f"""
import sys
from mcp_secure_params.cli import terminal
terminal.LOG_FLUSH_SECONDS = 60
with terminal.stderr_that_never_blocks():
    for number in range({LINES}):
        terminal.pass_on(f"{{number}} " + "x" * 400)
    print("not frozen", flush=True)
"""


def test_log_lines_that_nobody_reads_are_dropped_and_counted():
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", TALKER], text=True, **pipes) as talker:
        assert talker.stdout.readline() == "not frozen\n"
        *kept, last = talker.stderr.read().splitlines()
    assert [int(line.split()[0]) for line in kept] == list(range(len(kept)))
    assert int(re.search(r"dropped (\d+) log lines", last)[1]) == LINES - len(kept)
