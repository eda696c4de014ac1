"""Write a small Python function from its description, or repair one. Hidden tests check it."""

import random
from collections.abc import Callable
from typing import Any, NamedTuple

from verihub.core.types import Task

_HIDDEN_TESTS, _VISIBLE_TESTS = 12, 3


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


class _Function(NamedTuple):
    argument: str
    start: _Step
    steps: list[tuple[_Step, int]]

    @classmethod
    def drawn(cls, rng: random.Random, length: int) -> "_Function":
        argument = rng.choice(list(_STARTS))
        start = rng.choice(_STARTS[argument])
        return cls(argument, start, [(rng.choice(_STEPS), rng.randint(2, 30)) for _ in range(length)])

    def description(self) -> str:
        operations = ", then ".join(step.words.format(k=k) for step, k in self.steps)
        comma = "" if self.start.words == "x" else ","  # It shows that the operation is not inside the first value.
        return f"{self.start.words}{comma} {operations}"

    def request(self) -> str:
        return f"Write a Python function `f({self.argument})` that returns {self.description()}."

    def source(self) -> str:
        code = self.start.code
        for position, (step, k) in enumerate(self.steps):
            code = step.code.format(f"({code})" if position else code, k=k)
        return f"def f({self.argument}):\n    return {code}"

    def tests(self, inputs: list[Any]) -> list[dict[str, Any]]:
        outputs = [self.start.apply(value, 0) for value in inputs]
        for step, k in self.steps:
            outputs = [step.apply(output, k) for output in outputs]
        return [{"input": [value], "output": output} for value, output in zip(inputs, outputs, strict=True)]


def functions(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate the description of a small Python function, with hidden tests.

    Args:
        difficulty: The number of operations that follow the first value, from 1 to 5.
    """
    function = _Function.drawn(rng, difficulty)
    return Task(
        function.request(),
        function.source(),
        {"entry_point": "f", "tests": function.tests(_inputs(rng, function.argument))},
    )


def repairs(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a Python function with one wrong operation, which both visible and hidden tests show.

    Args:
        difficulty: The number of operations that follow the first value, from 1 to 5.
    """
    while True:
        function = _Function.drawn(rng, difficulty)
        hidden, visible = _inputs(rng, function.argument), _inputs(rng, function.argument)[:_VISIBLE_TESTS]
        steps = list(function.steps)
        at = rng.randrange(difficulty)
        steps[at] = rng.choice([(rng.choice(_STEPS), steps[at][1]), (steps[at][0], steps[at][1] + 1)])
        faulty = function._replace(steps=steps)
        if all(faulty.tests(inputs) != function.tests(inputs) for inputs in (hidden, visible)):
            break
    return Task(
        f"This function should return {function.description()}. Correct it.\n\n```python\n{faulty.source()}\n```",
        function.source(),
        {"entry_point": "f", "tests": function.tests(hidden), "visible_tests": function.tests(visible)},
        # The prompt of `functions`, so that a function that is held out there is held out here.
        key=function.request(),
    )


def _inputs(rng: random.Random, argument: str) -> list[Any]:
    """Test inputs with both signs, and with lists both short and longer than any modulus, so near misses fail."""
    signs = [1, -1] * (_HIDDEN_TESTS // 2)
    if argument == "x":
        return [sign * rng.randint(1, 999) for sign in signs]
    lengths = [1, 2, 3, *(rng.randint(4, 12) for _ in signs[5:]), rng.randint(31, 40), rng.randint(61, 70)]
    return [[rng.randint(-999, 999) for _ in range(length)] for length in lengths]
