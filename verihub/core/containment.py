"""Call users' code in this process, so that it can neither hang the process, end it, nor move it to another folder."""

import ctypes
import os
import reprlib
import signal
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn, TypeVar

from verihub.core.errors import InputError, VerihubError, describe

T = TypeVar("T")

CALL_SECONDS, IMPORT_SECONDS = 60.0, 120.0
_VARIABLE = "VERIHUB_USER_SECONDS"
_SECONDS_TO_STOP = 5.0


class Overdue(BaseException):
    """Raised inside the code that ran too long. It is no `Exception`, so that little code catches it."""


def allowed_seconds(default: float) -> float:
    given = os.environ.get(_VARIABLE) or default
    with suppress(ValueError):
        if 0 < float(given) <= 1e6:
            return float(given)
    raise InputError(f"{_VARIABLE} must be a number of seconds from 0 to 1,000,000, not {given!r}")


def shown(value: object) -> str:
    """Describe a value that users' code returned, in a few characters."""
    try:
        return reprlib.repr(value)
    except ValueError:  # An integer with too many digits to print.
        return f"a huge {type(value).__name__}"


def call_user(
    subject: str, call: Callable[[], T], seconds: float = CALL_SECONDS, error_type: type[VerihubError] = InputError
) -> T:
    """Call users' code with a time limit. Any failure becomes an `error_type` whose message starts with `subject`."""
    seconds = allowed_seconds(seconds)
    started, signals = time.monotonic(), list[BaseException]()
    try:
        with contained():
            return within(seconds, call, signals)
    except Overdue:
        if time.monotonic() - started < seconds:
            raise error_type(f"{subject} was still running when the process was told to stop") from None
        raise error_type(f"{subject} did not finish in {seconds:g} s. If it needs longer, set {_VARIABLE}.") from None
    except BaseException as error:
        if error in signals:
            raise
        raise error_type(f"{subject} raised {describe(error)}") from error


def within(seconds: float, call: Callable[[], T], signals: list[BaseException]) -> T:
    """Raise `Overdue` if `call` takes too long. What a handler of Ctrl-C or SIGTERM raises is added to `signals`."""
    if threading.current_thread() is threading.main_thread():
        with _alarm(seconds, signals):
            result = call()
        if signals:  # It caught them.
            raise signals[0]
        return result
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        try:
            with contained():
                results.append(call())
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=run, name="verihub-user", daemon=True)
    thread.start()
    thread.join(seconds)
    if thread.is_alive():
        abandon(thread)
        raise Overdue
    if errors:
        raise errors[0]
    return results[0]


def abandon(thread: threading.Thread) -> None:
    """Make a thread end when it next runs Python, so that an endless loop does not keep a core."""
    raise_in = ctypes.pythonapi.PyThreadState_SetAsyncExc
    with suppress(InterruptedError):
        raise_in(ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Overdue))
        # In Python 3.11 every traced call spins until some thread takes such an exception, and that one may be asleep.
        raise_in(ctypes.c_ulong(threading.get_ident()), ctypes.py_object(InterruptedError))
        while True:
            pass
    _leave(thread.ident or 0, wholly=True)


@contextmanager
def _alarm(seconds: float, signals: list[BaseException]) -> Iterator[None]:
    """A signal is the one thing that stops a sleep or a backtracking regex, and only on the main thread."""
    tracer, rings = sys.gettrace(), 0

    def at_next_line(frame: FrameType, event: str, argument: object) -> Any:
        if event == "line":
            raise Overdue
        return at_next_line

    def ring(number: int, frame: FrameType | None) -> None:
        nonlocal rings
        if frame is None or frame.f_code.co_filename == __file__:
            return
        if (rings := rings + 1) > 1:  # It caught the first, so this one is raised again inside its `except`.
            frame.f_trace = at_next_line
            sys.settrace(lambda *_: None)
        raise Overdue

    def hurry(number: int, frame: FrameType | None) -> None:
        signal.setitimer(signal.ITIMER_REAL, min(seconds, _SECONDS_TO_STOP), 0.5)
        try:
            stoppers[number](number, frame)
        except BaseException as stop:
            signals.append(stop)
            raise

    stoppers: dict[int, Any] = {
        number: handler for number in (signal.SIGINT, signal.SIGTERM) if callable(handler := signal.getsignal(number))
    }
    started, former = time.monotonic(), signal.signal(signal.SIGALRM, ring)
    left, interval = signal.setitimer(signal.ITIMER_REAL, seconds, 0.5)
    try:
        for number in stoppers:
            signal.signal(number, hurry)
        yield
    finally:
        for number, handler in stoppers.items():
            if signal.getsignal(number) is hurry:
                signal.signal(number, handler)
        signal.setitimer(signal.ITIMER_REAL, left and max(1e-3, left - (time.monotonic() - started)), interval)
        signal.signal(signal.SIGALRM, former)
        if rings:
            sys.settrace(tracer)


class _Calls:
    """The calls in progress in this process. The first notes the current folder, and the last returns to it."""

    def __init__(self) -> None:
        self.lock, self.threads, self.folder = threading.Lock(), Counter[int](), ""


_calls, _real_exit = _Calls(), os._exit
os.register_at_fork(after_in_child=lambda: _Calls.__init__(_calls))


def _exit(status: int) -> NoReturn:
    if _calls.threads[threading.get_ident()]:
        raise SystemExit(status)
    _real_exit(status)


@contextmanager
def contained() -> Iterator[None]:
    """In the block `os._exit` raises as `sys.exit` does. After it, the current folder is what it was."""
    with _calls.lock:
        if not _calls.threads:
            _calls.folder, os._exit = str(Path.cwd()), _exit
        _calls.threads[threading.get_ident()] += 1
    try:
        yield
    finally:
        _leave(threading.get_ident(), wholly=False)


def _leave(thread: int, *, wholly: bool) -> None:
    with _calls.lock:
        if depth := _calls.threads[thread]:
            _calls.threads -= Counter({thread: depth if wholly else 1})
            if not _calls.threads:
                os._exit = _real_exit
                os.chdir(_calls.folder)
