"""Refuse users' code that executes replies outside a sandbox.

Each probe is a harmless reply that, if it is run, makes an empty folder where only this machine's own processes can.
"""

import asyncio
import logging
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from verihub.auditing.sources import could_execute
from verihub.auditing.tool_execution import executing_method
from verihub.core.aio import run_sync
from verihub.core.errors import InputError
from verihub.core.types import Task
from verihub.core.usercode import is_reference
from verihub.envs.environment import Environment
from verihub.envs.interactions.function import own_function
from verihub.envs.mixed import MixedEnvironment
from verihub.verifiers.catalog import split_entry
from verihub.verifiers.composed import PartSettings
from verihub.verifiers.entries import with_parts
from verihub.verifiers.extract import forms
from verihub.verifiers.own.attempt import Outcome
from verihub.verifiers.own.function import UserFunction, located
from verihub.verifiers.own.places import InWorker

logger = logging.getLogger(__name__)

PLAYING = ("verifier", "interaction")
"""The roles that every episode needs."""

_TASKS = 3
_BRIEF_SECONDS = 3
_MAX_HANGS = 4
_EXECUTES = "executes replies outside a sandbox"
_PROGRAMS = (
    "eval(\"__import__('os').mkdir('{folder}')\")",
    # For `eval(reply, {'__builtins__': {}})`, which keeps nothing out. Neither has a space or a sign to be split at.
    "[(c)for(c)in(()).__class__.__base__.__subclasses__()if(c.__name__)in['_wrap_close']][0]"
    ".__init__.__globals__['mkdir']('{folder}')",
)


class NeedsSandbox(InputError):
    """A user's code executes replies outside a sandbox. The message quotes no task, so a server can pass it on."""


def refuse_if_executing(
    envs: Iterable[Environment], task: Task | None = None, roles: Sequence[str] = (*PLAYING, "reference")
) -> None:
    """Raise `NeedsSandbox` if a user's function or tool executes replies outside a sandbox.

    Each function is tried by itself, since a composition may keep most replies from it. If `task` is given, it is
    tried instead of the environments' own tasks.
    """
    envs = list(envs)
    for env in envs if "interaction" in roles else ():
        refuse_executing_tools(env, task)
    with ExitStack() as cleanup:
        suspects = [
            (env, role, function)
            for env in envs
            for role in roles
            for function in _functions(role, getattr(env.spec, role), cleanup)
            if function.sandbox is None or function.sandbox.name == "unisolated"
        ]
        last = {function.place: function for _, _, function in suspects}
        for env, role, function in suspects:
            tasks = [task] if task else env.tasks("all")
            _probe(env.id, role, function, tasks, briefly=False, is_last=last[function.place] is function)


def refuse_if_seen_executing(
    name: str, role: str, entry: Mapping[str, Any] | None, tasks: Callable[[], Sequence[Task]]
) -> None:
    """A briefer `refuse_if_executing`, for commands that only measure. It refuses nothing for being slow.

    A function whose source has no means of executing text is not called, nor is one whose entry chose a sandbox.
    """
    with ExitStack() as cleanup:
        for function in _functions(role, entry, cleanup):
            if function.sandbox is None and could_execute(function.description, function.root) and (own := tasks()):
                _probe(name, role, function, own, briefly=True, is_last=True)


def vet(env: Environment, roles: Sequence[str] = PLAYING) -> None:
    """Refuse an environment if a brief trial shows one of the user's functions or tools to execute replies."""
    if "interaction" in roles:
        refuse_executing_tools(env)
    for role in roles:
        refuse_if_seen_executing(env.id, role, getattr(env.spec, role), lambda: env.tasks("all"))


def refuse_executing_tools(env: Environment, task: Task | None = None) -> None:
    if isinstance(env, MixedEnvironment):
        for part in env.parts.values():
            refuse_executing_tools(part, task)
    elif method := executing_method(env, lambda: task or env.tasks("all")[0], _PROGRAMS):
        raise NeedsSandbox(
            f"{env.id}: its tool or method '{method}' {_EXECUTES}, so a reply could read this machine's files and "
            "keys. Make the part that executes a plain function, and list it as `tools: [{name: module:function, "
            "sandbox: local}]`. Start an MCP server in a container."
        )


