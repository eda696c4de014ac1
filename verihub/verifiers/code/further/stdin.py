"""Read the inputs of stdin tests as values, so that they can be varied as arguments are."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from verihub.core.errors import VerifierError

_INTEGER = re.compile(r"0|-?[1-9]\d{0,18}")
_MOST_PARTS, _MOST_SINGLE_LINES, _MOST_COUNTS, _MOST_FIELDS = 4, 8, 3, 6

_Line = list[str]


class _Block(NamedTuple):
    """A block of lines, whose number is given by a word of an earlier line."""

    part: int
    word: int
    offset: int


_Parts = tuple[_Block | None, ...]
"""The layout of an input. Each part is a block of lines, or None for a single line."""


@dataclass(frozen=True)
class Stdin:
    inputs: list[tuple[Any, ...]]
    widths: tuple[int | None, ...]
    """How many fields each part has. With 0 it is one line of any length, and with None a block of lines."""
    has_cases: bool
    """The first line counts the cases that follow, and each has all the parts."""

    def text(self, values: Sequence[Any]) -> str:
        lines = [[values[0]]] * self.has_cases
        for case in values[1] if self.has_cases else [values]:
            fields = iter(case)
            for width in self.widths:
                if width is None:
                    lines += [line if isinstance(line, list) else [line] for line in next(fields)]
                else:
                    lines.append(list(itertools.islice(fields, width)) if width else next(fields))
        return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def read_stdin(texts: Sequence[str]) -> Stdin:
    """Takes the simplest layout that all the inputs have. Raises `VerifierError` if there is none."""
    inputs = [[line.split() for line in text.rstrip().split("\n")] for text in texts]
    # Spacing that a line of words would lose may be data.
    if all(re.search(r"^ |\S  +\S|\t|\n\s*\n", text.rstrip()) is None and text.strip() for text in texts):
        for parts, has_cases in _layouts():
            with suppress(ValueError, IndexError):
                return _as_values([_cases(lines, parts, has_cases=has_cases) for lines in inputs], parts, has_cases)
    raise VerifierError("its inputs have no layout of lines and counts in common")


def _layouts() -> Iterator[tuple[_Parts, bool]]:
    layouts: list[_Parts] = [(None,)]
    for size in range(1, _MOST_SINGLE_LINES + 1):
        # Those with blocks come first, so that a number which can be a count is never varied alone.
        yield from ((parts, False) for parts in layouts if any(parts))
        yield from ((parts, True) for parts in layouts if size > 1)
        yield (None,) * size, False
        layouts = [(*parts, part) for parts in layouts for part in _next_parts(parts)] * (size < _MOST_PARTS)


def _next_parts(parts: _Parts) -> Iterator[_Block | None]:
    for part in (at for at in dict.fromkeys((len(parts) - 1, 0)) if parts[at] is None):
        yield from (_Block(part, word, offset) for offset in (0, -1) for word in range(_MOST_COUNTS))
    yield None


def _cases(lines: list[_Line], parts: _Parts, *, has_cases: bool) -> list[list[Any]]:
    """Raises `ValueError` or `IndexError` if the lines are laid out otherwise."""
    [count] = map(int, lines[0]) if has_cases else [1]
    at, cases = int(has_cases), []
    for _ in range(count):
        case: list[Any] = []
        for part in parts:
            size = int(case[part.part][part.word]) + part.offset if part else 1
            if not 0 <= size <= len(lines) - at:
                raise ValueError(size)
            case.append(lines[at : at + size] if part else lines[at])
            at += size
        cases.append(case)
    if at != len(lines) or not cases:
        raise ValueError(at)
    return cases


def _as_values(inputs: list[list[list[Any]]], parts: _Parts, has_cases: bool) -> Stdin:
    cases = [case for each in inputs for case in each]
    widths: list[int | None] = []
    fields: list[list[Any]] = [[] for _ in cases]
    for at, part in enumerate(parts):
        lines = [line for case in cases for line in (case[at] if part else [case[at]])]
        counts = set(map(len, lines))
        width = max(counts) if len(counts) == 1 and max(counts) <= _MOST_FIELDS else 0
        # A block of one line in every test is likelier a line that follows a 1 or a 2 by chance.
        if part and all(len(case[at]) <= 1 for case in cases):
            raise ValueError(part)
        # Lines of several lengths may be commands, each with a syntax of its own.
        if part and (
            not widths[part.part] or (len(counts) > 1 and any(int(line[0]) != len(line) - 1 for line in lines))
        ):
            raise ValueError(part)
        if not part and width > 1 and any(set(column) == {width} for column in _numbers(fields)):
            width = 0
        # Digits that are as many as an earlier number says are a string.
        sizes = [{len(line[0]) for line in (case[at] if part else [case[at]])} for case in cases] if width == 1 else []
        is_text = any(len(set(column)) > 1 and [{n} for n in column] == sizes for column in _numbers(fields))
        typed = iter(lines if is_text else _typed(lines, width))
        for case, held in zip(cases, fields, strict=True):
            if part:
                held.append([line[0] if width == 1 else line for line in itertools.islice(typed, len(case[at]))])
            else:
                held += next(typed) if width else [next(typed)]
        widths.append(None if part else width)
    records = map(tuple, fields)
    values = [
        (len(each), list(itertools.islice(records, len(each)))) if has_cases else next(records) for each in inputs
    ]
    return Stdin(values, tuple(widths), has_cases)


def _numbers(cases: list[list[Any]]) -> list[tuple[int, ...]]:
    """Returns each field that is an integer, with its value in every case."""
    return [column for column in zip(*cases, strict=True) if isinstance(column[0], int)]


def _typed(lines: list[_Line], width: int) -> list[list[Any]]:
    """A column holds integers only if all of it does. Digits of only 0 and 1 may be a string of bits."""
    columns = [[line[at] for line in lines] for at in range(width)] or [[word for line in lines for word in line]]
    are_integers = [
        all(map(_INTEGER.fullmatch, words)) and not (set("".join(words)) == {"0", "1"} and max(map(len, words)) > 2)
        for words in columns
    ]
    return [[int(word) if are_integers[at * bool(width)] else word for at, word in enumerate(line)] for line in lines]
