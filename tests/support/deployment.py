"""A proxy that runs from a configuration file, and the ledger server behind it."""

import http.client
import json
import os
import signal
import sys
import time
from contextlib import ExitStack, closing

from tests.support.processes import ROOT, START_SECONDS, free_port, listening, program
from tests.support.wire import MODERN, connect

KEY = {"MCP_SECURE_PARAMS_KEY": "0123456789abcdef" * 2}
BY_CLAIM = {"bind": {"tenant": {"claim": "org"}}}
ASKABLE = {"elicitation": {"form": {}}, "extensions": {"io.modelcontextprotocol/tasks": {}}}


def until(condition):
    """Wait for `condition` to return something true, and return that."""
    deadline = time.monotonic() + START_SECONDS
    while not (outcome := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return outcome


def json_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]]


class Ledger(ExitStack):
    """The server of ledger.py. It can be entered again, on the same port, after it has been closed."""

    def __init__(self, directory):
        super().__init__()
        self.port, self.file = free_port(), directory / "ledger.jsonl"
        self.url = f"http://127.0.0.1:{self.port}/mcp"

    def __enter__(self):
        command = [sys.executable, "-I", ROOT / "tests/support/ledger.py", self.port, self.file]
        self.process = self.enter_context(listening(command, self.port))
        return self

    @property
    def calls(self):
        return json_lines(self.file)


class Replica(ExitStack):
    """`proxy --config` on a free port, with `settings` and an audit trail. Its files are in `directory`."""

    def __init__(self, directory, settings, *flags, env=KEY):
        super().__init__()
        directory.mkdir(exist_ok=True)
        self.port, self.directory, self._env = free_port(), directory, os.environ | env
        self.config, self.audit, self.log = (directory / name for name in ("proxy.json", "audit.jsonl", "log"))
        self.command = [program("mcp-secure-params"), "proxy", "--config", str(self.config), *flags]
        self.configure(settings)

    def __enter__(self):
        log = self.enter_context(self.log.open("w"))
        self.process = self.enter_context(listening(self.command, self.port, env=self._env, stdout=log, stderr=log))
        until(lambda: self.get("/readyz")[0] == 200)
        return self

    def configure(self, settings):
        self.config.write_text(json.dumps({"listen": self.port, "audit": self.audit.name, **settings}))

    def reload(self, settings):
        self.configure(settings)
        self.process.send_signal(signal.SIGHUP)

    def stop(self):
        self.process.terminate()
        assert self.process.wait(START_SECONDS) == 0, self.log.read_text()

    def wire(self, headers=None, era=MODERN, path="/mcp", **options):
        return connect(f"http://127.0.0.1:{self.port}{path}", era, headers=headers, **options)

    def get(self, path):
        """The status and the body, or None for both if nothing listens."""
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=START_SECONDS)) as connection:
            try:
                connection.request("GET", path)
                response = connection.getresponse()
            except ConnectionError:
                return None, None
            return response.status, response.read()
