"""A user's `check(task, reply)`, TRL reward function or verl `compute_score` as a verifier."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.errors import ReplyFault
from verihub.core.protocols import Verifier
from verihub.core.types import Reply, Task, Verdict
from verihub.verifiers.own.attempt import DOES_NOT_APPLY
from verihub.verifiers.own.function import UserFunction

_REMEMBERED_TASKS = 100_000


class Abstention(Verdict):
    """The verdict for TRL's None. Alone it leaves a reply without a reward, and in a sum it adds nothing."""

    __slots__ = ()


def _verdict(fields: Mapping[str, Any]) -> Verdict:
    return Abstention(**fields) if fields["reason"] == DOES_NOT_APPLY else Verdict(**fields)


class FunctionVerifier(Verifier):
    def __init__(self, name: str, root: Path | None, options: Mapping[str, Any]) -> None:
        self._check = UserFunction(name, root, "reply", options)
        self._floors: dict[int, float] = {}
        self.revision = self._check.revision
        self.takes_group = self._check.convention.is_batched
        self.reads_state = "environments" in self._check.convention.names

    async def score(self, task: Task, reply: str) -> Verdict:
        try:
            return _verdict(await self._check(await self._check.as_it_reads(task), reply))
        except ReplyFault as fault:
            return Verdict.of_failure(fault)

    def score_here(self, task: Task, reply: Reply) -> Verdict | None:
        """Grade on this thread, with no time limit or inquiry into a failure. None means that `score` is needed."""
        outcome = self._check.try_here(task, reply)
        if outcome and outcome.kind == "failed":
            return Verdict.ungradable(f"on this reply '{self._check.name}' {outcome.problem}")
        return _verdict(outcome.value) if outcome and outcome.kind == "returned" else None

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        """A batched function gets the whole group, less the replies that are found to break it."""
        if not self.takes_group or len(replies) < 2:
            return await super().score_group(task, replies)
        if (outcome := await self._check.of_group(task, replies)).kind == "returned":
            return list(map(_verdict, outcome.value))
        verdicts = await super().score_group(task, replies)
        sound = [
            at
            for at, each in enumerate(verdicts)
            if isinstance(each, Abstention) or (each.graded and each.status == "ok")
        ]
        if len(sound) > 1:
            outcome = await self._check.of_group(task, [replies[at] for at in sound])
            failure = Verdict.error(f"on the whole group '{self._check.name}' {outcome.problem}")
            for number, at in enumerate(sound):
                verdicts[at] = _verdict(outcome.value[number]) if outcome.kind == "returned" else failure
        return verdicts

    def task_problem(self, task: Task) -> str | None:
        return self._check.convention.task_problem(task)

    async def ungraded_reward(self, task: Task) -> float:
        key = hash(repr(task))
        lowest = (
            self._floors[key]
            if key in self._floors
            else await self._check.lowest_paid(await self._check.as_it_reads(task))
        )
        if lowest is not None and len(self._floors) < _REMEMBERED_TASKS:
            self._floors[key] = lowest
        return min(0.0, lowest or 0.0)

    async def start(self) -> None:
        await self._check.start()

    def close(self) -> None:
        self._check.close()
