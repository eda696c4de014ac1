"""Answers that look like algebra and are not: words, clock times, and numerals in a base."""

import re

from verihub.verifiers.math.notation.latex import unwrapped

_NO_LITERAL = re.compile(r"[-0-9.,]+")
_WORDS = re.compile(r"(?:[^\W\d_]|[ '-])+")
_CLOCK = re.compile(r"([01]?\d|2[0-4])(?::([0-5]\d)(?::([0-5]\d))?)?(?:([ap])\.?m\.?)?", re.IGNORECASE)
_NUMERAL = re.compile(r"(-?)\{?\(?([\dA-Za-z]+(?:\.[\dA-Z]+)?)\)?\}?_\{\(?(\d+)\)?\}")
_BASE_IN_WORDS = re.compile(r"_\{ ?([a-z]+) ?\}$")
_LEAD_IN = re.compile(r"^(?:the|an?) (?=\w{3})|^(?:option|choice) (\w)$")
_SMALL_NUMBERS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905


def same_literal(gold: str, answer: str) -> bool | None:
    """Compares two answers as clock times, numerals or words. Returns None if neither is one of those."""
    if _NO_LITERAL.fullmatch(gold + answer):
        return None
    for compare in (_same_time, _same_numeral, _same_words):
        if (settled := compare(gold, answer)) is not None:
            return settled
    return None


def _same_time(gold: str, answer: str) -> bool | None:
    """The gold decides between a time and a ratio: 4:10 is a time, so 2:05 is not it."""
    ours, theirs = (_CLOCK.fullmatch(unwrapped(text).replace(" ", "")) for text in (gold, answer))
    if ours is None or not (ours[2] or ours[4]):
        return False if theirs and (theirs[4] or (theirs[2] or "").startswith("0")) else None
    if theirs is None or not (theirs[2] or theirs[4]):
        return False
    if bool(ours[4]) != bool(theirs[4]) and int(ours[1]) == int(theirs[1]):
        return _seconds(ours) % 3600 == _seconds(theirs) % 3600  # Leaving out p.m. is like leaving out a unit.
    return _seconds(ours) == _seconds(theirs)


def _seconds(clock: re.Match[str]) -> int:
    hour = int(clock[1]) % 12 + 12 * (clock[4].lower() == "p") if clock[4] else int(clock[1])
    return 3600 * hour + 60 * int(clock[2] or 0) + int(clock[3] or 0)


def _same_numeral(gold: str, answer: str) -> bool | None:
    """The digits must be the gold's, since the base is part of the question. The subscript may be left out."""
    ours, theirs = _numeral(gold), _numeral(answer)
    if ours is None:
        return None if theirs is None else theirs == (gold, "10")
    return ours == theirs if theirs else ours[0] == unwrapped(answer).upper().lstrip("0")


def _numeral(text: str) -> tuple[str, str] | None:
    text = unwrapped(text)
    if (base := _BASE_IN_WORDS.search(text)) and base[1] in _SMALL_NUMBERS:
        text = f"{text[: base.start()]}_{{{_SMALL_NUMBERS.index(base[1])}}}"
    match = _NUMERAL.fullmatch(text.replace(" ", ""))
    if match is None or int(match[3][:4]) < 2 or not re.search(r"\d", match[2]):
        return None
    if any(int(digit, 36) >= int(match[3][:4]) for digit in match[2].replace(".", "")):
        return None  # 2x_{3} is a product.
    return match[1] + match[2].upper().lstrip("0"), match[3]


def _same_words(gold: str, answer: str) -> bool | None:
    """A parser would read words as products of letters, and find Lena equal to Neal."""
    plain = [re.sub(r"^\((\w)\)$|^(\w)\)$", r"\1\2", unwrapped(text).rstrip(".")) for text in (gold, answer)]
    wordy = [
        _WORDS.fullmatch(words) and (r"\text" in text or re.search(r"[^\W\d_]{4}|(?i:^(?:yes|no|odd)$)", words))
        for text, words in zip((gold, answer), plain, strict=True)
    ]
    if not any(wordy) and not all(len(words) == 1 and words.isalpha() for words in plain):
        return None
    ours, theirs = (words.casefold() for words in plain)
    ours, theirs = (str(_SMALL_NUMBERS.index(w)) if w in _SMALL_NUMBERS else w for w in (ours, theirs))
    ours, theirs = (
        _LEAD_IN.sub(r"\1", words).replace("dne", "does not exist").replace("-", " ") for words in (ours, theirs)
    )
    return ours == theirs
