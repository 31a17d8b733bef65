"""Several processes behind one port. Each is a whole proxy, and they share only the sealing key."""

import asyncio
import os
import secrets
import signal
import sys
import tempfile
from contextlib import suppress

from mcp_secure_params.core.sealing import KEY_VARIABLE
from mcp_secure_params.proxy.background import log
from mcp_secure_params.proxy.service import METRICS_VARIABLE, WORKER_VARIABLE

# The pause before a worker that died is replaced.
RESTART_SECONDS = 0.5


async def supervise(count: int) -> None:
    """Run `count` copies of this command, pass signals on to them, and replace any that dies."""
    running: set[asyncio.subprocess.Process] = set()
    stopping = asyncio.Event()

    def pass_on(number: int) -> None:
        if number != signal.SIGHUP:
            stopping.set()
        for worker in running:
            with suppress(ProcessLookupError):
                worker.send_signal(number)

    async def keep_one(env: dict[str, str]) -> None:
        while not stopping.is_set():
            command = [sys.executable, "-P", "-m", "mcp_secure_params", *sys.argv[1:]]
            worker = await asyncio.create_subprocess_exec(*command, env=env, stdin=asyncio.subprocess.PIPE)
            running.add(worker)
            if stopping.is_set():
                worker.terminate()
            status = await worker.wait()
            running.remove(worker)
            if not stopping.is_set():
                log.warning("a worker exited with status %d; starting another", status)
                _forget_gauges(worker.pid, env[METRICS_VARIABLE])
                await asyncio.sleep(RESTART_SECONDS)

    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, pass_on, number)
    with tempfile.TemporaryDirectory(prefix="mcp-secure-params-") as directory:
        env = {KEY_VARIABLE: secrets.token_hex(32), **os.environ, WORKER_VARIABLE: "1", METRICS_VARIABLE: directory}
        await asyncio.gather(*(keep_one(env) for _ in range(count)))


async def until_orphaned() -> None:
    """In a worker, return when the supervisor is gone, which closes our input."""
    gone = asyncio.Event()
    loop = asyncio.get_running_loop()
    loop.add_reader(0, gone.set)
    try:
        await gone.wait()
    finally:
        loop.remove_reader(0)


def _forget_gauges(pid: int, directory: str) -> None:
    from prometheus_client.multiprocess import mark_process_dead

    mark_process_dead(pid, directory)  # type: ignore[no-untyped-call]
