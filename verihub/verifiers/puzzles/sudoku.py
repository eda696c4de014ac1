"""Sudoku, from 4 by 4 to 9 by 9."""

import random
import re
from collections.abc import Sequence

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, UnreadableMove, require

FACTS = ("cells", "box")

# For each difficulty: the rows and columns of a box, and the empty cells.
_LEVELS = {1: (2, 2, 4), 2: (2, 2, 10), 3: (2, 3, 18), 4: (3, 3, 30), 5: (3, 3, 48)}


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a sudoku.

    Args:
        difficulty: Level 1 has 4 blanks among 16 cells, and level 5 has 48 among 81.
    """
    height, width, blanks = _LEVELS[difficulty]
    size = height * width
    cells = _filled([0] * size**2, (height, width), rng) or []
    for index in rng.sample(range(size**2), blanks):
        cells[index] = 0
    facts = {"puzzle": "sudoku", "cells": cells, "box": [height, width]}
    prompt = (
        f"Fill in each _ so that every row, every column and every box of {height} rows by {width} columns holds each "
        f"of the digits 1 to {size} once.\n{_drawn(cells, size)}\nGive the whole grid, a row on each line."
    )
    return Task(prompt, solve(facts), facts)


def _drawn(cells: Sequence[int], size: int) -> str:
    return "\n".join(" ".join(str(cell or "_") for cell in cells[at : at + size]) for at in range(0, size**2, size))


def _units(index: int, box: Sequence[int]) -> tuple[tuple[object, ...], ...]:
    row, column = divmod(index, box[0] * box[1])
    return ("row", row), ("column", column), ("box", row // box[0], column // box[1])


def _filled(given: Sequence[int], box: Sequence[int], rng: random.Random | None = None) -> list[int] | None:
    cells, digits = list(given), set(range(1, box[0] * box[1] + 1))
    units = [_units(index, box) for index in range(len(cells))]
    held: dict[object, set[int]] = {unit: set() for own in units for unit in own}
    for cell, own in zip(cells, units, strict=True):
        for unit in own:
            held[unit].add(cell)

    def search() -> bool:
        empty = (index for index, cell in enumerate(cells) if not cell)
        options = {index: sorted(digits.difference(*(held[unit] for unit in units[index]))) for index in empty}
        if not options:
            return True
        index = min(options, key=lambda each: len(options[each]))
        for digit in rng.sample(options[index], len(options[index])) if rng else options[index]:
            cells[index] = digit
            for unit in units[index]:
                held[unit].add(digit)
            if search():
                return True
            for unit in units[index]:
                held[unit].remove(digit)
        cells[index] = 0
        return False

    return cells if search() else None


def solve(facts: Facts) -> str | None:
    cells = _filled(facts["cells"], facts["box"])
    return _drawn(cells, facts["box"][0] * facts["box"][1]) if cells else None


def check(facts: Facts, answer: str) -> None:
    given, box = facts["cells"], facts["box"]
    cells = list(map(int, re.findall("[0-9]", answer)))
    if len(cells) != len(given) or re.search(r"[^0-9\s,;|&/+\[\]()-]|-[0-9]", answer):
        raise UnreadableMove(f"the answer is not a grid of {len(given)} digits")
    require(all(old in (0, new) for old, new in zip(given, cells, strict=True)), "it changes a given digit")
    require(all(1 <= cell <= box[0] * box[1] for cell in cells), "a digit is out of range")
    placed = {(unit, cell) for index, cell in enumerate(cells) for unit in _units(index, box)}
    require(len(placed) == 3 * len(cells), "a row, column or box repeats a digit")
