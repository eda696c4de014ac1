import ast
import operator
from contextlib import closing
from random import Random

import pytest

from tests.support import score
from verihub import Task
from verihub.sandbox.base import Sandbox
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.code.further.literals import written
from verihub.verifiers.code.further.shapes import RecordShape
from verihub.verifiers.code.further.stdin import read_stdin

SQUARE, TABLE = "def f(n):\n    return n * n", "def f(n):\n    return {2: 4, 9: 81, 30: 900}.get(n, 0)"
CALLS = {"entry_point": "f", "tests": [{"input": [n], "output": n * n} for n in (2, 9, 30)]}
SUMS = {"tests": [{"input": "2\n1 9\n", "output": "10"}, {"input": "5\n4 2 2 7 3\n", "output": "18"}]}
SUM = "input()\nprint(sum(map(int, input().split())))"


@pytest.fixture(scope="module")
def grade():
    with closing(build_verifier("held_back")) as verifier:
        yield lambda solution, info, reply, prompt="": score(verifier, Task(prompt, solution, info), reply)


@pytest.mark.parametrize(
    ("solution", "info", "right", "wrong"),
    [
        (SQUARE, CALLS, "f = lambda n: n ** 2", TABLE),
        (SQUARE, CALLS, SQUARE, "f = lambda n: n * n * (n != 9)"),
        (SQUARE, {"tests": "assert f(2) == 4\nassert 81 == f(9)\nassert f(30) == 900"}, "f = lambda n: n ** 2", TABLE),
        (
            "def f(n):\n    return [n / 7]",
            {"entry_point": "f", "test": "def check(g):\n    assert g(7) == [1]\n    assert g(70) == [10]"},
            "f = lambda n: [round(n / 7, 8)]",
            "f = lambda n: [n // 7]",
        ),
        (
            "def f(a):\n    return [x for x in a if x > 2]",
            {"tests": ["assert set(f([1, 5, 3])) == {3, 5}", "assert set(f([9, 1, 4, 7, 0])) == {4, 7, 9}"]},
            "f = lambda a: (x for x in a[::-1] if x >= 3)",
            "f = lambda a: [3, 5] if len(a) == 3 else [4, 7, 9]",
        ),
        (SUM, SUMS, "n, *a = map(int, open(0).read().split())\nprint(sum(a[:n]))", "print([18, 10][input() == '2'])"),
    ],
)
def test_a_right_program_passes_and_one_fitted_to_the_tests_fails(grade, solution, info, right, wrong):
    assert [grade(solution, info, reply).correct for reply in (right, wrong)] == [True, False]


@pytest.mark.parametrize(
    ("solution", "info", "prompt", "reason"),
    [
        (None, CALLS, "", "no solution of its own"),
        ("f = lambda n: n + n", CALLS, "", "its own solution fails"),
        (SQUARE, CALLS, "If there are several answers, return any of them.", "several right outputs"),
        (SQUARE, {"tests": "assert f(2) == 4\nassert f(9) in (81, -81)"}, "", "several may be right"),
        (SQUARE, {"tests": "for n in range(9):\n    assert f(n) == n * n"}, "", "literal arguments"),
        *(
            (f"import random\ndef f(n):\n    return n * n if n in (2, 9, 30) else {other}", CALLS, "", "no further")
            for other in ("1 / 0", "None", "-1", "random.random()", "all(iter(lambda: 1, 0))", "list(set([n, 99]))[0]")
        ),
        (SQUARE, CALLS | {"solutions": [SQUARE, TABLE]}, "", "no further"),
    ],
)
def test_it_has_no_opinion_where_further_tests_could_be_wrong(grade, solution, info, prompt, reason):
    verdict = grade(solution, info, SQUARE, prompt)
    assert verdict.status == "error" and reason in verdict.reason


def test_a_task_is_prepared_once_and_a_reply_takes_one_run(grade, monkeypatch):
    grade(SQUARE, CALLS, SQUARE)
    runs, run = [], Sandbox.run
    monkeypatch.setattr(Sandbox, "run", lambda *given, **options: runs.append(1) or run(*given, **options))
    assert all(grade(SQUARE, CALLS, SQUARE, "Another prompt.").correct for _ in range(3))
    assert len(runs) == 2 + 3


@pytest.mark.parametrize(
    ("inputs", "promise"),
    [
        ([(3,), (40,), (17,)], lambda n: type(n) is int and 3 <= n <= 40),
        ([([1, 4, 9], 3), ([-2, 0, 3, 7, 20], 5)], lambda a, n: n == len(a) and all(map(operator.lt, a, a[1:]))),
        ([([5, 1, 8], 8), ([30, 2, 11, 7, 4], 2)], lambda a, x: x in a),
        ([([50, 10, 80], 2), ([30, 20, 11, 70, 40, 9], 0), ([7, 9, 8, 6, 12], 4)], lambda a, at: 0 <= at < len(a)),
        ([("(()())",), ("()",), ("((()))()(())",)], lambda text: text.count("(") == text.count(")") > 0),
        ([("2020-01-15",), ("1999-12-03",)], lambda text: len(text) == 10 and 1 <= int(text.split("-")[1]) <= 12),
        ([([[1, 2], [3, 4]],), ([[9, 1, 1], [0, 5, 2], [7, 7, 3]],)], lambda rows: {*map(len, rows)} == {len(rows)}),
        ([(1, [1, 2]), (3, [2, 9, 1, 1, 5, 2]), (2, [7, 7, 4, 3])], lambda n, a: len(a) == 2 * n),
        ([([(1, 4), (2, 9)],), ([(0, 3), (5, 6), (7, 20)],)], lambda spans: all(a < b for a, b in spans)),
    ],
)
def test_new_inputs_keep_what_the_old_ones_show(inputs, promise):
    shape, rng, seen = RecordShape(inputs, ()), Random(0), list(inputs)
    for _ in range(200):
        seen.append(shape.vary(rng.choice(seen), rng))
    assert all(promise(*each) for each in seen)
    assert len(set(map(repr, seen))) > 10


@pytest.mark.parametrize(
    ("texts", "first"),
    [
        (["2 5\n1 2\n007 4\n", "3 1\n1 2\n1 3\n1 4\n"], (2, 5, [["1", 2], ["007", 4]])),
        (["2\n1\n5\n3\n1 2 3\n"], (2, [(1, [5]), (3, [1, 2, 3])])),
        (["2\n36\n", "4\n1524\n"], (2, "36")),
        (["3\n1 2\n2 3\nab\n"], (3, [[1, 2], [2, 3]], "ab")),
    ],
)
def test_stdin_is_read_by_its_counts_and_written_back(texts, first):
    layout = read_stdin(texts)
    assert layout.inputs[0] == first
    assert list(map(layout.text, layout.inputs)) == texts


def test_a_set_is_written_alike_in_every_process():
    value = ([{"b", "a", "c"}, "{"], {1: ({2},)}, set())
    assert "{'a', 'b', 'c'}" in written(value) and ast.literal_eval(written(value)) == value
