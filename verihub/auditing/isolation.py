"""Run a user's verifier in another process, where a probe that hangs it, or that it executes, harms nothing."""

import asyncio
import base64
import os
import pickle
import select
import signal
import threading
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import asdict
from typing import Any

import cloudpickle

from verihub.auditing.watching import Material, Step, Watcher
from verihub.core.aio import run_sync
from verihub.core.errors import VerifierError
from verihub.core.messages import trial_reply
from verihub.core.types import Task, Verdict
from verihub.core.usercode import is_reference, load_function, pack_functions, unpack_functions
from verihub.sandbox.workers import InputTooCostly, LoneWorker
from verihub.verifiers.catalog import build_verifier, split_entry
from verihub.verifiers.entries import with_parts
from verihub.verifiers.own.function import UserFunction
from verihub.verifiers.own.verifier import FunctionVerifier

_ENDED = "it ended the verifier's process"


def _packed(value: object) -> str:
    return base64.b64encode(cloudpickle.dumps(value)).decode()


def _ended(replies: Sequence[str]) -> dict[str, Any]:
    return {"verdicts": [asdict(Verdict.error(_ENDED))] * len(replies), "steps": []}


class Isolated:
    """A verifier in a worker process, which takes one call at a time."""

    def __init__(self, entry: Mapping[str, Any]) -> None:
        given = {"entry": _packed(entry), "functions": base64.b64encode(pack_functions(entry)).decode()}
        self._workers = LoneWorker(f"{__name__}:Host", given)

    async def start(self) -> None:
        await self._workers.start()

    async def material(self) -> Material:
        return Material(**await self._workers.call("material", cpu_seconds=60))

    async def score(
        self, task: Task, replies: Sequence[str], seconds: float, *, risky: bool = False, watched: bool = False
    ) -> tuple[list[Verdict], tuple[Step, ...]]:
        """The verdicts, and the steps through the user's code if `watched`. Raises `TimeoutError` after `seconds`."""
        await self.start()
        try:
            async with asyncio.timeout(seconds + risky):
                arguments = _packed(task), list(replies), risky and seconds, watched
                found = await self._workers.call("score", *arguments, cpu_seconds=100 * seconds)
        except (InputTooCostly, VerifierError):
            found = _ended(replies)
        if found is None:
            raise TimeoutError
        return [Verdict(**each) for each in found["verdicts"]], tuple(map(tuple, found["steps"]))

    def close(self) -> None:
        self._workers.close()


class Host:
    def __init__(self, entry: str, functions: str) -> None:
        unpack_functions(base64.b64decode(functions))
        UserFunction.runs_here = True
        self._threads = set(threading.enumerate())
        self._entry, self._watcher = pickle.loads(base64.b64decode(entry)), Watcher()
        self._verifier = build_verifier(self._entry)
        asyncio.run(self._verifier.start())

    def material(self) -> dict[str, Any]:
        for name, options, root in map(split_entry, with_parts(self._entry)):
            if is_reference(name) and not options.get("sandbox"):
                self._watcher.read(load_function(name, root))
        return asdict(self._watcher.material)

    def score(self, task: str, replies: list[str], in_a_copy_for: float, watched: bool) -> dict[str, Any] | None:
        # A copy would lack the function's own threads, and would read the answers of a process that they talk to.
        started = set(threading.enumerate()) - self._threads
        if not in_a_copy_for or any(not each.name.startswith(("verihub", "asyncio")) for each in started):
            return self._score(task, replies, watched)
        ours, theirs = os.pipe()
        if not (child := os.fork()):
            try:
                os.setsid()
                signal.alarm(int(in_a_copy_for) + 2)  # In case its parent is killed first.
                os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
                os.write(theirs, pickle.dumps(self._score(task, replies, watched)))
            finally:
                os._exit(0)
        os.close(theirs)
        try:
            if not select.select([ours], [], [], in_a_copy_for)[0]:
                return None
            result = os.read(ours, 1 << 16)
            return pickle.loads(result) if result else _ended(replies)
        finally:
            os.close(ours)
            with suppress(ProcessLookupError):
                os.killpg(child, signal.SIGKILL)
            os.waitpid(child, 0)

    def _score(self, task: str, replies: list[str], watched: bool) -> dict[str, Any]:
        own = pickle.loads(base64.b64decode(task))
        made = [trial_reply(own, reply) for reply in replies]
        with self._watcher.watching() if watched else nullcontext(dict[Step, None]()) as steps:
            quick = None
            if isinstance(self._verifier, FunctionVerifier) and len(made) == 1:
                quick = self._verifier.score_here(own, made[0])
            # Only a probe needs to know who is to blame for a failure. `run_sync` calls on this, the watched thread.
            verdicts = [quick] if quick and (watched or quick.graded) else run_sync(self._verifier.verdicts(own, made))
        fields = [{**asdict(each), "reason": str(each.reason)[:500], "extracted": None} for each in verdicts]
        return {"verdicts": fields, "steps": list(steps)}
