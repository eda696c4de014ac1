"""Say what a short program prints."""

import random
from typing import Any

from verihub.core.types import Task

_ON_THE_LIST = [
    "items.append(total + {k})",
    "items = items[::-1]",
    "items = sorted(items)",
    "items = [x * {j} - {k} for x in items]",
    "items = items[1:] + items[:1]",
    "items = [x for x in items if x % {j}] + [{k}]",
    "items[0], items[-1] = items[-1], items[0] + {k}",
]
_ON_THE_TOTAL = [
    "total += items[0] * {j}",
    "total -= max(items)",
    "total = total * {j} + items[-1]",
    "for x in items:\n    total += x % {k}",
    "for i, x in enumerate(items):\n    if i % 2:\n        total += x",
    "if sum(items) % 2:\n    total += min(items)\nelse:\n    total -= items[0]",
]


def outputs(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a short Python program whose output must be predicted.

    Args:
        difficulty: The number of times that the program changes a list and then a total, from 1 to 5.
    """
    lines = [f"items = {[rng.randint(1, 30) for _ in range(rng.randint(3, 5))]}", f"total = {rng.randint(0, 20)}"]
    for statements in [_ON_THE_LIST, _ON_THE_TOTAL] * difficulty:
        lines.append(rng.choice(statements).format(j=rng.randint(2, 4), k=rng.randint(3, 9)))
    program = "\n".join([*lines, "print(total)" if difficulty < 3 else "print(total, items)"])
    printed: list[Any] = []
    exec(program, {"print": lambda *values: printed.extend(values)})  # Only the lines above are in it.
    return Task(f"What exactly does this program print?\n\n```python\n{program}\n```", " ".join(map(str, printed)))
