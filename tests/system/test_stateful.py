"""Thirty tenants interleave their calls to a legacy server that keeps state, and each sees only its own."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tests.support.deployment import BY_CLAIM, Replica
from tests.support.issuer import Issuer
from tests.support.node import node_script
from tests.support.notebook import note
from tests.support.processes import ROOT, free_port, listening
from tests.support.wire import ERAS

pytestmark = pytest.mark.system

TENANTS, CALLS = [f"tenant-{number}" for number in range(30)], 4


@pytest.fixture(scope="module", params=["typescript", "child"])
def target(request):
    if request.param == "child":
        yield {"command": sys.executable, "args": ["-IS", str(ROOT / "tests/support/notebook_child.py")]}
        return
    port = free_port()
    with listening([*node_script(ROOT / "tests/system/notebook_server.mjs"), port], port):
        yield {"url": f"http://127.0.0.1:{port}/mcp"}


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("source", ["token", "host", "host and token"])
def test_each_tenant_sees_all_of_its_own_state_and_no_other(tmp_path, target, source, era):
    rules = {"token": BY_CLAIM, "host": {"expose": ["tenant"]}}.get(source, {"expose": {"tenant": {"in_claim": "org"}}})
    with Issuer() as issuer, ExitStack() as stack:
        auth = {} if source == "host" else {"auth": issuer.auth}
        proxy = stack.enter_context(Replica(tmp_path, {"mcpServers": {"notes": target | rules}, **auth}))
        if source == "host":
            wires = dict.fromkeys(TENANTS, stack.enter_context(proxy.wire(era=era)))
        else:
            wires = {each: stack.enter_context(proxy.wire(issuer.headers(each, org=each), era)) for each in TENANTS}

        def call(tenant, text):
            return note(wires[tenant], text, None if source == "token" else tenant)

        for number in range(CALLS):
            order = random.Random(number).sample(TENANTS, len(TENANTS))
            with ThreadPoolExecutor(len(order)) as pool:
                notes = list(pool.map(call, order, [str(number)] * len(order)))
            assert notes == [[[tenant, str(each)] for each in range(number + 1)] for tenant in order]
