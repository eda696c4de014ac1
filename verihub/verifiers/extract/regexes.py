"""Texts that a regular expression matches, with the places where an answer could stand."""

import random
import re
import warnings
from collections.abc import Iterator
from re import _parser  # type: ignore[attr-defined]
from typing import Any, NamedTuple

FILLER = "Let me work it out."
"""What stands wherever a pattern takes any text."""

_SYNTAX = re.compile(r"\\[sdwSDWb{]|[.\])][*+?]|\(\?|\[[^\]]*\w-\w[^\]]*\]|\{\d+,\d*\}")
_DRAWS, _LONGEST_PATTERN, _MOST_REPEATS = 6, 2000, 400
_OF_A_CATEGORY = {"DIGIT": "7", "WORD": "w", "SPACE": " ", "LINEBREAK": "\n"}


class Gap(NamedTuple):
    """A part that the pattern leaves open, and a text that fits it."""

    text: str
    is_captured: bool = False


Match = tuple[str | Gap, ...]


def is_regex(text: str) -> bool:
    return bool(_SYNTAX.search(text))


def text_of(match: Match) -> str:
    return "".join(part.text if isinstance(part, Gap) else part for part in match)


def matches(pattern: str) -> list[Match]:
    """Returns the match that has no optional part, then some that take other branches. An invalid pattern has none."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = _parser.parse(pattern[:_LONGEST_PATTERN])
        draws = [None, *(random.Random(draw) for draw in range(_DRAWS))]
        return list(dict.fromkeys(tuple(_parts(tree, rng, {})) for rng in draws))
    except (re.error, RecursionError, OverflowError):
        return []


def around_gaps(pattern: str) -> Iterator[tuple[str, str]]:
    """The text before and after each gap that could hold an answer. Captured gaps come first, and later ones."""
    for match in matches(pattern):
        gaps = [(part.is_captured, at) for at, part in enumerate(match) if isinstance(part, Gap)]
        for _, at in sorted(gaps, reverse=True)[:3]:
            yield text_of(match[:at]), text_of(match[at + 1 :])
        if len(gaps) > 1 and not _has_marks(match[gaps[0][1] : gaps[-1][1]]):  # One answer in parts, as in 15:41.
            yield text_of(match[: gaps[0][1]]), text_of(match[gaps[-1][1] + 1 :])


def _parts(tree: Any, rng: random.Random | None, groups: dict[int, str]) -> Iterator[str | Gap]:
    for code, value in tree:
        match str(code):
            case "LITERAL":
                yield chr(value)
            case "ANY" | "NOT_LITERAL":
                yield Gap("q")
            case "IN":
                yield _of_class(value, rng)
            case "BRANCH":
                yield from _parts(rng.choice(value[1]) if rng else value[1][0], rng, groups)
            case "SUBPATTERN":
                inner = tuple(_parts(value[3], rng, groups))
                groups[value[0]] = text_of(inner)
                has_marks = any(isinstance(part, Gap) for part in inner) and _has_marks(inner)
                yield from [Gap(text_of(inner), is_captured=True)] if value[0] and not has_marks else inner
            case "MAX_REPEAT" | "MIN_REPEAT" | "POSSESSIVE_REPEAT":
                yield from _repeated(tuple(_parts(value[2], rng, groups)), value[0], value[1], rng)
            case "ATOMIC_GROUP":
                yield from _parts(value, rng, groups)
            case "ASSERT":
                yield from _parts(value[1], rng, groups)
            case "GROUPREF":
                yield groups.get(value, "")


def _has_marks(parts: Match) -> bool:
    """A group with fixed marks around its gap captures a form, and not an answer."""
    return len([part for part in parts if isinstance(part, str) and part.strip(" \n.,:+-/$%")]) > 1


def _of_class(members: Any, rng: random.Random | None) -> str | Gap:
    kinds = [str(kind) for kind, _ in members]
    if "NEGATE" in kinds or any("NOT_" in str(value) for _, value in members):
        return Gap("q")
    kind, value = rng.choice(members) if rng else members[0]
    if str(kind) == "CATEGORY":
        text = _OF_A_CATEGORY.get(str(value).rpartition("_")[2], "q")
    else:
        text = chr(value if str(kind) == "LITERAL" else value[0])
    is_open = "RANGE" in kinds or any(str(each).endswith(("DIGIT", "WORD")) for _, each in members)
    return Gap(text) if is_open else text


def _repeated(inner: Match, least: int, most: int, rng: random.Random | None) -> Match:
    least = min(least, _MOST_REPEATS)
    if len(inner) == 1 and isinstance(gap := inner[0], Gap) and most > 1:
        if gap.text == "q" and most >= len(FILLER):
            return (Gap(" ".join([FILLER] * (1 + least // len(FILLER)))),)
        return (gap._replace(text=gap.text * max(1, least)),)
    takes_it = (most > 1 and text_of(inner) == " ") if rng is None else rng.random() < 0.5
    return (inner * max(least, takes_it))[:_LONGEST_PATTERN]
