"""The Node programs that `make test-system` installs."""

from tests.support.processes import ROOT

NODE = ROOT / ".venv-node/bin/node"
PROGRAMS = ROOT / "tests/system/node_modules/.bin"


def node_script(path):
    """The command that runs a script under Node 22 or later."""
    for needed in (NODE, PROGRAMS, path):
        assert needed.exists(), f"{needed} is missing: run `make test-system`"
    return [str(NODE), str(path)]


def node_program(name):
    """The command of a program from tests/system/package.json, such as `mcp-server-filesystem` or `conformance`."""
    return node_script(PROGRAMS / name)
