"""Each Python block of the README and the docs is a whole program that runs offline."""

import os
import re
import subprocess
import sys
import textwrap

import pytest

from tests.support.processes import ROOT

BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
OFFLINE = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}


def blocks():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        text = page.read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[2]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("program", list(blocks()))
def test_the_example_runs(program, tmp_path):
    script = tmp_path / "example.py"
    script.write_text(program, encoding="utf-8")
    # A server on stdio ends when its input does.
    run = subprocess.run(
        [sys.executable, script], input="", capture_output=True, text=True, cwd=tmp_path, env=os.environ | OFFLINE
    )
    assert run.returncode == 0, run.stderr
