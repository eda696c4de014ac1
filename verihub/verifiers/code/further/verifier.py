"""The `held_back` verifier."""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

from pydantic import Field

from verihub.core.errors import VerifierError
from verihub.core.hashing import derive_seed, digest
from verihub.core.protocols import Verifier
from verihub.core.types import Task, Verdict
from verihub.sandbox.base import SandboxError
from verihub.verifiers.code.further.oracle import trusted_cases
from verihub.verifiers.code.further.subject import Case, Subject
from verihub.verifiers.code.suites import Calls, Streams
from verihub.verifiers.code.verifier import CodeSettings, CodeVerifier, Exam

_MOST_REMEMBERED = 2048
_MOST_STREAMS = 8  # Each is a sandbox run of its own, for every reply.


class HeldBackSettings(CodeSettings):
    """The settings of the `held_back` verifier: those of `code`, and two of its own."""

    tests: int = Field(20, ge=1, le=1000)
    """The most held-back tests to make for a task. If you leave it unset, a task that reads stdin gets at most 8,
    since each of them takes a sandbox run."""
    seed: int = 0
    """The seed from which the inputs of the held-back tests are drawn."""


class HeldBackVerifier(Verifier):
    """Pays a program that passes the task's own tests and further ones, which no file holds.

    The further tests take their expected results from the task's own solution.
    """

    Settings = HeldBackSettings
    instruction = CodeVerifier.instruction

    def __init__(self, settings: HeldBackSettings) -> None:
        self._settings, self._code = settings, CodeVerifier(settings)
        self._made: dict[str, list[Exam] | str] = {}

    def task_problem(self, task: Task) -> str | None:
        return self._code.task_problem(task)

    def solution(self, task: Task) -> str | None:
        return self._code.solution(task)

    async def start(self) -> None:
        await self._code.start()

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        with suppress(VerifierError):
            await self._exams(task)  # Once, and not for each reply at the same time.
        return await super().score_group(task, replies)

    async def score(self, task: Task, reply: str) -> Verdict:
        verdicts: list[Verdict] = []
        for exam in await self._exams(task):
            verdict = await self._code.grade(exam, reply)
            if verdicts and not verdict.correct:  # Its line or its number is not one of the task's own.
                verdict = replace(verdict, reason=f"among the held-back tests, {verdict.reason}")
            verdicts.append(verdict)
            if not verdict.correct and self._settings.reward == "all":
                return verdict
        worst = min(verdicts, key=lambda verdict: verdict.reward or 0)
        return replace(worst, reward=sum(each.reward or 0 for each in verdicts) / len(verdicts))

    async def _exams(self, task: Task) -> list[Exam]:
        key = digest(task.prompt, task.answer, repr(task.info))
        if (made := self._made.get(key)) is None:
            try:
                made = await self._make(task)
            except SandboxError:
                raise
            except VerifierError as reason:
                made = f"the task has no held-back tests: {reason}"
            if len(self._made) >= _MOST_REMEMBERED:
                self._made.pop(next(iter(self._made)), None)
            made = self._made.setdefault(key, made)
        if isinstance(made, str):
            raise VerifierError(made)
        return made

    async def _make(self, task: Task) -> list[Exam]:
        subject, count = Subject(self._code, task), self._settings.tests
        own = subject.exam
        if isinstance(own.suite, Streams) and "tests" not in self._settings.model_fields_set:
            count = _MOST_STREAMS
        inputs = subject.vary(count + count // 2, Random(derive_seed(self._settings.seed, task.prompt)))
        if not (cases := _varied(await trusted_cases(subject, inputs), count)):
            raise VerifierError("no further input is surely within the problem")
        exams = [own, further := subject.exam_of(cases)]
        if isinstance(own.suite, Calls) and isinstance(further.suite, Calls):  # One run then holds both.
            exams = [replace(own, suite=replace(own.suite, cases=own.suite.cases + further.suite.cases))]
        for exam in exams:
            if not (verdict := await self._code.grade(exam, self.solution(task) or "")).correct:
                raise VerifierError(f"its own solution fails ({verdict.reason})")
        return exams

    def close(self) -> None:
        self._code.close()


def _varied(cases: list[Case], count: int) -> list[Case]:
    """Picks one case of each result in turn, so that a rare result is not left out."""
    by_result = defaultdict(list)
    for case in cases:
        by_result[repr(case.result)].append(case)
    return [case for turn in itertools.zip_longest(*by_result.values()) for case in turn if case][:count]
