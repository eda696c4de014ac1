"""Which number of a closing sentence is its point: the 48 of "It takes 48 hours to fit the other 6 windows"."""

import re
from collections.abc import Sequence

_READ, _REACH = 6, 80
_NEW_CLAUSE = re.compile(
    r"[^\w\s$'\u2019-]|\n|\b(?:is|are|be|equals?|gives?|leaves?|makes?|total|answer|so|then|thus|hence|but|or|not|"
    r"maybe|perhaps|plus|minus|times|than)\b"
)
_KNOWN = re.compile(r"\b(?:the|his|her|their|its|those|these|remaining)(?: (?:other|last|first))? \$?\Z")
_PHRASE = re.compile(r"\b(?:(?:with|of|in|on|for|from|per|using)|(?:to|after|from|by|for|if|when)(?: \w+){1,2}) \$?\Z")
_NOUN = re.compile(r"[ -][^\W\d]{2,}(?= [^\W\d])")


def point_among(text: str, numbers: Sequence[tuple[int, int, str]], prompt: str) -> int:
    """Returns the index of the last number that is not in a trailing phrase. A number is a start, an end and a text."""
    point = last = len(numbers) - 1
    for at in range(last, max(0, last - _READ), -1):
        (begins, after, earlier), (start, end, number) = numbers[at - 1], numbers[at]
        gap = text[after:start].lower()
        if len(gap) > _REACH or _NEW_CLAUSE.search(gap):
            break
        is_given = _is_in(prompt, number)
        if re.search(r"\band\b", gap):
            if is_given and _is_in(prompt, earlier):
                continue  # Two givens may share one phrase.
            break
        noun = _NOUN.match(text, end)
        is_attribute = not gap.strip(" $") and noun and _is_in(prompt, number + noun[0])  # As in "5 8 dollar toys".
        if not (_KNOWN.search(gap) or is_attribute or (is_given and _PHRASE.search(gap))):
            break
        if not _KNOWN.search(text[max(0, begins - 24) : begins].lower()):
            point = at - 1
    return point


def _is_in(prompt: str, number: str) -> bool:
    return bool(re.search(rf"(?<![\d.,]){re.escape(number)}(?![.,]?\d)", prompt))
