"""The synchronous face of the async core."""

import asyncio
import functools
import os
import threading
from collections.abc import Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


@functools.cache
def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    # Keyed by process, because a forked child inherits the loop but not the thread that runs it.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="verihub-loop", daemon=True).start()
    return loop


async def in_background(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run it on the one lasting loop, for connections and locks that must outlive the caller's loop."""
    return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(coroutine, _background_loop(os.getpid())))


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine from any thread, even one that is running an event loop, as Jupyter's is."""
    future = asyncio.run_coroutine_threadsafe(coroutine, _background_loop(os.getpid()))
    try:
        return future.result()
    finally:
        future.cancel()
