"""Carries the messages of several sessions with a legacy server, while the SDK sees one connection.

The SDK opens the first session. For each further one, another transport is opened and sent the same `initialize`, and
all that the sessions say is merged into one stream. A further session that fails takes no other with it; its calls
fail, and the next one opens a new session. When the first one ends, the connection does.
"""

import itertools
import math
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError, SessionNotFoundError
from mcp.client import Transport
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from mcp.types import JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse

from mcp_secure_params.client.compartments import FIRST
from mcp_secure_params.client.errors import session_ended, transport_failure
from mcp_secure_params.core.errors import Reason, Refusal
from mcp_secure_params.core.protocol import object_at

# For the answer to `initialize`. A command such as npx may have to download its server first.
OPEN_SECONDS = 60

Received = SessionMessage | Exception
RequestId = str | int

# These set up a session, so each new one is sent the latest of each.
_HANDSHAKE = ("initialize", "notifications/initialized", "logging/setLevel")
_STREAM_CLOSED = (anyio.BrokenResourceError, anyio.ClosedResourceError)


@dataclass(frozen=True, slots=True)
class SessionLimits:
    """How further sessions are opened, and how many sessions there may be for how long."""

    connect: Callable[[], Transport]
    most: int
    idle_seconds: float


@dataclass(eq=False, repr=False)
class _CompartmentSession:
    """One session with the server, and the requests that it has not answered yet."""

    compartment: Hashable
    writer: Any = None
    """Set while it is open."""
    settled: anyio.Event = field(default_factory=anyio.Event)
    """Set once it has opened, or has failed to."""
    lifetime: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    waiting: dict[RequestId, SessionMessage] = field(default_factory=dict)
    has_answered: bool = False
    has_subscribed: bool = False

    async def send_if_open(self, item: SessionMessage) -> None:
        if self.writer:
            with suppress(*_STREAM_CLOSED):
                await self.writer.send(item)


class _Question(NamedTuple):
    """A request from the server that the client has not answered yet."""

    session: _CompartmentSession
    id: RequestId
    progress_token: Any


