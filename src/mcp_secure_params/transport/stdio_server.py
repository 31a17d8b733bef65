"""Our own standard streams, as the channel to a client."""

import asyncio
import os
import queue
import select
import stat
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

from mcp_secure_params.transport.framing import Lines, Oversized
from mcp_secure_params.transport.messages import INVALID_REQUEST, Message, MessageError, decode, encode

_READ_BYTES = 256 * 1024
# Senders wait while this much is unwritten, so a client that stops reading cannot fill our memory.
MAX_UNWRITTEN_BYTES = 1024 * 1024


class StdioServer:
    """Hands each message on stdin to `receive`, and answers what is not a message itself."""

    abandoned = False

    def __init__(self, receive: Callable[[Message], None], max_bytes: int, max_nesting: int) -> None:
        self._receive, self._max_bytes, self._max_nesting = receive, max_bytes, max_nesting
        self._loop = asyncio.get_running_loop()
        self._lines = Lines(max_bytes)
        self.ended = asyncio.Event()
        """Set when the client closes either stream."""
        # Whatever else in this process prints now goes to stderr, and cannot corrupt the channel.
        self._output = os.dup(1)
        os.dup2(2, 1)
        self._unwritten = 0
        self._written = asyncio.Event()
        self._backlog: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._write_backlog, daemon=True).start()
        # Threads work on any kind of stream and system. A POSIX pipe can do without them, which is faster.
        self._direct = _is_private_pipe(self._output)
        if self._direct:
            os.set_blocking(self._output, False)
        if _is_private_pipe(0):
            self._loop.add_reader(0, lambda: self._feed(_read_input()))
        else:
            threading.Thread(target=self._read_in_thread, daemon=True).start()

    async def send(self, message: Message) -> None:
        self._write(message)
        await self.drain(MAX_UNWRITTEN_BYTES)

    async def drain(self, down_to: int = 0) -> None:
        while self._unwritten > down_to:
            self._written.clear()
            await self._written.wait()

    def _feed(self, data: bytes) -> None:
        for line in self._lines.feed(data or b"\n"):
            try:
                if isinstance(line, Oversized):
                    problem = f"The request is past the limit of {self._max_bytes} bytes"
                    raise MessageError(INVALID_REQUEST, problem, line.id)
                if line and not line.isspace():
                    self._receive(decode(line, self._max_nesting))
            except MessageError as error:
                if self._unwritten <= MAX_UNWRITTEN_BYTES:
                    self._write(error.as_response())
        if not data:
            if _is_private_pipe(0):
                self._loop.remove_reader(0)
            self.ended.set()

    def _read_in_thread(self) -> None:
        async def feed(data: bytes) -> None:
            self._feed(data)

        data = b"\n"
        while data and not self._loop.is_closed():
            data = _read_input()
            asyncio.run_coroutine_threadsafe(feed(data), self._loop).result()

    def _write(self, message: Message) -> None:
        data = encode(message) + b"\n"
        if self._direct and not self._unwritten:
            with suppress(OSError):  # the thread will wait for room, or meet the same error
                data = data[os.write(self._output, data) :]
        if data:
            self._unwritten += len(data)
            self._backlog.put(data)

    def _write_backlog(self) -> None:
        while True:
            data = self._backlog.get()
            try:
                _write_all(self._output, memoryview(data))
            except OSError:
                self._loop.call_soon_threadsafe(self.ended.set)
            self._loop.call_soon_threadsafe(self._wrote, len(data))

    def _wrote(self, count: int) -> None:
        self._unwritten -= count
        self._written.set()


def _is_private_pipe(descriptor: int) -> bool:
    # A stream shared with stderr must stay blocking, or log lines would be lost.
    found = os.fstat(descriptor)
    is_pipe = stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)
    return sys.platform != "win32" and is_pipe and not os.path.samestat(found, os.fstat(2))


def _read_input() -> bytes:
    try:
        return os.read(0, _READ_BYTES)
    except OSError:
        return b""


def _write_all(descriptor: int, data: memoryview) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
