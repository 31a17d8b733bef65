"""A conversation with a server in one era, in which a missing response is a fact to judge and not an exception."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress

from mcp_secure_params.check import wire
from mcp_secure_params.check.wire import Exchange, header_value, part
from mcp_secure_params.transport.connection import Connection
from mcp_secure_params.transport.http_client import HttpConnection
from mcp_secure_params.transport.messages import Message, TransportError, error_response, notification
from mcp_secure_params.transport.stdio_client import StdioConnection
from mcp_secure_params.transport.targets import Target, Url

DECLINE = {"action": "decline"}


class Lost(Exception):
    """The server died or fell silent earlier, and waiting for it again would tell nothing new."""


class Session:
    """`extensions` are those that it declares. It declines every elicitation, so it confirms nothing."""

    _connection: Connection

    def __init__(self, target: Target, era: str, extensions: tuple[str, ...], timeout: float) -> None:
        self.target, self.era, self.extensions, self.timeout = target, era, extensions, timeout
        self.modern, self.http = era == wire.MODERN, isinstance(target, Url)
        self.last_log = ""
        self.timed_out = False
        self._lost: str | None = None
        self._ids = itertools.count(1)

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Exchange]:
        """Connect, and yield the exchange in which the server says what it can do."""
        if isinstance(self.target, Url):
            self._connection = HttpConnection(self.target, self._answer, wire.MAX_BYTES, wire.MAX_NESTING)
        else:
            child = StdioConnection(self.target, self._answer, self._log, wire.MAX_BYTES, wire.MAX_NESTING)
            await child.start()
            self._connection = child
        try:
            yield await (self.request("server/discover") if self.modern else self._initialize())
        finally:
            await self._connection.close()

    async def request(
        self, method: str, params: Message | None = None, headers: Mapping[str, str] | None = None
    ) -> Exchange:
        """`headers` go only with a modern HTTP request. Raises Lost."""
        if self._lost:
            raise Lost(self._lost)
        params = dict(params or {})
        if self.modern:
            envelope = {
                wire.VERSION_KEY: self.era,
                wire.CAPABILITIES_KEY: self._capabilities,
                wire.CLIENT_KEY: wire.INFO,
            }
            params["_meta"] = {**part(params, "_meta"), **envelope}
        request = {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}
        exchange = Exchange(request, headers if headers and self.modern and self.http else {})
        try:
            async with asyncio.timeout(self.timeout):
                reply = await self._connection.request(request, {**self._headers(method, params), **exchange.headers})
            exchange.response, exchange.status = reply.message, reply.status
        except TimeoutError:
            self.timed_out = True
            self._lost = exchange.problem = f"{self.target} did not answer {method} in {self.timeout:g} s"
        except TransportError as error:
            exchange.problem, exchange.status = str(error), error.status
            self._lost = None if self.http else exchange.problem
        return exchange

    @property
    def _capabilities(self) -> Message:
        return {
            "elicitation": {},
            **({"extensions": {name: {} for name in self.extensions}} if self.extensions else {}),
        }

    def _headers(self, method: str, params: Message) -> dict[str, str]:
        if not self.modern:
            return {}
        name = header_value(params.get("name", params.get("taskId")))
        return {"mcp-protocol-version": self.era, "mcp-method": method, **({"mcp-name": name} if name else {})}

    async def _initialize(self) -> Exchange:
        params = {"protocolVersion": self.era, "capabilities": self._capabilities, "clientInfo": wire.INFO}
        exchange = await self.request("initialize", params)
        if exchange.succeeded:
            self._connection.use_version(header_value(exchange.result.get("protocolVersion")) or self.era)
            await self._send(notification("notifications/initialized"))
        return exchange

    async def _answer(self, message: Message) -> None:
        if "id" not in message:
            return
        if (result := {"ping": {}, "elicitation/create": DECLINE}.get(message["method"])) is None:
            await self._send(error_response(message["id"], {"code": wire.METHOD_NOT_FOUND, "message": "Not supported"}))
        else:
            await self._send({"jsonrpc": "2.0", "id": message["id"], "result": result})

    async def _send(self, message: Message) -> None:
        # If this goes astray, the next request shows it.
        with suppress(TransportError, TimeoutError):
            async with asyncio.timeout(self.timeout):
                await self._connection.send(message)

    def _log(self, text: str) -> None:
        self.last_log = text.strip().rpartition("\n")[2] or self.last_log
