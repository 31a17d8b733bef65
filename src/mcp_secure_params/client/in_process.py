"""Puts the gate in front of a server in the same process, which a modern client calls without any streams."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from mcp import MCPError
from mcp.client import ClientExtension, ClientMiddleware, MCPMessage, NotificationFilter, SendNext

from mcp_secure_params.client.errors import refused
from mcp_secure_params.client.gate import Gate
from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.core.protocol import EXTENSION, Json


class GateExtension(ClientExtension):
    """Declares the extension, and passes every message through the gate as middleware."""

    identifier = EXTENSION

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def middleware_layers(self) -> Sequence[ClientMiddleware]:
        return [self._send, NotificationFilter(self._receive)]

    async def _send(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        try:
            return await self._exchange(message, call_next)
        except Refusal as refusal:
            raise refused(refusal) from None

    async def _exchange(self, message: MCPMessage[Any], call_next: SendNext) -> Json:
        outgoing = None if message.is_notification else await self._gate.open(message.method, message.params)
        if outgoing is None:
            return await call_next(message)
        try:
            return outgoing.finish(await call_next(dataclasses.replace(message, params=outgoing.params)))
        except MCPError as error:
            outgoing.check_failure()
            raw = error.error.model_dump(exclude_none=True)
            if (masked := outgoing.masker.error(raw)) == raw:
                raise
        finally:
            self._gate.close(outgoing)
        raise MCPError(**masked)  # outside the handler, so that the unmasked error is not its context

    def _receive(self, message: MCPMessage[Any]) -> MCPMessage[Any]:
        return dataclasses.replace(message, params=self._gate.incoming(message.method, dict(message.params)))
