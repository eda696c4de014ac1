"""What a value is called: the x of x = 5, and the words of "minimum: 5"."""

import re
from typing import NamedTuple

from verihub.verifiers.math.notation.latex import EQUALS, squeeze, unwrapped
from verihub.verifiers.math.notation.words import CHANGES_VALUE, EXTREME, stems, words_in

# What a value may be assigned to: x, f(x), AB, a + b, (x, y), \angle B, \text{area}.
_NAME = re.compile(
    r"(?>(?:\\?[^\W\d_]|_\{(?:[^{}]|\{[^{}]*\})*\}|\^\{-?\w+\}|(?<=[a-zA-Z}'])(?:\([^()]*\)|\[[^\[\]]*\])|"
    r"[-+/ ,'(){}|\[\]])+)"
)
_ONE = r"(?:\\?[^\W\d_]+|\\[a-z]+ ?\{[\w\\ ]+\})(?:_\{(?:[^{}]|\{[^{}]*\})*\})?(?:\^\{(?:-1|\*)\}|'+)?"
_LONE_NAME = re.compile(
    rf"(?:m? ?\\(?:angle|triangle|Delta|sin|cos|tan|max|min) ?)?{_ONE}(?: ?\([^()]*\)| ?\[[^\[\]]*\])?|\|{_ONE}\||"
    rf"\[[A-Z ]+\]"
    rf"|\((?:{_ONE},? ?)+\)|(?:\\angle )?(?:[A-Z](?:_\{{\w\}})? ?)+|\\frac\{{d ?{_ONE}\}}\{{d ?{_ONE}\}}"
)
_PRODUCT = re.compile(r"[a-z]{2,3}")
_CONSTANT = re.compile(r"\\pi|\\infty|[ei]")
_LEADING_WORDS = re.compile(
    r"(?P<words>(?>(?:\\text\{[^{}]*\} ?|[^\W\d_]{2,}+(?![(_^{]) ?|[Aa] (?=[a-z]{3}))+))"
    r"(?P<place>\d{1,2} ?(?=:))?(?P<mark>[:=]?) ?(?P<value>.+)"
)
_PART = re.compile(r"(?:\\text\{ ?)?\(?([a-h]|[1-9]|i{1,3})\)(?: ?\} ?| )(?=[^-+*/^( ]|-\d|\([^()]*,)(.+)")


class Labelled(NamedTuple):
    words: tuple[str, ...]
    value: str
    is_stated: bool
    """Whether a colon, an equals sign or "is" ties the words to the value."""


def is_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text)) and not _CONSTANT.fullmatch(text)


def is_lone_name(text: str) -> bool:
    """Whether the text names one thing, so that its value alone says as much. The x + y of an equation does not."""
    return bool(_LONE_NAME.fullmatch(text)) and not _PRODUCT.fullmatch(text)


def labelled(text: str) -> Labelled | None:
    """Splits a text into its leading words and its value, unless those words change the value."""
    match = _LEADING_WORDS.fullmatch(text)
    if match is None:
        return None
    lead = unwrapped(match["words"])
    words = words_in(lead)
    is_prose = r"\text" in match["words"] or not lead.isascii() or bool(EXTREME.fullmatch(lead))
    is_prose = is_prose or (match["mark"] == ":" and lead.istitle())
    if not words or not (is_prose or re.search(r"(?=[a-z]*[aeiou])[a-zA-Z][a-z]{3}|^[A-Z][a-z]{2}", lead)):
        return None
    if (
        any(map(CHANGES_VALUE.fullmatch, words))
        or re.search(r"\d(?! ?:$)|[不非]", lead)
        or match["value"][0] in "^_/,+"
    ):
        return None
    is_stated = bool(match["mark"]) or lead.endswith((":", "=", " is", " are", "为", "是"))
    return Labelled((*words, *re.findall(r"\d+", lead + (match["place"] or ""))), match["value"], is_stated)


def in_parts(items: list[str]) -> list[str] | None:
    """The values of "(a) 5, (b) 7", in the order of their parts."""
    parts = [(match[1], match[2]) for item in items if (match := _PART.fullmatch(item))]
    is_whole = len(dict(parts)) == len(items) > 1 and min(parts)[0] in "a1i"
    return [value for _, value in sorted(parts)] if is_whole else None


def name_of(item: str) -> tuple[str, str] | None:
    """An item's name, in a form for comparing, and its value."""
    sides = EQUALS(item)
    label = labelled(item)
    if label and (meaning := stems(label.words)):
        return " ".join(sorted(meaning & {"min", "max"} or meaning)), label.value
    if len(sides) > 1 and is_name(sides[0]):
        extreme = EXTREME.search(sides[0])
        return str(extreme.lastgroup) if extreme else squeeze(sides[0]), sides[-1]
    return None
