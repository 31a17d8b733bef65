"""MCP over our own standard streams, for one client of either era."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from mcp_secure_params.core.errors import INTERNAL_ERROR
from mcp_secure_params.core.limits import Limits
from mcp_secure_params.core.protocol import object_at
from mcp_secure_params.policy.caller import ANONYMOUS
from mcp_secure_params.proxy.downstream.envelope import introduction_in, is_modern
from mcp_secure_params.proxy.downstream.request import Request
from mcp_secure_params.proxy.downstream.session import Session
from mcp_secure_params.proxy.relay.relay import cancel
from mcp_secure_params.proxy.service import Service
from mcp_secure_params.transport.memory import SERVING, RequestHold
from mcp_secure_params.transport.messages import Message, error_response
from mcp_secure_params.transport.stdio_server import StdioServer
from mcp_secure_params.upstream.background import Background
from mcp_secure_params.upstream.eras import Introduction, modern_introduction

# A host writes its first message as it starts us. A person at a terminal does not, and wants to see the summary.
FIRST_MESSAGE_SECONDS = 0.2
# How long the last answers may wait for a client that has stopped reading.
FLUSH_SECONDS = 2.0
# Until the server has started, messages after this many wait in the pipe.
MAX_EARLY = 16


class StdioFrontend:
    """The proxy's side towards its host. What arrives before the server has started is kept until then."""

    def __init__(self, limits: Limits, service: Callable[[], Service]) -> None:
        self._service = service
        self._early: list[Message] | None = []
        self._heard = asyncio.Event()
        self._requests: dict[str | int, Request] = {}
        self._session: Session | None = None
        self._background = Background()
        self._stdio = StdioServer(self._receive, limits.request_bytes, limits.nesting)
        self.ended = self._stdio.ended

    async def introduction(self) -> Introduction:
        """Who the client is, if it says so soon. Then the server is started once, in the client's name and era."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._heard.wait(), FIRST_MESSAGE_SECONDS)
        first = self._early[0] if self._early else {}
        params = object_at(first, "params")
        return (
            introduction_in(params)
            if first.get("method") == "initialize"
            else modern_introduction(object_at(params, "_meta"))
        )

    async def start(self) -> None:
        early, self._early = self._early or [], None
        for message in early:
            self._receive(message)
        self._stdio.release("starting")
        await asyncio.sleep(0)  # so that they are in flight before anything can begin to drain

    async def refuse(self, cause: str) -> None:
        """Tell a client that is waiting why the proxy did not start."""
        error = {"code": INTERNAL_ERROR, "message": f"The proxy did not start: {cause}"}
        for message in self._early or ():
            if "id" in message and "method" in message:
                await self._stdio.send(error_response(message["id"], error))

    async def close(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(FLUSH_SECONDS):
                await self._background.finish()
                await self._stdio.drain()
        await self._background.cancel()

    def _receive(self, message: Message) -> None:
        if self._early is not None:
            self._early.append(message)
            if len(self._early) >= MAX_EARLY:
                self._stdio.hold("starting")
            self._heard.set()
            return
        service, method = self._service(), message.get("method")
        if method == "notifications/cancelled":
            cancel(self._requests, object_at(message, "params"))
        elif method is None or "id" not in message:
            self._background.start(service.relay.tell(message, self._session))
        else:
            session = None if is_modern(message) else self._session_for(message, service)
            request = self._requests[message["id"]] = Request(
                message, ANONYMOUS, session, self._stdio, None, service.enforcement
            )
            request.work = self._background.start(self._answer(service, request))
            request.work.add_done_callback(lambda _: self._requests.pop(request.id, None))

    def _session_for(self, message: Message, service: Service) -> Session | None:
        if message["method"] == "initialize":
            self._session = Session(introduction_in(object_at(message, "params")), ANONYMOUS, service.enforcement)
            self._session.stream = self._stdio
        elif self._session is None and message["method"] == "ping":
            # The one request that may come before initialize.
            return Session(Introduction(), ANONYMOUS, service.enforcement, single_use=True)
        return self._session

    async def _answer(self, service: Service, request: Request) -> None:
        SERVING.set(hold := RequestHold())
        try:
            await self._stdio.send(await service.relay.answer(request))
        finally:
            hold.close()
