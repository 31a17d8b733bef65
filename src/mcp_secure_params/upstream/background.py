"""Work that outlives the request that started it."""

import asyncio
import logging
from collections.abc import Coroutine
from typing import Any, TypeVar

from mcp_secure_params.core.errors import Refusal
from mcp_secure_params.transport.messages import TransportError

T = TypeVar("T")

log = logging.getLogger("mcp_secure_params.proxy")


class Background:
    """Holds tasks until they end, since the event loop does not, and ends them together."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def finish(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)

    async def cancel(self) -> None:
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def _ended(self, task: asyncio.Task[Any]) -> None:
        self._tasks.discard(task)
        error = None if task.cancelled() else task.exception()
        # A peer's failure shows in the next request that needs that peer.
        if error and not isinstance(error, TransportError | Refusal):
            report_bug(error)


def report_bug(error: BaseException) -> None:
    """Log where `error` arose, and not its message, which may quote a value."""
    frame = error.__traceback__
    while frame and frame.tb_next:
        frame = frame.tb_next
    where = f"{frame.tb_frame.f_code.co_qualname}, line {frame.tb_lineno}" if frame else "an unknown place"
    log.error("internal error: %s in %s", type(error).__name__, where)
