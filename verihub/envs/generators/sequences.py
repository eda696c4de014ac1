"""Find the rule of a number sequence."""

import itertools
import random

from verihub.core.types import Task


def _counting(rng: random.Random) -> list[int]:
    start, step = rng.randint(1, 90), rng.choice([1, 2, 3, 4, 5, 10])
    return [start + step * n for n in range(6)]


def _any_step(rng: random.Random) -> list[int]:
    start, step = rng.randint(100, 500), rng.choice([-1, 1]) * rng.randint(6, 25)
    return [start + step * n for n in range(6)]


def _growing_step(rng: random.Random) -> list[int]:
    step, growth = rng.randint(1, 12), rng.randint(1, 6)
    return list(itertools.accumulate((step + growth * n for n in range(6)), initial=rng.randint(1, 60)))


def _multiply_and_add(rng: random.Random) -> list[int]:
    terms, factor, offset = [rng.randint(6, 40)], rng.randint(2, 4), rng.randint(-5, 9)
    while len(terms) < 7:
        terms.append(terms[-1] * factor + offset)
    return terms


def _interleaved(rng: random.Random) -> list[int]:
    pairs = zip(_any_step(rng), _growing_step(rng), strict=False)
    return [term for pair in pairs for term in pair][: rng.choice([11, 12])]


# Each shows more terms than its rule has parameters, so the simplest rule that fits is the one meant.
_RULES = {1: _counting, 2: _any_step, 3: _growing_step, 4: _multiply_and_add, 5: _interleaved}


def sequences(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a number sequence whose next term must be found.

    Args:
        difficulty: Levels 1 to 5 count upwards, take any step, take a growing step, multiply and add, and interleave
            two rules.
    """
    *shown, following = _RULES[difficulty](rng)
    return Task(f"What is the next number in the sequence {', '.join(map(str, shown))}?", str(following))
