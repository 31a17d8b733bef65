"""Puts the gate on a transport's streams.

The SDK's middleware would be too late and too weak: by the time it sees an error, the message is in a span, and it
cannot set a header.
"""

import dataclasses
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any, Self

import anyio
from anyio.abc import TaskGroup
from mcp.client import Transport
from mcp.shared.inbound import MCP_METHOD_HEADER
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import INVALID_REQUEST, ErrorData, JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse

from mcp_secure_params.client.compartments import FIRST
from mcp_secure_params.client.errors import refused, transport_failure, without_values
from mcp_secure_params.client.gate import Gate, Outgoing
from mcp_secure_params.client.sessions import CompartmentSessions, Received, RequestId, SessionLimits, request_key
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.headers import PREFIX

_NOT_AWAITED = ErrorData(code=INVALID_REQUEST, message="The request was cancelled, or had not been sent yet")


@asynccontextmanager
async def gated(
    transport: Transport, gate: Gate, sessions: SessionLimits | None
) -> AsyncIterator[tuple["_GatedReader", "_GatedWriter"]]:
    """`transport`, with every message passing `gate`. Without `sessions`, no further session can be opened."""
    failure = None
    async with transport as (reader, writer), anyio.create_task_group() as tasks:
        line = _Line(reader, writer, gate, sessions, tasks)
        try:
            yield _GatedReader(line, reader), _GatedWriter(line, writer)
        except Exception as error:
            failure = error  # raised below, or the task group would wrap it
        finally:
            line.close()
    if failure:
        raise failure


class _Line:
    """The traffic of one transport in both directions, and the requests that wait for their replies."""

    def __init__(self, reader: Any, writer: Any, gate: Gate, limits: SessionLimits | None, tasks: TaskGroup) -> None:
        self._reader, self._writer, self._gate, self._limits, self._tasks = reader, writer, gate, limits, tasks
        self._pending: dict[RequestId, Outgoing | None] = {}
        self._sessions: CompartmentSessions | None = None
        self.last_context: Context | None = None

    async def send(self, item: SessionMessage) -> None:
        """Runs in the caller's task, so it sees the caller's bindings and its refusals reach the caller."""
        message = item.message
        if not isinstance(message, JSONRPCRequest):
            if isinstance(message, JSONRPCNotification):
                self._note(message)
            await (self._sessions.send(item, FIRST) if self._sessions else self._writer.send(item))
            return
        try:
            await self._request(item, message)
        except Exception as error:
            self._end(message.id)
            if isinstance(error, Refusal):
                raise refused(error) from None
            raise

    def _note(self, sent: JSONRPCNotification) -> None:
        if sent.method == "notifications/cancelled":
            self._end((sent.params or {}).get("requestId"))
        elif sent.method == "notifications/initialized" and not self._gate.engine.policy.shared:
            self._gate.compartments.keep_apart(can_open=self._limits is not None)

    async def _request(self, item: SessionMessage, message: JSONRPCRequest) -> None:
        if message.method == "initialize" and self._limits and not self._sessions:
            self._sessions = CompartmentSessions(self._reader, self._writer, self._limits, self._tasks)
        outgoing = self._pending[request_key(message.id)] = await self._gate.open(message.method, message.params or {})
        if outgoing and outgoing.params:
            message.params = outgoing.params
        if outgoing and outgoing.headers is not None:
            item = _with_headers(item, outgoing.headers)
        if self._sessions:
            await self._sessions.send(item, outgoing.session if outgoing else FIRST)
        else:
            await self._writer.send(item)

    async def receive(self) -> Received:
        """The next message, screened. Raises EndOfStream."""
        if self._sessions:
            item, self.last_context = await self._sessions.receive()
        else:
            item, self.last_context = await self._reader.receive(), getattr(self._reader, "last_context", None)
            if self._sessions:  # made during that wait
                self._sessions.note_first(item)
        if isinstance(item, Exception):
            return without_values(item, self._gate.masker())  # it may quote a line that is not JSON-RPC
        if isinstance(item.message, JSONRPCResponse | JSONRPCError):
            return self._screened_reply(item, item.message)
        params = item.message.params or {}
        about = self._pending.get(request_key(params.get("progressToken")))
        if (masked := self._gate.incoming(item.message.method, params, about)) is not params:
            item.message.params = masked
        return item

    def close(self) -> None:
        if self._sessions:
            self._sessions.close()

    def _screened_reply(self, item: SessionMessage, reply: JSONRPCResponse | JSONRPCError) -> SessionMessage:
        if request_key(reply.id) not in self._pending:  # without its request, it can be neither judged nor masked
            return SessionMessage(JSONRPCError(jsonrpc="2.0", id=reply.id, error=_NOT_AWAITED))
        if (outgoing := self._end(reply.id)) is None:
            return item
        try:
            if isinstance(reply, JSONRPCError):
                if not transport_failure(item):
                    outgoing.check_failure()
                reply.error = ErrorData(**outgoing.masker.error(reply.error.model_dump(exclude_none=True)))
            elif (result := outgoing.finish(reply.result)) is not reply.result:
                reply.result = result
        except Refusal as refusal:
            return SessionMessage(JSONRPCError(jsonrpc="2.0", id=reply.id, error=refused(refusal).error))
        return item

    def _end(self, request_id: Any) -> Outgoing | None:
        if outgoing := self._pending.pop(request_key(request_id), None):
            self._gate.close(outgoing)
        return outgoing


class _GatedStream:
    """One end of a line, which opens and closes with the transport's own."""

    def __init__(self, line: _Line, inner: Any) -> None:
        self._line, self._inner = line, inner

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def __aenter__(self) -> Self:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._inner.__aexit__(*exc_info)


class _GatedWriter(_GatedStream):
    async def send(self, item: SessionMessage, /) -> None:
        await self._line.send(item)


class _GatedReader(_GatedStream):
    @property
    def last_context(self) -> Context | None:
        return self._line.last_context

    async def receive(self) -> Received:
        return await self._line.receive()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Received:
        try:
            return await self._line.receive()
        except anyio.EndOfStream:
            raise StopAsyncIteration from None


def _with_headers(item: SessionMessage, headers: Mapping[str, str]) -> SessionMessage:
    """`item` with all the mirrored headers: the SDK made its own before the tool was known, from `arguments` alone."""
    metadata = item.metadata
    if not (isinstance(metadata, ClientMessageMetadata) and metadata.headers and MCP_METHOD_HEADER in metadata.headers):
        return item  # a legacy request, which has no mirrored headers
    kept = {name: value for name, value in metadata.headers.items() if not name.lower().startswith(PREFIX)}
    return SessionMessage(item.message, dataclasses.replace(metadata, headers={**kept, **headers}))
