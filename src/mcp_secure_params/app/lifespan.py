"""An app's lifespan, which lasts as long as any connection to the app is open."""

import asyncio
import contextvars
import logging
from typing import Any

from mcp.server import Server

from mcp_secure_params.transport.messages import TransportError

logger = logging.getLogger(__name__)


class Lifespan:
    """The first connection starts it and the last one ends it, so that all clients share one pool of resources."""

    def __init__(self, server: Server[Any], label: str) -> None:
        self._server, self._label = server, label
        self._holders = 0
        self._changing = asyncio.Lock()
        self._task: asyncio.Task[None] | None = None
        self.running = False
        self.state: Any = None
        """What the app's lifespan yielded."""

    async def hold(self) -> None:
        """Start it unless it is running. Raises TransportError."""
        async with self._changing:
            if not self.running:
                await self._start()
            self._holders += 1

    async def release(self) -> None:
        async with self._changing:
            self._holders -= 1
            if self._task and not self._holders:
                self._unwanted.set()
                await asyncio.wait([self._task])

    async def _start(self) -> None:
        started, self._unwanted = asyncio.Event(), asyncio.Event()
        # A task of its own can hold task groups, and an empty context keeps the first caller's identity out of it.
        self._task = asyncio.create_task(self._run(started), context=contextvars.Context())
        try:
            await started.wait()
        except asyncio.CancelledError:
            self._task.cancel()
            raise
        if not self.running:
            raise TransportError(f"the lifespan of {self._label} failed; the log says where")

    async def _run(self, started: asyncio.Event) -> None:
        try:
            async with self._server.lifespan(self._server) as self.state:
                self.running = True
                started.set()
                await self._unwanted.wait()
        except Exception:
            logger.exception("the lifespan of %s failed", self._label)
        finally:
            self.running = False
            started.set()
