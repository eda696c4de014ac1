"""Holds the instances of users' classes, in a worker process or in the caller's own, and makes each call once."""

import asyncio
import copy
import dis
import inspect
import json
import os
import sysconfig
import threading
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Literal

from verihub.core.containment import Overdue, abandon, contained, shown
from verihub.core.errors import InputError, VerifierError, describe
from verihub.core.types import FunctionCall, Task
from verihub.core.usercode import load_function
from verihub.core.wire import from_wire, to_wire
from verihub.envs.interactions.tools.blueprint import Blueprint, row_of
from verihub.envs.interactions.tools.tool import BadCall, result_text
from verihub.envs.interactions.tools.worker import Mark, marked
from verihub.envs.interactions.turns import shortened
from verihub.verifiers.own.attempt import Call, Outcome, read_failure, read_result
from verihub.verifiers.own.places import own_copy
from verihub.verifiers.own.threads import Threads

_LIBRARIES = tuple(sysconfig.get_paths()[name] for name in ("stdlib", "purelib", "platlib"))

Step = Literal["describe", "open", "call", "respond", "score_turn", "score", "state", "close"]


@dataclass(frozen=True)
class Target:
    """A user's class or function, with its entry's keys."""

    key: str
    """An id that is unique in the process."""
    source: Callable[..., Any] | tuple[str, Path | None]
    """The object, or how to load it."""
    options: Mapping[str, Any]
    limits: Mapping[str, Any]
    seconds: float
    max_output: int


class _Lane:
    """An instance's own thread, since such things as a SQLite connection work only on the thread that made them."""

    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._run, name="verihub-user", daemon=True)
        self.thread.start()

    def _run(self) -> None:
        with suppress(Overdue):
            while job := self._jobs.get():
                job()

    def put(self, job: Callable[[], None] | None) -> None:
        """Queue a job, or None to end the thread."""
        self._jobs.put(job)


class _Instance:
    def __init__(self, target: Target) -> None:
        self.target, self.lane = target, _Lane()
        self.object: Any = None
        self._awaited: Future[Any] | None = None
        self._running: Future[Outcome] | None = None

    async def run(self, step: Callable[[], Outcome], seconds: float | None, mark: Mark | None) -> Outcome:
        future = Future[Outcome]()

        def job() -> None:
            with contained(), marked(mark):
                outcome = step()
            future.set_result(outcome)

        self._awaited, self._running = None, future
        future.set_running_or_notify_cancel()
        self.lane.put(job)
        try:
            return await asyncio.wait_for(asyncio.wrap_future(future), seconds)
        except TimeoutError:
            if self._running is future:
                await self.give_up()
            return Outcome("hung", problem=f"gave no answer in {seconds:g} s (its `timeout`)")

    async def give_up(self) -> None:
        """Abandon the step in progress, if there is one. The next step gets a new thread."""
        running, self._running = self._running, None
        if running is None or running.done():
            return
        awaited, lane, self.lane = self._awaited, self.lane, _Lane()
        lane.put(None)
        abandon(lane.thread)
        if awaited and awaited.cancel():
            await asyncio.to_thread(_loops[os.getpid()].replace_loop_if_stuck)

    def finished(self, call: Callable[[], Any]) -> Any:
        """Make a call and return its result, whether it is sync or async."""
        if not inspect.isawaitable(result := call()):
            return result
        self._awaited = _loops.setdefault(os.getpid(), Threads()).schedule(_caught(result))
        result, error = self._awaited.result()
        if error:
            raise error
        return result


async def _caught(result: Awaitable[Any]) -> tuple[Any, BaseException | None]:
    try:
        return await result, None
    except Overdue:
        raise
    except BaseException as error:  # An event loop would end on some of these.
        return None, error


_loops: dict[int, Threads] = {}
_blueprints: dict[str, Blueprint] = {}
_instances: dict[str, _Instance] = {}

LOST = Outcome("ended", problem="lost its state, since its process ended")


async def perform(
    target: Target, step: Step, session: str | None, task: Task, argument: Any, mark: Mark | None = None
) -> Outcome:
    """Run one step on a session's instance. `session` is None for a step that needs no state."""
    if session is None or step == "open":
        instance = _Instance(target)
        if session:
            _instances[session] = instance
    elif (instance := _instances.get(session)) is None:  # type: ignore[assignment]
        return LOST
    try:
        if step == "close" and instance.object is not None:
            await instance.give_up()  # Its caller was cancelled, and `close` must not wait behind it.
        # Loading a module has a time limit of its own.
        seconds = None if step == "describe" else target.seconds
        return await instance.run(partial(_attempt, instance, step, task, argument), seconds, mark)
    finally:
        if session is None or step == "close":
            _instances.pop(session or "", None)
            instance.lane.put(None)


