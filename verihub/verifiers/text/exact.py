"""The `exact` verifier: the answer is the gold's text."""

import re
import unicodedata
from dataclasses import replace

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.verifiers.extract.cues import denies
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.extract.stated import stated_answer, without_markup
from verihub.verifiers.text.dates import read_date
from verihub.verifiers.text.overlap import word_overlap

# Compatibility forms would go further, and make 102 of 10².
_USUAL_FORMS = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F)} | {0x2019: ord("'")}
_BEFORE_A_MARK = re.compile(r" (?=(?:[,;:!?%)]|'s)(?: |$))|(?<=\() ")  # Sets that were cut into tokens have these.
# A capital A may be a name, as in "A minor". Before a longer text, an article is a part of a sentence or a list.
_ARTICLE = re.compile(r"\A(?:(?i:the|an)|a) (?=\w\w\S*(?: \S+){0,6}\Z)")
_ABOUT_WORDS = re.compile(
    r"__|\b(?:words?|articles?|grammar|grammatical\w*|blanks?|sort(?! of)|alphabetical\w*|translate|repeat|copy|"
    r"reverse|rewrite|verbatim|string)\b",
    re.IGNORECASE,
)
_ABOUT_FORM = re.compile(
    r"\b(?:(?:re)?format\w*|form|style|convert\w*|write|written|iso|yyyy|punctuat\w*|commas?|separat\w*|correct\w*|"
    r"print\w*|output\w*|list)\b",
    re.IGNORECASE,
)
# Between two single words, a comma may be all that tells two names from one.
_NAME_WITH_A_COMMA = re.compile(r"(?:[^\W\d_]{2,30} ){1,4}[^\W\d_]{2,30}, [^\W\d_]{2,30}")


class ExactSettings(Settings):
    """The settings of the `exact` verifier."""

    literal: bool = False
    """Whether case, spacing, styling, articles and a final full stop count, as they do in a program's output."""
    f1: bool = False
    """Whether to pay a wrong answer for the words that it shares with the task's answer. The reward is the lower of
    their precision and their F1, and the part `f1` logs the F1."""


class ExactVerifier(Verifier):
    """Pays 1 if the reply's answer is the same text as the task's answer, or as one of its `accepted_answers`."""

    Settings = ExactSettings
    instruction = "Put your final answer between <answer> and </answer>."
    reads_only_answer = True

    def __init__(self, settings: ExactSettings) -> None:
        self._literal, self._f1 = settings.literal, settings.f1

    def answer_problem(self, answer: str | None) -> str | None:
        usable = answer is not None and self.ballot(str(answer))
        return None if usable else "the gold answer is missing, empty, or not a single text"

    def solution(self, task: Task) -> str | None:
        return f"<answer>{task.answer}</answer>"

    def ballot(self, extracted: str) -> str:
        text = unicodedata.normalize("NFC", extracted).strip()
        if self._literal:
            return "\n".join(line.rstrip() for line in text.splitlines())
        words = (without_markup(text) or text).translate(_USUAL_FORMS).casefold().split()
        return _BEFORE_A_MARK.sub("", " ".join(words))

    def _bare(self, answer: str) -> str:
        return self.ballot(_ARTICLE.sub("", without_markup(answer)))

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        others = task.info.get("accepted_answers")
        written = [str(gold) for gold in [task.answer, *(others if isinstance(others, list) else [])]]
        verdict = self._matched(task, reply, written)
        if not self._f1:
            return verdict
        overlaps = [word_overlap(without_markup(verdict.extracted or ""), gold) for gold in written]
        f1, reward = max(each.f1 for each in overlaps), max(each.credit for each in overlaps)
        return replace(verdict, reward=verdict.reward or reward, parts={"f1": verdict.reward or f1})

    def _matched(self, task: Task, reply: str, written: list[str]) -> Verdict:
        golds = set(map(self.ballot, written)) - {""}
        try:
            answer = stated_answer(reply, task.prompt, lambda whole: self.ballot(whole) in golds)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        if (given := self.ballot(answer)) in golds:
            return Verdict.right(answer, "the answer is the gold")
        is_a_name = not self._literal and not _ABOUT_WORDS.search(task.prompt)
        if is_a_name and self._bare(answer) in set(map(self._bare, written)) - {""}:
            return Verdict.right(answer, "the answer is the gold, apart from an article")
        if is_a_name and any(_is_respelled(gold, given, task.prompt) for gold in golds):
            return Verdict.right(answer, "the answer is the gold, apart from a date's form or a comma")
        return Verdict.wrong(answer, "the answer is not the gold")


def _is_respelled(gold: str, answer: str, prompt: str) -> bool:
    if day := read_date(gold):
        is_same = day == read_date(answer)
    else:
        shorter, longer = sorted((gold, answer), key=len)
        is_same = bool(_NAME_WITH_A_COMMA.fullmatch(longer)) and longer.replace(",", "") == shorter and not denies(gold)
    return is_same and not _ABOUT_FORM.search(prompt)
