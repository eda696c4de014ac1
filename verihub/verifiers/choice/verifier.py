"""The `choice` verifier: the reply picks the gold's letter, and no other."""

import functools
from dataclasses import replace

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.data.cells.listed_options import listed_options
from verihub.verifiers.choice.options import Options, plain
from verihub.verifiers.choice.picks import picked_options
from verihub.verifiers.extract.reply import NoAnswer


class ChoiceVerifier(Verifier):
    """Pays 1 if the reply picks the right option of a multiple-choice question, and no other.

    The reply may give the option's letter, its text or both, in any language.
    """

    Settings = Settings
    instruction = r"Put the letter of your answer in \boxed{}."

    def __init__(self, settings: object) -> None:
        pass

    def task_problem(self, task: Task) -> str | None:
        if _question(task) is None:
            return f"the gold answer {task.answer!r:.80} is not one of the choices, by letter or by text"
        return None

    def doubt(self, task: Task) -> str | None:
        if (question := _question(task)) and question[0].unseen & set(question[1]):
            return "its options have the same text, as pictures do, so the prompt does not show which is right"
        return None

    def solution(self, task: Task) -> str | None:
        question = _question(task)
        return question and rf"\boxed{{{', '.join(question[1])}}}"

    def ballot(self, extracted: str) -> str | None:
        return extracted

    async def score(self, task: Task, reply: str) -> Verdict:
        if (question := _question(task)) is None:
            raise VerifierError(self.task_problem(task))
        options, gold = question
        try:
            picked = picked_options(reply, task.prompt, options)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        if options.first_alike(picked) == options.first_alike(gold):
            return Verdict.right(", ".join(picked), "the choice is the gold")
        return Verdict.wrong(", ".join(picked), "the choice is not the gold")


def _question(task: Task) -> tuple[Options, str] | None:
    """Returns the task's options and the gold's letters, or None if the gold is none of the options."""
    choices = task.info.get("choices")
    texts = tuple(map(str, choices)) if isinstance(choices, list | tuple) else ()
    return None if task.answer is None else _read(task.prompt, texts, str(task.answer))


@functools.lru_cache(maxsize=256)
def _read(prompt: str, texts: tuple[str, ...], gold: str) -> tuple[Options, str] | None:
    listed = listed_options(prompt)
    if texts:
        candidates = [Options(texts, listed.labels if listed and len(listed.texts) == len(texts) else "")]
    else:  # What looks like a list of options may be a part of the question.
        candidates = [*([Options(listed.texts, listed.labels)] if listed else []), Options()]
    for options in candidates:
        for each in (options, replace(options, several=True)):
            if letters := each.read(plain(gold)):
                return replace(each, several=len(letters) > 1), letters
    return None
