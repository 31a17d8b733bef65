"""Several processes behind one port. Each is a whole proxy, and they share only the sealing key.

Workers get their settings from the supervisor and never from the file, so one that replaces another enforces what
the rest do, whatever has happened to the file since.
"""

import asyncio
import os
import secrets
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe

from mcp_secure_params.config.settings import Settings
from mcp_secure_params.core.sealing import KEY_VARIABLE
from mcp_secure_params.proxy.service import METRICS_VARIABLE, WORKER_VARIABLE
from mcp_secure_params.upstream.background import log

# The pause before a worker that died is replaced.
RESTART_SECONDS = 0.5


class Supervisor:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._workers: dict[asyncio.subprocess.Process, Connection] = {}
        self._reloading = asyncio.Lock()

    async def run(self) -> None:
        """Keep copies of this command running until cancelled, and then wait for them to drain."""
        with tempfile.TemporaryDirectory(prefix="mcp-secure-params-") as directory:
            env = {KEY_VARIABLE: secrets.token_hex(32), **os.environ, WORKER_VARIABLE: "1", METRICS_VARIABLE: directory}
            async with asyncio.TaskGroup() as group:
                for _ in range(self._settings.workers):
                    group.create_task(self._keep_one(env))

    async def reload(self, revised: Callable[[Settings], Awaitable[Settings | None]]) -> None:
        async with self._reloading:
            new = await revised(self._settings)
            self._settings = new or self._settings
            # Even None is sent, since a reload that fails still reopens the audit trail.
            for pipe in self._workers.values():
                with suppress(OSError):
                    pipe.send(new)

    async def _keep_one(self, env: dict[str, str]) -> None:
        command = [sys.executable, "-P", "-m", "mcp_secure_params", *sys.argv[1:]]
        while True:
            ours, theirs = Pipe()
            with theirs:
                worker = await asyncio.create_subprocess_exec(*command, env=env, stdin=theirs.fileno())
            try:
                self._workers[worker] = ours
                with suppress(OSError):
                    ours.send(self._settings)
                await worker.wait()
            finally:
                self._workers.pop(worker).close()  # which tells it to drain and exit
                await worker.wait()
            log.warning("a worker exited with status %s; starting another", worker.returncode)
            _forget_gauges(worker.pid, env[METRICS_VARIABLE])
            await asyncio.sleep(RESTART_SECONDS)


class Orders:
    """A worker's end of the pipe from its supervisor."""

    def __init__(self) -> None:
        self._pipe = Connection(os.dup(0))
        self.first: Settings = self._pipe.recv()

    async def later(self) -> AsyncIterator[Settings | None]:
        """The settings of each reload. They end when the supervisor stops, or dies."""
        loop, readable = asyncio.get_running_loop(), asyncio.Event()
        while True:
            loop.add_reader(self._pipe.fileno(), readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(self._pipe.fileno())
            readable.clear()
            try:
                settings = self._pipe.recv()
            except (EOFError, OSError):
                return
            yield settings


def _forget_gauges(pid: int, directory: str) -> None:
    from prometheus_client.multiprocess import mark_process_dead

    mark_process_dead(pid, directory)  # type: ignore[no-untyped-call]
