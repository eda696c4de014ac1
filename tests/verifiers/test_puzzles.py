"""Solvers and checkers agree. At the lowest difficulty, every possible answer is also tried against plain rules."""

import itertools
import random
import re
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support import score
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.puzzles import PUZZLES
from verihub.verifiers.puzzles.rules import Flaw

SEEDS = st.integers(0, 2**32)


def draw(name, seed, difficulty=1):
    return PUZZLES[name].generate(random.Random(seed), difficulty)


def accepts(task, answer):
    try:
        PUZZLES[task.info["puzzle"]].check(task.info, answer)
    except Flaw:
        return False
    return True


@pytest.mark.parametrize("name", PUZZLES)
@settings(max_examples=20)
@given(SEEDS, st.integers(1, 5))
def test_the_checker_accepts_the_gold_and_the_solvers_answer(name, seed, difficulty):
    task = draw(name, seed, difficulty)
    assert accepts(task, task.answer)
    assert accepts(task, PUZZLES[name].solve(task.info))
    assert not accepts(task, f"{task.answer} or {draw(name, seed + 1, difficulty).answer}")


@pytest.mark.parametrize("name", PUZZLES)
@settings(max_examples=40)
@given(st.text("0123456789 ,:-+*/()>ABCUDLR\n\\{}²٣", max_size=30) | st.sampled_from(["9" * 5000, "(" * 5000]))
def test_any_text_gets_a_verdict_and_never_an_error(name, answer):
    assert score(build_verifier("puzzle"), draw(name, 0, 3), f"<answer>{answer}</answer>").reward == 0


def subset_sum(task):
    for size in range(1, 6):
        for chosen in itertools.combinations(task.info["numbers"], size):
            yield ", ".join(map(str, chosen)), sum(chosen) == task.info["target"]
    yield str(task.info["target"]), task.info["target"] in task.info["numbers"]


def countdown(task):
    for (a, b, c), (x, y) in itertools.product(
        itertools.permutations(task.info["numbers"]), itertools.product("+-*/", repeat=2)
    ):
        for text in (f"({a} {x} {b}) {y} {c}", f"{a} {x} ({b} {y} {c})"):
            try:
                yield text, eval(re.sub(r"\d+", r"F(\g<0>)", text), {"F": Fraction}) == task.info["target"]
            except ZeroDivisionError:
                yield text, False
    yield str(task.info["target"]), False


def colouring(task):
    for colours in itertools.product(range(1, 5), repeat=5):
        proper = all(colours[a - 1] != colours[b - 1] for a, b in task.info["edges"])
        yield ", ".join(map(str, colours)), proper and max(colours) <= 3


def n_queens(task):
    closed = set(map(tuple, task.info["closed"]))
    for columns in itertools.product(range(1, 6), repeat=5):
        queens = list(enumerate(columns, 1))
        safe = all(c != d and abs(c - d) != s - r for (r, c), (s, d) in itertools.combinations(queens, 2))
        yield ", ".join(map(str, columns)), safe and closed.isdisjoint(queens)


def sudoku(task):
    cells = task.info["cells"]
    units = [range(4 * n, 4 * n + 4) for n in range(4)] + [range(n, 16, 4) for n in range(4)]
    units += [[corner, corner + 1, corner + 4, corner + 5] for corner in (0, 2, 8, 10)]
    for digits in itertools.product(range(1, 5), repeat=cells.count(0)):
        blanks = iter(digits)
        grid = [cell or next(blanks) for cell in cells]
        yield " ".join(map(str, grid)), all(len({grid[at] for at in unit}) == 4 for unit in units)


def maze(task):
    grid = {complex(x, y): cell for y, row in enumerate(task.info["grid"]) for x, cell in enumerate(row) if cell != "#"}
    steps, start = {"U": -1j, "D": 1j, "L": -1, "R": 1}, next(at for at in grid if grid[at] == "S")
    arrived = False
    for length in range(1, min(len(task.answer.split()) + 2, 7)):
        shorter_exists = arrived
        for way in itertools.product(steps, repeat=length):
            visited = [grid.get(at) for at in itertools.accumulate(map(steps.get, way), initial=start)]
            arrives = all(visited) and visited[-1] == "E"
            arrived |= arrives
            yield " ".join(way), arrives and not shorter_exists
    yield task.answer, True


def knights_knaves(task):
    for roles in itertools.product(["knight", "knave"], repeat=len(task.info["names"])):
        text = ", ".join(f"{name} is a {role}" for name, role in zip(task.info["names"], roles, strict=True))
        yield text, list(roles) == re.findall("knight|knave", task.answer)


def zebra(task):
    houses = [line.split(": ")[1].split(", ") for line in task.answer.splitlines()]
    for columns in itertools.product(*map(itertools.permutations, zip(*houses, strict=True))):
        rows = list(map(list, zip(*columns, strict=True)))
        yield "\n".join(f"{number}: {', '.join(row)}" for number, row in enumerate(rows, 1)), rows == houses


@pytest.mark.parametrize("answers", [subset_sum, countdown, colouring, n_queens, sudoku, maze, knights_knaves, zebra])
@settings(max_examples=8)
@given(SEEDS)
def test_every_valid_solution_is_accepted_and_nothing_else(answers, seed):
    task = draw(answers.__name__, seed)
    verdicts = [(answer, valid, accepts(task, answer)) for answer, valid in answers(task)]
    assert [answer for answer, valid, accepted in verdicts if valid != accepted] == []
    assert {valid for _, valid, _ in verdicts} == {True, False}


@pytest.mark.parametrize("name", ["hanoi", "cipher", "mastermind"])
@settings(max_examples=20)
@given(SEEDS, st.integers(1, 5))
def test_where_one_answer_is_right_any_changed_character_is_wrong(name, seed, difficulty):
    task, rng = draw(name, seed, difficulty), random.Random(seed)
    letters = sorted(set(filter(str.isalnum, task.answer + draw(name, 0, 5).answer)))
    at = rng.choice([at for at, character in enumerate(task.answer) if character.isalnum()])
    other = rng.choice([letter for letter in letters if letter != task.answer[at]])
    assert not accepts(task, task.answer[:at] + other + task.answer[at + 1 :])
