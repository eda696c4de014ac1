"""What every kind of instruction is, and the arguments that kinds share."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

import regex
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints

from verihub.core.settings import Settings
from verihub.core.words import compounds, folded
from verihub.data.cells.keywords import is_lone_word
from verihub.data.cells.values import structured

_OPENING = 500
# M-IFEval's values of `relation`.
_TRANSLATED = {
    **dict.fromkeys(["al menos", "au moins", "以上"], "at least"),
    **dict.fromkeys(["moins de", "未満"], "less than"),
    "como máximo": "at most",
}
# Korean writes particles onto a word, and in Thai and its neighbours only a dictionary knows where one ends.
_RUNS_ON = regex.compile(r"[\p{Hangul}\p{Line_Break=Complex_Context}]$")


def _alone(value: Any) -> Any:
    """IF-RLVR writes some single words as a list of one."""
    return value[0] if isinstance(value, list) and len(value) == 1 else value


def _visible(text: str) -> str:
    if not folded(text).strip():
        raise ValueError("it has no visible character")
    return text


def _as_list(value: Any) -> Any:
    """Tulu 3 writes some lists and tuples as text."""
    is_tuple = isinstance(value, str) and value.startswith(("('", '("')) and value.endswith(")")
    return structured(f"[{value[1:-1]}]" if is_tuple else value)


def _listed(options: Any) -> Any:
    """Reads options that may be written as one text: `yes/no`, `this or that`, or `a), b), c)`."""
    if not isinstance(options := _as_list(options), str):
        return options
    divider = next((each for each in ("/", " or ") if each in options.replace(", or ", ", ")), ",")
    return [option for option in options.replace(", or ", ", ").split(divider) if option.strip()]


Relation = Annotated[
    Literal["at least", "less than", "at most", "more than", "exactly", "around"],
    BeforeValidator(lambda given: _TRANSLATED.get(str(given), given)),
]
Text = Annotated[
    str, StringConstraints(strip_whitespace=True, min_length=1), BeforeValidator(_alone), AfterValidator(_visible)
]
Texts = Annotated[
    list[Text], BeforeValidator(lambda given: [given] if is_lone_word(given) else _as_list(given)), Field(min_length=1)
]
OptionList = Annotated[list[Text], BeforeValidator(_listed), Field(min_length=1)]


class Check(Settings):
    """One kind of instruction. Its fields are the `kwargs` that the published data sets give that kind."""

    @abstractmethod
    def holds(self, text: str) -> bool: ...

    def as_worded(self, prompt: str) -> Self:
        """The check that this prompt asks for, where the arguments leave that open."""
        return self

    def why_impossible(self) -> str | None:
        """Why no reply could keep it, in the same words for every such task."""
        return None


def compares(count: int, relation: Relation, bound: int, margin: int | None = None) -> bool:
    """`around` allows the margin, which is by default a tenth and at least one."""
    return {
        "at least": count >= bound,
        "less than": count < bound,
        "at most": count <= bound,
        "more than": count > bound,
        "exactly": count == bound,
        "around": abs(count - bound) <= (margin or max(round(bound / 10), 1)),
    }[relation]


def terms(text: str) -> list[str]:
    """Returns the text's words in a form for comparing, with hyphenated words kept whole."""
    return compounds(folded(text))


def flat(text: str) -> str:
    """Returns the text without differences of case, spacing or the shape of quotation marks, for comparing passages."""
    return " ".join(folded(text).replace("\u201c", '"').replace("\u201d", '"').replace("\u2018", "'").split())


def stands_at(word: str, found: Sequence[str], position: int) -> bool:
    """Whether `word` is at this place among the terms of a text. -1 is the last place."""
    wanted = terms(word)
    if position < 0:
        wanted, found, position = wanted[::-1], found[::-1], -position - 1
    return bool(wanted) and list(found[position : position + len(wanted)]) == wanted


def opens_with(word: str, text: str) -> bool:
    """Whether it is the text's first word, whatever marks stand around it."""
    opening, wanted = terms(text[: _OPENING + 4 * len(word)]), terms(word)
    if wanted and _RUNS_ON.search(wanted[-1]):
        return "".join(opening).startswith("".join(wanted))
    return stands_at(word, opening, 0)
