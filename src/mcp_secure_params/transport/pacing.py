"""Does the work on large messages without keeping other calls waiting.

All calls share one event loop. Decoding and encoding are cut into pieces, and once such work has had a slice of time,
it queues for its next. One waiter is let go for each turn of the loop, so a small call waits a few slices however
many large ones there are. Work that cannot be cut, but is Python's own, goes to a thread.
"""

import asyncio
import functools
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from mcp_secure_params.transport.framing import Oversized
from mcp_secure_params.transport.memory import SERVING, UNCOUNTED_BYTES, Hold
from mcp_secure_params.transport.messages import Message, checked, decode, parse, unreadable
from mcp_secure_params.transport.pieces import PieceReader, values_size, write_pieces

T = TypeVar("T")

# A small call takes about ten turns of the loop, and may wait for a slice and a piece in each.
SLICE_SECONDS = 0.002
# A step that cannot be cut, such as joining a huge string, is followed by a rest, in which the waiting calls finish.
LONG_STEP_SECONDS, REST_SECONDS = 0.05, 0.05
# A message that takes no more memory than this is handled in one go, which takes 10 ms at most.
LARGE_BYTES = 1024 * 1024
# Threads share one interpreter lock, so more would only slow the loop. A second keeps one long job from blocking all.
THREADS = 2


class _Pacer:
    """Shares one event loop between the large messages on it."""

    def __init__(self) -> None:
        self._queue = asyncio.Lock()
        self._spent = 0.0

    async def after(self, started: float) -> float:
        """Count a piece of work that began at `started`, and return the time at which the next may begin."""
        self._spent += time.perf_counter() - started
        if self._spent > SLICE_SECONDS:
            await self.wait()
        return time.perf_counter()

    async def wait(self) -> None:
        async with self._queue:
            await asyncio.sleep(REST_SECONDS if self._spent > LONG_STEP_SECONDS else 0)
            self._spent = 0.0

    @property
    def busy(self) -> bool:
        return self._queue.locked()


@functools.lru_cache(1)
def _pacer_of(loop: asyncio.AbstractEventLoop) -> _Pacer:
    return _Pacer()


_threads = ThreadPoolExecutor(THREADS, "large-messages")


async def decode_paced(data: bytes, max_nesting: int, hold: Hold, *, lenient: bool = False) -> Message:
    """As `decode`. `hold` grows by what the values take, so it raises OverBudget too."""
    if len(data) <= UNCOUNTED_BYTES:
        return decode(data, max_nesting, lenient=lenient)
    pacer = _pacer_of(asyncio.get_running_loop())
    if pacer.busy or len(data) > LARGE_BYTES:  # putting `data` together was a step too
        await pacer.wait()
    started = time.perf_counter()
    if len(data) <= LARGE_BYTES and (size := values_size(data)) <= LARGE_BYTES:
        hold.grow(size)
        try:
            return decode(data, max_nesting, lenient=lenient)
        finally:
            await pacer.after(started)
    reading = PieceReader(data, functools.partial(parse, lenient=lenient)).read(max_nesting)
    try:
        while True:
            hold.grow(next(reading))
            started = await pacer.after(started)
    except StopIteration as end:
        await pacer.after(started)
        return checked(end.value)
    except (ValueError, ArithmeticError, RecursionError) as error:
        problem = unreadable(error, Oversized.of(data), max_nesting)
    finally:
        reading.close()
    raise problem  # out here, so that its context cannot hold the bytes


async def encode_paced(value: Any) -> bytearray:
    """As `encode`."""
    pacer, data, started = _pacer_of(asyncio.get_running_loop()), bytearray(), time.perf_counter()
    for piece in write_pieces(value):
        if data:
            started = await pacer.after(started)
        data += piece
    return data


def serving_large_message(size: int = LARGE_BYTES) -> bool:
    """Whether the client's request that this task works for takes over `size` bytes, with the replies to it so far."""
    hold = SERVING.get()
    return hold is not None and hold.size > size


async def on_thread(work: Callable[..., T], *arguments: Any) -> T:
    """`work(*arguments)`, while other calls go on. `work` must not touch the event loop."""
    return await asyncio.get_running_loop().run_in_executor(_threads, work, *arguments)
