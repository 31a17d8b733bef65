"""Each test that takes `wire` runs on both frameworks and under `serve`, over stdio and HTTP, in both eras."""

import os
import sys
from contextlib import ExitStack
from functools import cache

import pytest

from tests.support.processes import ROOT, free_port, listening, program
from tests.support.wire import CAPABLE, ERAS, MODERN, connect

ENVIRONMENT = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "FASTMCP_LOG_ENABLED": "false",  # its records then reach the root handler, unwrapped
}
RUN_FLEET = [sys.executable, "-m", "tests.server.fleet"]


class Fleet:
    """The processes of tests/server/fleet.py, each started when it is first needed. All write to one `log`."""

    def __init__(self, framework, log, stack):
        self.framework, self.log, self._stack = framework, log, stack
        self._command = self._command_of("server") if framework == "serve" else [*RUN_FLEET, framework]
        self._options = {"cwd": ROOT, "env": os.environ | ENVIRONMENT, "stderr": stack.enter_context(log.open("ab"))}
        self._origins, self._wires = {}, {}

    def url(self, path="/mcp"):
        command = self._command
        if self.framework == "serve":
            if path.startswith("/stateless"):
                pytest.skip("this is an option of run()")
            app = "discarding" if path.startswith("/discard") else "server"
            command, path = [*self._command_of(app), "--listen"], path.removeprefix("/discard")
        if (key := tuple(command)) not in self._origins:
            port = free_port()
            self._stack.enter_context(listening([*command, port], port, **self._options))
            self._origins[key] = f"http://127.0.0.1:{port}"
        return self._origins[key] + path

    def _command_of(self, app):
        return [program("mcp-secure-params"), "serve", f"tests.server.fleet_apps:{app}"]

    def wire(self, transport, era, capable):
        # A modern client declares its capabilities anew in each request, so one process serves both kinds.
        key = (transport, era, capable or era == MODERN)
        capabilities = {"elicitation": {}, **(CAPABLE if capable else {})}
        if key not in self._wires:
            target, options = (self._command, self._options) if transport == "stdio" else (self.url(), {})
            self._wires[key] = self._stack.enter_context(connect(target, era, capabilities=capabilities, **options))
        self._wires[key].capabilities = capabilities
        return self._wires[key]


@pytest.fixture(scope="session")
def fleet_of(tmp_path_factory):
    """Gives the one Fleet of a framework, so that all test files share its processes."""
    with ExitStack() as stack:
        yield cache(lambda framework: Fleet(framework, tmp_path_factory.mktemp("fleet") / "stderr", stack))


@pytest.fixture(params=["sdk", pytest.param("fastmcp", marks=pytest.mark.system), "serve"])
def fleet(request, fleet_of):
    return fleet_of(request.param)


@pytest.fixture(params=["stdio", "http"])
def transport(request):
    return request.param


@pytest.fixture(params=ERAS)
def era(request):
    return request.param


@pytest.fixture
def wire(fleet, transport, era):
    return fleet.wire(transport, era, capable=True)


@pytest.fixture
def plain(fleet, transport, era):
    """A client that does not declare the extension."""
    return fleet.wire(transport, era, capable=False)


@pytest.fixture
def refused(transport, era):
    """Asserts that a reply is this refusal, with the HTTP status of its era, and returns its error."""

    def check(reply, reason, code=-32602):
        assert (reply.error["code"], reply.error["data"]["reason"]) == (code, reason)
        assert reply.status == (None if transport == "stdio" else 400 if era == MODERN else 200)
        return reply.error

    return check
