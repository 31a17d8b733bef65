"""When to try again: after a failure, and beside an attempt that hangs."""

import asyncio
import time
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")

# A request that was lost while its server hung is never answered, and must not keep a healthy server out of use.
SECOND_ATTEMPT_SECONDS = 3.0


class Backoff:
    """A pause that doubles with each failure, from `first` seconds to `longest`."""

    def __init__(self, first: float, longest: float) -> None:
        self._first, self._longest = first, longest
        self._pause = self._ends = 0.0

    @property
    def left(self) -> float:
        """The seconds until the pause is over."""
        return max(0.0, self._ends - time.monotonic())

    def lengthen(self) -> None:
        """Begin the next pause."""
        self._pause = min(2 * self._pause or self._first, self._longest)
        self._ends = time.monotonic() + self._pause

    def reset(self) -> None:
        self._pause = 0.0

    async def wait(self) -> None:
        """Begin the next pause, and return when it is over."""
        self.lengthen()
        await asyncio.sleep(self._pause)


async def first_answer(
    attempt: Callable[[], Coroutine[Any, Any, T]], spare: Callable[[T], object] = lambda result: None
) -> T:
    """The outcome of work that is harmless to repeat. `spare` takes a result that came too late to be used.

    The first attempt is given all the time that it needs, since the server may only be slow. Beside it runs one more,
    which is begun anew every few seconds, and whose failure counts for nothing.
    """
    first = asyncio.create_task(attempt())
    running = {first}
    try:
        while True:
            ended, _ = await asyncio.wait(running, timeout=SECOND_ATTEMPT_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if winner := next((task for task in ended if task is first or not task.exception()), None):
                running.remove(winner)
                return winner.result()
            for task in running - {first}:
                _give_up(task, spare)
            running = {first} if ended else {first, asyncio.create_task(attempt())}
    finally:
        for task in running:
            _give_up(task, spare)


def _give_up(task: asyncio.Task[T], spare: Callable[[T], object]) -> None:
    task.cancel()
    task.add_done_callback(lambda _: task.cancelled() or task.exception() or spare(task.result()))
