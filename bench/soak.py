"""Make a million calls through one proxy, and fail if it keeps memory, descriptors, tasks or processes."""

import argparse
import itertools
import signal
import sys
import time
from typing import NamedTuple

import psutil

from bench.calls import MANY, SECRET, Calls, Failure
from bench.drivers import HttpDriver
from bench.stage import PORT, Stage, script, stdio_upstream
from mcp_secure_params.transport.http_pool import IDLE_SECONDS
from tests.support.deployment import until
from tests.support.issuer import Issuer
from tests.support.wire import CAN_BE_ASKED, LEGACY, MODERN, connect

SAMPLES = 10
CALLERS = 1000
# The allocator's own drift. A leak of 10 bytes a call is past it.
MAX_GROWTH_MB = 8
SESSION_SECONDS = 2


class Held(NamedTuple):
    megabytes: float
    descriptors: int
    tasks: int
    threads: int
    processes: int


class Soak:
    """Each call has a new tenant and a new secret, a token, an audit record and metrics."""

    def __init__(self, stage):
        issuer = stage.enter_context(Issuer())
        self._bearers = [issuer.bearer(f"user-{number}") for number in range(CALLERS)]
        self._counts = stage.folder / "tasks"
        self._counts.touch()
        command, *arguments = stdio_upstream("--secrets", 1)
        targets = {
            "json": {"url": stage.http_upstream("--secrets", 1)},
            "sse": {"url": stage.http_upstream("--secrets", 1, "--sse")},
            "stdio": {"command": command, "args": arguments},
        }
        rules = {"expose": {"tenant": {}, "key0": {"secret": True}}}
        settings = {"auth": issuer.auth, "audit": str(stage.folder / "audit"), "metrics": True}
        settings["limits"] = {"session_idle_seconds": SESSION_SECONDS}
        config = stage.file({"mcpServers": {name: target | rules for name, target in targets.items()}, **settings})
        process, port = stage.listen(script("counted.py", self._counts, "proxy", "--config", config, "--listen", PORT))
        self._process, self._urls = psutil.Process(process.pid), [f"http://127.0.0.1:{port}/mcp/{n}" for n in targets]
        self._drivers = [
            HttpDriver(process, Calls(tenants=MANY, values={"key0": SECRET}, bearers=self._bearers), port, path=path)
            for path in (f"/mcp/{name}" for name in targets)
        ]

    @property
    def made(self):
        return sum(driver.calls.made for driver in self._drivers)

    def call_until(self, count):
        for driver, url in itertools.cycle(zip(self._drivers, self._urls, strict=True)):
            driver.round(0.5)
            self._misbehave(url)
            if self.made >= count:
                return

    def _misbehave(self, url):
        """Refused calls, and a legacy session with a link or a process of its own."""
        options = {"headers": {"authorization": self._bearers[0]}, "capabilities": CAN_BE_ASKED}
        for era in (MODERN, LEGACY):
            with connect(url, era, **options) as wire:
                for _ in range(10):
                    if wire.call("lookup", {"tenant": "other"}).error["data"]["reason"] != "collision":
                        raise Failure("a collision was not refused")

    def held(self):
        """What the proxy holds once it is idle."""
        time.sleep(IDLE_SECONDS + SESSION_SECONDS)
        process, before = self._process, len(self._counts.read_text())
        process.send_signal(signal.SIGUSR2)
        tasks = int(until(lambda: self._counts.read_text()[before:]))
        megabytes = round(process.memory_info().rss / 1e6, 1)
        return Held(megabytes, process.num_fds(), tasks, process.num_threads(), len(process.children(recursive=True)))


def main():
    parser = argparse.ArgumentParser("python -m bench.soak", description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    calls, samples = parser.parse_args().calls, []
    with Stage() as stage:
        soak = Soak(stage)
        print(*(f"{name:>12}" for name in ("calls", *Held._fields)))
        for number in range(1, SAMPLES + 1):
            soak.call_until(calls * number // SAMPLES)
            samples.append(soak.held())
            print(*(f"{figure:>12,}" for figure in (soak.made, *samples[-1])), flush=True)
    first, last = samples[0], samples[-1]  # by the first, the bounded caches are full
    allowed = first._replace(megabytes=first.megabytes + MAX_GROWTH_MB)
    grown = [name for name, now, most in zip(Held._fields, last, allowed, strict=True) if now > most]
    return f"error: these grew: {', '.join(grown)}" if grown else 0


if __name__ == "__main__":
    sys.exit(main())