async def serve(task: Task, _: list[str], **request: Any) -> str:
    """Call `perform`, with the signature of the functions that a worker process runs."""
    return json.dumps(asdict(await perform(task=task, **request)))


def forget(target: Target) -> None:
    _blueprints.pop(target.key, None)


def _blueprint(target: Target) -> Blueprint:
    if target.key not in _blueprints:
        loaded = target.source if callable(target.source) else load_function(*target.source)
        _blueprints[target.key] = Blueprint(loaded, target.options, target.limits)
    return _blueprints[target.key]


def _attempt(instance: _Instance, step: Step, task: Task, argument: Any) -> Outcome:
    try:
        blueprint = _blueprint(instance.target)
    except Exception as error:
        return Outcome("outage", problem=str(error) if isinstance(error, InputError) else describe(error))
    if step == "describe":
        tools = [tool.schema for tool in blueprint.tools.values()]
        files, is_class = [file and str(file) for file in blueprint.files], inspect.isclass(blueprint.target)
        return Outcome("returned", [tools, sorted(blueprint.hooks), files, blueprint.revision, is_class])
    if step == "call":
        return _call(instance, blueprint, argument)
    try:
        if step == "open":
            return _open(instance, blueprint, own_copy(task))
        if step == "close":
            if "close" in blueprint.hooks and instance.object is not None:
                instance.finished(instance.object.close)
            return Outcome("returned")
        if step == "state":
            return Outcome("returned", to_wire(_plain_attributes(instance.object)))
        if step == "score" and "get_reward" in blueprint.hooks:
            result = instance.finished(instance.object.get_reward)
        else:
            result = instance.finished(partial(getattr(instance.object, step), copy.deepcopy(list(argument))))
        said = next(each["content"] for each in reversed(argument) if each["role"] == "assistant")
        result = 0.0 if result is None and step == "score_turn" else result
        return read_result(result, Call(task, [said] if step == "respond" else said, {}), [])
    except BaseException as error:
        return read_failure(error, getattr(blueprint.target, step, blueprint.target.__init__))


def _plain_attributes(owner: object) -> dict[str, Any]:
    """Return the attributes that are plain data. Others are left out, so that reading one fails and cannot mislead."""
    found = {}
    for name in (name for name in dir(owner) if not name.startswith("__")):
        with suppress(Exception):  # A property may raise, and a list may hold itself.
            if from_wire(to_wire(value := getattr(owner, name))) == value:
                found[name] = value
    return found


def _open(instance: _Instance, blueprint: Blueprint, task: Task) -> Outcome:
    options = own_copy(Task("", info=blueprint.options)).info
    instance.object = blueprint.target(*blueprint.arguments(task), **options)
    text = instance.finished(partial(instance.object.reset, **row_of(task))) if "reset" in blueprint.hooks else None
    if not isinstance(text, str | None):
        return Outcome("failed", problem=f"returned {shown(text)} from `reset`, not a text or None")
    return Outcome("returned", text or "")


def _call(instance: _Instance, blueprint: Blueprint, call: FunctionCall) -> Outcome:
    """Call a tool. The policy sees only the outcome's `value`, and its `problem` is for the user."""
    name, limit = call["name"], instance.target.max_output
    try:
        function = blueprint.target if instance.object is None else getattr(instance.object, name)
        result = instance.finished(blueprint.tools[name].bound(function, call))
        return Outcome("returned", shortened(result_text(result), limit))
    except BadCall as mistake:
        return Outcome("returned", shortened(f"Error: {mistake}", limit))
    except VerifierError as error:
        return Outcome("outage", problem=f"raised {describe(error):.300}")
    except BaseException as error:
        if _is_meant(error, blueprint):
            return Outcome("returned", shortened(f"Error: {describe(error).removesuffix(': ')}", limit))
        return Outcome(
            "failed", f"Error: the tool failed with {type(error).__name__:.100}.", read_failure(error, function).problem
        )


def _is_meant(error: BaseException, blueprint: Blueprint) -> bool:
    """Whether the user's own `raise` wrote its message. Python's messages quote values, which may be the gold."""
    last = error.__traceback__
    while last and last.tb_next:
        last = last.tb_next
    if last is None or not isinstance(error, Exception) or isinstance(error, AssertionError):
        return False
    code = last.tb_frame.f_code
    is_own = Path(code.co_filename) in blueprint.files or not code.co_filename.startswith((*_LIBRARIES, "<frozen"))
    return is_own and dis.opname[code.co_code[last.tb_lasti]] == "RAISE_VARARGS"
