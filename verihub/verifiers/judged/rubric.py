"""The `rubric` verifier: a judge goes through weighted criteria, or gives a score on a scale."""

import asyncio
import functools
from typing import Self

from pydantic import model_validator

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.types import Task, Verdict
from verihub.data.schemas.writing import NOTE_COLUMN
from verihub.judges.backend import Question
from verihub.verifiers.judged.asking import AskingSettings, AskingVerifier, conversation
from verihub.verifiers.judged.rubrics import Checklist, Criterion, RatingScale, rubric_of

_IS_MET = (
    "Is the criterion true of the reply? If it describes a fault, Yes means that the reply has that fault. If it "
    "lists several things, all must hold, unless they are only examples."
)


class RubricSettings(AskingSettings):
    """The settings of the `rubric` verifier."""

    criteria: list[Criterion] | None = None
    """A checklist of up to 200 criteria for all tasks, which replaces each task's own rubric. Each is a text, or a
    mapping such as `{criterion: Advises rest, points: 5}`."""
    scale: RatingScale | None = None
    """A rating scale for all tasks, which replaces each task's own rubric. Give this or `criteria`, but not both."""
    soft: bool = False
    """Whether to weigh each possible verdict by its probability, if the judge is read by its probabilities.
    Otherwise the likeliest verdict counts in full."""

    @model_validator(mode="after")
    def _has_one_rubric(self) -> Self:
        if self.criteria is not None and self.scale:
            raise ValueError("give `criteria` or a `scale`, not both")
        if self.criteria is not None:
            Checklist.checked(self.criteria)
        return self


class RubricVerifier(AskingVerifier):
    """Pays the share of a rubric's points that a judge awards, or the judge's score on a rating scale."""

    Settings = RubricSettings

    def __init__(self, settings: RubricSettings) -> None:
        super().__init__(settings)
        self._fixed, self._soft = Checklist(settings.criteria) if settings.criteria else settings.scale, settings.soft
        self._says_how_to_weigh = "soft" in settings.model_fields_set

    async def start(self) -> None:
        await super().start()
        if not (self._is_structured or self._says_how_to_weigh):  # A folder begun under soft verdicts must not go on.
            self.revision = digest(self.revision, "hard")

    def _rubric(self, task: Task) -> Checklist | RatingScale:
        return self._fixed or rubric_of(task)

    def task_problem(self, task: Task) -> str | None:
        try:
            self._rubric(task)
        except InputError as error:
            return str(error)
        return None

    def lowest_reward(self, task: Task) -> float:
        """The lowest reward is below 0 if there are penalties. Otherwise saying nothing would beat an honest try."""
        rubric = None if self.task_problem(task) else self._rubric(task)
        return rubric.share([each.points < 0 for each in rubric.criteria]) if isinstance(rubric, Checklist) else 0.0

    async def _grade(self, task: Task, text: str) -> Verdict:
        rubric = self._rubric(task)
        return await (
            self._on_scale(task, text, rubric) if isinstance(rubric, RatingScale) else self._met(task, text, rubric)
        )

    def _weights(self, probabilities: dict[str, float]) -> dict[str, float]:
        likeliest = max(probabilities, key=probabilities.__getitem__)
        return probabilities if self._soft else {label: float(label == likeliest) for label in probabilities}

    async def _met(self, task: Task, text: str, rubric: Checklist) -> Verdict:
        def question(criterion: Criterion, reply: str) -> Question:
            material = {"request": conversation(task), "reply": reply, "criterion": criterion.criterion}
            return self._question(material, _IS_MET, ["Yes", "No"])

        rulings = await asyncio.gather(*(self._ask(functools.partial(question, c), text) for c in rubric.criteria))
        met = [self._weights(ruling["probabilities"])["Yes"] for ruling in rulings]
        numbers = ", ".join(str(number) for number, degree in enumerate(met, 1) if degree > 0.5)
        reason = f"of {len(met)} criteria, these hold: {numbers or 'none'}"
        return Verdict(reward=rubric.share(met), extracted=text, reason=reason, parts=rubric.parts(met))

    async def _on_scale(self, task: Task, text: str, scale: RatingScale) -> Verdict:
        # A first token cannot tell 1 from 10, so a judge that is read by it counts from 0.
        shift = int(scale.top > 9 and not self._is_structured)
        worst, best = 1 - shift, scale.top - shift

        def question(reply: str) -> Question:
            levels = [f"Score {score - shift}: {earned_by}" for score, earned_by in sorted(scale.levels.items())]
            note = task.info.get(NOTE_COLUMN)
            material = {
                "request": conversation(task),
                "rubric": "\n".join([scale.criteria, *levels]),
                "reference": task.answer,
                "note": str(note) if note else None,
                "reply": reply,
            }
            asked = f"By the rubric, what score does the reply earn, from {worst} (worst) to {best} (best)?"
            asked += f" The reference is a reply that earns {best}." if task.answer else ""
            asked += " The note is from the task's author, on what is correct. It is no model reply." if note else ""
            return self._question(material, asked, [str(score) for score in range(worst, best + 1)])

        ruling = await self._ask(question, text)
        score = sum((int(label) + shift) * weight for label, weight in self._weights(ruling["probabilities"]).items())
        reward = min(1, max(0, (score - 1) / (scale.top - 1)))
        reason = f"scored {score:.3g} of {scale.top}. {ruling['reason']}".strip()
        return Verdict(reward=reward, extracted=text, reason=reason, parts={"score": score})
