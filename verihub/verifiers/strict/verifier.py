"""The `strict` verifier: the reply gives exactly one answer, and that has the gold's value."""

from pydantic import field_validator

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.verifiers.extract.forms import BARE, parse_form
from verihub.verifiers.strict.reading import golds_of, read


class StrictSettings(Settings):
    """The settings of the `strict` verifier."""

    format: str | None = None
    """A template with `{}` where the answer must stand, such as `'FINAL: {}'`. Without one, the answer is read from
    a box, an `<answer>` tag, a `####` or `Answer:` line, a JSON field `answer`, or a plain English sentence."""

    @field_validator("format")
    @classmethod
    def _has_a_place(cls, text: str | None) -> str | None:
        if text is not None and "{}" not in text:
            raise ValueError("it needs {} where the answer goes, as in 'FINAL: {}'")
        return text


class StrictVerifier(Verifier):
    """Pays 1 if the reply gives exactly one answer, and that answer has the value of the task's.

    The task's answer may be a number, an option's letter, a yes or a no, or a text. A worked solution stands for its
    `####` line or its last box. A JSON list of texts gives aliases, unless the prompt holds them all.
    """

    Settings = StrictSettings
    reads_only_answer = True
    only_guards = True

    def __init__(self, settings: StrictSettings) -> None:
        self._form = parse_form(settings.format or "{}")
        if self._form != BARE:
            self.instruction = f"Give your final answer in this form: {self._form('ANSWER')}"

    def answer_problem(self, answer: str | None) -> str | None:
        return None if golds_of(Task("", answer)) else "the gold answer is missing or empty"

    def final_answer(self, task: Task) -> str | None:
        return next(iter(golds_of(task)), None)

    def solution(self, task: Task) -> str | None:
        return (gold := self.final_answer(task)) and self._form(gold)

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        answers, _, right = read(task, reply, None if self._form == BARE else self._form)
        if right:
            return Verdict.right(answers[0], "the answer is the gold")
        if len(answers) == 1:
            return Verdict.wrong(answers[0], "the answer is not the gold")
        return Verdict.wrong(reason=f"the reply gives {len(answers) or 'no'} answers, and one is wanted")
