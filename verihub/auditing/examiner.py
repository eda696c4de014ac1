"""A verifier as the audit calls it: with a time limit, timed, and in another process if it is a user's own."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from verihub.auditing.isolation import Isolated
from verihub.auditing.probes.programs import is_program
from verihub.auditing.watching import Material, Step, Watcher
from verihub.core.protocols import Verifier
from verihub.core.types import Task, Verdict
from verihub.core.usercode import is_reference
from verihub.sandbox.pool import available_cores
from verihub.verifiers.catalog import build_verifier, split_entry
from verihub.verifiers.entries import rewritten, with_models, with_parts
from verihub.verifiers.own.function import located

_MODEL_CALLS_AT_ONCE = 64
_WITH_TIMEOUT = ("math", "code", "sql", "reasoning_gym")
_NOT_MATERIAL = ("name", "root", "parts", "judge", "model", "sandbox", "base_url", "api_key_env")


def _is_sandboxed(setting: Any) -> bool:
    return (setting.get("name", "local") if isinstance(setting, Mapping) else setting) not in (None, "unisolated")


def with_short_limits(entry: Mapping[str, Any]) -> dict[str, Any]:
    """The entry with short time limits, since only the verdict on an endless reply matters and not the wait."""
    return rewritten(entry, lambda each: {**each, "timeout": 0.5} if each.get("name") in _WITH_TIMEOUT else each)


class Examined(NamedTuple):
    verdict: Verdict
    seconds: float
    timed_out: bool = False
    steps: tuple[Step, ...] = ()
    """The steps that the call took through the user's own code, if it was watched."""


class Examiner:
    def __init__(self, entry: Mapping[str, Any], patience: float) -> None:
        """`patience` is the seconds that one reply may take, unless a model grades it."""
        self.entry = with_models(entry, lambda model: {**model, "cache": False})  # Or no verdict could ever vary.
        self.verifier: Verifier = build_verifier(self.entry)
        own = [split_entry(each) for each in with_parts(entry) if is_reference(each.get("name"))]
        self.is_own = bool(own)
        self.is_composed = len(list(with_parts(entry))) > 1
        self.is_sandboxed = all(_is_sandboxed(options.get("sandbox")) for _, options, _ in own)
        self._literals = [text for name, _, root in own for text in located(name, root)[0].literals(name)]
        self._isolated = Isolated(self.entry) if self.is_own else None
        self.patience = 3600.0 if self.verifier.loads_model else patience
        self.width = 1 if self.is_own else _MODEL_CALLS_AT_ONCE if self.verifier.loads_model else available_cores()
        self._graded: dict[tuple[int, str], tuple[Task, Verdict]] = {}
        self._slots = asyncio.Semaphore(self.width)

    async def start(self) -> None:
        async with self._slots:
            await (self._isolated or self.verifier).start()

    async def material(self) -> Material:
        """The verifier's constants and patterns, which grow as replies reach more of a user's code.

        For a built-in verifier, only the settings are read.
        """
        async with self._slots:
            found = await self._isolated.material() if self._isolated else Material()
        (watcher := Watcher()).material = found
        watcher.read([[v for k, v in each.items() if k not in _NOT_MATERIAL] for each in with_parts(self.entry)])
        watcher.read([] if found.texts else self._literals)  # A function in a sandbox is not at hand.
        return found

    async def grade(self, task: Task, reply: str) -> Verdict:
        """A reply's verdict, which is cached, since claims ask for the same few replies again and again."""
        if (id(task), reply) not in self._graded:
            result = await self.score(task, reply, risky=is_program(task, task.answer), watched=True)
            self._graded[id(task), reply] = task, result.verdict
        return self._graded[id(task), reply][1]

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Examined]:
        assert self._isolated
        async with self._slots:
            started = time.perf_counter()
            try:
                verdicts, _ = await self._isolated.score(task, replies, self.patience * len(replies))
            except TimeoutError:
                verdicts = [Verdict.error("no verdict in time")] * len(replies)
        return [Examined(verdict, time.perf_counter() - started) for verdict in verdicts]

    async def score(
        self, task: Task, reply: str, *, risky: bool = False, slow: bool = False, watched: bool = False
    ) -> Examined:
        """Score one reply. `slow` allows more time for a first call, which may have to load things."""
        patience = self.patience + 60 * slow
        async with self._slots:
            started, steps = time.perf_counter(), tuple[Step, ...]()
            try:
                if self._isolated:
                    [verdict], steps = await self._isolated.score(task, [reply], patience, risky=risky, watched=watched)
                else:
                    [verdict] = await asyncio.wait_for(self.verifier.verdicts(task, [reply]), patience)
            except TimeoutError:
                return Examined(Verdict.error(f"no verdict after {patience:g} s"), patience, timed_out=True)
            return Examined(verdict, time.perf_counter() - started, steps=steps)

    def close(self) -> None:
        self.verifier.close()
        if self._isolated:
            self._isolated.close()
