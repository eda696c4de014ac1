"""Write a small Python function from its description. Hidden tests check it."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

from verihub.core.types import Task

_HIDDEN_TESTS = 12


class _Step(NamedTuple):
    """An integer as words, as Python, and as a function. `{}` is the value so far and `{k}` a constant."""

    words: str
    code: str
    apply: Callable[[Any, int], int]


_STARTS = {
    "x": [_Step("x", "x", lambda x, k: x), _Step("the absolute value of x", "abs(x)", lambda x, k: abs(x))],
    "items": [
        _Step("the sum of the list items", "sum(items)", lambda items, k: sum(items)),
        _Step("the length of the list items", "len(items)", lambda items, k: len(items)),
        _Step("the largest number in the list items", "max(items)", lambda items, k: max(items)),
        _Step("the smallest number in the list items", "min(items)", lambda items, k: min(items)),
        _Step("the first number in the list items", "items[0]", lambda items, k: items[0]),
        _Step("the last number in the list items", "items[-1]", lambda items, k: items[-1]),
    ],
}
_STEPS = [
    _Step("plus {k}", "{} + {k}", lambda value, k: value + k),
    _Step("minus {k}", "{} - {k}", lambda value, k: value - k),
    _Step("times {k}", "{} * {k}", lambda value, k: value * k),
    _Step("modulo {k}", "{} % {k}", lambda value, k: value % k),
]


def functions(rng: random.Random, difficulty: int = 1) -> Task:
    """`difficulty` is the number of operations that follow the first value."""
    argument = rng.choice(list(_STARTS))
    start = rng.choice(_STARTS[argument])
    steps = [(rng.choice(_STEPS), rng.randint(2, 30)) for _ in range(difficulty)]
    code = start.code
    for position, (step, k) in enumerate(steps):
        code = step.code.format(f"({code})" if position else code, k=k)
    tests = []
    for value in _inputs(rng, argument):
        output = start.apply(value, 0)
        for step, k in steps:
            output = step.apply(output, k)
        tests.append({"input": [value], "output": output})
    operations = ", then ".join(step.words.format(k=k) for step, k in steps)
    comma = "" if start.words == "x" else ","  # It shows that the operation is not inside the first value.
    return Task(
        f"Write a Python function `f({argument})` that returns {start.words}{comma} {operations}.",
        f"def f({argument}):\n    return {code}",
        {"entry_point": "f", "tests": tests},
    )


def _inputs(rng: random.Random, argument: str) -> list[Any]:
    """Both signs, and lists both short and longer than any modulus, so that near misses fail."""
    signs = [1, -1] * (_HIDDEN_TESTS // 2)
    if argument == "x":
        return [sign * rng.randint(1, 999) for sign in signs]
    lengths = [1, 2, 3, *(rng.randint(4, 12) for _ in signs[5:]), rng.randint(31, 40), rng.randint(61, 70)]
    return [[rng.randint(-999, 999) for _ in range(length)] for length in lengths]
