"""Each test that takes `wire` runs on both frameworks, over stdio and HTTP, in both eras."""

import os
import sys
from contextlib import ExitStack

import pytest

from tests.support.processes import ROOT, free_port, listening
from tests.support.wire import CAPABLE, ERAS, MODERN, connect

ENVIRONMENT = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "FASTMCP_LOG_ENABLED": "false",  # its records then reach the root handler, unwrapped
}


class Fleet:
    """The processes of tests/server/fleet.py, each started when it is first needed. All write to one `log`."""

    def __init__(self, framework, log, stack):
        self.log, self._stack = log, stack
        self._command = [sys.executable, "-m", "tests.server.fleet", framework]
        self._options = {"cwd": ROOT, "env": os.environ | ENVIRONMENT, "stderr": stack.enter_context(log.open("ab"))}
        self._origin, self._wires = None, {}

    def url(self, path="/mcp"):
        if self._origin is None:
            port = free_port()
            self._stack.enter_context(listening([*self._command, port], port, **self._options))
            self._origin = f"http://127.0.0.1:{port}"
        return self._origin + path

    def wire(self, transport, era, capable):
        # A modern client declares its capabilities anew in each request, so one process serves both kinds.
        key = (transport, era, capable or era == MODERN)
        capabilities = {"elicitation": {}, **(CAPABLE if capable else {})}
        if key not in self._wires:
            target, options = (self._command, self._options) if transport == "stdio" else (self.url(), {})
            self._wires[key] = self._stack.enter_context(connect(target, era, capabilities=capabilities, **options))
        self._wires[key].capabilities = capabilities
        return self._wires[key]


@pytest.fixture(scope="session", params=["sdk", "fastmcp"])
def fleet(request, tmp_path_factory):
    with ExitStack() as stack:
        yield Fleet(request.param, tmp_path_factory.mktemp("fleet") / "stderr", stack)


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
