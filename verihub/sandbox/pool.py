"""A pool of warm workers, usable from any thread or event loop."""

import asyncio
import os
import weakref
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Protocol, TypeVar

T = TypeVar("T")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker(Protocol):
    @property
    def alive(self) -> bool: ...

    def interrupt(self) -> None:
        """Make the job in progress fail soon. It is called from another thread."""

    def kill(self) -> None: ...


W = TypeVar("W", bound=Worker)


class Pool(Generic[W]):
    """Starts up to `size` workers as they are needed, and replaces those that die."""

    def __init__(self, start_worker: Callable[[], W], size: int | None = None) -> None:
        self._start_worker = start_worker
        self._size = size or min(available_cores(), 32)
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._threads = ThreadPoolExecutor(self._size, thread_name_prefix="verihub-pool")
        self._idle: list[W] = []
        self._workers: weakref.WeakSet[W] = weakref.WeakSet()

    async def use(self, job: Callable[[W], T], *, fresh: bool = False) -> T:
        """Run a blocking `job` with a worker of its own. A `fresh` one takes the place of one that has waited."""
        if self._pid != os.getpid():
            self._reset()
        return await asyncio.wrap_future(self._threads.submit(self._use, job, self._idle, self._workers, fresh))

    def _use(self, job: Callable[[W], T], idle: list[W], workers: weakref.WeakSet[W], fresh: bool) -> T:
        try:
            worker = idle.pop()
        except IndexError:
            worker = None
        if worker is None or fresh or not worker.alive:
            if worker is not None:
                worker.kill()
            worker = self._start_worker()
            workers.add(worker)
        try:
            result = job(worker)
        except BaseException:
            worker.kill()
            raise
        idle.append(worker)
        return result

    def close(self) -> None:
        """Stop every worker. Using the pool again starts new ones."""
        if self._pid == os.getpid():
            self._threads.shutdown(wait=False, cancel_futures=True)
            for worker in list(self._workers):
                worker.interrupt()
            self._threads.shutdown()
            for worker in list(self._workers):
                worker.kill()
        self._reset()
