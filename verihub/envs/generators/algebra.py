"""Equations and fractions. Each is built from its solution."""

import random
from collections.abc import Sequence
from fractions import Fraction

from verihub.core.types import Task


def _nonzero(rng: random.Random, largest: int) -> int:
    return rng.choice([-1, 1]) * rng.randint(1, largest)


def _sum(coefficients: Sequence[int], symbols: Sequence[str]) -> str:
    terms = [
        f"{'-' if factor < 0 else '+'} {'' if abs(factor) == 1 and symbol else abs(factor)}{symbol}"
        for factor, symbol in zip(coefficients, symbols, strict=True)
        if factor
    ]
    text = " ".join(terms) or "+ 0"
    return text[2:] if text.startswith("+") else f"-{text[2:]}"


def algebra(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a linear equation, or a system of them.

    Args:
        difficulty: Levels 1 to 3 have one unknown, on one side, on both, or in brackets. Levels 4 and 5 are systems of
            two and of three equations.
    """
    if difficulty > 3:
        return _system(rng, "xyz"[: difficulty - 2])
    a, c = rng.sample(range(2, 13), 2)
    b, x = _nonzero(rng, 30), Fraction(rng.randint(1, 30) if difficulty == 1 else _nonzero(rng, 30))
    if difficulty == 1:
        sides = _sum([a, b], ["x", ""]), str(a * x + b)
    elif difficulty == 2:
        sides = _sum([a, b], ["x", ""]), _sum([c, int((a - c) * x + b)], ["x", ""])
    else:
        d, e = _nonzero(rng, 12), _nonzero(rng, 30)
        sides = f"{a}({_sum([1, b], ['x', ''])})", _sum([c, e], [f"({_sum([1, d], ['x', ''])})", ""])
        x = Fraction(c * d + e - a * b, a - c)
    return Task(f"Solve for x: {' = '.join(sides)}", str(x))


def _system(rng: random.Random, unknowns: str) -> Task:
    values = [_nonzero(rng, 20) for _ in unknowns]
    while not _determinant(rows := [[_nonzero(rng, 9) for _ in unknowns] for _ in unknowns]):
        pass
    equations = [f"{_sum(row, unknowns)} = {sum(a * x for a, x in zip(row, values, strict=True))}" for row in rows]
    asked = rng.randrange(len(unknowns))
    prompt = "\n".join([f"Find {unknowns[asked]}, given that:", *equations])
    return Task(prompt, str(values[asked]), key=str(sorted(equations)))


def _determinant(rows: Sequence[Sequence[int]]) -> int:
    first, *rest = rows
    minors = (_determinant([[*row[:at], *row[at + 1 :]] for row in rest]) if rest else 1 for at in range(len(first)))
    return sum((-1) ** at * first[at] * minor for at, minor in enumerate(minors))


# For each difficulty: how many roots, the largest numerator, and the largest denominator.
_ROOTS = {1: (2, 15, 1), 2: (2, 40, 1), 3: (2, 12, 5), 4: (3, 12, 1), 5: (3, 9, 4)}


def polynomials(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a polynomial whose roots must all be found.

    Args:
        difficulty: Levels 1 to 3 are quadratics, and 4 and 5 are cubics. At 3 and 5 the roots may be fractions.
    """
    count, top, bottom = _ROOTS[difficulty]
    roots = [Fraction(_nonzero(rng, top), rng.randint(1, bottom)) for _ in range(count)]
    factors = [1]
    for root in roots:
        pairs = zip([*factors, 0], [0, *factors], strict=True)
        factors = [high * root.denominator - low * root.numerator for high, low in pairs]
    equation = _sum(factors, ["x^3", "x^2", "x", ""][-len(factors) :])
    return Task(f"Find every solution of {equation} = 0, and list each once.", ", ".join(map(str, sorted(set(roots)))))


def fractions(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate arithmetic on fractions, to be answered in lowest terms.

    Args:
        difficulty: Level 1 adds two fractions, and level 5 combines four with any operators.
    """
    largest, count = 6 + 4 * difficulty, {1: 2, 2: 2, 3: 3, 4: 3, 5: 4}[difficulty]
    terms: list[Fraction] = []
    while len(terms) < count:
        if (term := Fraction(rng.randint(1, largest), rng.randint(2, largest))).denominator > 1:
            terms.append(term)
    value, text, signs = terms[0], f"({terms[0]})", rng.choices("+" if difficulty == 1 else "+-*/", k=count - 1)
    for sign, term in zip(signs, terms[1:], strict=True):
        value = {"+": value + term, "-": value - term, "*": value * term, "/": value / term}[sign]
        text = f"({text} {sign} ({term}))"
    return Task(f"What is {text[1:-1]}, in lowest terms?", str(value), key=f"fractions {sorted(terms)} {signs}")
