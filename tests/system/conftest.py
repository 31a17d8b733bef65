import os
import shutil
import subprocess
import tempfile
from pathlib import Path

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


@pytest.fixture(scope="module")
def postgres():
    """The port of a new PostgreSQL, in which the user `postgres` needs no password."""
    initdb = max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None) or shutil.which("initdb")
    assert initdb, "install PostgreSQL"
    port = free_port()
    # Not under pytest's directory, which another user cannot enter: PostgreSQL refuses to run as root.
    with tempfile.TemporaryDirectory() as data:
        user = "nobody" if os.geteuid() == 0 else None
        if user:
            shutil.chown(data, user)

        def run(program, *arguments):
            command = [Path(initdb).with_name(program), "--pgdata", data, *arguments]
            subprocess.run(command, check=True, user=user, cwd=data, stdout=subprocess.DEVNULL)

        run("initdb", "--username=postgres", "--auth=trust", "--no-sync", "--encoding=UTF8", "--no-locale")
        run("pg_ctl", "start", "--log=log", f"--options=-h 127.0.0.1 -p {port} -k {data} -F")
        try:
            yield port
        finally:
            run("pg_ctl", "stop", "--mode=immediate")
