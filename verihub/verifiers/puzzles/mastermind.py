"""Find a secret code by guessing. The `mastermind` interaction answers each guess."""

import random
import re
from collections import Counter

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, UnreadableMove, require

FACTS = ("secret", "highest")

# For each difficulty: the code's length, and its highest digit.
_LEVELS = {1: (3, 8), 2: (4, 6), 3: (4, 8), 4: (5, 7), 5: (5, 9)}


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a secret code to find by guessing, for the `mastermind` interaction.

    Args:
        difficulty: The code has 3 digits at level 1, and 5 at level 5.
    """
    length, highest = _LEVELS[difficulty]
    secret = opening = ""
    while secret == opening:
        secret, opening = ("".join(str(rng.randint(1, highest)) for _ in range(length)) for _ in range(2))
    prompt = (
        f"Find my secret code of {length} digits, each from 1 to {highest}. Digits may repeat. Make one guess a turn. "
        "I will say how many of its digits are in the right place, and how many more are in the code elsewhere. "
        f"Here is one guess for free. {marked(secret, opening)}"
    )
    return Task(prompt, secret, {"puzzle": "mastermind", "secret": secret, "highest": highest})


def solve(facts: Facts) -> str | None:
    return str(facts["secret"])


def read_guess(facts: Facts, answer: str) -> str:
    guess, length = re.sub(r"[\s,]", "", answer), len(facts["secret"])
    if not re.fullmatch(f"[1-{facts['highest']}]{{{length}}}", guess):
        raise UnreadableMove(f"a guess is {length} digits from 1 to {facts['highest']}")
    return guess


def marked(secret: str, guess: str) -> str:
    placed = sum(a == b for a, b in zip(secret, guess, strict=True))
    return f"{guess}: {placed} in the right place, {(Counter(secret) & Counter(guess)).total() - placed} elsewhere."


def check(facts: Facts, answer: str) -> None:
    require(read_guess(facts, answer) == facts["secret"], "the last guess is not the code")
