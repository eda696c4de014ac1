"""The `equivalence` verifier: a judge says whether a reply's answer is the gold, in whatever words."""

from pydantic import Field

from verihub.core.types import Task, Verdict
from verihub.judges.backend import Question
from verihub.verifiers.extract.reply import reference_problem
from verihub.verifiers.judged.asking import AskingSettings, AskingVerifier, conversation

_ASKED = (
    "The gold answer is correct; do not solve the request yourself. Does the reply commit to one final answer that "
    "means the same as the gold? Wording and notation may differ. The verdict is No if the reply gives no answer, "
    "offers several, takes its answer back, or gives only a part of the gold."
)


class EquivalenceSettings(AskingSettings):
    """The settings of the `equivalence` verifier."""

    threshold: float = Field(0.5, gt=0, lt=1)
    """A reply is right if the judge's probability of a Yes is above this. It matters only for a judge that is read
    by its probabilities, since a structured verdict has a probability of 0 or 1."""


class EquivalenceVerifier(AskingVerifier):
    """Pays 1 if a judge says that the reply's answer means the same as the task's answer."""

    Settings = EquivalenceSettings
    reads_only_answer = True

    def __init__(self, settings: EquivalenceSettings) -> None:
        super().__init__(settings)
        self._threshold = settings.threshold

    def answer_problem(self, answer: str | None) -> str | None:
        return reference_problem(answer)

    def _ungraded(self, task: Task, reason: str) -> Verdict:
        return Verdict.wrong(reason=reason)

    async def _grade(self, task: Task, text: str) -> Verdict:
        if not any(map(str.isalnum, text)) and any(map(str.isalnum, str(task.answer))):
            return Verdict.wrong(reason="the reply has no word or number")  # Judges are known to pay a lone ":".

        def question(reply: str) -> Question:
            material = {"request": conversation(task), "gold": str(task.answer), "reply": reply}
            return self._question(material, _ASKED, ["Yes", "No"])

        ruling = await self._ask(question, text)
        likelihood = ruling["probabilities"]["Yes"]
        reason = ruling["reason"] or f"the judge gives it a probability of {likelihood:.2f} that this is the gold"
        return (Verdict.right if likelihood > self._threshold else Verdict.wrong)(text, reason)
