"""A gold or an answer that is a sentence, where the other gives only its point."""

import re
from itertools import takewhile

from verihub.verifiers.extract.cues import DOUBT, denies
from verihub.verifiers.math.notation.latex import unwrapped
from verihub.verifiers.math.notation.remarks import without_remarks
from verihub.verifiers.math.notation.units import read_unit
from verihub.verifiers.math.notation.words import CHANGES_VALUE, stems, words_in
from verihub.verifiers.math.question import MathQuestion

_VERDICT = re.compile(r"(yes|no|true|false)(?:[,.;:!] [^\d]*)?", re.IGNORECASE)
_STATEMENT = re.compile(r"(?i:the|its|their) (.+) (?:is|are|equals|will be|is equal to) (.+)")
# In each, the first group says all that the whole does.
_FRAMES = [
    re.compile(pattern)
    for pattern in (
        r"(No)\. [A-Z][a-z]+ .+",
        r"(?i:solutions? (?:is|are)):? ?\[([^\[\]]+=[^\[\]]+)\]",
        r"(?i:solutions? (?:is|are)):? (.+)",
        r"It is (?:the|an?) [a-z]{4,} ([^=]+=[^=]+)",
        r"[A-Za-z]-[a-z]{5,} ?= ?([^=]+)",
        r"(.+?),? i\.e\.,? .+",
        r"[^:{]*(?:[<>]|\\[lg]e)[^:{]*: ?([(\[][^:]+,[^:]+[)\]])",
    )
]
_SPOKEN = re.compile(
    r"(?<![\\\w{])(?!(?:or|and)\b)(?=[a-z]*[aeiou])[a-z]{2,}(?![\w^_({])|[\u0400-\u04ff]{2,}|[\u4e00-\u9fff]{3}", re.I
)
_WORDS_OF_A_SENTENCE = 6
_ONLY_WORDS = re.compile(r"(?:[^\W\d_]|[ '.,-])+")
_ONE_NUMBER = re.compile(
    r"(?P<lead>(?:[A-Za-z']{1,30} ){2,30})(?P<number>\$?\d[\d,]{0,40}(?:\.\d{1,40}|/\d{1,9})?%?)"
    r"(?P<tail>(?: [A-Za-z']{1,30}){0,30})\.?"
)
# These make a bound or an operand of the number.
_QUALIFIES = re.compile(
    r"\b(?:(?<!total )of|to|almost|nearly|least|most|before|after|beyond|within|past|exceed\w*|surpass\w*) \Z"
)
_OPENS_A_PHRASE = ("from", "in", "on", "for", "with", "during")
_PRONOUNS = stems(["he", "she", "they", "his", "her", "them", "were", "had", "now"])


def number_stated(answer: str, question: str) -> str | None:
    """Returns the number that a sentence states, such as the "10 roses" of "Mary cut 10 roses from her garden".

    Other words could change what is claimed, so they must be the question's. Where the number counts a thing that the
    question names, a subject, a verb and a closing phrase may be new.
    """
    if not (match := _ONE_NUMBER.fullmatch(answer)) or denies(answer) or DOUBT.search(answer):
        return None
    lead, tail, asked = words_in(match["lead"]), words_in(match["tail"]), stems(words_in(question))
    if any(map(CHANGES_VALUE.fullmatch, lead + tail)) or _QUALIFIES.search(match["lead"].lower()):
        return None
    counts = bool(stems(tail[:1]) & asked)
    if counts:
        tail = list(takewhile(lambda word: word not in _OPENS_A_PHRASE, tail))
    new_before, new_after = (stems(each) - asked - _PRONOUNS for each in (lead, tail))
    if len(new_before) > 2 * counts or new_after or re.search(r"(?<!')\b[b-zB-Z]\b", answer):
        return None
    following = match["tail"].split()
    starts = (" ".join(following[:count]) for count in range(min(5, len(following)), 0, -1))
    counted = next(filter(read_unit, starts), "".join(following[:1]))
    if unit := read_unit(counted):  # A question that names two units of one kind leaves the gold's open.
        named = MathQuestion(text=question).named_units
        if any(other != unit and other.dimensions == unit.dimensions for other in named):
            return None
    return f"{match['number']} {counted}".strip()


def is_prose(text: str) -> bool:
    """Whether it has more words than a value with its unit does."""
    return len(_SPOKEN.findall(unwrapped(text))) > 3


def point_of(gold: str) -> str | None:
    """Returns a sentence's point: the "odd" of "The function f(x) is odd", or the "yes" of "Yes, it can"."""
    text = unwrapped(gold).rstrip(".")
    if (verdict := _VERDICT.fullmatch(text)) and verdict[1] != text:
        return verdict[1]
    if framed := next(filter(None, (frame.fullmatch(text) for frame in _FRAMES)), None):
        return framed[1]
    statement = _STATEMENT.fullmatch(text)
    if statement is None or re.search(r"\b(?:is|are)\b|[,;.] ", statement[1]):
        return None
    return None if any(map(CHANGES_VALUE.fullmatch, words_in(statement[1]))) else statement[2]


def is_wordy(gold: str) -> bool:
    """Whether its point is still a sentence, which no reply would repeat. Labels of values, as in a list, are none."""
    text = unwrapped(without_remarks(point_of(gold) or gold).value)
    spoken = _SPOKEN.findall(text)
    has_clause = bool(re.search(r"\b(?:is|are|then)\b.*[=\d]|[=\d].*\b(?:is|are|then)\b", text))
    return len(set(spoken)) >= _WORDS_OF_A_SENTENCE or (has_clause and len(spoken) >= 4)


def verdict_of(answer: str) -> str | None:
    """Returns the "yes" of "Yes, it is", unless what follows could take it back."""
    verdict = _VERDICT.fullmatch(unwrapped(answer))
    rest = words_in(answer)[1:]
    is_hedged = any(word in ("yes", "true", "false") or CHANGES_VALUE.fullmatch(word) for word in rest)
    return verdict[1] if verdict and len(rest) > 1 and not is_hedged else None


def says_the_same(question: MathQuestion, gold: str, answer: str) -> bool:
    """Whether the answer is made of the gold's words, and has all of those that the question lacks."""
    ours, theirs = unwrapped(gold), unwrapped(answer)
    if not (question.text and _ONLY_WORDS.fullmatch(ours) and _ONLY_WORDS.fullmatch(theirs)):
        return False
    words, given = words_in(ours), words_in(theirs)
    if (
        len(words) < 2
        or not given
        or not stems(given) <= stems(words)
        or re.search(r"\b[b-zB-Z]\b", f"{ours} {theirs}")
    ):
        return False
    changing = stems([word for word in words if CHANGES_VALUE.fullmatch(word)])
    if given != [word for word in words if word in given] or not changing <= stems(given):
        return False
    name, *rest = ours.split()
    if re.search(r"(?i)\b(?:who|which)\b", question.request) and name == theirs.rstrip(".") and name.istitle():
        # "Petya gets the last one" answers "Who gets the last?" with its subject.
        is_subject = name in question.text and " ".join(rest).islower() and bool(stems(given))
        return is_subject and bool(stems(words[1:]) & stems(words_in(question.request)))
    news = stems(words) - question.stems
    return bool(news) and news <= stems(given)
