"""Read a task's gold, and what its row says about it."""

import functools
import re
from typing import Any, NamedTuple

from verihub.core.errors import VerifierError
from verihub.core.types import Task
from verihub.verifiers.extract.answers import final_answers
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.math.compare import count_values
from verihub.verifiers.math.notation.latex import tidy, unwrapped
from verihub.verifiers.math.notation.numbers import read_number
from verihub.verifiers.math.notation.words import words_in
from verihub.verifiers.math.question import MAX_QUESTION_CHARACTERS

MAX_ANSWER_CHARACTERS = 1000
_MOST_WORDS = 24

# A data set writes these where it has no answer. "None" and "undefined" can be answers, and n/a a quotient.
_PLACEHOLDER = re.compile(
    r"N/A|NaN|nan|\W*|(?i:proofs?|proven?|proved|q\.?e\.?d|null|unknown|missing|tb[ad]|todo|omitted|no ?answer|"
    r"(?:answer )?not[ _]?(?:found|given|provided|available)|(?:see|as in|refer to)(?: the)? (?:solution|proof|"
    r"above|below|analysis))"
    r"|证明(?:见解析|略)?|略|见解析"
)
_SWALLOWED = re.compile(
    r"\t(?=ext|imes|heta|an|frac)|\r(?=ight|ho)|\f(?=rac|orall)|\x08(?=eta|inom|egin|oxed|ar|ig)|\x07(?=lpha|ngle|"
    r"rc|pprox)"
)
_ESCAPES = {"\t": r"\t", "\r": r"\r", "\f": r"\f", "\x08": r"\b", "\x07": r"\a"}
_FREE_NUMBER = re.compile(r"(?<![\w.,:^{/])(?<!\{-)(?<!sqrt\[)\d+(\.\d+)?(?![\d.:_/}]|,\d| ?\\(?:frac|over))")
_CONTROL = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f]")


class Placeholder(VerifierError):
    """The row says that it has no answer."""


class Gold(NamedTuple):
    text: str
    """The gold, as `tidy` spells it."""
    values: int
    damage: str = ""
    """Why its row should not be trained on, though a reply can be graded against it."""


def boxed_part(answer: str) -> str:
    if r"\boxed" not in answer and r"\fbox" not in answer:
        return answer
    try:
        return ", ".join(dict.fromkeys(final_answers(answer, "boxed")))
    except NoAnswer:
        return ""


@functools.lru_cache(maxsize=4096)
def read_gold(answer: str | None) -> Gold:
    """Reads a gold, or the box in a worked solution. Raises `VerifierError` if nothing can be graded against it."""
    written = "" if answer is None else boxed_part(str(answer))
    if len(written) > MAX_ANSWER_CHARACTERS:
        raise VerifierError(f"the gold answer is over {MAX_ANSWER_CHARACTERS} characters, so it is not a final answer")
    damage = f"the gold answer {written!r:.80} has a control character. In JSON, double each backslash"
    text, swallowed = _SWALLOWED.subn(lambda control: _ESCAPES[control[0]], written)
    if _CONTROL.search(text):
        raise VerifierError(damage)
    if r"\begin" not in text:  # With no rows to part, two backslashes were escaped once too often.
        text = re.sub(r"(?<!\\)\\\\(?=[a-zA-Z]{2}|[{}])", r"\\", text)
    else:  # Or once too seldom, as where MATH's answers were normalised.
        text = re.sub(r"(?<!\\)\\(?=[-\d])", r"\\\\", text)
    if not (gold := tidy(text)):
        raise Placeholder("the gold answer is missing, empty, or not a single text or number")
    if _PLACEHOLDER.fullmatch(unwrapped(gold).strip("[]()<>. ")) and gold not in (
        "<",
        ">",
        "=",
        "+",
        r"\{\}",
        r"\{ \}",
    ):
        raise Placeholder("its gold is a placeholder, not an answer")
    braces = re.sub(r"\\[\\{}]", "", gold)
    if braces.count("{") != braces.count("}") or gold.count(r"\begin{") != gold.count(r"\end{"):
        raise VerifierError(f"the gold answer {gold!r:.80} cannot be read as math, as a brace is left open")
    if not swallowed:
        is_prose = len(words_in(gold)) > _MOST_WORDS
        damage = f"the gold answer {written!r:.80} is a text, and not a final answer" if is_prose else ""
    try:
        return Gold(gold, count_values(gold), damage)
    except RecursionError:
        raise VerifierError("the gold answer is nested too deeply to read") from None


def respelled(gold: str) -> str | None:
    """Adds a zero to a tidy gold's last number, as 2.0 is for 2. Only a gold that is understood equals the result."""
    exponents = {each.end() for each in re.finditer(r"[\d.][eE][-+]?\d+", gold)}  # 1e-5.0 is no number.
    numbers = [each for each in _FREE_NUMBER.finditer(gold) if each.end() not in exponents]
    return (
        f"{gold[: numbers[-1].end()]}{'0' if numbers[-1][1] else '.0'}{gold[numbers[-1].end() :]}" if numbers else None
    )


def question_of(task: Task) -> dict[str, Any]:
    """Returns the arguments of a `MathQuestion`, from the prompt and from the columns that OlympiadBench has."""
    row, unit = task.info, task.info.get("unit")
    return {
        "text": task.prompt[-MAX_QUESTION_CHARACTERS:],
        "tolerances": tolerances(task),
        "unit": tidy(unit) if isinstance(unit, str) and len(unit) < 40 else "",
        "has_several_answers": str(row.get("is_multiple_answer")).lower() == "true",
    }


def tolerances(task: Task) -> list[str]:
    """Reads the row's `tolerance` or `error`. Outside OlympiadBench, an `error` of 1 is more likely a flag."""
    column = "tolerance" if task.info.get("tolerance") not in (None, "") else "error"
    if (written := task.info.get(column)) is None or written != written:
        return []
    amounts = [read_number(part.strip() or "0") for part in str(written).split(",")]
    if any(amount is None or amount < 0 for amount in amounts):
        if column == "tolerance":
            raise VerifierError(f"the tolerance {written!r:.40} is not a number of 0 or more, such as 0.01")
        return []
    is_flag = column == "error" and str(written) in ("1", "1.0") and "is_multiple_answer" not in task.info
    return list(map(str, amounts)) if any(amounts) and not is_flag else []
