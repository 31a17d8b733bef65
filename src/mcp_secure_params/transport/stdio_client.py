"""A connection to a server over the standard streams of a child process.

Each message is one line. A request waits on a future under its id, and one task reads the child's output and hands
each response to its future. Another passes on the child's log. A supervisor watches both, and when the child ends, or
we close the connection, it fails whoever still waits and stops the process.
"""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from mcp_secure_params.transport.child import CHUNK_BYTES, GRACE_SECONDS, Child
from mcp_secure_params.transport.connection import MESSAGES_PER_TURN, Receiver, Reply
from mcp_secure_params.transport.framing import BYTE_ORDER_MARK, Lines, Oversized
from mcp_secure_params.transport.memory import (
    ORDINARY_BYTES,
    UNCOUNTED_BYTES,
    Hold,
    OverBudget,
    RequestHold,
    request_hold,
)
from mcp_secure_params.transport.messages import Message, MessageError, TransportError, encode, plain_id
from mcp_secure_params.transport.pacing import decode_paced, encode_paced, serving_large_message
from mcp_secure_params.transport.targets import Command

# Longer lines of a server's log are dropped whole, since a cut could fall inside a secret.
MAX_LOG_LINE_BYTES = 1024 * 1024
# The log is passed on in batches, so that a talkative server costs little.
LOG_PAUSE_SECONDS = 0.02
# How often to look for a server that died while a descendant keeps its pipes open.
POLL_SECONDS = 0.25
# A server that leaves this much of its input unread has stopped reading, and is sent no more until it catches up.
MAX_UNREAD_BYTES = 32 * 1024 * 1024


@dataclass(slots=True)
class _Waiting:
    """A request that has been sent, and the hold that its reply counts against."""

    response: asyncio.Future[Message]
    hold: RequestHold | None


