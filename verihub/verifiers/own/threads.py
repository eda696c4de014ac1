"""Run calls of users' functions on threads that never keep the process alive."""

import asyncio
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any

from verihub.core.containment import Overdue, abandon, contained
from verihub.verifiers.own.attempt import Call, Outcome, attempt


class Threads:
    """Async functions share one event loop, so that a client or a lock that they keep stays usable."""

    def __init__(self) -> None:
        self._loop: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self._lock = threading.Lock()

    def start(self, function: Callable[..., Any], call: Call) -> tuple[Future[Outcome], Callable[[], None]]:
        """Start a call. Return its future outcome, and a function that gives up on it."""
        future, awaited = Future[Outcome](), list[Future[Any]]()

        def finish(result: Any) -> Any:
            awaited.append(self.schedule(result))
            return awaited[0].result()

        def run() -> None:
            with suppress(Overdue, InvalidStateError):
                with contained():
                    outcome = attempt(function, call, finish)
                future.set_result(outcome)

        def give_up() -> None:
            abandon(thread)
            if awaited and awaited[0].cancel():
                self.replace_loop_if_stuck()

        thread = threading.Thread(target=run, name="verihub-user", daemon=True)
        thread.start()
        return future, give_up

    def schedule(self, result: Awaitable[Any]) -> Future[Any]:
        return asyncio.run_coroutine_threadsafe(_contained(result), self._running_loop())

    def _running_loop(self) -> asyncio.AbstractEventLoop:
        def run(loop: asyncio.AbstractEventLoop) -> None:
            with suppress(Overdue):
                loop.run_forever()

        with self._lock:
            if self._loop is None or not self._loop[1].is_alive():
                loop = asyncio.new_event_loop()
                self._loop = loop, threading.Thread(target=run, args=[loop], name="verihub-user-loop", daemon=True)
                self._loop[1].start()
            return self._loop[0]

    def replace_loop_if_stuck(self) -> None:
        with self._lock:
            if self._loop:
                turned = threading.Event()
                self._loop[0].call_soon_threadsafe(turned.set)
                if not turned.wait(1):
                    abandon(self._loop[1])
                    self._loop = None


async def _contained(result: Awaitable[Any]) -> Any:
    with contained():
        return await result
