"""Gives each scope its own session with a legacy server, which may keep state between the calls of one session.

The SDK sees one connection. The first scope gets the session that the SDK opened. For each further one, another
transport is opened and sent the same `initialize`, and all that the sessions say is merged into one stream.
"""

import itertools
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass, field
from typing import Any

import anyio
from anyio.abc import TaskGroup
from mcp import MCPError
from mcp.client import Transport
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.message import SessionMessage
from mcp.types import CONNECTION_CLOSED, ErrorData, JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse

from mcp_secure_params.core.errors import Reason, Refusal

Received = SessionMessage | Exception
RequestId = str | int

_ENDED = ErrorData(code=CONNECTION_CLOSED, message="The session for these secure values has ended")


@dataclass(frozen=True, slots=True)
class SessionLimits:
    """How further sessions are opened, if they can be, and how many there may be for how long."""

    connect: Callable[[], Transport] | None
    most: int
    idle_seconds: float


@dataclass(eq=False)
class _ScopeSession:
    """One session with the server, and the requests that it has not answered yet."""

    writer: Any = None
    ready: anyio.Event = field(default_factory=anyio.Event)
    lifetime: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    waiting: set[RequestId] = field(default_factory=set)
    used: float = field(default_factory=time.monotonic)


class ScopeSessions:
    """Routes what a client sends, once it has sent `initialize` on the transport with `reader` and `writer`."""

    def __init__(self, reader: Any, writer: Any, limits: SessionLimits, tasks: TaskGroup) -> None:
        self._limits, self._tasks = limits, tasks
        self._first = _ScopeSession(writer)
        self._first.ready.set()
        self._by_scope: OrderedDict[Hashable, _ScopeSession] = OrderedDict()  # the longest unused first
        self._by_request: dict[RequestId, _ScopeSession] = {}
        self._questions: dict[RequestId, tuple[_ScopeSession, RequestId]] = {}
        """The server's open requests by the ids that we gave them, since two sessions may use the same."""
        self._numbers = itertools.count(1)
        self._handshake: list[SessionMessage] = []
        self._merging, self._merged = anyio.create_memory_object_stream[tuple[Received, Context | None]]()
        self._unread = reader

    async def receive(self) -> tuple[Received, Context | None]:
        """The next message of any session, and the context in which it was received. Raises EndOfStream."""
        if self._unread:  # only now, since the SDK may have been waiting at that reader itself
            self._tasks.start_soon(self._merge_first, self._unread)
            self._unread = None
        return await self._merged.receive()

    def close(self) -> None:
        self._merged.close()
        for session in (self._first, *self._by_scope.values()):
            session.lifetime.cancel()

    async def send(self, item: SessionMessage, scope: Hashable) -> None:
        """Send `item` in the session of `scope`, or in the one that it concerns. Raises a refusal past a limit."""
        message = item.message
        if isinstance(message, JSONRPCRequest | JSONRPCNotification):
            if message.method in ("initialize", "notifications/initialized", "logging/setLevel"):
                self._handshake = [each for each in self._handshake if _method(each) != message.method] + [item]
            if isinstance(message, JSONRPCRequest):
                return await self._request(item, message.id, scope)
            if message.method == "notifications/cancelled":
                sessions = [self._answered((message.params or {}).get("requestId")) or self._first]
            else:
                sessions = list({self._first, *self._by_scope.values()})
        elif question := self._questions.pop(request_key(message.id), None):
            sessions, message.id = [question[0]], question[1]
        else:
            sessions = [self._first]
        for session in sessions:
            if session is self._first:
                await session.writer.send(item)
            elif session.writer:
                with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
                    await session.writer.send(item)
        return None

    async def _request(self, item: SessionMessage, id: RequestId, scope: Hashable) -> None:
        session = self._first if scope is None else self._session_for(scope)
        session.waiting.add(request_key(id))
        self._by_request[request_key(id)] = session
        try:
            await session.ready.wait()
            if session.writer is None:
                raise MCPError.from_error_data(_ENDED)
            await session.writer.send(item)
        except BaseException:
            self._answered(id)
            raise

    def _session_for(self, scope: Hashable) -> _ScopeSession:
        if (session := self._by_scope.get(scope)) is None:
            session = self._by_scope[scope] = self._open(scope) if self._by_scope else self._first
        self._by_scope.move_to_end(scope)
        session.used = time.monotonic()
        return session

    def _open(self, scope: Hashable) -> _ScopeSession:
        if self._limits.connect is None:
            raise Refusal(
                Reason.LIMIT,
                "This transport's one session with a legacy server has been used with other values, and the server may "
                "remember them. Give the client a URL or a command, or pass shared=True if the server keeps no state",
            )
        idle = [(key, each) for key, each in self._by_scope.items() if each is not self._first and not each.waiting]
        oldest = time.monotonic() - self._limits.idle_seconds
        for key, each in idle:
            if each.used < oldest or len(self._by_scope) >= self._limits.most:
                self._by_scope.pop(key).lifetime.cancel()
        if len(self._by_scope) >= self._limits.most:
            raise Refusal(
                Reason.LIMIT, f"The client is past the limit of {self._limits.most} sessions, and all are busy"
            )
        session = _ScopeSession()
        self._tasks.start_soon(self._run, self._limits.connect(), scope, session)
        return session

    async def _run(self, transport: Transport, scope: Hashable, session: _ScopeSession) -> None:
        # One scope's failure must not end the others. Its callers get `_ENDED`, and its next call opens a new session.
        with suppress(Exception):
            async with transport as (reader, writer):
                with session.lifetime:
                    async with reader, writer:
                        await self._introduce(reader, writer)
                        session.writer = writer
                        session.ready.set()
                        await self._merge(reader, session)
        session.writer = None
        if self._by_scope.get(scope) is session:
            del self._by_scope[scope]
        was_open = session.ready.is_set()
        session.ready.set()
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            for id in list(session.waiting) if was_open else ():
                self._answered(id)
                await self._merging.send((SessionMessage(JSONRPCError(jsonrpc="2.0", id=id, error=_ENDED)), None))

    async def _introduce(self, reader: Any, writer: Any) -> None:
        for item in self._handshake:
            await writer.send(item)
            while isinstance(item.message, JSONRPCRequest):
                reply = getattr(await reader.receive(), "message", None)
                if isinstance(reply, JSONRPCError) and item.message.method == "initialize":
                    raise MCPError.from_error_data(reply.error)
                if isinstance(reply, JSONRPCResponse | JSONRPCError):
                    break

    async def _merge_first(self, reader: Any) -> None:
        with self._merging, self._first.lifetime, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            await self._merge(reader, self._first)

    async def _merge(self, reader: Any, session: _ScopeSession) -> None:
        async for item in reader:
            if isinstance(item, Exception) or self._is_its_own(item.message, session):
                await self._merging.send((item, getattr(reader, "last_context", None)))

    def _is_its_own(self, message: Any, session: _ScopeSession) -> bool:
        """Note a message from `session`, and say whether it is one that this session may send."""
        if isinstance(message, JSONRPCRequest):
            self._questions[id := next(self._numbers)] = session, message.id
            message.id = id
        elif isinstance(message, JSONRPCNotification):
            if message.method == "notifications/cancelled" and message.params:
                theirs = session, message.params.get("requestId")
                message.params["requestId"] = next((id for id, each in self._questions.items() if each == theirs), None)
                return self._questions.pop(message.params["requestId"], None) is not None
        elif message.id is not None:
            return request_key(message.id) in session.waiting and self._answered(message.id) is session
        return True

    def _answered(self, id: Any) -> _ScopeSession | None:
        if session := self._by_request.pop(request_key(id), None):
            session.waiting.discard(request_key(id))
        return session


def request_key(request_id: Any) -> RequestId:
    """The form in which ids are compared. The SDK takes "7" for 7, so a reply under either must be screened."""
    if isinstance(request_id, int):
        return request_id
    return coerce_request_id(request_id) if isinstance(request_id, str) else ""


def _method(item: SessionMessage) -> str:
    return str(getattr(item.message, "method", ""))
