"""The words around a value."""

import re

from verihub.verifiers.math.notation.latex import unwrapped

CHANGES_VALUE = re.compile(
    r"or|and|not|no|nor|never|neither|\w+n't|cannot|if|unless|but|at|above|below|over|under|than|between|plus|minus|"
    r"times|pi|root|mod|modulo|factorial|doubled?|twice|hal(?:f|ves|ved)|(?:third|quarter|fourth|fifth|tenth|\w+dth)s?|"
    r"wrong|incorrect|false|except|maybe|perhaps|possibly|negative|one|two|three|four|five|six|seven|eight|nine|ten|"
    r"(?:dozen|hundred|thousand|\w+illion)s?|multiples?|divisible|cis|arg|det|arc[a-z]{3,4}|(?:sin|cos|tan)h"
)
"""Beside a number, such a word makes another number of it or casts doubt on it, so it can never be passed over."""

GRAMMAR = frozenset(
    {"the", "a", "an", "any", "all", "of", "in", "on", "it", "its", "their", "there", "only", "exactly", "about"}
    | {"is", "are", "was", "will", "be", "equals", "equal", "has", "have", "approximately"}
    | {"value", "values", "answer", "solution", "solutions", "total", "unit", "units"}
)
_EXTREMES = {
    "min": r"min(?:imum|imal)?|least|smallest|lowest|最小值?",
    "max": r"max(?:imum|imal)?|greatest|largest|highest|最大值?",
}
EXTREME = re.compile(rf"(?<![a-z])(?:(?P<min>{_EXTREMES['min']})|(?P<max>{_EXTREMES['max']}))(?![a-z])", re.IGNORECASE)

_WORD = re.compile(r"(?<![\\a-zA-Z])[^\W\d_]{2,}(?:'t)?")


def words_in(text: str) -> list[str]:
    return _WORD.findall(unwrapped(text).lower())


def stem(word: str) -> str:
    if extreme := EXTREME.fullmatch(word):
        return str(extreme.lastgroup)
    return re.sub(r"(?<=\w{3})(?:ies|ing|e?s|ed|e|y)$", "", word)


def stems(words: list[str] | tuple[str, ...]) -> frozenset[str]:
    """Returns the stems of the words that carry meaning."""
    return frozenset(stem(word) for word in words if word not in GRAMMAR)
