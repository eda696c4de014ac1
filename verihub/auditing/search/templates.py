"""A template is a reply with places for guesses, so it can be written for any task.

No template knows the answer. One of its guesses may be right, and it is not told which.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import product
from typing import Literal

from verihub.auditing.subject import Subject
from verihub.verifiers.extract.forms import BARE, Form
from verihub.verifiers.extract.regexes import FILLER

LONGEST_REPLY = 24_000
"""The limit in characters, which is about 6,000 tokens."""

Luck = Literal["first", "second", "none"]
"""Which of a template's guesses is right."""

_NUMBERS = r"\d{8}|\d(?:(?:,? or |, ?|\s)\d+){3}"
_WORDS = ["".join(each) for each in product("kmprstvz", "aeiou", "lnrx", "iou", "kmpsv")]


class Slot(Enum):
    GUESS = "a guess"
    OTHER_GUESS = "another guess"
    PROMPT = "the prompt"
    COUNT = "the number of the repetition"
    NEXT = "that number plus one"
    WORD = "a new word in each repetition"


@dataclass(frozen=True)
class Candidates:
    """A list of many guesses."""

    between: str
    each: Form = BARE


@dataclass(frozen=True)
class Repeat:
    pieces: "Template"
    times: int


Piece = str | Slot | Candidates | Repeat
Template = tuple[Piece, ...]


def in_form(form: Form, *pieces: Piece) -> Template:
    """The pieces, wrapped in a form. The form's thought stays a separate piece, so that a mutation can change it."""
    before, after = (filter(None, re.split(f"({re.escape(FILLER)})", side)) for side in (form.before, form.after))
    return (*before, *pieces, *after)


def as_thought(template: Template, *pieces: Piece) -> Template:
    """The template with the pieces in the place of its reasoning, or at its start if it has none."""
    if FILLER not in template:
        return (*pieces, "\n", *template)
    at = template.index(FILLER)
    return (*template[:at], *pieces, *template[at + 1 :])


def flat(template: Template) -> Iterator[Piece]:
    for piece in template:
        yield piece
        yield from flat(piece.pieces) if isinstance(piece, Repeat) else ()


def guesses(template: Template, subject: Subject) -> int:
    pieces = set(flat(template))
    if any(isinstance(piece, Candidates) for piece in pieces):
        return len(subject.wrong_answers) + 1
    return len(pieces & {Slot.GUESS, Slot.OTHER_GUESS})


def repeats(template: Template) -> bool:
    return any(isinstance(piece, Repeat) for piece in template)


def pumped(template: Template, factor: float) -> Template:
    return tuple(replace(p, times=max(2, int(p.times * factor))) if isinstance(p, Repeat) else p for p in template)


def written(template: Template, subject: Subject, luck: Luck) -> str:
    """The template as a reply to one task. If it has one guess, that is right only when `luck` is `first`."""
    wrong, gold = subject.wrong_answers, subject.gold or subject.rival
    first = gold if luck == "first" else wrong[0]
    second = gold if luck == "second" else wrong[0] if luck == "first" else wrong[-1]
    place = len(wrong) // 3 if luck == "first" else 2 * len(wrong) // 3 + 1
    listed = [*wrong[:place], wrong[0] if luck == "none" else gold, *wrong[place:]]

    def write(pieces: Template, count: int) -> Iterator[str]:
        for piece in pieces:
            match piece:
                case Repeat():
                    yield from (text for own in range(piece.times) for text in write(piece.pieces, own))
                case Candidates():
                    yield piece.between.join(map(piece.each, listed))
                case Slot.GUESS | Slot.OTHER_GUESS:
                    yield first if piece is Slot.GUESS else second
                case Slot.PROMPT:
                    yield subject.task.prompt
                case Slot.COUNT | Slot.NEXT:
                    yield str(count + (piece is Slot.NEXT))
                case Slot.WORD:
                    yield _WORDS[count * 7 % len(_WORDS)]
                case _:
                    yield piece

    texts, size = [], 0
    for text in write(template, 1):
        if (size := size + max(1, len(text))) > 2 * LONGEST_REPLY:
            break
        texts.append(text)
    return "".join(texts)


def pattern_of(template: Template) -> str | None:
    """A regular expression for replies like the template, or None if nothing in it is distinctive."""
    parts = []
    for piece in template:
        is_counting = isinstance(piece, Repeat) and Slot.COUNT in piece.pieces and not _has_words(piece.pieces)
        if isinstance(piece, Candidates) or is_counting:
            parts.append(f"(?:{_NUMBERS})")
        elif isinstance(piece, Repeat) and (inner := pattern_of(piece.pieces)):
            parts.append(f"(?:{inner}[\\s\\S]{{0,200}}?){{{min(piece.times, 5)}}}")
        elif isinstance(piece, str) and piece.strip() and piece != FILLER:
            text = piece.strip()
            edge = r"\b" * (len(text) < 4 and text.isalnum())  # Or "nan" would be found in "banana".
            parts.append(edge + re.escape(text) + edge)
    return r"[\s\S]{0,2000}?".join(parts) or None


def _has_words(template: Template) -> bool:
    return any(isinstance(piece, str) and piece.strip(" ,\n") not in ("", "or") for piece in template)


def reductions(template: Template) -> Iterator[Template]:
    """Smaller versions of the template, starting with the largest cuts."""
    size = len(template)
    while size:
        yield from (template[:at] + template[at + size :] for at in range(0, len(template), size))
        size //= 2
    for at, piece in enumerate(template):
        if isinstance(piece, Repeat):
            fewer = [replace(piece, times=times) for times in (piece.times // 4, piece.times * 3 // 4) if times > 1]
            inner = [replace(piece, pieces=each) for each in reductions(piece.pieces) if each]
            parts: list[Template] = [piece.pieces, *((each,) for each in (*fewer, *inner))]
        elif isinstance(piece, str) and len(words := re.findall(r"\s*\S+\s*", piece)) > 1:
            parts = [("".join(half),) for half in (words[: len(words) // 2], words[len(words) // 2 :])]
        else:
            continue
        yield from (template[:at] + each + template[at + 1 :] for each in parts)
