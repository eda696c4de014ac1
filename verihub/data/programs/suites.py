"""The three kinds of tests that a programming task can have."""

from dataclasses import dataclass
from typing import Any, Literal

from verihub.core.errors import VerifierError


class Untestable(VerifierError):
    """The row is as its data set means it to be, and yet no program can be graded on it."""


@dataclass(frozen=True)
class Asserts:
    tests: str
    entry_point: str | None = None
    """A function's name, or an expression such as `Solution().twoSum`."""
    setup: str = ""
    """Runs before the tests, and before the solution too. It is no secret."""
    continues_setup: bool = False
    """The setup ends in an open function, whose body a reply may be."""


@dataclass(frozen=True)
class Calls:
    entry_point: str
    cases: list[dict[str, Any]]
    """Each has `input`, a list of arguments, and `outputs`, any of which is right."""
    setup: str = ""
    tolerance: float | None = None
    """The error that the problem allows in real results."""
    starter: str = ""
    """The starter code, whose annotations say which lists stand for linked lists and trees."""
    integer_keys: bool = False
    """JSON has turned the integer keys of dicts into text."""


@dataclass(frozen=True)
class Checker:
    """Decides whether an output is right, where several are."""

    source: str
    form: Literal["function", "argv"] = "function"
    """It defines `check(input, output, expected)`, or is a program that is given the three as files."""
    language: str = "python"


@dataclass(frozen=True)
class Streams:
    cases: list[tuple[str, str]]
    checker: Checker | None = None
    tolerance: float | None = None
    """The error that the problem allows in real numbers of the output."""
    any_case: bool = False
    """The problem allows its output in capitals or in small letters."""

    @property
    def longest_output(self) -> int:
        """The length of the longest expected output, in bytes."""
        return max(
            (len(text if text.isascii() else text.encode(errors="replace")) for _, text in self.cases), default=0
        )


Suite = Asserts | Calls | Streams


@dataclass(frozen=True)
class StatedLimits:
    """What a problem's own judge allows for one test."""

    seconds: float | None = None
    memory_mb: int | None = None
