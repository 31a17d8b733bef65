import os
import subprocess
import sys
from pathlib import Path

from tests.support.issuer import Issuer
from tests.support.processes import ROOT, free_port, listening, program

EXAMPLE = ROOT / "examples/gateway"


def test_one_agent_serves_each_user_their_own_tenant():
    port, tenants = free_port(), ["acme", "globex"] * 3
    with Issuer() as issuer:
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        env = os.environ | {"ISSUER": issuer.url, "LISTEN": str(port), "PATH": path}
        tokens = [issuer.bearer(f"user-{n}", org_id=tenant).split()[1] for n, tenant in enumerate(tenants)]
        with listening([program("mcp-secure-params"), "proxy", "--config", EXAMPLE / "proxy.yaml"], port, env=env):
            command = [sys.executable, EXAMPLE / "agent.py", f"http://127.0.0.1:{port}/mcp"]
            printed = subprocess.check_output(command, input="\n".join(tokens), text=True)
    assert printed.splitlines() == ["acme has 3 orders of anvil", "globex has 99 orders of anvil"] * 3
