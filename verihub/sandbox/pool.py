"""A pool of warm worker processes, usable from any thread or event loop."""

import asyncio
import os
import socket
import subprocess
import weakref
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, TypeVar

T = TypeVar("T")


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Worker:
    """A child process that talks over a socket, and ends when that socket closes."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], kind: socket.SocketKind) -> None:
        self.channel, theirs = socket.socketpair(socket.AF_UNIX, kind)
        with theirs:
            # Its own session keeps the terminal's Ctrl-C away, so the caller decides when it ends.
            self.process = subprocess.Popen(
                [*command, str(theirs.fileno())],
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self.kill = weakref.finalize(self, _kill, self.process, self.channel, os.getpid())

    @property
    def alive(self) -> bool:
        return self.process.poll() is None


def _kill(process: subprocess.Popen[bytes], channel: socket.socket, owner: int) -> None:
    if os.getpid() == owner:  # A forked copy of the caller must leave its parent's workers alone.
        process.kill()
        process.wait()
    channel.close()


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

    async def use(self, job: Callable[[W], T]) -> T:
        """Run a blocking `job` with a worker of its own."""
        if self._pid != os.getpid():
            self._reset()
        return await asyncio.wrap_future(self._threads.submit(self._use, job, self._idle, self._workers))

    def _use(self, job: Callable[[W], T], idle: list[W], workers: weakref.WeakSet[W]) -> T:
        try:
            worker = idle.pop()
        except IndexError:
            worker = None
        if worker is None or not worker.alive:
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
                worker.process.kill()
            self._threads.shutdown()
            for worker in list(self._workers):
                worker.kill()
        self._reset()
