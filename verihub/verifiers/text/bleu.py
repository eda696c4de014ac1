"""The `bleu` verifier: a reply's overlap in words with the task's answer, as sacrebleu counts it."""

import asyncio
from typing import Any, Literal

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.data.cells.values import structured
from verihub.data.formats.tables import cell
from verihub.verifiers.extract.reply import NoAnswer, reference_problem, visible_text

_MAX_CHARACTERS = 100_000


class BleuSettings(Settings):
    """The settings of the `bleu` verifier."""

    tokenize: Literal["13a", "intl", "zh", "char"] = "13a"
    """The tokenizer that sacrebleu uses: `13a` is its standard, `intl` splits at Unicode's punctuation, `zh` is for
    Chinese, and `char` counts characters."""
    lowercase: bool = False
    """Whether to ignore case."""


class BleuVerifier(Verifier):
    """Pays sacrebleu's sentence BLEU, divided by 100, against the task's answer and any list in its `references`
    column.

    A reply of over 100,000 characters gets 0.
    """

    Settings = BleuSettings

    def __init__(self, settings: BleuSettings) -> None:
        from sacrebleu import BLEU

        self._metric: Any = BLEU(tokenize=settings.tokenize, lowercase=settings.lowercase, effective_order=True)

    def task_problem(self, task: Task) -> str | None:
        return None if _references(task) else reference_problem(None)

    def solution(self, task: Task) -> str | None:
        return next(iter(_references(task)), None)

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        try:
            text = visible_text(reply)
        except NoAnswer as missing:
            return Verdict(reward=0, reason=str(missing))
        if len(text) > _MAX_CHARACTERS:
            return Verdict(reward=0, reason=f"the reply is over {_MAX_CHARACTERS:,} characters")
        bleu = (await asyncio.to_thread(self._metric.sentence_score, text, _references(task))).score
        return Verdict(reward=min(1.0, bleu / 100), extracted=text, reason=f"its BLEU is {bleu:.1f}")


def _references(task: Task) -> list[str]:
    more = structured(cell(task.info, "references", None))
    given = [task.answer, *(more if isinstance(more, list) else [])]
    return [str(text) for text in given if not reference_problem(text)]
