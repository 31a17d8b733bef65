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
from mcp_secure_params.transport.pacing import encode_paced, serving_large_message

_READ_BYTES = 256 * 1024
# Senders wait while this much is unwritten, so a client that stops reading cannot fill our memory.
MAX_UNWRITTEN_BYTES = 1024 * 1024
# Past this much its requests are not read either. A client may well write several before it reads their answers.
MAX_UNWRITTEN_TO_READ = 4 * MAX_UNWRITTEN_BYTES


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
        # Nor can it, or a child of it, read the client's messages.
        self._input = os.dup(0)
        with open(os.devnull, "rb") as nothing:
            os.dup2(nothing.fileno(), 0)
        self._unwritten = 0
        self._caught_up = asyncio.Event()
        self._reading = asyncio.Event()
        self._holds: set[str] = set()
        self._backlog: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        threading.Thread(target=self._write_backlog, daemon=True).start()
        # Threads work on any kind of stream and system. A POSIX pipe can do without them, which is faster.
        self._direct = _is_private_pipe(self._output)
        if self._direct:
            os.set_blocking(self._output, False)
        self._polled = _is_private_pipe(self._input)
        self.release("")
        if not self._polled:
            threading.Thread(target=self._read_in_thread, daemon=True).start()

    def hold(self, reason: str) -> None:
        """Read no more until `reason` is released. What has been read is still handed on."""
        self._holds.add(reason)
        self._reading.clear()
        if self._polled:
            self._loop.remove_reader(self._input)

    def release(self, reason: str) -> None:
        self._holds.discard(reason)
        if not self._holds and not self._reading.is_set():
            self._reading.set()
            if self._polled:
                self._loop.add_reader(self._input, lambda: self._feed(_read_input(self._input)))

    async def send(self, message: Message) -> None:
        self._write(await encode_paced(message) if serving_large_message() else encode(message))
        if self._unwritten > MAX_UNWRITTEN_BYTES:
            await self.drain()

    async def drain(self) -> None:
        if self._unwritten:
            self._caught_up.clear()
            await self._caught_up.wait()

    def _feed(self, data: bytes) -> None:
        for line in self._lines.feed(data or b"\n"):
            try:
                if isinstance(line, Oversized):
                    problem = f"The request is past the limit of {self._max_bytes} bytes"
                    raise MessageError(INVALID_REQUEST, problem, line.id)
                if line and not line.isspace():
                    self._receive(decode(line, self._max_nesting))
            except MessageError as error:
                self._write(encode(error.as_response()))
        if not data:
            self.hold("ended")
            self.ended.set()

    def _read_in_thread(self) -> None:
        async def feed(data: bytes) -> None:
            self._feed(data)
            if data:
                await self._reading.wait()

        data = b"\n"
        while data and not self._loop.is_closed():
            data = _read_input(self._input)
            asyncio.run_coroutine_threadsafe(feed(data), self._loop).result()

    def _write(self, message: bytes | bytearray) -> None:
        data = b"".join((message, b"\n"))
        if self._direct and not self._unwritten:
            with suppress(OSError):  # the thread will wait for room, or meet the same error
                data = data[os.write(self._output, data) :]
        if data:
            self._unwritten += len(data)
            self._backlog.put(data)
            if self._unwritten > MAX_UNWRITTEN_TO_READ:
                self.hold("unwritten")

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
        if not self._unwritten:
            self._caught_up.set()
            self.release("unwritten")


def _is_private_pipe(descriptor: int) -> bool:
    # A stream shared with stderr must stay blocking, or log lines would be lost.
    found = os.fstat(descriptor)
    is_pipe = stat.S_ISFIFO(found.st_mode) or stat.S_ISSOCK(found.st_mode)
    return sys.platform != "win32" and is_pipe and not os.path.samestat(found, os.fstat(2))


def _read_input(descriptor: int) -> bytes:
    while True:
        try:
            return os.read(descriptor, _READ_BYTES)
        except BlockingIOError:  # whoever shares the stream made it non-blocking
            select.select([descriptor], [], [])
        except OSError:
            return b""


def _write_all(descriptor: int, data: memoryview) -> None:
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:
            select.select([], [descriptor], [])
