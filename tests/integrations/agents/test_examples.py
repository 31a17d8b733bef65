"""The examples run as they are, and the manual quotes them exactly."""

import re
import subprocess
import sys

import pytest

from mcp_secure_params.integrations.bridge import REFUSAL
from tests.integrations.agents.script import FRAMEWORKS
from tests.support.processes import ROOT

EXCERPTS = re.findall(r"```py\n(.*?)```", (ROOT / "docs/frameworks.md").read_text(), re.DOTALL)


@pytest.mark.parametrize(("name", "excerpt"), list(zip(FRAMEWORKS, EXCERPTS, strict=True)), ids=FRAMEWORKS)
def test_an_example_is_refused_and_then_answered_for_its_own_tenant(name, excerpt):
    example = ROOT / f"examples/frameworks/with_{name}.py"
    run = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert run.stdout.splitlines() == [REFUSAL, "3 orders of anvil at acme"], run.stderr
    assert set(map(str.strip, excerpt.splitlines())) <= set(map(str.strip, example.read_text().splitlines()))
