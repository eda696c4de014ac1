"""The `reasoning_gym` verifier."""

import importlib.metadata
import json
from contextlib import suppress
from typing import Literal

from pydantic import Field

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.extract.stated import stated_answer
from verihub.verifiers.puzzles.rules import Flaw
from verihub.verifiers.reasoning_gym import bridge
from verihub.verifiers.reasoning_gym.golds import right_gold
from verihub.verifiers.reasoning_gym.repairs import left_to_the_scorer

_FULL = 1 - 1e-9
_JOB_KEYS = ("dataset", "config", "seed", "packed")


class ReasoningGymSettings(Settings):
    """The settings of the `reasoning_gym` verifier."""

    reward: Literal["all", "partial"] = "all"
    """`all` pays 1 for a right answer and 0 for any other. `partial` gives a wrong answer the partial credit of
    reasoning-gym's scorer."""
    repair: bool = True
    """Whether verihub's rules correct reasoning-gym's scorers, which pay some wrong answers and run some replies as
    code. With `false` each scorer is used as it is, though still in the sandbox."""
    timeout: float = Field(10.0, gt=0, le=3600)
    """The CPU seconds for one call of a scorer."""
    sandbox: SandboxSettings = SandboxSettings()
    """The sandbox in which reasoning-gym runs."""


class ReasoningGymVerifier(Verifier):
    """Grades answers to reasoning-gym's tasks, with its scorers and verihub's corrections to them."""

    Settings = ReasoningGymSettings
    instruction = "Put your final answer between <answer> and </answer>."

    def __init__(self, settings: ReasoningGymSettings) -> None:
        self._settings = settings
        with suppress(importlib.metadata.PackageNotFoundError):
            self.revision = importlib.metadata.version("reasoning-gym")

    def task_problem(self, task: Task) -> str | None:
        if all(key in task.info for key in _JOB_KEYS):
            return None
        return "the verifier reasoning_gym only grades tasks that come from the generator reasoning_gym"

    def solution(self, task: Task) -> str | None:
        is_repaired = self._settings.repair and not self.task_problem(task)
        gold = (right_gold(task) if is_repaired else None) or task.answer
        return None if gold is None else f"<answer>{gold}</answer>"

    def ballot(self, extracted: str) -> str | None:
        return json.dumps(extracted.split())

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        settings = self._settings
        try:
            answer = stated_answer(reply, task.prompt)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        try:
            text = left_to_the_scorer(task, answer) if settings.repair else answer
            if text is None:
                return Verdict.right(answer, "the answer is right")
        except Flaw as flaw:
            score = (await self._scored(task, answer))[0] if settings.reward == "partial" else 0.0
            # Full marks for what our rules refuse are a hole in the scorer, and earn nothing.
            return Verdict(reward=score if score < _FULL else 0.0, correct=False, extracted=answer, reason=str(flaw))
        score, reason = await self._scored(task, text)
        if score >= _FULL:
            return Verdict.right(answer, "the scorer gives full marks")
        credit = score if settings.reward == "partial" else 0.0
        return Verdict(reward=credit, correct=False, extracted=answer, reason=reason)

    async def _scored(self, task: Task, answer: str) -> tuple[float, str]:
        settings = self._settings
        job = {**{key: task.info[key] for key in _JOB_KEYS}, "answer": answer, "guarded": settings.repair}
        try:
            result = await bridge.call(settings.sandbox, job, settings.timeout)
        except bridge.JobFailed as failure:
            return 0.0, str(failure)
        if "raised" in result and not settings.repair:
            raise RuntimeError(f"the scorer raised {result['raised']}")  # The gold will show whose doing that is.
        score = result["score"] if result.get("score", 0.0) > 0 else 0.0
        return score, f"the scorer gives {score:.3g}"
