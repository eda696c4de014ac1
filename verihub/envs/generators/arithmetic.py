"""Integer arithmetic."""

import math
import random

from verihub.core.types import Task

# For each difficulty: how many terms, the largest term, and the largest factor of a term that is a product.
_LEVELS = {1: (2, 50, 0), 2: (2, 999, 0), 3: (3, 99, 12), 4: (4, 999, 30), 5: (6, 9999, 99)}


def arithmetic(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a sum of integers, which may have differences and products.

    Args:
        difficulty: Level 1 adds two numbers up to 50, and level 5 has six terms, of which some are products.
    """
    count, largest, largest_factor = _LEVELS[difficulty]
    terms: list[tuple[int, list[int]]] = []
    for position in range(count):
        sign = rng.choice([1, -1]) if position and difficulty > 1 else 1
        if largest_factor and rng.random() < 0.4:
            terms.append((sign, [rng.randint(2, largest_factor), rng.randint(2, largest_factor)]))
        else:
            terms.append((sign, [rng.randint(2, largest)]))
    text = " ".join(f"{'+' if sign > 0 else '-'} {' * '.join(map(str, factors))}" for sign, factors in terms)
    return Task(
        f"What is {text.removeprefix('+ ')}?",
        str(sum(sign * math.prod(factors) for sign, factors in terms)),
        key=str(sorted((sign, sorted(factors)) for sign, factors in terms)),
    )
