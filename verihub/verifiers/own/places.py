"""Where a user's function runs outside a sandbox. All that is async here runs on the background loop."""

import _thread
import asyncio
import copy
import os
import signal
import sys
import threading
import time
import weakref
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext, suppress
from contextvars import copy_context
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, ClassVar

import cloudpickle

from verihub.core.aio import on_main_thread
from verihub.core.containment import IMPORT_SECONDS, Overdue, allowed_seconds, contained, within
from verihub.core.errors import InputError, describe
from verihub.core.types import Task
from verihub.verifiers.own.attempt import Call, Outcome, attempt
from verihub.verifiers.own.description import Description, is_async
from verihub.verifiers.own.threads import Threads
from verihub.verifiers.own.worker import FunctionWorker

_SECONDS_TO_START = 30
_SECONDS_OF_A_WAIT = 0.01
_CLOSED = Outcome("outage", problem="was stopped")


def hung(seconds: float) -> Outcome:
    return Outcome("hung", problem=f"gave no answer in {seconds:g} s (its `timeout`)")


def own_copy(task: Task) -> Task:
    """Copy a task, so that a user's code cannot change it. The copy is shallow if it holds a lock or a connection."""
    try:
        return copy.deepcopy(task)
    except (TypeError, copy.Error):
        return replace(task, info=dict(task.info))


class Place(ABC):
    @abstractmethod
    async def attempt(self, name: str, call: Call, seconds: float) -> Outcome: ...

    @asynccontextmanager
    async def turn(self, *, alone: bool) -> AsyncIterator[None]:
        """Hold this during an attempt. With `alone`, it first waits for the calls that a hang would also end."""
        yield

    def close(self) -> None:  # noqa: B027
        """Stop what runs the function. The next attempt starts it again."""


class Here(Place):
    """Runs a function in this process, on the main thread if that is free. Only there can a regex be interrupted."""

    _threads: ClassVar[dict[int, Threads]] = {}

    def __init__(self, function: Callable[..., Any], copy: "InWorker") -> None:
        """`copy` runs a function that needs a main thread while this one's is not free, as in a server."""
        self._function, self._copy, self._in_flight = function, copy, 0
        self._waits = False
        """Whether the last call on the main thread mostly waited. If so, calls gain by overlapping."""

    async def attempt(self, name: str, call: Call, seconds: float) -> Outcome:
        threads = self._threads.setdefault(os.getpid(), Threads())
        argument = list(call.argument) if isinstance(call.argument, list) else call.argument
        call = replace(call, task=own_copy(call.task), argument=argument)
        is_first = call.on_main_thread or not self._in_flight
        self._in_flight += 1
        try:
            if not is_async(self._function) and (is_first or not self._waits):
                errand = partial(self._interruptibly, threads, call, seconds, is_first)
                if outcome := await on_main_thread(errand):
                    return outcome
            if call.on_main_thread:
                return await self._copy.attempt(name, call, seconds)
            future, give_up = threads.start(self._function, call)
            try:
                return await asyncio.wait_for(asyncio.wrap_future(future), seconds)
            except TimeoutError:
                give_up()
                return hung(seconds)
        finally:
            self._in_flight -= 1

    def close(self) -> None:
        self._copy.stop()

    def _interruptibly(self, threads: Threads, call: Call, seconds: float, is_first: bool) -> Outcome | None:
        if self._waits and not is_first:
            return None
        outcome, started, worked, tracer = None, time.monotonic(), time.thread_time(), sys.gettrace()
        with suppress(Overdue), contained():
            run = partial(copy_context().run, attempt, self._function, call, lambda it: threads.schedule(it).result())
            outcome = within(seconds, partial(_with_spare_alarm, run, seconds) if call.on_main_thread else run, [])
        sys.settrace(tracer)
        took = time.monotonic() - started
        self._waits = took > _SECONDS_OF_A_WAIT + 10 * (time.thread_time() - worked)
        return outcome if outcome and took < seconds else hung(seconds)


def _with_spare_alarm(run: Callable[[], Outcome], seconds: float) -> Outcome:
    """A function that sets and clears an alarm of its own has cleared ours too."""
    ours = signal.getsignal(signal.SIGALRM)
    ended = threading.Event()

    def ring() -> None:
        wait = seconds
        while not ended.wait(wait):
            if signal.getsignal(signal.SIGALRM) is ours:
                _thread.interrupt_main(signal.SIGALRM)
            wait = 0.5

    threading.Thread(target=ring, name="verihub-alarm", daemon=True).start()
    try:
        return run()
    finally:
        ended.set()


