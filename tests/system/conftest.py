import subprocess

import pytest

from tests.support.node import node_program
from tests.support.processes import ROOT, free_port, listening


@pytest.fixture(scope="session")
def everything():
    """The real `server-everything` as a target, by transport."""
    node, script = node_program("mcp-server-everything")
    port = free_port()
    command = [node, "--require", ROOT / "tests/system/loopback.cjs", script, "streamableHttp"]
    with listening(command, port, env={"PORT": str(port)}, stdout=subprocess.DEVNULL):
        yield {"stdio": [node, script, "stdio"], "http": f"http://127.0.0.1:{port}/mcp"}
