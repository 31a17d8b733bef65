import os
import sys

import pytest

from tests.server.conftest import ENVIRONMENT
from tests.support.processes import ROOT
from tests.support.wire import connect


@pytest.mark.parametrize("example", ["secure_server.py", pytest.param("secure_fastmcp.py", marks=pytest.mark.system)])
def test_the_example_answers_each_tenant_with_its_own_orders(example):
    with connect([sys.executable, ROOT / "examples" / example], env=os.environ | ENVIRONMENT) as wire:
        replies = [wire.call("total", {"item": "anvil"}, {"tenant": tenant}) for tenant in ("acme", "globex")]
    assert [reply.result["structuredContent"]["result"] for reply in replies] == [15, 99]
