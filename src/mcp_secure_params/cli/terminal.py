"""Text for a terminal, on which a peer's words must stay words."""

import io
import re
import select
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, suppress
from typing import Any

PROGRAM = "mcp-secure-params"

# Log lines wait for a reader up to this size, and past it are dropped. It has room for a child's longest line.
MAX_UNWRITTEN_LOG_BYTES = 4 * 1024 * 1024
# How long the last lines may hold up our exit.
LOG_FLUSH_SECONDS = 1.0

# Controls other than tab and newline, the marks that reorder or hide text, and halves of surrogate pairs.
_UNSAFE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def plain(text: str, *, lines: bool = False) -> str:
    """`text` with whatever could drive a terminal written as an escape. It is one line, unless `lines`."""
    text = _UNSAFE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)
    return text if lines else text.replace("\n", "\\n")


def say(text: str) -> None:
    """One line of our own on stderr."""
    _write(f"{PROGRAM}: {plain(text)}\n")


def pass_on(text: str) -> None:
    """Lines of a server's log, on stderr."""
    _write(plain(_COLOUR.sub("", text), lines=True) + "\n")


def _write(text: str) -> None:
    with suppress(OSError):  # a host may close our stderr, and that must not fail a call
        sys.stderr.write(text)
        sys.stderr.flush()


@contextmanager
def stderr_that_never_blocks() -> Iterator[None]:
    """While inside the block, writing to stderr never waits: a host that does not read it must not freeze the proxy."""
    if sys.stderr is None or sys.stderr.seekable():
        yield  # a file needs no reader
        return
    log = _QueuedOutput(sys.stderr.fileno())
    try:
        with redirect_stderr(io.TextIOWrapper(log, sys.stderr.encoding, "backslashreplace", line_buffering=True)):
            yield
    finally:
        log.wait_until_written(LOG_FLUSH_SECONDS)


class _QueuedOutput(io.RawIOBase):
    """A descriptor that a thread writes to. What does not fit in its queue is dropped, and a line says how much."""

    name = "<stderr>"

    def __init__(self, descriptor: int) -> None:
        self._output = open(descriptor, "wb", buffering=0, closefd=False)  # noqa: SIM115 - it lasts as long as we do
        self._queue: deque[bytes] = deque()
        self._unwritten = self._dropped_lines = 0
        self._changed = threading.Condition()
        threading.Thread(target=self._write_queue, name="stderr", daemon=True).start()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._output.fileno()

    def write(self, buffer: Any) -> int:
        data = bytes(buffer)
        with self._changed:
            # After one drop, all is dropped until the reader has caught up, so that the count stands at the gap.
            if self._dropped_lines or self._unwritten > MAX_UNWRITTEN_LOG_BYTES:
                self._dropped_lines += data.count(b"\n")
            else:
                self._enqueue(data)
        return len(data)

    def wait_until_written(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._unwritten, seconds)

    def _enqueue(self, data: bytes) -> None:
        self._queue.append(data)
        self._unwritten += len(data)
        self._changed.notify_all()

    def _write_queue(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._queue)
                data = b"".join(self._queue)
                self._queue.clear()
            with suppress(OSError):  # the host has closed it
                self._write_all(memoryview(data))
            with self._changed:
                self._unwritten -= len(data)
                if self._dropped_lines and not self._unwritten:
                    count, self._dropped_lines = self._dropped_lines, 0
                    self._enqueue(f"{PROGRAM}: warning: dropped {count} log lines, as stderr was not read\n".encode())
                self._changed.notify_all()

    def _write_all(self, data: memoryview) -> None:
        while data:
            if (written := self._output.write(data)) is None:  # whoever shares the pipe made it non-blocking
                select.select([], [self._output], [])
            data = data[written:]
