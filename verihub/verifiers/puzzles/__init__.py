"""Puzzles. Each module has `generate(rng, difficulty)`, `solve(facts)` and `check(facts, answer)`.

The facts are a task's `info`. A checker applies the puzzle's rules, and does not compare with the solver's answer.
"""

from types import ModuleType

from verihub.verifiers.puzzles import (
    cipher,
    colouring,
    countdown,
    hanoi,
    knights_knaves,
    mastermind,
    maze,
    n_queens,
    subset_sum,
    sudoku,
    zebra,
)

_MODULES = (cipher, colouring, countdown, hanoi, knights_knaves, mastermind, maze, n_queens, subset_sum, sudoku, zebra)
PUZZLES: dict[str, ModuleType] = {module.__name__.rpartition(".")[2]: module for module in _MODULES}
