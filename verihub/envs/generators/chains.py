"""A number that goes through several small changes. Each task has its worked solution."""

import itertools
import random

from verihub.core.types import Task


def chains(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a number that goes through small changes, with a worked solution in `info`.

    Args:
        difficulty: There are 3 + `difficulty` changes. From level 2 on, some are subtractions.
    """
    start = rng.randint(10 * difficulty, 79 * difficulty)
    changes = [rng.choice([1, -1] if difficulty > 1 else [1]) * rng.randint(2, 9) for _ in range(3 + difficulty)]
    values = list(itertools.accumulate(changes, initial=start))
    *first, last = (f"{'add' if change > 0 else 'subtract'} {abs(change)}" for change in changes)
    worked = "\n".join(f"{value}{change:+}={value + change}" for value, change in zip(values, changes, strict=False))
    prompt = f"Start with {start}, {', '.join(first)} and {last}. What do you get?"
    return Task(prompt, str(values[-1]), {"solution": worked})
