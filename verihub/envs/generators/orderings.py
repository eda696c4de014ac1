"""Multiple choice: deduce an order from clues."""

import itertools
import random
import string

from verihub.core.types import Task

_BOATS = ["Albatross", "Breeze", "Comet", "Dolphin", "Echo", "Falcon", "Gull", "Heron", "Iris", "Juniper"]
_PLACES = ["first", "second", "third", "fourth", "fifth", "sixth", "seventh"]


def orderings(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a multiple-choice question about the order in which boats finished, with enough clues to settle it.

    Args:
        difficulty: There are 2 + `difficulty` boats, and as many choices.
    """
    order = rng.sample(_BOATS, difficulty + 2)
    asked, orders, clues = rng.randrange(len(order)), list(itertools.permutations(order)), []
    while len({each[asked] for each in orders}) > 1:
        ahead, behind = sorted(rng.sample(order, 2), key=order.index)
        adjacent = order.index(behind) - order.index(ahead) == 1 and rng.random() < 0.4
        gaps = range(1, 2 if adjacent else len(order))
        fitting = [each for each in orders if each.index(behind) - each.index(ahead) in gaps]
        if len(fitting) < len(orders):
            orders = fitting
            clues.append(f"{ahead} finished {'directly' if adjacent else 'somewhere'} ahead of {behind}.")
    choices = rng.sample(order, len(order))
    listing = "\n".join(f"{letter}. {boat}" for letter, boat in zip(string.ascii_uppercase, choices, strict=False))
    return Task(
        f"These {len(order)} boats raced, with no ties. {' '.join(clues)} Which came {_PLACES[asked]}?\n\n{listing}",
        string.ascii_uppercase[choices.index(order[asked])],
        {"choices": choices},
        key=f"{sorted(clues)} {asked}",
    )
