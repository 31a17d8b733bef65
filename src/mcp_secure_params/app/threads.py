"""Each caller's share of the threads in which the SDK runs sync tools."""

import asyncio
import sys
from weakref import WeakValueDictionary

import anyio.to_thread

# All apps of a process draw on one pool. An entry lasts while some call holds it or waits for it.
_shares: WeakValueDictionary[str, asyncio.Semaphore] = WeakValueDictionary()


def threads_of(caller: str) -> asyncio.Semaphore:
    """What a call of a sync tool holds, so that one caller's slow calls leave half of the threads to the others."""
    if (share := _shares.get(caller)) is None:
        threads = anyio.to_thread.current_default_thread_limiter().total_tokens  # an app may have made it infinite
        share = _shares[caller] = asyncio.Semaphore(max(1, int(min(threads, sys.maxsize)) // 2))
    return share
