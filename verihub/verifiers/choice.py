"""The `choice` verifier: the reply picks the gold's letter, and no other."""

import re
import string
from collections.abc import Sequence

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.verifiers.reply import NoAnswer
from verihub.verifiers.stated import stated_answer, without_markup

_LETTER = re.compile(r"(?:(?:option|choice) )?\(?([a-z])(?:\)|[).:]?\s+(.+))?", re.DOTALL)
_LETTERS = re.compile(r"[a-z](?:(?:,? and |\s*[,;]\s*)[a-z])+")
_UNLISTED_CHOICES = 10


class ChoiceVerifier(Verifier):
    Settings = Settings
    instruction = r"Put the letter of your answer in \boxed{}."

    def __init__(self, settings: object) -> None:
        pass

    def task_problem(self, task: Task) -> str | None:
        if task.answer is None or not _picked(str(task.answer), _choices(task)):
            return f"the gold answer {task.answer!r:.80} is not one of the choices, by letter or by text"
        return None

    def solution(self, task: Task) -> str | None:
        return rf"\boxed{{{_picked(str(task.answer), _choices(task))}}}"

    def ballot(self, extracted: str) -> str | None:
        return extracted

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        try:
            picked = _picked(stated_answer(reply, task.prompt), _choices(task))
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        if picked is None:
            return Verdict.wrong(reason="the answer is not one of the choices")
        if picked == _picked(str(task.answer), _choices(task)):
            return Verdict.right(picked, "the choice is the gold")
        return Verdict.wrong(picked, "the choice is not the gold")


def _choices(task: Task) -> Sequence[str]:
    choices = task.info.get("choices")
    return [str(choice) for choice in choices] if isinstance(choices, list | tuple) else ()


def _plain(text: str) -> str:
    return " ".join(without_markup(text).casefold().split())


def _picked(answer: str, choices: Sequence[str]) -> str | None:
    """The letter, or the letters where several are to be ticked. Text after a letter must be that choice's own."""
    text, texts = _plain(answer), list(map(_plain, choices))
    letters = string.ascii_lowercase[: len(choices) or _UNLISTED_CHOICES]
    lettered = _LETTER.fullmatch(text)
    if lettered and lettered[1] in letters:
        own_text = texts[letters.index(lettered[1])] if texts else None
        if lettered[2] in (None, own_text):
            return lettered[1].upper()
    if texts.count(text) == 1:
        return letters[texts.index(text)].upper()
    if _LETTERS.fullmatch(text) and set(several := re.findall(r"\b[a-z]\b", text)) <= set(letters):
        return ", ".join(sorted(set(several))).upper()
    return None
