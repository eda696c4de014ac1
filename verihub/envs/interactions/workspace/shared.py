"""Results that many episodes need."""

import asyncio
import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, TypeVar

from verihub.core.aio import start_in_background

T = TypeVar("T")


class SharedResults:
    """The latest results, each worked out once for all the episodes and event loops that ask for it."""

    def __init__(self, size: float = math.inf) -> None:
        self._size, self._lock = size, threading.Lock()
        self._futures: OrderedDict[str, Future[Any]] = OrderedDict()

    async def get(self, name: str, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        with self._lock:
            future = self._futures.pop(name, None)
            if future is None or (future.done() and (future.cancelled() or future.exception())):
                future = start_in_background(work())
            self._futures[name] = future
            if len(self._futures) > self._size:
                self._futures.popitem(last=False)
        # One episode's cancellation must not cancel what the others wait for.
        result: T = await asyncio.shield(asyncio.wrap_future(future))
        return result

    def forget(self, name: str) -> None:
        with self._lock:
            self._futures.pop(name, None)

    def clear(self) -> None:
        with self._lock:
            futures, self._futures = self._futures, OrderedDict()
        for future in futures.values():
            future.cancel()
