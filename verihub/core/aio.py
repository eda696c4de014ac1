"""Call the async core from synchronous code."""

import asyncio
import functools
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

_to_main_thread: ContextVar[Callable[[Callable[[], None]], object] | None] = ContextVar("errands", default=None)


@functools.cache
def _background_loop(pid: int) -> asyncio.AbstractEventLoop:
    # Keyed by process, because a forked child inherits the loop but not the thread that runs it.
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="verihub-loop", daemon=True).start()
    return loop


def start_in_background(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine on the background loop, where it runs even while the caller's own loop is blocked."""
    return asyncio.run_coroutine_threadsafe(coroutine, _background_loop(os.getpid()))


async def in_background(coroutine: Coroutine[Any, Any, T], *, lend_thread: bool = False) -> T:
    """Run it on the one lasting loop, for connections and locks that must outlive the caller's loop.

    With `lend_thread`, a caller's loop on the main thread stops for what the coroutine gives to `on_main_thread`.
    """
    lends = lend_thread and threading.current_thread() is threading.main_thread()
    token = _to_main_thread.set(asyncio.get_running_loop().call_soon_threadsafe if lends else _to_main_thread.get())
    future = start_in_background(coroutine)
    _to_main_thread.reset(token)
    return await asyncio.wrap_future(future)


def run_sync(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine from any thread, even one that is running an event loop, as Jupyter's is."""
    errands = SimpleQueue[Callable[[], None] | None]()
    token = _to_main_thread.set(errands.put if threading.current_thread() is threading.main_thread() else None)
    future = start_in_background(coroutine)
    _to_main_thread.reset(token)
    future.add_done_callback(lambda _: errands.put(None))
    try:
        while errand := errands.get():
            errand()
        return future.result()
    finally:
        future.cancel()


def run_apart(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for a coroutine that needs no lasting loop. Unlike `run_sync`, this works on that loop's thread too."""
    future = Future[T]()

    def run() -> None:
        try:
            future.set_result(asyncio.run(coroutine))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, name="verihub-apart", daemon=True).start()
    return future.result()


async def to_the_end(work: Awaitable[T]) -> T:
    """Wait for `work`, and put off any cancellation until it is done."""
    task = asyncio.ensure_future(work)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as cancellation:
            cancelled = cancellation
    if cancelled:
        raise cancelled
    return task.result()


async def on_main_thread(call: Callable[[], T]) -> T | None:
    """Run `call` on the main thread, which alone gets signals. Return None if that thread is not waiting for us."""
    if (send := _to_main_thread.get()) is None:
        return None
    future = Future[T]()

    def errand() -> None:
        if future.set_running_or_notify_cancel():
            loop = asyncio._get_running_loop()
            asyncio._set_running_loop(None)  # A notebook's loop is blocked anyway, and `call` may start its own.
            try:
                future.set_result(call())
            finally:
                asyncio._set_running_loop(loop)

    send(errand)
    return await asyncio.wrap_future(future)