class StdioConnection:
    """A `Connection`. `log` gets whole lines: the server's stderr, and what on its stdout is not a message."""

    is_one_stream = has_session = True

    def __init__(
        self, command: Command, receiver: Receiver, log: Callable[[str], None], max_bytes: int, max_nesting: int
    ) -> None:
        self._command, self._receiver, self._log = command, receiver, log
        self._max_bytes, self._max_nesting = max_bytes, max_nesting
        self._waiting: dict[str | int, _Waiting] = {}
        self._unread_input, self._unfinished_line, self._delivering = Hold.of(self), Hold.of(self), Hold.of(self)
        self._large_replies: set[asyncio.Task[None]] = set()
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        self._noise: list[str] = []
        self.ended: asyncio.Future[str] = self._loop.create_future()
        """Gets the cause when the server can no longer be spoken to."""

    async def start(self) -> None:
        self._child = await Child.start(self._command)
        self._supervisor = asyncio.create_task(self._supervise())

    async def request(
        self, message: Message, headers: Mapping[str, str] | None = None, receiver: Receiver | None = None
    ) -> Reply:
        id, response = plain_id(message["id"]), self._loop.create_future()
        self._waiting[id] = _Waiting(response, request_hold())
        try:
            await self.send(message)
            return Reply(await response)
        finally:
            del self._waiting[id]
            if not response.cancel() and not response.cancelled():
                response.exception()  # or asyncio would log it as never retrieved

    async def send(self, message: Message, headers: Mapping[str, str] | None = None) -> None:
        line = await encode_paced(message) if serving_large_message() else encode(message)
        line += b"\n"
        if self.ended.done():
            raise TransportError(self.ended.result(), never_ran=True)
        stdin = self._child.stdin
        # A broken pipe means that the server is exiting, and the supervisor is about to say how.
        with suppress(ConnectionError):
            if not stdin.is_closing():
                if (unread := stdin.transport.get_write_buffer_size()) > MAX_UNREAD_BYTES:
                    raise TransportError(f"{self._command} is past the limit of {MAX_UNREAD_BYTES} unread bytes")
                if unread > ORDINARY_BYTES:
                    self._unread_input.resize(unread)
                    self._unread_input.grow(len(line))
                stdin.write(line)

    def use_version(self, version: str) -> None:
        pass

    async def listen(self) -> None:
        await asyncio.wait([self.ended])

    def when_stopped(self, callback: Callable[[], None]) -> None:
        """Call `callback` once the process and its descendants are gone."""
        self._supervisor.add_done_callback(lambda _: callback())

    async def close(self) -> None:
        self._closing.set()
        await asyncio.shield(self._supervisor)

    async def _supervise(self) -> None:
        reader, logger = asyncio.create_task(self._read_messages()), asyncio.create_task(self._read_log())
        closing = asyncio.create_task(self._closing.wait())
        try:
            while self._child.status is None and not reader.done() and not closing.done():
                await asyncio.wait([reader, closing], timeout=POLL_SECONDS, return_when=asyncio.FIRST_COMPLETED)
                self._count_unread_input()
            if not closing.done():
                await asyncio.wait([reader], timeout=POLL_SECONDS)  # its last answers may still be in the pipe
                await asyncio.gather(*self._large_replies)
                await self._child.exits_within(POLL_SECONDS)
        finally:
            status = self._child.status
            self._end(f"{self._command} " + ("has stopped" if status is None else f"exited with status {status}"))
            await self._child.stop()
            await asyncio.wait([logger], timeout=GRACE_SECONDS)
            for task in (reader, logger, closing, *self._large_replies):
                task.cancel()
            self._unread_input.release()
            self._unfinished_line.release()

    def _count_unread_input(self) -> None:
        stdin = self._child.stdin
        self._unread_input.resize(0 if stdin.is_closing() else stdin.transport.get_write_buffer_size())

    def _end(self, cause: str) -> None:
        if not self.ended.done():
            self.ended.set_result(cause)
            self._refuse(None, cause)

    def fail(self, id: str | int | None, cause: str) -> bool:
        waiting = self._waiting.get(plain_id(id))
        if waiting and not waiting.response.done():
            waiting.response.set_exception(TransportError(cause))
        return waiting is not None

    async def _read_messages(self) -> None:
        lines = Lines(self._max_bytes)
        too_large = cause = f"the reply of {self._command} is past the limit of {self._max_bytes} bytes"
        dropped = 0
        while chunk := await self._child.stdout.read(2 * CHUNK_BYTES):
            for count, line in enumerate(lines.feed(chunk), 1):
                if not count % MESSAGES_PER_TURN:
                    await asyncio.sleep(0)
                self._unfinished_line.release()
                if isinstance(line, Oversized):
                    self._refuse(line.id, cause)
                    cause = too_large
                elif len(line) <= ORDINARY_BYTES or not self._deliver_aside(line):
                    await self._deliver(line, self._delivering)
            try:
                if (held := lines.held) > UNCOUNTED_BYTES:
                    self._unfinished_line.grow(held - self._unfinished_line.size)
            except OverBudget as error:
                lines.give_up_line()
                cause = str(error)
            dropped = dropped + len(chunk) if lines.overflowing else 0
            if dropped > 4 * self._max_bytes:
                self._end(too_large)  # the line may never end, and the next call needs another process
                self._closing.set()
                return

    def _deliver_aside(self, line: bytes) -> bool:
        """Leave `line` to a task of its own, if it is a reply: other callers' replies are behind it in the pipe."""
        if (waiting := self._waiting.get(plain_id(Oversized.of(line).id))) is None:
            return False
        task = asyncio.create_task(self._deliver(line, Hold.of(waiting.hold.owner if waiting.hold else self)))
        self._large_replies.add(task)
        task.add_done_callback(self._large_replies.discard)
        return True

    async def _deliver(self, line: bytes, hold: Hold) -> None:
        try:
            if len(line) > UNCOUNTED_BYTES:
                hold.grow(len(line))
            message = await decode_paced(line.removeprefix(BYTE_ORDER_MARK), self._max_nesting, hold, lenient=True)
            if "method" in message:
                await self._receiver(message)
            elif (waiting := self._waiting.get(plain_id(message.get("id")))) and not waiting.response.done():
                if hold.size:
                    hold.pass_to(waiting.hold)
                waiting.response.set_result(message)
        except OverBudget as error:
            self._refuse(Oversized.of(line).id, str(error))
        except MessageError as error:
            self._take_noise(line, error)
        finally:
            hold.release()

    def _refuse(self, id: str | int | None, cause: str) -> None:
        # If it cannot be told whose reply was lost, no caller may be left waiting for it.
        for waiting in self._waiting if id is None else [id]:
            self.fail(waiting, cause)

    def _take_noise(self, line: bytes, error: MessageError) -> None:
        """Fail the call to which `line` is a bad reply, or else log it."""
        id = Oversized.of(line).id if error.id is None else error.id
        is_reply = b'"jsonrpc"' in line and self.fail(id, f"{self._command} sent a bad reply: {error}")
        if line.strip() and not is_reply:
            if not self._noise:
                self._loop.call_soon(self._log_noise)
            self._noise.append(_as_text(line if len(line) <= MAX_LOG_LINE_BYTES else Oversized(b"")))

    def _log_noise(self) -> None:
        noise, self._noise = self._noise, []
        self._log("\n".join(noise))

    async def _read_log(self) -> None:
        lines = Lines(MAX_LOG_LINE_BYTES)
        while chunk := await self._child.stderr.read(2 * CHUNK_BYTES):
            if ended := lines.feed(chunk):
                self._log("\n".join(map(_as_text, ended)))
            await asyncio.sleep(LOG_PAUSE_SECONDS if len(chunk) < CHUNK_BYTES else 0)
        if last := _as_text(lines.feed(b"\n")[0]):
            self._log(last)


def _as_text(line: bytes | Oversized) -> str:
    if isinstance(line, Oversized):
        return f"[a line of over {MAX_LOG_LINE_BYTES} bytes]"
    return line.decode(errors="replace").removesuffix("\r")
