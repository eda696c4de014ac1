"""Deduce a function's output, find its input, or write it from some of its calls."""

import random
from typing import Any

from verihub.core.errors import InputError, unknown_name
from verihub.core.types import Task
from verihub.verifiers.code.reasoning.problems import KINDS, Problem

# Each can be undone, so an output has only one input.
_ON_THE_VALUES = [
    "[x + {k} for x in items]",
    "[x - {k} for x in items]",
    "[x * {j} + {k} for x in items]",
    "[{k} - x * {j} for x in items]",
    "[x + i * {k} for i, x in enumerate(items)]",
    "[x * (i + {j}) for i, x in enumerate(items)]",
]
_ON_THE_LIST = [
    "items[::-1]",
    "items[1:] + items[:1]",
    "items[-1:] + items[:-1]",
    "items + [sum(items)]",
    "[max(items)] + items",
    "items[::2] + items[1::2]",
    "[sum(items[:i + 1]) for i in range(len(items))]",
]
_CALLS = 10


def reasoning(rng: random.Random, difficulty: int = 1, kind: str | None = None) -> Task:
    """Generate a function whose output or input must be found, or that must be written from its calls.

    Args:
        difficulty: The function changes a list 1 + `difficulty` times.
        kind: `deduction` asks for the output, `abduction` for the input, and `induction` for the function. By default,
            the three are mixed.
    """
    if kind not in (None, *KINDS):
        raise InputError(unknown_name("kind", str(kind), KINDS))
    steps = [rng.choice(_ON_THE_LIST if number % 2 else _ON_THE_VALUES) for number in range(difficulty + 1)]
    *changes, last = (step.format(j=rng.randint(2, 5), k=rng.randint(1, 20)) for step in steps)
    program = "\n".join(["def f(items):", *(f"    items = {each}" for each in changes), f"    return {last}"])
    names: dict[str, Any] = {}
    exec(program, names)  # Only the lines above are in it.
    chosen = rng.choice([each for each in KINDS if kind in (None, each)])
    is_induction = chosen == "induction"
    inputs = [rng.sample(range(1, 30), rng.randint(3, 5)) for _ in range(_CALLS if is_induction else 1)]
    message = f"f makes {len(steps)} simple changes to a list, one after another." * is_induction
    return Problem(chosen, program, list(map(str, inputs)), [str(names["f"](each)) for each in inputs], message).task()