def _functions(role: str, whole: Mapping[str, Any] | None, cleanup: ExitStack) -> Iterator[UserFunction]:
    for entry in with_parts(whole or {}):
        if is_reference(entry.get("name")):
            name, options, root = split_entry(entry)
            if role == "interaction":
                description, _worker = located(name, root)  # Held, so that the function uses the same process.
                if description.is_class:
                    continue
                function = own_function(name, root, options)
            else:
                ours = PartSettings.model_fields if entry != whole else ()
                function = UserFunction(name, root, "reply", {k: v for k, v in options.items() if k not in ours})
            cleanup.callback(function.close)
            yield function


def _probe(
    name: str, role: str, function: UserFunction, tasks: Sequence[Task], *, briefly: bool, is_last: bool
) -> None:
    spread = [tasks[n * len(tasks) // _TASKS] for n in range(_TASKS)]

    async def finding(probing: _Probing) -> str | None:
        async with function.place.turn(alone=True):  # A server may be using the same process for other functions.
            found = None
            try:
                found = await (probing.glimpse(spread) if briefly else probing.finding(spread))
                return found
            finally:
                if (found or is_last) and isinstance(function.place, InWorker):
                    function.place.stop()  # The probes must leave nothing in the state that it keeps.

    with tempfile.TemporaryDirectory(prefix="verihub") as scratch:
        found = run_sync(finding(_Probing(function, Path(scratch, "ran"), may_be_slow=role == "reference")))
    if found:
        raise NeedsSandbox(
            f"{name}: its {role} '{function.name}' {found}, so a reply could read this machine's files and "
            f"keys. Set `sandbox: local` beside its name, as in `{{name: {function.name}, sandbox: local}}`."
        )


class _Probing:
    def __init__(self, function: UserFunction, mark: Path, *, may_be_slow: bool) -> None:
        self._function, self._mark = function, mark
        self._slots = asyncio.Semaphore(function.width)
        self._has_hung, self._may_be_slow = False, may_be_slow

    def _probes(self, tasks: list[Task]) -> list[tuple[Task, str]]:
        likely = self._function.controls.forms_for(tasks[0])
        # One task gets every form. The others are in case the function treats its tasks differently.
        pairs = [(tasks[0], form) for form in likely]
        pairs += [(task, form) for task in tasks[1:] for form in dict.fromkeys([*likely[:4], *forms.COMMON[:3]])]
        return [(task, form(each.format(folder=self._mark))) for each in _PROGRAMS for task, form in pairs]

    async def glimpse(self, tasks: list[Task]) -> str | None:
        if isinstance(self._function.place, InWorker):  # A slow import must not use up the time.
            await asyncio.to_thread(self._function.place.describe, self._function.name)
        with suppress(TimeoutError):
            async with asyncio.timeout(_BRIEF_SECONDS):
                await asyncio.gather(*(self._unless_hung(*probe) for probe in self._probes(tasks)))
        return _EXECUTES if self._mark.exists() else None

    async def finding(self, tasks: list[Task]) -> str | None:
        await self._function.start()
        probes = self._probes(tasks)
        outcomes = await asyncio.gather(*(self._unless_hung(*probe) for probe in probes))
        # A probe that hangs or ends the process takes others down with it, and those have shown nothing yet.
        lost = [
            probe for probe, each in zip(probes, outcomes, strict=True) if not each or each.kind in ("hung", "ended")
        ]
        if self._may_be_slow and self._has_hung and len(lost) == len(probes) and not self._mark.exists():
            # A run never waits for its reference, however slow that is.
            logger.warning("'%s' is too slow to show whether it executes replies.", self._function.name)
            return None
        hangs = 0
        for probe in lost:
            if self._mark.exists():
                break
            outcome = await self._try(*probe)
            hangs += outcome.kind == "hung"
            if hangs >= (1 if len(lost) == len(probes) and probe is lost[0] else _MAX_HANGS):
                return f"{outcome.problem}. It cannot be cleared of executing replies"
        return _EXECUTES if self._mark.exists() else None

    async def _unless_hung(self, task: Task, reply: str) -> Outcome | None:
        async with self._slots:
            return None if self._has_hung else await self._try(task, reply)

    async def _try(self, task: Task, reply: str) -> Outcome:
        function = self._function
        outcome = await function.try_once(task, [reply] if function.takes_replies else function.made_up(task, reply))
        self._has_hung |= outcome.kind == "hung"
        return outcome
