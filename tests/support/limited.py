"""A proxy with lowered limits, under a cap on its memory."""

import json
import os
import resource
from contextlib import ExitStack, suppress

import psutil

from tests.support.deployment import KEY, Replica
from tests.support.processes import program
from tests.support.wire import MODERN, connect

MIB = 2**20
MEMORY_CAP = 1024 * MIB


def script(*steps, **params):
    """The params of a call that runs `steps` on the scripted server."""
    return {"name": "plain", "arguments": {"script": steps}, **params}


def run(wire, *steps, **params):
    return wire.request("tools/call", script(*steps, **params))


class Limited(ExitStack):
    """`wire` is its first client, and over HTTP `replica.wire()` gives more. It must log no internal error."""

    def __init__(self, directory, transport, target, era=MODERN, *, rules=None, settings=None, **limits):
        super().__init__()
        server = {"url": target} if isinstance(target, str) else {"command": target[0], "args": target[1:]}
        self._settings = {"limits": limits, "mcpServers": {"one": server | (rules or {})}, **(settings or {})}
        self._directory, self._transport, self._era = directory, transport, era
        self.log = directory / "log"

    def __enter__(self):
        with ExitStack() as stack:
            stack.callback(self._check_log)
            if self._transport == "http":
                self.replica = stack.enter_context(Replica(self._directory, self._settings))
                self.wire, pid = stack.enter_context(self.replica.wire(era=self._era)), self.replica.process.pid
            else:
                (config := self._directory / "proxy.json").write_text(json.dumps(self._settings))
                command = [program("mcp-secure-params"), "proxy", "--config", config]
                options = {"env": os.environ | KEY, "stderr": stack.enter_context(self.log.open("w"))}
                self.wire = stack.enter_context(connect(command, self._era, **options))
                pid = self.wire.process.pid
            self.process = psutil.Process(pid)
            if hasattr(self.process, "rlimit"):
                self.process.rlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
            self.push(stack.pop_all())
        return self

    @property
    def memory(self):
        return self.process.memory_info().rss

    @property
    def servers(self):
        """The scripted servers that it runs."""
        found = []
        for child in self.process.children():
            with suppress(psutil.NoSuchProcess):
                if any(word.endswith("scripted.py") for word in child.cmdline()):
                    found.append(child)
        return found

    def _check_log(self):
        log = self.log.read_text()
        assert "internal error" not in log and "Traceback" not in log, log[-3000:]
