"""The examples of docs/commands.md do what the page says."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import run
from tests.support.processes import ROOT, program

PAGE = (ROOT / "docs/commands.md").read_text(encoding="utf-8")


@pytest.mark.system
def test_the_example_of_call_runs():
    [line] = re.findall(r"^\$ (.*)", PAGE, re.MULTILINE)
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    line = line.replace(" call ", " call --timeout 40 ")  # a real server starts slowly on a busy machine
    done = subprocess.run(line, shell=True, capture_output=True, text=True, cwd=ROOT, env=env)
    assert (done.returncode, done.stdout) == (0, "15.0\n")


def test_the_diff_is_the_one_that_wrap_prints(tmp_path):
    [diff] = re.findall(r"```diff\n(.*?)```", PAGE, re.DOTALL)
    entry = "\n".join(line[2:] for line in diff.splitlines() if line[0] != "+")
    (file := tmp_path / "mcp.json").write_text(f'{{"servers": {{{entry}}}}}')
    done = run("wrap", file, *json.loads(f"[{re.search(r'.--bind., .[^,]*', diff)[0]}]"))
    assert diff.replace("/opt/venv/bin/mcp-secure-params", program("mcp-secure-params")) in done.stdout
