"""A user's function of a task and of one reply or several, with a time limit."""

import asyncio
import logging
import os
import time
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import cached_property, partial
from inspect import Signature
from pathlib import Path
from typing import Any, TypeVar

from pydantic import Field

from verihub.core.aio import in_background
from verihub.core.errors import InputError, ReplyFault, VerifierError
from verihub.core.hashing import digest
from verihub.core.messages import as_reply, trial_reply
from verihub.core.settings import Settings
from verihub.core.types import Reply, Task
from verihub.core.usercode import belongs_to_caller, file_hash, load_function, pack_functions, source_hash
from verihub.sandbox.catalog import SandboxSettings
from verihub.sandbox.pool import available_cores
from verihub.verifiers.own.attempt import Call, CodeLocation, Outcome, attempt
from verihub.verifiers.own.blame import Controls, is_paid
from verihub.verifiers.own.conventions import Convention
from verihub.verifiers.own.description import Description
from verihub.verifiers.own.floor import lowest_paid
from verihub.verifiers.own.places import Here, InWorker, Place
from verihub.verifiers.own.sandboxed import InSandbox
from verihub.verifiers.own.worked_golds import needs_worked_gold, with_worked_gold
from verihub.verifiers.own.wrappers import is_opaque

logger = logging.getLogger(__name__)

Argument = str | list[str]
T = TypeVar("T")

_OF_A_WRAPPER = (
    ". It takes (*args, **kwargs), so it was called as check(task, reply). "
    "If it wraps a function of TRL's or verl's, decorate it with functools.wraps"
)
_DEFAULT_SECONDS = 30.0
_ASYNC_CALLS = 256
_REPEATS = 4
"""A service that fails half of all calls at random gets a reply blamed in under one failure of five hundred."""


class OwnSettings(Settings):
    """The settings of a checker of your own. They stand beside its name, and any other key is passed to it."""

    timeout: float = Field(_DEFAULT_SECONDS, gt=0, le=86_400)
    """The seconds that the function may take for each reply. A function with its own parameter named `timeout` is
    passed this value, and may take 30 seconds longer. A run may resume with another value."""
    sandbox: SandboxSettings | None = None
    """A sandbox in which each call runs as a fresh process: `local`, `docker` or `e2b`. A function that executes
    replies is refused without one."""


def located(name: str, root: Path | None) -> tuple[Description, Place]:
    if UserFunction.runs_here or belongs_to_caller(name, root):
        function = load_function(name, root)
        return Description.of(name, function, None), Here(function, InWorker(root, partial(pack_functions, name)))
    worker = InWorker.shared(root)
    return worker.describe(name), worker


def our_keys(description: Description, options: Mapping[str, Any]) -> list[str]:
    """The keys that verihub reads itself. A function's `**options` takes `timeout`, but never `sandbox`."""
    theirs = {"timeout": description.takes("timeout"), "sandbox": "sandbox" in description.signature.parameters}
    if Convention.of(description.signature, options).is_foreign:  # Its `**kwargs` is there to ignore things.
        theirs["timeout"] = "timeout" in description.signature.parameters
    return [key for key in OwnSettings.model_fields if key in options and not theirs[key]]


def _is_for_a_rubric(signature: Signature) -> bool:
    """Such a function would take the task for its `completion` and the reply for its `answer`, and might not fail."""
    names = list(signature.parameters)
    return names[:1] == ["completion"] or ({"completion", "answer"} <= set(names[:3]) and "task" not in names)


class _Traffic:
    """The calls of one function in one process."""

    def __init__(self, width: int) -> None:
        self.pid, self.slots = os.getpid(), asyncio.Semaphore(width)
        self.first_searches = asyncio.Lock()
        self.first_tries: set[asyncio.Task[Outcome]] = set()


