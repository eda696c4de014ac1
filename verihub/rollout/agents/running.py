"""One call of an agent's function, on a thread that never keeps the process alive."""

import asyncio
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from verihub.core.containment import Overdue, abandon, contained


class Clock:
    """The time that an agent has taken itself. How long the policy takes depends on the other episodes."""

    def __init__(self) -> None:
        self._lock, self._waits, self._since, self._earlier = threading.Lock(), 0, time.monotonic(), 0.0

    @property
    def seconds(self) -> float:
        with self._lock:
            return self._earlier + (0 if self._waits else time.monotonic() - self._since)

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._add_wait(1)
        try:
            yield
        finally:
            self._add_wait(-1)

    def _add_wait(self, change: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._earlier += 0 if self._waits else now - self._since
            self._waits, self._since = self._waits + change, now


class AgentResult(NamedTuple):
    value: Any = None
    error: BaseException | None = None


class AgentThread:
    """Runs an agent on a thread. An async agent gets its own event loop, so that blocking it delays no other."""

    def __init__(self, call: Callable[[], Any]) -> None:
        self.result = Future[AgentResult]()
        self.result.set_running_or_notify_cancel()
        self._task: asyncio.Task[Any] | None = None
        self._thread = threading.Thread(target=self._run, args=[call], name="verihub-agent", daemon=True)
        self._thread.start()

    def _run(self, call: Callable[[], Any]) -> None:
        with suppress(Overdue):
            try:
                with contained():
                    value = call()
                    if inspect.isawaitable(value):
                        value = asyncio.run(self._awaited(value))
                result = AgentResult(value)
            except BaseException as error:
                result = AgentResult(error=error)
            self.result.set_result(result)

    async def _awaited(self, value: Awaitable[Any]) -> Any:
        self._task = asyncio.current_task()
        return await value

    def cancel(self) -> None:
        """Only an async function can be asked to stop."""
        if self._task:
            with suppress(RuntimeError):  # Its loop has closed.
                self._task.get_loop().call_soon_threadsafe(self._task.cancel)

    def abandon(self) -> None:
        if not self.result.done():
            abandon(self._thread)
