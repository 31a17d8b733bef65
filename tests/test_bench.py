"""The benchmark gives a figure only for right replies."""

import json
import subprocess
import sys

import pytest

if sys.platform != "linux":
    pytest.skip("the benchmark needs Linux", allow_module_level=True)

from bench.calls import Calls, Failure
from bench.machine import CORES
from bench.stage import PORT, Stage
from tests.support.processes import ROOT
from tests.support.proxy import proxy_command

pytestmark = pytest.mark.skipif(len(CORES) < 2, reason="the benchmark needs two cores")


@pytest.mark.system
def test_a_row_reports_verified_calls_of_both_products(tmp_path):
    options = ["--seconds", "0.05", "--rounds", "1", "--json", tmp_path / "out.json"]
    run = subprocess.run([sys.executable, "-m", "bench", "toolbox", *options], cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    assert "| HTTP to HTTP | Toolbox | calls per CPU second |" in run.stdout
    comparison = json.loads((tmp_path / "out.json").read_text())["rows"]["toolbox"][0]
    assert all(comparison[side]["rounds"][0]["calls"] >= 32 for side in ("ours", "theirs"))


@pytest.mark.parametrize(
    ("calls", "cause"),
    [(Calls(channel=None), "should get 'q.* on t0', and got .* on other"), (Calls(), "HTTP 400")],
    ids=["another tenant's answer", "a refusal"],
)
def test_a_wrong_reply_fails_the_round(calls, cause):
    with Stage() as stage:
        driver = stage.http(proxy_command(stage.http_upstream(), "--listen", PORT, "--bind", "tenant=other"), calls)
        with pytest.raises(Failure, match=cause):
            driver.round(0)