class CompartmentSessions:
    """Routes what a client sends, from the `initialize` that it sends on the transport with `reader` and `writer`."""

    def __init__(self, reader: Any, writer: Any, limits: SessionLimits, tasks: TaskGroup) -> None:
        self._limits, self._tasks = limits, tasks
        self._first = _CompartmentSession(FIRST, writer)
        self._further: OrderedDict[Hashable, _CompartmentSession] = OrderedDict()  # the longest unused first
        self._running: set[_CompartmentSession] = set()
        """The further sessions, with those that only finish their requests."""
        self._by_request: dict[RequestId, _CompartmentSession] = {}
        self._questions: dict[RequestId, _Question] = {}
        """By the ids that we gave them, since two sessions may use the same."""
        self._numbers = itertools.count(1)
        self._handshake: dict[str, SessionMessage] = {}
        self._merging, self._merged = anyio.create_memory_object_stream[tuple[Received, Context | None]]()
        self._first_reader, self._is_merging, self._is_closed = reader, False, False

    def note_first(self, item: Received) -> None:
        """Note the message that the SDK got straight from the first session, at whose reader it was already waiting."""
        self._admits(item, self._first)

    async def receive(self) -> tuple[Received, Context | None]:
        """The next message of any session, and the context in which it was received. Raises EndOfStream."""
        if not self._is_merging:
            self._is_merging = True
            self._tasks.start_soon(self._merge_first)
        return await self._merged.receive()

    def close(self) -> None:
        self._end_all()
        self._merging.close()
        self._merged.close()

    async def send(self, item: SessionMessage, compartment: Hashable) -> None:
        """Send a request in the session of `compartment`, and anything else where it belongs. May raise a refusal."""
        message = item.message
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            if question := self._questions.pop(request_key(message.id), None):  # or it was withdrawn
                message.id = question.id
                await question.session.send_if_open(item)
            return
        if message.method in _HANDSHAKE:
            self._handshake[message.method] = item
        if isinstance(message, JSONRPCNotification):
            for session in self._concerned_by(message):
                await session.send_if_open(item)
            return
        if message.method == "logging/setLevel":
            for session in list(self._running):
                await session.send_if_open(item)  # only the first session's reply is waited for
        await self._request(item, message, self._first if compartment is FIRST else self._session_for(compartment))

    def _concerned_by(self, message: JSONRPCNotification) -> list[_CompartmentSession]:
        params = message.params or {}
        if message.method == "notifications/cancelled":
            session = self._settle(request_key(params.get("requestId")))
            return [session] if session else []
        if message.method == "notifications/progress":
            token = params.get("progressToken")
            asking = [each.session for each in self._questions.values() if each.progress_token == token]
            return asking if len(asking) == 1 else []
        return [self._first, *self._running]

    async def _request(self, item: SessionMessage, message: JSONRPCRequest, session: _CompartmentSession) -> None:
        id = request_key(message.id)
        session.waiting[id], self._by_request[id] = item, session
        session.has_subscribed |= message.method == "resources/subscribe"
        if session.writer is None:
            # The SDK starts a request's timeout once it is sent, so the caller must not wait here.
            self._tasks.start_soon(self._send_when_open, session, id)
            return
        try:
            await session.writer.send(item)
        except Exception:
            self._settle(id)
            raise

    async def _send_when_open(self, session: _CompartmentSession, id: RequestId) -> None:
        await session.settled.wait()
        if item := session.waiting.get(id):  # or it was cancelled meanwhile
            await session.send_if_open(item)

    def _session_for(self, compartment: Hashable) -> _CompartmentSession:
        """The session of `compartment`, which stays open from now until it has no request left."""
        session = self._further.get(compartment)
        if session is None or session.lifetime.cancel_called:
            self._further.pop(compartment, None)
            session = self._further[compartment] = self._open(compartment)
        self._further.move_to_end(compartment)
        session.lifetime.deadline = math.inf
        return session

    def _open(self, compartment: Hashable) -> _CompartmentSession:
        if self._is_closed:
            raise anyio.ClosedResourceError
        if 1 + len(self._further) >= self._limits.most:
            idle = next((each for each in self._further.values() if not each.waiting), None)
            if idle is None:
                most = self._limits.most
                raise Refusal(Reason.LIMIT, f"The client is past the limit of {most} sessions, and all are busy")
            self._retire(idle)
            idle.lifetime.cancel()
        session = _CompartmentSession(compartment)
        self._running.add(session)
        self._tasks.start_soon(self._run, session)
        return session

    def _retire(self, session: _CompartmentSession) -> None:
        """Give `session` no further request."""
        if self._further.get(session.compartment) is session:
            del self._further[session.compartment]

    def _settle(self, id: RequestId) -> _CompartmentSession | None:
        """Stop waiting for a request's reply, and return the session that had it."""
        session = self._by_request.pop(id, None)
        if session:
            del session.waiting[id]
        if session and session is not self._first and not session.waiting:
            if self._further.get(session.compartment) is not session:
                session.lifetime.cancel()
            elif not session.has_subscribed:
                session.lifetime.deadline = anyio.current_time() + self._limits.idle_seconds
        return session

    async def _run(self, session: _CompartmentSession) -> None:
        """The whole life of a further session."""
        failure = None
        try:
            async with self._limits.connect() as (reader, writer), reader, writer:
                try:
                    with session.lifetime:
                        with anyio.fail_after(OPEN_SECONDS):
                            await self._introduce(reader, writer)
                        session.writer = writer
                        session.settled.set()
                        await self._merge(reader, session)
                finally:
                    self._retire(session)  # at once, since a child may take seconds to stop
        except Exception as error:
            failure = error
        self._retire(session)
        self._running.discard(session)
        self._questions = {id: each for id, each in self._questions.items() if each.session is not session}
        error_data = session_ended(failure, had_opened=session.writer is not None)
        session.writer = None
        session.settled.set()
        for id, item in list(session.waiting.items()):
            self._settle(id)
            with suppress(*_STREAM_CLOSED):
                reply = JSONRPCError(jsonrpc="2.0", id=getattr(item.message, "id", id), error=error_data)
                await self._merging.send((SessionMessage(reply), None))

    async def _introduce(self, reader: Any, writer: Any) -> None:
        for method, item in list(self._handshake.items()):
            await writer.send(item)
            if isinstance(item.message, JSONRPCRequest):
                reply = await _next_reply(reader)
                if isinstance(reply, JSONRPCError) and method == "initialize":
                    raise MCPError.from_error_data(reply.error)

    async def _merge_first(self) -> None:
        with self._merging, self._first.lifetime, suppress(*_STREAM_CLOSED):
            await self._merge(self._first_reader, self._first)
        self._end_all()

    def _end_all(self) -> None:
        self._is_closed = True
        for session in (self._first, *self._running):
            session.lifetime.cancel()

    async def _merge(self, reader: Any, session: _CompartmentSession) -> None:
        async for item in reader:
            if self._was_forgotten(item, session):
                self._send_again(request_key(item.message.id), session)
            elif self._admits(item, session):
                with anyio.CancelScope(shield=True):  # the session may be closed once it has no request left
                    await self._merging.send((item, getattr(reader, "last_context", None)))

    def _was_forgotten(self, item: Received, session: _CompartmentSession) -> bool:
        """Whether the server refused a request unrun because it has expired `session`, as it may a quiet one."""
        if isinstance(item, Exception) or transport_failure(item) is not SessionNotFoundError or session is self._first:
            return False
        self._retire(session)
        # If the server forgets every session at once, sending again would never end.
        return session.has_answered and request_key(getattr(item.message, "id", None)) in session.waiting

    def _send_again(self, id: RequestId, forgotten: _CompartmentSession) -> None:
        session = self._session_for(forgotten.compartment)  # it takes the place that `forgotten` has left
        session.waiting[id] = forgotten.waiting[id]
        self._settle(id)
        self._by_request[id] = session
        self._tasks.start_soon(self._send_when_open, session, id)

    def _admits(self, item: Received, session: _CompartmentSession) -> bool:
        """Note a message from `session`, and say whether the SDK should get it."""
        if isinstance(item, Exception):
            return True
        message = item.message
        if isinstance(message, JSONRPCRequest):
            token = object_at(message.params or {}, "_meta").get("progressToken")
            self._questions[number := next(self._numbers)] = _Question(session, message.id, token)
            message.id = number
            return True
        if isinstance(message, JSONRPCNotification):
            return message.method != "notifications/cancelled" or self._withdraw(message.params or {}, session)
        if message.id is None:
            return True
        if request_key(message.id) not in session.waiting:
            return False
        session.has_answered = True
        self._settle(request_key(message.id))
        return True

    def _withdraw(self, params: dict[str, Any], session: _CompartmentSession) -> bool:
        """Forget the question that `session` cancels, and put our id for it in `params`. False if there is none."""
        for number, question in self._questions.items():
            if question.session is session and question.id == params.get("requestId"):
                params["requestId"] = number
                del self._questions[number]
                return True
        return False


def request_key(request_id: Any) -> RequestId:
    """The form in which ids are compared. The SDK takes "7" for 7, so a reply under either must be screened."""
    if isinstance(request_id, int):
        return request_id
    return coerce_request_id(request_id) if isinstance(request_id, str) else ""


async def _next_reply(reader: Any) -> JSONRPCResponse | JSONRPCError:
    while True:
        message = getattr(await reader.receive(), "message", None)
        if isinstance(message, JSONRPCResponse | JSONRPCError):
            return message
