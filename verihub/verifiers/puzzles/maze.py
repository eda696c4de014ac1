"""A shortest way through a grid with walls."""

import random
import re
from collections import deque
from collections.abc import Sequence

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, Flaw, UnreadableMove, require

FACTS = ("grid",)

_SIZES = {1: 4, 2: 5, 3: 7, 4: 10, 5: 14}
_STEPS = {"U": (-1, 0), "D": (1, 0), "L": (0, -1), "R": (0, 1)}

_Cell = tuple[int, int]


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a grid with walls, through which a shortest way must be found.

    Args:
        difficulty: The grid is 4 by 4 at level 1, and 14 by 14 at level 5.
    """
    size = _SIZES[difficulty]
    while True:
        cells = ["#" if rng.random() < 0.3 else "." for _ in range(size**2)]
        start, end = rng.sample(range(size**2), 2)
        cells[start], cells[end] = "S", "E"
        facts = {"puzzle": "maze", "grid": ["".join(cells[at : at + size]) for at in range(0, size**2, size)]}
        if (way := solve(facts)) and len(way.split()) >= size:
            break
    drawn = "\n".join(" ".join(row) for row in facts["grid"])
    prompt = (
        f"Find a shortest way from S to E that stays on the grid and off the walls (#).\n{drawn}\n"
        "Give its moves in order, as the letters U, D, L and R for up, down, left and right."
    )
    return Task(prompt, way, facts)


def _find(grid: Sequence[str], mark: str) -> _Cell:
    return divmod("".join(grid).index(mark), len(grid[0]))


def _moved(grid: Sequence[str], cell: _Cell, move: str) -> _Cell | None:
    row, column = cell[0] + _STEPS[move][0], cell[1] + _STEPS[move][1]
    return (row, column) if 0 <= row < len(grid) and 0 <= column < len(grid[0]) and grid[row][column] != "#" else None


def solve(facts: Facts) -> str | None:
    grid = facts["grid"]
    ways = {_find(grid, "S"): ""}
    queue = deque(ways)
    while queue:
        cell = queue.popleft()
        for move in _STEPS:
            if (beside := _moved(grid, cell, move)) and beside not in ways:
                ways[beside] = ways[cell] + move
                queue.append(beside)
    return " ".join(ways.get(_find(grid, "E"), "")) or None


def check(facts: Facts, answer: str) -> None:
    moves = re.sub(r"[\s,;\[\]\"']", "", re.sub(r"\b(UP|DOWN|LEFT|RIGHT)\b", lambda word: word[0][0], answer.upper()))
    if not moves or set(moves) - set(_STEPS):
        raise UnreadableMove("the answer is not a list of the moves U, D, L and R")
    grid, cell = facts["grid"], _find(facts["grid"], "S")
    for number, move in enumerate(moves, 1):
        if (beside := _moved(grid, cell, move)) is None:
            raise Flaw(f"move {number} is blocked")
        cell = beside
    require(cell == _find(grid, "E"), "it does not end at E")
    require(len(moves) == len(str(solve(facts)).split()), "there is a shorter way")
