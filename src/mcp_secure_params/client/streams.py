"""Puts the gate on a transport's streams.

The SDK's middleware would be too late and too weak: by the time it sees an error, the message is in a span, and it
cannot set a header.
"""

import dataclasses
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import Context
from typing import Any, Self

from mcp.client import Transport
from mcp.shared.dispatcher import coerce_request_id
from mcp.shared.inbound import MCP_METHOD_HEADER
from mcp.shared.message import ClientMessageMetadata, SessionMessage
from mcp.types import ErrorData, JSONRPCError, JSONRPCNotification, JSONRPCRequest, JSONRPCResponse

from mcp_secure_params.client.errors import refused, without_values
from mcp_secure_params.client.gate import Exchange, Gate
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.headers import PREFIX


@asynccontextmanager
async def gated(transport: Transport, gate: Gate) -> AsyncIterator[tuple["_Reader", "_Writer"]]:
    """`transport`, with every message passing `gate`."""
    pending: dict[str | int, Exchange] = {}
    async with transport as (reader, writer):
        yield _Reader(reader, gate, pending), _Writer(writer, gate, pending)


class _Stream:
    def __init__(self, inner: Any, gate: Gate, pending: dict[str | int, Exchange]) -> None:
        self._inner = inner
        self._gate = gate
        self._pending = pending

    async def aclose(self) -> None:
        await self._inner.aclose()

    async def __aenter__(self) -> Self:
        await self._inner.__aenter__()
        return self

    async def __aexit__(self, *exc_info: Any) -> None:
        await self._inner.__aexit__(*exc_info)

    def _end(self, request_id: Any) -> Exchange | None:
        if exchange := self._pending.pop(_key(request_id), None):
            self._gate.close(exchange)
        return exchange


class _Writer(_Stream):
    async def send(self, item: SessionMessage, /) -> None:
        """Runs in the caller's task, so it sees the caller's bindings and its refusals reach the caller."""
        message = item.message
        if isinstance(message, JSONRPCRequest):
            try:
                exchange = await self._gate.open(message.method, message.params or {})
            except Refusal as refusal:
                raise refused(refusal) from None
            if exchange is not None:
                self._pending[_key(message.id)] = exchange
                if exchange.params:
                    message.params = exchange.params
                if exchange.headers:
                    item = _with_headers(item, exchange.headers)
        elif isinstance(message, JSONRPCNotification) and message.method == "notifications/cancelled":
            self._end((message.params or {}).get("requestId"))
        await self._inner.send(item)


class _Reader(_Stream):
    @property
    def last_context(self) -> Context | None:
        return getattr(self._inner, "last_context", None)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> SessionMessage | Exception:
        return self._screen(await self._inner.__anext__())

    async def receive(self) -> SessionMessage | Exception:
        return self._screen(await self._inner.receive())

    def _screen(self, item: SessionMessage | Exception) -> SessionMessage | Exception:
        if isinstance(item, Exception):
            return without_values(item, self._gate.masker())  # it may quote a line that is not JSON-RPC
        message = item.message
        if isinstance(message, JSONRPCResponse):
            if exchange := self._end(message.id):
                try:
                    if (result := exchange.result(message.result)) is not message.result:
                        message.result = result
                except Refusal as refusal:
                    return SessionMessage(JSONRPCError(jsonrpc="2.0", id=message.id, error=refused(refusal).error))
        elif isinstance(message, JSONRPCError):
            if exchange := self._end(message.id):
                message.error = ErrorData(**exchange.masker.error(message.error.model_dump(exclude_none=True)))
        else:
            params = message.params or {}
            about = self._pending.get(_key(params.get("progressToken")))
            if (masked := self._gate.incoming(message.method, params, about)) is not params:
                message.params = masked
        return item


def _key(request_id: Any) -> str | int:
    # The SDK takes "7" for 7, so a reply under either must be screened.
    if isinstance(request_id, int):
        return request_id
    return coerce_request_id(request_id) if isinstance(request_id, str) else ""


def _with_headers(item: SessionMessage, headers: dict[str, str]) -> SessionMessage:
    metadata = item.metadata
    if not (isinstance(metadata, ClientMessageMetadata) and metadata.headers and MCP_METHOD_HEADER in metadata.headers):
        return item  # a legacy request, which has no mirrored headers
    kept = {name: value for name, value in metadata.headers.items() if not name.lower().startswith(PREFIX)}
    return SessionMessage(item.message, dataclasses.replace(metadata, headers=kept | headers))
