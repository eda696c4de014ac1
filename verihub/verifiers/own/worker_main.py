"""The process in which the users' functions of one folder run."""

import io
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from verihub.core.containment import contained
from verihub.core.errors import InputError, describe
from verihub.core.usercode import load_function, load_module, unpack_functions
from verihub.verifiers.own.attempt import Outcome, attempt
from verihub.verifiers.own.description import Description
from verihub.verifiers.own.threads import Threads


class _Unpickler(pickle.Unpickler):
    """A task may hold objects of a generator's module, which has a name that no import finds."""

    def __init__(self, packed: bytes, modules: Mapping[str, tuple[str, Path | None]]) -> None:
        super().__init__(io.BytesIO(packed))
        self._modules = modules

    def find_class(self, module: str, name: str) -> Any:
        if module in self._modules and module not in sys.modules:
            load_module(*self._modules[module])
        return super().find_class(module, name)


def serve(channel: Connection) -> None:
    sys.path[:], root, given = channel.recv()
    unpack_functions(given)
    functions: dict[str, Callable[..., Any]] = {}
    threads, sending = Threads(), threading.Lock()

    def send(number: int, answer: object) -> None:
        with sending, suppress(OSError):
            channel.send((number, answer))

    def send_outcome(number: int, future: Future[Outcome]) -> None:
        send(number, future.result())

    while True:
        number, name, packed, modules = channel.recv()
        try:
            if packed is None:
                functions[name] = load_function(name, root)
                file = None if given else getattr(load_module(name.partition(":")[0], root), "__file__", None)
                send(number, Description.of(name, functions[name], Path(file) if file else None))
            elif (call := _Unpickler(packed, modules).load()).on_main_thread:
                with contained():
                    outcome = attempt(functions[name], call, lambda result: threads.schedule(result).result())
                sys.settrace(None)
                send(number, outcome)
            else:
                future, _ = threads.start(functions[name], call)
                future.add_done_callback(partial(send_outcome, number))
        except Exception as error:
            problem = str(error) if isinstance(error, InputError) else f"could not be given the task: {describe(error)}"
            send(number, Outcome("outage", problem=problem))


def _end_with_caller(lifeline: int, channel: int) -> None:
    """Kill this process when its caller ends. A fork watches, since a function with the GIL would stop a thread."""
    if not os.fork():
        os.close(channel)
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)
    os.close(lifeline)


if __name__ == "__main__":
    channel, lifeline = map(int, sys.argv[1:])
    _end_with_caller(lifeline, channel)
    os.set_inheritable(channel, False)
    with suppress(EOFError, ConnectionError):
        serve(Connection(channel))
