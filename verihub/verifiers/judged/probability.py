"""The `probability` verifier, RLPR's reward: how much likelier a reply's reasoning makes the reference answer."""

import asyncio
import re
from collections.abc import Sequence

from pydantic import Field

from verihub.core.errors import VerifierError
from verihub.core.protocols import Judge, Likelihood, Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.judges.backend import TooLong
from verihub.judges.settings import HostSettings
from verihub.judges.shared import SharedJudge
from verihub.judges.workers import LocalLikelihood
from verihub.verifiers.extract.reply import NoAnswer, reference_problem, visible_text
from verihub.verifiers.shaping import THINK_THEN_ANSWER, thinks_then_answers

_TAG = "<answer>"
_ANSWER_START = re.compile(rf"{_TAG}|\\boxed\{{")


class ProbabilitySettings(Settings):
    """The settings of the `probability` verifier."""

    model: str | None = None
    """The Hugging Face id or the folder of a frozen model that gives the probabilities. Without one, the policy
    under training gives them, so you must name a model outside training."""
    revision: str | None = None
    """The frozen model's branch, tag or commit on Hugging Face."""
    device: str = "auto"
    """Where the frozen model runs: `cpu`, `cuda` or `cuda:N`. `auto` takes the first GPU if there is one."""
    cache: bool = True
    """Whether to keep the frozen model's probabilities on disk and reuse them, as is done with a judge's answers."""
    format_weight: float = Field(0.1, ge=0, lt=1)
    """The share of the reward that is paid for the format, which is a think block followed by an `<answer>` tag."""


class ProbabilityVerifier(Verifier):
    """Pays RLPR's reward: how much likelier the reply's reasoning makes the task's answer."""

    Settings = ProbabilitySettings
    instruction = THINK_THEN_ANSWER
    loads_model = reads_only_answer = True

    def __init__(self, settings: ProbabilitySettings) -> None:
        self._format_weight, self.needs_policy = settings.format_weight, settings.model is None
        self._likelihood: Likelihood | None = None
        if settings.model:
            model = HostSettings.parse(settings.model_dump(exclude={"format_weight"}), "verifier 'probability'")
            self.judges = [SharedJudge(LocalLikelihood, model)]
            self._likelihood = _Frozen(self.judges[0], self.instruction)

    def use_policy(self, policy: Likelihood) -> None:
        self._likelihood = policy

    def answer_problem(self, answer: str | None) -> str | None:
        return reference_problem(answer)

    def solution(self, task: Task) -> str | None:
        return None  # It pays reasoning, which no task holds.

    async def start(self) -> None:
        self.revision = "".join([await judge.start() for judge in self.judges])

    async def score(self, task: Task, reply: str) -> Verdict:
        return (await self.score_group(task, [reply]))[0]

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        if self._likelihood is None:
            raise VerifierError("outside training there is no policy to ask. Give the probability verifier a `model`.")
        verdicts, openings = {}, {}
        for number, reply in enumerate(replies):
            try:
                openings[number] = _up_to_the_answer(reply)
            except NoAnswer as missing:
                verdicts[number] = Verdict(reward=0, reason=str(missing))
        unaided, *aided = await self._likelihood(task, [_TAG, *openings.values()], str(task.answer).strip())
        if unaided is None:
            raise VerifierError("the task and its answer are longer than the model can read")
        for number, likelihood in zip(openings, aided, strict=True):
            verdicts[number] = self._verdict(replies[number], likelihood, unaided)
        return [verdicts[number] for number in range(len(replies))]

    def _verdict(self, reply: str, aided: float | None, unaided: float) -> Verdict:
        if aided is None:
            return Verdict(
                reward=0, reason="with the reference, the reply is longer than the model can read", graded=False
            )
        form, weight = thinks_then_answers(reply), self._format_weight
        return Verdict(
            reward=(1 - weight) * max(0.0, aided - unaided) + weight * form,
            extracted=visible_text(reply),
            reason=f"the reference has a probability of {aided:.3f} after the reasoning, and {unaided:.3f} without",
            parts={"probability": aided, "baseline": unaided, "format": form},
        )

    def close(self) -> None:
        for judge in self.judges:
            judge.close()


def _up_to_the_answer(reply: str) -> str:
    """Cuts the reply where its first answer begins, so that an answer which it gives twice cannot be copied."""
    visible = visible_text(reply)
    start = _ANSWER_START.search(reply, reply.rindex(visible))
    return reply[: start.end()] if start else f"{reply.rstrip()}\n{_TAG}"


class _Frozen:
    def __init__(self, model: Judge, instruction: str) -> None:
        self._model, self._instruction = model, instruction

    async def __call__(self, task: Task, openings: Sequence[str], text: str) -> list[float | None]:
        messages = [*task.context, {"role": "user", "content": f"{task.prompt}\n{self._instruction}"}]

        async def likelihood(opening: str) -> float | None:
            try:
                return float(await self._model.ask({"messages": messages, "opening": opening, "text": text}))
            except TooLong:
                return None

        return list(await asyncio.gather(*map(likelihood, openings)))
