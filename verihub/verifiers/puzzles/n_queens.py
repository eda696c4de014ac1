"""Place queens that do not attack each other, on a board with some squares closed."""

import random
from collections.abc import Collection, Sequence

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, listed_numbers, listing, require

FACTS = ("size", "closed")

_SIZES = {1: 5, 2: 6, 3: 7, 4: 8, 5: 10}


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a board with some closed squares, on which queens must be placed.

    Args:
        difficulty: There are 5 queens at level 1, and 10 at level 5.
    """
    size = _SIZES[difficulty]
    squares = [[row, column] for row in range(1, size + 1) for column in range(1, size + 1)]
    while True:
        closed = sorted(rng.sample(squares, size**2 // 4))
        facts = {"puzzle": "n_queens", "size": size, "closed": closed}
        if answer := solve(facts):
            break
    marks = ["#" if square in closed else "." for square in squares]
    board = "\n".join(" ".join(marks[at : at + size]) for at in range(0, size**2, size))
    prompt = (
        f"Place {size} queens on the open squares (.) so that no two share a row, a column or a diagonal. Closed "
        f"squares (#) do not block them.\n{board}\nList each row's queen's column, from the top row. Columns count "
        "from 1 on the left."
    )
    return Task(prompt, answer, facts)


def _is_free(placed: Sequence[int], column: int, closed: Collection[tuple[int, ...]]) -> bool:
    row = len(placed) + 1
    attacked = any(abs(column - other) in (0, row - above) for above, other in enumerate(placed, 1))
    return (row, column) not in closed and not attacked


def solve(facts: Facts) -> str | None:
    closed = set(map(tuple, facts["closed"]))

    def search(placed: list[int]) -> list[int] | None:
        if len(placed) == facts["size"]:
            return placed
        free = (column for column in range(1, facts["size"] + 1) if _is_free(placed, column, closed))
        return next(filter(None, (search([*placed, column]) for column in free)), None)

    return listing(search([]) or []) or None


def check(facts: Facts, answer: str) -> None:
    columns, closed = listed_numbers(answer), set(map(tuple, facts["closed"]))
    require(sorted(columns) == list(range(1, facts["size"] + 1)), "it does not use each column once")
    for row, column in enumerate(columns):
        require(_is_free(columns[:row], column, closed), f"row {row + 1}'s queen is attacked or on a closed square")
