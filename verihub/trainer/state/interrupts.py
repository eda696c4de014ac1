"""Turn Ctrl-C and SIGTERM into a cancellation that the loop can save on, and an exit into an error."""

import asyncio
import logging
import os
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Awaitable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from verihub.core.errors import VerihubError

logger = logging.getLogger(__name__)

T = TypeVar("T")

_SIGNALS = (signal.SIGINT, signal.SIGTERM)

second_signal_ends_process = False
"""The command line sets it. Elsewhere a second Ctrl-C only raises, since the process may be a notebook's kernel."""


def run_stoppable(command: Sequence[str | Path], **options: Any) -> int:
    """Run a program that calls `stop_with_caller`, and return its exit status. If interrupted, wait for it to save."""
    # In its own session it hears of an interrupt once, from here. A second would keep it from saving.
    process = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True, **options)
    try:
        return process.wait()
    finally:
        process.communicate()


def stop_with_caller() -> None:
    """Interrupt this process when its standard input closes, as it does when the caller stops or dies."""

    def wait() -> None:
        os.read(0, 1)
        interrupt()

    def interrupt() -> None:
        os.kill(os.getpid(), signal.SIGINT)

    def again_if_lost(lost: "sys.UnraisableHookArgs") -> None:
        """Python drops an interrupt that lands in a finaliser, and no one is there to press Ctrl-C again."""
        threading.Timer(0.1, interrupt).start() if lost.exc_type is KeyboardInterrupt else sys.__unraisablehook__(lost)

    sys.unraisablehook = again_if_lost
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background job inherits it as ignored.
    threading.Thread(target=wait, daemon=True).start()


@contextmanager
def exit_as_error() -> Iterator[None]:
    """Turn `sys.exit` into an error, since an exit with 0 would pass for a run that succeeded."""
    try:
        yield
    except SystemExit as stop:
        place = traceback.extract_tb(stop.__traceback__)[-1]
        raise VerihubError(
            f"{place.name} ({place.filename}, line {place.lineno}) called sys.exit({stop.code!r}) before the run's end"
        ) from None


async def uninterrupted(work: Awaitable[T]) -> T:
    """Let `work` finish before a cancellation takes effect."""

    async def guarded() -> T:
        with exit_as_error():  # From a task of its own, it would go past every caller.
            return await work

    task = asyncio.ensure_future(guarded())
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await task
        raise


@contextmanager
def cancel_on_signal() -> Iterator[None]:
    """Cancel the current task at the first signal. A second one does not wait for the save."""
    task, loop = asyncio.current_task(), asyncio.get_running_loop()
    if task is None or threading.current_thread() is not threading.main_thread():
        yield
        return

    def stop() -> None:
        logger.warning("Stopping and saving. Press Ctrl-C again to quit without saving.")
        task.cancel()

    def handle(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        if not second_signal_ends_process:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        loop.call_soon_threadsafe(stop)

    previous = [signal.signal(number, handle) for number in _SIGNALS]
    try:
        yield
    finally:
        for number, handler in zip(_SIGNALS, previous, strict=True):
            signal.signal(number, handler)
