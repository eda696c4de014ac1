"""Let a blocking call run anywhere: in a script, on a thread, or inside an event loop such as a notebook's."""

import asyncio
import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from itertools import chain, count
from pathlib import Path

from verihub.core.errors import InputError

PathName = str | os.PathLike[str]


@contextmanager
def blocking_call() -> Iterator[None]:
    """Wrap a call of the API, so that it leaves the caller's event loop, signal handlers and logging unchanged."""
    with _outside_event_loop(), _transformers_as_found():
        yield


@contextmanager
def _transformers_as_found() -> Iterator[None]:
    """Restore transformers' progress bars and warnings, which loading a model or a judge turns off."""
    level = logging.getLevelNamesMapping().get(os.environ.get("TRANSFORMERS_VERBOSITY", "").upper(), logging.WARNING)
    had_bars = not os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS")
    if its_logging := sys.modules.get("transformers.utils.logging"):
        level, had_bars = its_logging.get_verbosity(), its_logging.is_progress_bar_enabled()
    try:
        yield
    finally:
        if its_logging := sys.modules.get("transformers.utils.logging"):
            its_logging.set_verbosity(level)
            if had_bars:
                its_logging.enable_progress_bar()


@contextmanager
def _outside_event_loop() -> Iterator[None]:
    """The caller's loop is blocked until the call returns, so it is set aside and the call can run its own.

    A second thread would not do: only the main one hears Ctrl-C and can stop a user's function that hangs.
    """
    if (loop := asyncio._get_running_loop()) is None:
        yield
        return
    with ExitStack() as restore:
        if task := asyncio.current_task():
            asyncio._leave_task(loop, task)
            restore.callback(asyncio._enter_task, loop, task)
        asyncio._set_running_loop(None)
        restore.callback(asyncio._set_running_loop, loop)
        restore.callback(asyncio.set_event_loop, loop)
        if threading.current_thread() is threading.main_thread():
            # The loop's own handler only cancels a task, which cannot take effect before the call has ended.
            restore.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.default_int_handler))
        yield


def as_path(name: str, value: PathName | None) -> Path | None:
    if not isinstance(value, str | os.PathLike | None):
        raise InputError(f"{name} must be a path, not {value!r:.60}")
    return None if value is None else Path(value).expanduser()


def require_callable(**callbacks: object) -> None:
    for name, callback in callbacks.items():
        if callback is not None and not callable(callback):
            raise InputError(f"{name} must be a function, not {callback!r:.60}")


def new_folder(parent: Path, name: str) -> Path:
    """Name a folder after the current time, as the default of `out`. Two calls in one second get two names."""
    first = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    names = chain([first], (f"{first}-{number}" for number in count(2)))
    return next(parent / each for each in names if not (parent / each).exists())
