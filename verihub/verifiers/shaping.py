"""The `format` and `length` verifiers. They judge a reply's form, as terms beside a verifier of its content."""

import asyncio
import re
from collections.abc import Callable
from typing import Literal, Self

import regex
from pydantic import NonNegativeInt, field_validator, model_validator

from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.core.words import words
from verihub.verifiers.extract.prose import not_prose
from verihub.verifiers.extract.reply import NoAnswer, after_thinking, visible_text

THINK_THEN_ANSWER = "Reason between <think> and </think>, then give your final answer between <answer> and </answer>."
_PATTERN_SECONDS = 1.0
_LONGEST_WORD, _USUAL_WORD = 45, 6
_TAGS = re.compile(r"</?(?:think|answer)>")
_MARKUP = re.compile(rf"{_TAGS.pattern}|\\boxed\{{")


def _has_layout(reply: str, tags: list[str], filled: list[bool]) -> bool:
    """Whether the reply has just these tags, with text in just the `filled` gaps before, between and after them."""
    return _TAGS.findall(reply) == tags and [bool(gap.strip()) for gap in _TAGS.split(reply)] == filled


def thinks_then_answers(reply: str) -> bool:
    return _has_layout(reply, ["<think>", "</think>", "<answer>", "</answer>"], [False, True, False, True, False])


def _thinks(reply: str) -> bool:
    thought, _, rest = reply.partition("</think>")
    opened = _has_layout(thought, ["<think>"], [False, True])
    return opened and bool(rest.strip()) and "<think>" not in rest and "</think>" not in rest


def _answers(reply: str) -> bool:
    visible = after_thinking(reply)
    return _TAGS.findall(visible) == ["<answer>", "</answer>"] and bool(_TAGS.split(visible)[1].strip())


_FORMS: dict[str, tuple[Callable[[str], bool], str]] = {
    "think": (_thinks, "Reason between <think> and </think> before you answer."),
    "answer": (_answers, "Put your final answer between <answer> and </answer>."),
    "think_answer": (thinks_then_answers, THINK_THEN_ANSWER),
}


class FormatSettings(Settings):
    """The settings of the `format` verifier. Give either `form` or `pattern`."""

    form: Literal["think", "answer", "think_answer", "prose"] | None = None
    """The layout that a reply must have. `think` is one think block and then a reply, `answer` is one `<answer>`
    tag, and `think_answer` is those two and nothing else, with none of them empty. `prose` is at least four words
    that neither repeat themselves nor copy six in a row from the prompt (in Chinese and Japanese, six characters and
    twelve in a row)."""
    pattern: str | None = None
    """A regular expression that must be found in the reply, including its reasoning, within a second. A dot also
    matches a line break."""

    @field_validator("pattern")
    @classmethod
    def _compiles(cls, pattern: str | None) -> str | None:
        try:
            regex.compile(pattern or "")
        except regex.error as error:
            raise ValueError(f"not a regular expression ({error})") from None
        return pattern

    @model_validator(mode="after")
    def _has_one_rule(self) -> Self:
        if (self.form is None) == (self.pattern is None):
            raise ValueError("give either a `form` (think, answer, think_answer or prose) or a `pattern`")
        return self


class FormatVerifier(Verifier):
    """Pays 1 if the reply has a given layout or pattern, whatever it says."""

    Settings = FormatSettings
    shapes_only = True

    def __init__(self, settings: FormatSettings) -> None:
        self._form, self._pattern = settings.form, regex.compile(settings.pattern or "", regex.DOTALL)
        self.instruction = _FORMS[self._form][1] if self._form in _FORMS else ""

    def solution(self, task: Task) -> str | None:
        return None

    async def score(self, task: Task, reply: str) -> Verdict:
        try:
            text = visible_text(reply)
            if self._form == "prose":
                fault = not_prose(text, task.prompt)
            elif self._form:
                fault = None if _FORMS[self._form][0](reply) else f"the reply is not in the form '{self._form}'"
            else:
                found = await asyncio.to_thread(self._pattern.search, reply, timeout=_PATTERN_SECONDS, concurrent=True)
                fault = None if found else "the reply does not have the pattern"
        except NoAnswer as missing:
            fault = str(missing)
        except TimeoutError:
            fault = f"the pattern was not found in {_PATTERN_SECONDS:g} s"
        return Verdict.wrong(reason=fault) if fault else Verdict.right(text, "the form is right")


class LengthSettings(Settings):
    """The settings of the `length` verifier. Give `min`, `max` or both."""

    min: NonNegativeInt = 0
    """The shortest length that has no penalty."""
    max: NonNegativeInt | None = None
    """The longest length that has no penalty. A run of over 45 letters counts here as one word for every six
    letters, so leaving out spaces does not escape the limit."""
    slack: NonNegativeInt = 0
    """The distance past `min` or `max` over which the reward falls from 0 to -1. With 0, any reply outside the range
    gets -1."""
    unit: Literal["words", "characters"] = "words"
    """What is counted: `words` or `characters`. Think tags, answer tags and `\\boxed` are not words."""
    thinking: bool = True
    """Whether the reply's reasoning counts towards its length."""

    @model_validator(mode="after")
    def _has_a_range(self) -> Self:
        if not self.min if self.max is None else self.max < self.min:
            raise ValueError("give a `min`, a `max`, or both with the `max` not below the `min`")
        return self


def _words_in(text: str) -> tuple[int, int]:
    """Returns the fewest and the most words that a text can be said to have, so that dropping spaces gains nothing."""
    found = words(_MARKUP.sub(" ", text))
    return len(found), sum(len(word) // _USUAL_WORD if len(word) > _LONGEST_WORD else 1 for word in found)


class LengthVerifier(Verifier):
    """Gives 0 to a reply whose length is within a range, and down to -1 to one outside it.

    It is a penalty and not a bonus, so that a short wrong reply earns nothing by it.
    """

    Settings = LengthSettings
    shapes_only = True

    def __init__(self, settings: LengthSettings) -> None:
        self._settings = settings

    def solution(self, task: Task) -> str | None:
        return None

    def lowest_reward(self, task: Task) -> float:
        return -1.0

    async def score(self, task: Task, reply: str) -> Verdict:
        limits = self._settings
        try:
            text = reply if limits.thinking else after_thinking(reply)
        except NoAnswer as missing:
            return Verdict(reward=-1, correct=False, reason=str(missing))
        least, most = _words_in(text) if limits.unit == "words" else (len(text.strip()),) * 2
        over = 0 if limits.max is None else most - limits.max
        length, excess = most if over > 0 else least, max(limits.min - least, over, 0)
        penalty = min(1.0, excess / (limits.slack or 1))
        return Verdict(reward=0 - penalty, correct=not excess, extracted=text, reason=f"it has {length} {limits.unit}")