class _Turns:
    def __init__(self) -> None:
        self.main_thread = asyncio.Lock()
        self.entrance, self.idle, self.running = asyncio.Lock(), asyncio.Event(), 0


class InWorker(Place):
    """Runs functions in a process that can be killed. The functions of one folder share that process."""

    _shared: ClassVar[weakref.WeakValueDictionary[object, "InWorker"]] = weakref.WeakValueDictionary()

    def __init__(self, root: Path | None, pack: Callable[[], bytes] = bytes) -> None:
        """`pack` gives the functions that the process cannot import."""
        self._pack = pack
        self._root, self._pid, self._lock = root, os.getpid(), threading.Lock()
        self._worker: FunctionWorker | None = None
        self.users: weakref.WeakSet[object] = weakref.WeakSet()

    @classmethod
    def shared(cls, root: Path | None) -> "InWorker":
        return cls._shared.setdefault((root, Path.cwd(), os.getpid()), cls(root))

    def _forget_parent(self) -> None:
        if self._pid != os.getpid():
            self._pid, self._lock, self._worker = os.getpid(), threading.Lock(), None
            vars(self).pop("_turns", None)

    def _running(self) -> FunctionWorker:
        self._forget_parent()
        with self._lock:
            if self._worker is None or not self._worker.alive:
                self._worker = FunctionWorker(self._root, self._pack())
            return self._worker

    def describe(self, name: str) -> Description:
        worker, seconds = self._running(), allowed_seconds(IMPORT_SECONDS) + _SECONDS_TO_START
        try:
            answer = worker.load(name).result(seconds)
        except TimeoutError:
            worker.kill(answer := _not_imported(seconds))
        if isinstance(answer, Outcome):
            raise InputError(
                answer.problem if answer.kind == "outage" else f"cannot import '{name}': it {answer.problem}"
            )
        description: Description = answer
        return description

    async def attempt(self, name: str, call: Call, seconds: float) -> Outcome:
        self._forget_parent()
        async with self._turns.main_thread if call.on_main_thread else nullcontext():  # Waiting is off its clock.
            return await self._attempt(name, call, seconds)

    async def _attempt(self, name: str, call: Call, seconds: float) -> Outcome:
        try:
            packed = cloudpickle.dumps(call)
        except Exception as error:
            return Outcome("outage", problem=f"could not be given the task: {describe(error)}")
        worker, to_import = self._running(), allowed_seconds(IMPORT_SECONDS) + _SECONDS_TO_START
        try:
            loading = worker.load(name)
            loaded = loading.result() if loading.done() else None
            loaded = loaded or await asyncio.wait_for(asyncio.wrap_future(loading), to_import)
        except TimeoutError:
            worker.kill(_not_imported(to_import))
            loaded = replace(_not_imported(to_import), kind="outage")
        if isinstance(loaded, Outcome):
            if loaded.kind != "outage":  # Another call took the process down meanwhile.
                return loaded
            return Outcome("outage", problem=f"could not be loaded again: {loaded.problem}")
        try:
            return await asyncio.wait_for(asyncio.wrap_future(worker.call(name, packed)), seconds)
        except TimeoutError:
            worker.kill(hung(seconds))
            return hung(seconds)

    @cached_property
    def _turns(self) -> _Turns:
        return _Turns()

    @asynccontextmanager
    async def turn(self, *, alone: bool) -> AsyncIterator[None]:
        self._forget_parent()
        turns = self._turns
        async with turns.entrance:
            if alone:
                if turns.running:
                    await turns.idle.wait()
                yield
                return
            turns.running += 1
            turns.idle.clear()
        try:
            yield
        finally:
            turns.running -= 1
            if not turns.running:
                turns.idle.set()

    def close(self) -> None:
        if not self.users:
            self.stop()

    def stop(self) -> None:
        """Stop the process, even if others use it. Their next call starts another."""
        self._forget_parent()
        if self._worker:
            self._worker.kill(_CLOSED)


def _not_imported(seconds: float) -> Outcome:
    return Outcome("hung", problem=f"did not load in {seconds:g} s")
