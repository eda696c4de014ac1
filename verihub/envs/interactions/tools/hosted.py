"""The caller's end of a user's class or tool: where it runs, and within which limits."""

import json
import logging
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, Field

from verihub.core.aio import run_apart
from verihub.core.containment import IMPORT_SECONDS, allowed_seconds
from verihub.core.errors import InputError, ReplyFault, VerifierError
from verihub.core.hashing import digest
from verihub.core.settings import Settings
from verihub.core.types import FunctionCall, Task, ToolSchema
from verihub.core.usercode import belongs_to_caller, load_function
from verihub.envs.interactions.tools import host
from verihub.envs.interactions.tools.worker import Marks, ToolWorker, Workers
from verihub.envs.interactions.turns import MaxTurns
from verihub.verifiers.own.attempt import Call, Outcome

logger = logging.getLogger(__name__)

_SERVE = f"{host.__name__}:serve"
_NO_TASK = Task("")
_BLOCKED = Outcome("hung", problem="blocked its whole process, which was stopped")
_SECONDS_TO_GIVE_UP = 10.0
"""A worker that has not even reported a timeout by then is stuck, and is killed."""


_warns = ContextVar("warns", default=True)


@contextmanager
def unwarned() -> Iterator[None]:
    """Silence the warnings about failed calls, for calls that are meant to fail."""
    token = _warns.set(False)
    try:
        yield
    finally:
        _warns.reset(token)


class ToolLimits(Settings):
    """The limits that every interaction with tools has."""

    timeout: float = Field(30.0, gt=0, le=86_400)
    """The seconds that one call may take. The policy is told if a tool times out, and goes on."""
    max_output: int = Field(8000, ge=20, le=10_000_000)
    """The most characters of a tool's result that the policy sees. The middle of a longer result is left out."""
    max_turns: MaxTurns = 32
    """The most messages that the policy may send. The calls of the last one still run before the episode is scored.

    Among an entry's `tools` the lowest value holds, unless the entry has an interaction.
    """


class ClassSettings(ToolLimits):
    """The settings of an interaction that is your own class. Any other key is passed to its `__init__`.

    `__init__` also gets a limit that you set, if it has a parameter of that name. `timeout` applies to every method,
    and a run may resume with another value for it.
    """

    model_config = ConfigDict(extra="allow")


def timed_out(seconds: float) -> str:
    return f"Error: the tool timed out after {seconds:g} s."


class Hosted:
    def __init__(
        self,
        name: str,
        root: Path | None,
        settings: ToolLimits,
        workers: Workers,
        given: Callable[..., Any] | None = None,
    ) -> None:
        """`given` is one of verihub's own classes, which needs no process of its own."""
        self.name, self.root, self.settings = name, root, settings
        given = given or (load_function(name, root) if belongs_to_caller(name, root) else None)
        if not given and root not in workers:
            workers[root] = ToolWorker(root)
        self._worker = None if given else workers[root]
        limits = {key: getattr(settings, key) for key in settings.model_fields_set & ToolLimits.model_fields.keys()}
        self._target = host.Target(
            uuid.uuid4().hex,
            given or (name, root),
            settings.model_extra or {},
            limits,
            settings.timeout,
            settings.max_output,
        )
        described = run_apart(self.perform("describe"))
        if described.kind != "returned":
            self.close()
            raise InputError(described.problem if described.kind == "outage" else f"'{name}' {described.problem}")
        self.tools: list[ToolSchema]
        self.tools, hooks, files, source, self.is_class = described.value
        self.hooks, self.files = set(hooks), [Path(file) if file else None for file in files]
        self.revision = digest(self.tools, source)
        self._warned: set[str] = set()

    async def perform(
        self, step: host.Step, session: str | None = None, argument: Any = None, task: Task = _NO_TASK
    ) -> Outcome:
        if (worker := self._worker) is None:
            return await host.perform(self._target, step, session, task, argument)
        mark = (marks := worker.marks).take()
        request = {"target": self._target, "step": step, "session": session, "argument": argument, "mark": mark}
        seconds = allowed_seconds(IMPORT_SECONDS) if step == "describe" else self.settings.timeout
        sent = await worker.attempt(_SERVE, Call(task, [], request), seconds + _SECONDS_TO_GIVE_UP)
        if sent.kind == "returned":
            marks.clear(mark)  # A call that timed out may never do so itself.
            return Outcome(**json.loads(sent.value))
        if sent.kind != "outage" and worker.marks is marks:
            worker.marks = Marks()
        if sent.kind != "hung":
            return Outcome("ended", problem=sent.problem)
        if marks.is_alone(mark):
            return _BLOCKED
        return Outcome("ended", problem="was lost, since its process was blocked and had to be stopped")

    async def call(self, session: str | None, function: FunctionCall) -> str:
        outcome = await self.perform("call", session, function)
        if outcome is _BLOCKED:
            raise ReplyFault(f"on this call the tool '{function['name']}' of '{self.name}' {outcome.problem}")
        if outcome.kind in ("outage", "ended"):
            raise VerifierError(f"the tool '{function['name']}' of '{self.name}' {outcome.problem}")
        if outcome.kind != "returned":
            self.warn(function["name"], f"{outcome.problem}. The policy is told only that the call failed.")
        return timed_out(self.settings.timeout) if outcome.kind == "hung" else str(outcome.value)

    def warn(self, method: str, problem: str) -> None:
        """Log a warning, once for each method."""
        if _warns.get() and method not in self._warned:
            self._warned.add(method)
            logger.warning("'%s' of '%s' %s", method, self.name, problem)

    def close(self) -> None:
        host.forget(self._target)
        if self._worker:
            self._worker.stop()


def class_settings(name: str, options: Mapping[str, Any]) -> ClassSettings:
    if "sandbox" in options:
        raise InputError(
            f"'{name}' holds the task and the score, so it takes no `sandbox`. Make the tool that runs the policy's "
            "text a plain function, and list it as `tools: [{name: module:function, sandbox: local}]`."
        )
    return ClassSettings.parse(options, f"'{name}'")
