"""Starts the processes of one row, each on its core, and stops them afterwards."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from bench.drivers import CONNECTIONS, HttpDriver, StdioDriver
from bench.machine import DRIVER_CORE, PRODUCT_CORE, on_core
from tests.support.processes import ROOT, free_port, listening, stop

QUIET = {
    "FASTMCP_CHECK_FOR_UPDATES": "off",
    "FASTMCP_LOG_LEVEL": "ERROR",
    "FASTMCP_SHOW_SERVER_BANNER": "false",
    "FASTMCP_TELEMETRY_MODE": "off",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}
PORT = "<PORT>"
"""Stands for a free port in a command."""


def script(name, *arguments):
    """The command of a program in this folder."""
    return [sys.executable, "-I", str(ROOT / "bench" / name), *map(str, arguments)]


def stdio_upstream(*options):
    return on_core(DRIVER_CORE, script("upstream.py", *options))


class Stage(ExitStack):
    """If the row fails, the end of what its processes logged is added to the error."""

    def __enter__(self):
        super().__enter__()
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        self._log = self.enter_context(open(self.folder / "log", "a+", errors="replace"))
        self.env = os.environ | QUIET
        self.push(self._add_log)
        return self

    def file(self, document):
        """The path of a new JSON file."""
        with tempfile.NamedTemporaryFile("w", dir=self.folder, suffix=".yaml", delete=False) as file:
            json.dump(document, file)
        return file.name

    def listen(self, command, core=PRODUCT_CORE):
        """The process, and the port at which it listens."""
        port = free_port()
        command = on_core(core, [port if word == PORT else word for word in command])
        options = {"env": self.env, "cwd": self.folder, "stdout": subprocess.DEVNULL, "stderr": self._log}
        return self.enter_context(listening(command, port, **options)), port

    def url(self, command, core=DRIVER_CORE):
        """Serve `command`, which is not being measured."""
        return f"http://127.0.0.1:{self.listen(command, core)[1]}/mcp"

    def http_upstream(self, *options):
        return self.url(script("upstream.py", "--port", PORT, *options))

    def http(self, command, calls, connections=CONNECTIONS):
        process, port = self.listen(command)
        return HttpDriver(process, calls, port, connections).greet()

    def stdio(self, command, calls):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": self._log}
        process = subprocess.Popen(on_core(PRODUCT_CORE, command), env=self.env, cwd=self.folder, **pipes)
        self.callback(process.stdout.close)
        self.callback(stop, process)
        self.callback(process.stdin.close)
        return StdioDriver(process, calls).greet()

    def _add_log(self, kind, error, traceback):
        self._log.seek(0)
        if error and (log := self._log.read()):
            error.add_note(log[-3000:])
