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
def test_the_commands_run_in_order(tmp_path):
    subprocess.run(["git", "init", "-q", "-b", "pinned", tmp_path], check=True)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    (file := tmp_path / ".mcp.json").write_text(text := '{"mcpServers": {"git": {"command": "mcp-server-git"}}}')
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    # A real server starts slowly on a busy machine.
    lines = [re.sub(" (inspect|call) ", r"\g<0>--timeout 40 ", line) for line in re.findall(r"^\$ (.*)", PAGE, re.M)]
    runs = [subprocess.run(line, shell=True, capture_output=True, text=True, cwd=tmp_path, env=env) for line in lines]
    assert [done.returncode for done in runs] == [1, 0, 0, 0, 0]
    assert "--bind repo_path=VALUE" in runs[0].stdout and "On branch pinned" in runs[2].stdout
    assert file.read_text() == text and runs[4].stdout == "15.0\n"


@pytest.mark.parametrize("diff", re.findall(r"```diff\n(.*?)```", PAGE, re.DOTALL), ids=["command", "url"])
def test_a_diff_is_the_one_that_wrap_prints(tmp_path, diff):
    entry = "\n".join(line[2:] for line in diff.splitlines() if line[0] != "+")
    (file := tmp_path / "mcp.json").write_text(f'{{"servers": {{{entry}}}}}')
    done = run("wrap", file, *json.loads(f"[{re.search(r'.--bind., .[^,]*', diff)[0]}]"))
    assert diff.replace("/opt/venv/bin/mcp-secure-params", program("mcp-secure-params")) in done.stdout
