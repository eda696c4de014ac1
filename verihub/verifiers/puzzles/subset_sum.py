"""Choose numbers that add up to a target."""

import random
from collections import Counter

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, listed_numbers, listing, require

FACTS = ("numbers", "target")

# For each difficulty: how many numbers, and the largest.
_LEVELS = {1: (5, 30), 2: (6, 99), 3: (8, 300), 4: (11, 999), 5: (14, 9999)}


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate numbers of which some add up to a target.

    Args:
        difficulty: There are 5 numbers at level 1, and 14 at level 5.
    """
    count, largest = _LEVELS[difficulty]
    numbers, target = rng.sample(range(1, largest + 1), count), 0
    while target in (0, *numbers):
        numbers = rng.sample(range(1, largest + 1), count)
        target = sum(rng.sample(numbers, rng.randint(2, count - 2)))
    facts = {"puzzle": "subset_sum", "numbers": numbers, "target": target}
    prompt = f"From {listing(numbers)}, choose numbers that add up to {target}. Use none twice, and list them."
    return Task(prompt, solve(facts), facts, key=f"subset sum {sorted(numbers)} {target}")


def solve(facts: Facts) -> str | None:
    reachable, left, chosen = [1], facts["target"], []  # Bit n of each is set if the numbers so far can make n.
    for number in facts["numbers"]:
        reachable.append(reachable[-1] | reachable[-1] << number)
    if not reachable.pop() >> left & 1:
        return None
    for number in reversed(facts["numbers"]):
        if not reachable.pop() >> left & 1:
            chosen.append(number)
            left -= number
    return listing(reversed(chosen))


def check(facts: Facts, answer: str) -> None:
    chosen = listed_numbers(answer.removesuffix(f"= {facts['target']}").removesuffix(f"={facts['target']}"))
    require(Counter(chosen) <= Counter(facts["numbers"]), "it uses a number that is not given, or uses one twice")
    require(sum(chosen) == facts["target"], f"they add up to {sum(chosen)}")
