"""Reach a target with each of some numbers once. The answer is parsed, and never evaluated as Python."""

import ast
import itertools
import operator
import random
import re
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, Flaw, UnreadableMove, listing, require

FACTS = ("numbers", "target")

# For each difficulty: how many numbers, and the largest.
_LEVELS = {1: (3, 12), 2: (3, 50), 3: (4, 25), 4: (4, 99), 5: (5, 50)}
_OPERATORS: dict[str, Callable[[Fraction, Fraction], Fraction]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_SIGNS = {ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/"}
_SPELLINGS = {r"\\times|\\cdot|[\u00d7x]": "*", r"\\div|÷": "/", "\u2212": "-"}
_MAX_CHARACTERS = 400

_Term = tuple[Fraction, str]


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a target to reach with each of some numbers once.

    Args:
        difficulty: There are 3 numbers at level 1, and 5 at level 5.
    """
    count, largest = _LEVELS[difficulty]
    while True:
        numbers = [rng.randint(1, largest) for _ in range(count)]
        terms = _terms(rng.sample(numbers, count))
        while len(terms) > 1:
            terms = [rng.choice(_combined(terms[0], terms[1])), *terms[2:]]
            rng.shuffle(terms)
        [(value, text)] = terms
        if value.denominator == 1 and 1 <= value <= 999 and value not in numbers:
            break
    return Task(
        f"Use each of {listing(numbers)} once, with + - * / and brackets, to make {value}.",
        text[1:-1],
        {"puzzle": "countdown", "numbers": numbers, "target": int(value)},
        key=f"countdown {sorted(numbers)} {value}",
    )


def _terms(numbers: Sequence[int]) -> list[_Term]:
    return [(Fraction(number), str(number)) for number in numbers]


def _combined(left: _Term, right: _Term) -> list[_Term]:
    signs = [sign for sign in _OPERATORS if sign != "/" or right[0]]
    return [(_OPERATORS[sign](left[0], right[0]), f"({left[1]} {sign} {right[1]})") for sign in signs]


def solve(facts: Facts) -> str | None:
    tried = set()

    def search(terms: list[_Term]) -> str | None:
        if len(terms) == 1:
            return terms[0][1] if terms[0][0] == facts["target"] else None
        if (values := tuple(sorted(value for value, _ in terms))) in tried:
            return None
        tried.add(values)
        for first, second in itertools.permutations(range(len(terms)), 2):
            rest = [term for index, term in enumerate(terms) if index not in (first, second)]
            for term in _combined(terms[first], terms[second]):
                if found := search([term, *rest]):
                    return found
        return None

    return search(_terms(facts["numbers"]))


def check(facts: Facts, answer: str) -> None:
    text = " ".join(side for side in answer.split("=", 1) if side.strip() != str(facts["target"]) or "=" not in answer)
    text = re.sub(r"\\d?frac\{([^{}]*)\}\{([^{}]*)\}", r"((\1)/(\2))", text[: _MAX_CHARACTERS + 1])
    for pattern, sign in _SPELLINGS.items():
        text = re.sub(pattern, sign, text)
    text = " ".join(text.translate(str.maketrans("[]", "()")).split())
    used: list[int] = []
    try:
        if len(answer) > _MAX_CHARACTERS or not re.fullmatch(r"[0-9 ()+*/-]+", text):
            raise SyntaxError
        value = value_of(ast.parse(text, mode="eval").body, used)
    except (SyntaxError, RecursionError, MemoryError):
        raise UnreadableMove("the answer is not an expression of whole numbers with + - * /") from None
    except ZeroDivisionError:
        raise Flaw("it divides by zero") from None
    require(sorted(used) == sorted(facts["numbers"]), "it does not use each of the numbers once")
    require(value == facts["target"], f"it makes {value}")


def value_of(node: Any, used: list[int]) -> Fraction:
    """The exact value of a parsed expression. Its numbers are appended to `used`."""
    if isinstance(node, ast.Constant) and isinstance(node.value, int):
        used.append(node.value)
        return Fraction(node.value)
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub):
        return -value_of(node.operand, used)
    if isinstance(node, ast.BinOp) and type(node.op) in _SIGNS:
        return _OPERATORS[_SIGNS[type(node.op)]](value_of(node.left, used), value_of(node.right, used))
    raise SyntaxError
