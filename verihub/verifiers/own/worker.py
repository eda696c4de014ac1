"""The caller's end of a process that runs users' functions. Many calls are in flight, and they share its state."""

import itertools
import os
import queue
import signal
import subprocess
import sys
import threading
import weakref
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from verihub.core.usercode import LOADED
from verihub.verifiers.own.attempt import Outcome


class _Requests:
    """The requests that await an answer. Threads hold this and not the worker, so that a dropped worker ends."""

    def __init__(self) -> None:
        self.waiting: dict[int, Future[Any]] = {}
        self.unsent: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.end: Outcome | None = None
        self.lock = threading.Lock()

    def answer(self, number: int, answer: object) -> None:
        with suppress(KeyError, InvalidStateError):
            self.waiting.pop(number).set_result(answer)

    def answer_all(self, end: Outcome) -> None:
        with self.lock:
            self.end = self.end or end
        self.unsent.put(None)
        for number in list(self.waiting):
            self.answer(number, self.end)


class FunctionWorker:
    def __init__(self, root: Path | None, functions: bytes = b"") -> None:
        channel, theirs = Pipe()
        their_lifeline, lifeline = os.pipe()
        descriptors = [theirs.fileno(), their_lifeline]
        path = os.pathsep.join(filter(None, [str(Path(__file__).parents[3]), os.environ.get("PYTHONPATH")]))
        try:
            # Its own session keeps the terminal's Ctrl-C away. What it prints must stay out of a command's JSON.
            process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-m", f"{__name__}_main", *map(str, descriptors)],
                env={**os.environ, "PYTHONPATH": path},
                stdin=subprocess.DEVNULL,
                stdout=2,
                pass_fds=descriptors,
                start_new_session=True,
            )
        finally:
            theirs.close()
            os.close(their_lifeline)
        self._requests, self._numbers = _Requests(), itertools.count()
        self._requests.unsent.put((list(sys.path), root, functions))
        self._finalizer = weakref.finalize(self, _kill, process, lifeline, os.getpid())
        threading.Thread(target=_send, args=[channel, self._requests], daemon=True).start()
        threading.Thread(target=_receive, args=[channel, self._requests, process], daemon=True).start()
        self._loads: dict[str, Future[Any]] = {}

    @property
    def alive(self) -> bool:
        return self._requests.end is None

    def load(self, name: str) -> Future[Any]:
        """Gives the function's description, or an outcome that says why there is none."""
        known = self._loads.get(name)
        if known is None or (known.done() and isinstance(known.result(), Outcome)):
            self._loads[name] = self._request(name, None)
        return self._loads[name]

    def call(self, name: str, packed: bytes) -> Future[Outcome]:
        return self._request(name, packed)

    def _request(self, name: str, packed: bytes | None) -> Future[Any]:
        number, future, requests = next(self._numbers), Future[Any](), self._requests
        future.set_running_or_notify_cancel()  # Several callers may wait for it, so none may cancel it.
        with requests.lock:
            if requests.end:
                future.set_result(requests.end)
            else:
                requests.waiting[number] = future
                requests.unsent.put((number, name, packed, dict(LOADED)))
        return future

    def kill(self, end: Outcome) -> None:
        """`end` is the outcome of every call in flight."""
        self._requests.answer_all(end)
        self._finalizer()


def _send(channel: Connection, requests: _Requests) -> None:
    with suppress(OSError):
        while (message := requests.unsent.get()) is not None:
            channel.send(message)


def _receive(channel: Connection, requests: _Requests, process: subprocess.Popen[bytes]) -> None:
    with suppress(EOFError, OSError):
        while True:
            requests.answer(*channel.recv())
    requests.answer_all(Outcome("ended", problem=f"ended its process (exit status {process.wait()})"))


def _kill(process: subprocess.Popen[bytes], lifeline: int, owner: int) -> None:
    if os.getpid() == owner and process.returncode is None:  # A forked copy must leave its parent's worker alone.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    os.close(lifeline)
