"""Which core a process runs on, and what it has used. Linux only."""

import ctypes
import os
import platform
import re
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

CORES = sorted(os.sched_getaffinity(0))
# The product under test has one core to itself. The driver and the upstream share another.
PRODUCT_CORE, DRIVER_CORE = CORES[0], CORES[-1]

_libc = ctypes.CDLL(None)


def on_core(core, command):
    return ["taskset", "-c", str(core), *map(str, command)]


@contextmanager
def on_driver_core():
    os.sched_setaffinity(0, {DRIVER_CORE})
    try:
        yield
    finally:
        os.sched_setaffinity(0, CORES)


class Meter:
    """The use, from now on, of a process and those of its descendants that share its core: all but the upstream."""

    def __init__(self, pid):
        self._pids = [pid]
        for child in psutil.Process(pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.cpu_affinity() == [PRODUCT_CORE]:
                    self._pids.append(child.pid)
        self._cpu_before = {pid: _cpu_seconds(pid) for pid in self._pids}

    def cpu_seconds(self):
        return sum(max(_cpu_seconds(pid) - before, 0) for pid, before in self._cpu_before.items())

    def peak_megabytes(self):
        """The sum of each process's largest resident size since it started."""
        total = 0
        for pid in self._pids:
            with suppress(OSError):
                total += sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())))
        return total * 1024 / 1e6


def _cpu_seconds(pid):
    """User and system time of all threads, or 0 for a process that has gone. /proc would round it to 10 ms."""
    clock = ctypes.c_int()
    with suppress(OSError):
        if _libc.clock_getcpuclockid(pid, ctypes.byref(clock)) == 0:
            return time.clock_gettime(clock.value)
    return 0


def description():
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{model[1] if model else platform.machine()}, {len(CORES)} cores, "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB, Linux {platform.release()}, "
        f"Python {platform.python_version()}"
    )
