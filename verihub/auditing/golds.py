"""The ways in which a user's function may read the answer out of what a task file stores."""

import json
import re
from collections.abc import Callable
from contextlib import suppress

from verihub.verifiers.extract import forms
from verihub.verifiers.strict.marks import boxes

Reading = Callable[[str], str]
"""A function that turns a task's stored answer into what a right reply says."""


def as_stored(answer: str) -> str:
    return forms.unwrapped(answer)[0]


def final_answer(answer: str) -> str:
    """The final answer of a worked solution."""
    marked = re.findall(r"(?m)^(?:#### *|A(?:nswer)?: +)(\S.*)\Z", answer.strip())
    return str([as_stored(answer), *boxes(answer), *marked][-1]).strip()


def name_at(place: int) -> Reading:
    """A reading that takes the name at `place` from a list of names for one answer."""

    def read(answer: str) -> str:
        with suppress(ValueError, RecursionError, LookupError, TypeError):
            names = json.loads(answer)
            while isinstance(names, dict | list):
                names = next(iter(names.values()), "") if isinstance(names, dict) else names[place]
            return str(names)
        return re.split(r" ?(?:\|+|;) ?", answer)[place]

    return read


def is_numbered(answer: str) -> bool:
    """Whether the answer is a list numbered 1, 2 and so on. Those numbers are no part of what it says."""
    numbers = re.findall(r"(?<![\w.])\(?(\d{1,3})[.):] ", answer)
    return len(numbers) > 1 and numbers == [str(n) for n in range(1, len(numbers) + 1)]


def in_brackets(answer: str) -> tuple[str, str, str]:
    """Split an answer into its opening bracket, its inside and its closing bracket. Either bracket may be empty."""
    parts: tuple[str, str, str] = re.findall(r"(?s)\A([\[({]?)(.*?)([\])}]?)\Z", answer)[0]
    return parts