class UserFunction:
    runs_here = False
    """Set in a process that exists only to run users' functions."""

    def __init__(self, name: str, root: Path | None, argument: str, options: Mapping[str, Any]) -> None:
        self.name, self.root, self.takes_replies = name, root, argument == "replies"
        self.description, self.place = located(name, root)
        self.our_keys = our_keys(self.description, options)
        settings = OwnSettings.parse({key: options[key] for key in self.our_keys}, f"'{name}'")
        self.options = {key: value for key, value in options.items() if key not in self.our_keys}
        self.convention = self._convention(argument)
        self._on_main_thread = self.convention.is_foreign and not self.description.is_async
        its_own = self.options.get("timeout")
        self.seconds = settings.timeout + (its_own if isinstance(its_own, int | float) and 0 < its_own < 1e6 else 0)
        is_here = isinstance(self.place, Here)
        self.revision = source_hash(load_function(name, root)) if is_here else file_hash(self.description.file)
        if self.convention.is_foreign and not is_here and self.description.module_file != self.description.file:
            # A factory's or a partial's settings are in the module that names it.
            self.revision = digest(self.revision, file_hash(self.description.module_file))
        self.width = _ASYNC_CALLS if self.description.is_async else min(32, available_cores() + 4)
        self.sandbox = settings.sandbox
        if settings.sandbox:
            self.place = InSandbox(name, self.description.module_file, root, self.options, settings.sandbox)
        elif isinstance(self.place, InWorker):
            self.place.users.add(self)
        self._traffic = _Traffic(self.width)
        self._unpaid: tuple[Task, Argument] | None = None
        self._down: tuple[float, Outcome] | None = None
        self._has_warned = False
        self.reads_worked: bool | None = False if self.convention.is_batched else None

    def _convention(self, argument: str) -> Convention:
        signature = self.description.signature
        convention = Convention.of(signature, self.options) if argument == "reply" else Convention()
        if convention.kind == "trl" and "conversational" not in signature.parameters:
            if not isinstance(form := self.options.pop("conversational", None), bool | None):
                raise InputError(f"'{self.name}': `conversational` must be true or false, not {form!r:.40}")
            convention = replace(convention, conversational=form)
        if argument == "reply" and convention.kind == "positional" and _is_for_a_rubric(signature):
            raise InputError(
                f"'{self.name}' takes `completion`, as a reward function of the `verifiers` library does. "
                "Make it take (task, messages), and read the answer from task.answer. See docs/from-verifiers.md."
            )
        leading = ["task", argument] if convention.kind == "positional" else []
        keywords = [*filter(None, convention.names), *self.options]
        try:
            signature.bind(*leading, **dict.fromkeys(keywords))
        except TypeError as error:
            arguments = ", ".join([*leading, *(f"{key}=..." for key in keywords)])
            raise InputError(f"'{self.name}' cannot be called with ({arguments}): {error}") from None
        return convention

    @cached_property
    def controls(self) -> Controls:
        return Controls(self._literals)

    @cached_property
    def _literals(self) -> Sequence[str]:
        return self.description.literals(self.name)

    async def start(self) -> None:
        if isinstance(self.place, InSandbox):
            outcome = await self.place.attempt(self.name, None, self.seconds)
            if outcome.kind != "returned":
                raise VerifierError(f"'{self.name}' {outcome.problem}")

    def close(self) -> None:
        if isinstance(self.place, InWorker):
            self.place.users.discard(self)
        self.place.close()

    def _forget_parent(self) -> None:
        if self._traffic.pid != os.getpid():
            self._traffic = _Traffic(self.width)

    async def __call__(self, task: Task, argument: Argument) -> Any:
        """Call the function. A failure raises `ReplyFault` if the last reply caused it, or else `VerifierError`."""
        self._forget_parent()
        # Two trips, so that the rest of a group is under way before any failure is looked into.
        outcome = await self._in_background(self._first_try(task, argument))
        if outcome.kind not in ("returned", "outage"):
            outcome = await self._in_background(self._inquire(task, argument, outcome))
        if outcome.kind != "returned":
            is_guess = outcome.kind == "failed" and isinstance(argument, str) and is_opaque(self.description.signature)
            raise VerifierError(f"'{self.name}' {outcome.problem}{_OF_A_WRAPPER * is_guess}")
        return outcome.value

    async def of_group(self, task: Task, replies: Sequence[str]) -> Outcome:
        """One call of a batched function, with no inquiry into a failure."""
        self._forget_parent()
        group = tuple(as_reply(task, reply) for reply in replies)

        async def try_group() -> Outcome:
            async with self._traffic.slots, self.place.turn(alone=False):
                outcome = await self.try_once(task, group)
            for reply, value in zip(group, outcome.value, strict=True) if outcome.kind == "returned" else ():
                self.controls.note(task, reply, Outcome("returned", value))
            return outcome

        return await self._in_background(try_group())

    async def try_once(
        self, task: Task, argument: Argument | tuple[Reply, ...], watch: CodeLocation | None = None
    ) -> Outcome:
        if isinstance(argument, str):
            argument = str(argument) if self.convention.kind == "positional" else as_reply(task, argument)
        call = Call(task, argument, self.options, watch, self.convention, self._on_main_thread)
        seconds = self.seconds * (len(argument) if isinstance(argument, tuple) else 1)
        outcome = await self.place.attempt(self.name, call, seconds)
        if outcome.kind == "wants_messages":
            self.convention = replace(self.convention, conversational=True)
            return await self.try_once(task, argument, watch)
        return outcome

    def try_here(self, task: Task, reply: Reply) -> Outcome | None:
        """One call on this thread, with no time limit. None where the function is elsewhere, or is async."""
        if not isinstance(self.place, Here) or self.description.is_async:
            return None
        if self.reads_worked is not False and (worked := with_worked_gold(task)):
            if self.reads_worked is None:
                return None
            task = worked
        call = Call(
            task, str(reply) if self.convention.kind == "positional" else reply, self.options, None, self.convention
        )
        return attempt(load_function(self.name, self.root), call, asyncio.run)

    def made_up(self, task: Task, text: str, instead_of: str = "") -> str:
        """A reply to try the function with."""
        is_ready = isinstance(text, Reply) or self.convention.kind == "positional"
        return text if is_ready else trial_reply(task, text, instead_of)

    async def _in_background(self, coroutine: Coroutine[Any, Any, T]) -> T:
        return await in_background(coroutine, lend_thread=self._on_main_thread)

    async def lowest_paid(self, task: Task) -> float | None:
        """The least that this checker gives to clearly wrong answers."""
        self._forget_parent()

        async def try_reply(reply: str) -> Outcome:
            for _ in range(_REPEATS):
                if (
                    outcome := await self._retry(task, self.made_up(task, reply), alone=False, noted=False)
                ).kind != "outage":
                    break
            return outcome

        return await self._in_background(lowest_paid(task, self._literals, try_reply))

    async def as_it_reads(self, task: Task) -> Task:
        """Return the task, with the worked solution as its answer if a trial shows that the function needs that."""
        if self.reads_worked is False or (worked := with_worked_gold(task)) is None:
            return task
        self._forget_parent()

        async def try_reply(task: Task, reply: str) -> Outcome:
            return await self._retry(task, self.made_up(task, reply), alone=False, noted=False)

        async def find_out() -> None:
            async with self._traffic.first_searches:
                if self.reads_worked is None:
                    self.reads_worked = await needs_worked_gold(task, worked, self._literals, try_reply)
                    if self.reads_worked:
                        logger.info("'%s' looks for the answer in a worked solution, so it is given those.", self.name)

        if self.reads_worked is None:
            await self._in_background(find_out())
        return worked if self.reads_worked else task

    async def _first_try(self, task: Task, argument: Argument) -> Outcome:
        first = asyncio.create_task(self._attempt(task, argument))
        self._traffic.first_tries.add(first)
        first.add_done_callback(self._traffic.first_tries.discard)
        return await first

    async def _inquire(self, task: Task, argument: Argument, failure: Outcome) -> Outcome:
        if failure.kind != "failed":
            async with self.place.turn(alone=True):  # The call that took the process down may have been another.
                return await self._experiment(task, argument, failure, alone=True)
        if others := set(self._traffic.first_tries):  # A reply of the same group may be the best control.
            await asyncio.wait(others)
        async with self._traffic.first_searches:  # One by one, so that the rest are spared what these find out.
            if self.controls.is_untried:
                return await self._experiment(task, argument, failure, alone=False)
        return await self._experiment(task, argument, failure, alone=False)

    async def _attempt(
        self,
        task: Task,
        argument: Argument,
        watch: CodeLocation | None = None,
        *,
        alone: bool = False,
        noted: bool = True,
    ) -> Outcome:
        async with AsyncExitStack() as waits:
            if not alone:
                await waits.enter_async_context(self._traffic.slots)
                await waits.enter_async_context(self.place.turn(alone=False))
            if self._down and time.monotonic() < self._down[0]:
                return self._down[1]
            outcome = await self.try_once(task, argument, watch)
        if noted and outcome.kind == "returned":
            self.controls.note(task, argument if isinstance(argument, str) else argument[-1], outcome)
            self._unpaid = self._unpaid if is_paid(outcome) else (task, argument)
        return outcome

    async def _retry(
        self, task: Task, argument: Argument, watch: CodeLocation | None = None, *, alone: bool, noted: bool = True
    ) -> Outcome:
        """Attempt a call, and repeat it alone if another call may have taken its process down."""
        outcome = await self._attempt(task, argument, watch, alone=alone, noted=noted)
        if alone or outcome.kind not in ("hung", "ended") or not isinstance(self.place, InWorker):
            return outcome
        async with self.place.turn(alone=True):
            return await self._attempt(task, argument, watch, alone=True, noted=noted)

    async def _experiment(
        self, task: Task, argument: Argument, failure: Outcome, *, alone: bool, may_restart: bool = True
    ) -> Outcome:
        """Raise `ReplyFault` if the reply is to blame for the failure. Otherwise return a later try's outcome."""

        async def try_control(task: Task, argument: Argument, watch: CodeLocation | None = None) -> Outcome:
            outcome = await self._retry(task, argument, watch, alone=alone, noted=False)
            if outcome.kind == "hung" and alone:
                # Fail fast for a while, or each waiting reply would take as long to find the same hang.
                self._down = time.monotonic() + self.seconds, Outcome("outage", problem=outcome.problem)
            is_error = isinstance(outcome.value, dict) and outcome.value["reward"] is None
            return Outcome("outage") if is_error else outcome

        async def try_reply(reply: str, watch: CodeLocation | None = None) -> Outcome:
            other = self.made_up(task, reply, argument) if isinstance(argument, str) else [*argument[:-1], reply]
            return await try_control(task, other, watch)

        reply = argument if isinstance(argument, str) else argument[-1]
        if failure.kind != "hung":
            failure = await self._retry(task, argument, alone=alone)
            if failure.kind in ("returned", "outage"):
                return failure
        # A function may pay the gold without asking the service that it needs for every other reply.
        works = self._unpaid is None or (await try_control(*self._unpaid)).kind == "returned"
        control = await self.controls.find(task, reply, failure, try_reply, self.seconds) if works else None
        for _ in range(1 if failure.kind in ("hung", "ended") else _REPEATS):
            again = await self._retry(task, argument, alone=alone)
            if may_restart and again.kind not in ("returned", "outage", failure.kind):
                return await self._experiment(task, argument, again, alone=alone, may_restart=False)
            if again.kind != failure.kind or control is None or (await try_reply(control)).kind != "returned":
                return again
        if not self._has_warned:
            self._has_warned = True
            logger.warning("'%s' %s on a reply, and grades others. Such replies are wrong.", self.name, failure.problem)
        raise ReplyFault(f"on this reply '{self.name}' {failure.problem}")
