"""Decipher words whose letters were shifted: by one amount (Caesar), or by a keyword's letters in turn (Vigenere)."""

import itertools
import random
import re
from collections.abc import Sequence
from string import ascii_lowercase as alphabet

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, UnreadableMove, require

FACTS = ("ciphertext", "shifts")

_VOCABULARY = """
    amber anchor apple arrow autumn badge basket beach berry bridge brook cabin candle canyon castle cedar chalk
    cliff cloud clover copper coral crane creek crown daisy dawn desert dove drum eagle ember falcon feather fern
    field flame flute forest fox frost garden glass grape harbor hazel hill honey island ivory jacket jungle kettle
    kite ladder lake lamp lemon lily maple marble meadow mirror moon moss needle nest oak ocean olive orbit otter
    owl paper pearl pebble pepper pine planet pond quartz quilt rain raven ribbon river robin rocket saddle salt
    shadow shell silver snow spark spring star stone storm sugar summer thunder tiger tower tulip valley velvet
    violet wagon walnut wheat willow window winter wolf yarn zebra
"""


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a Caesar or Vigenere cipher to decipher.

    Args:
        difficulty: The text has 1 + `difficulty` words. Levels 4 and 5 use Vigenere.
    """
    text = " ".join(rng.sample(_VOCABULARY.split(), difficulty + 1))
    if difficulty <= 3:
        shifts = [rng.randint(1, 3 if difficulty == 1 else 25)]
        method = f"Each letter was moved forward in the alphabet by {shifts[0]}, going on from z to a"
    else:
        keyword = rng.choice(_VOCABULARY.split())
        shifts = list(map(alphabet.index, keyword))
        method = f'This is a Vigenere cipher with the key "{keyword}", where a shifts by 0 and spaces use no key letter'
    facts = {"puzzle": "cipher", "ciphertext": _shifted(text, shifts), "shifts": shifts}
    return Task(f'{method}. Decipher: "{facts["ciphertext"]}"', text, facts, key=f"cipher {text}")


def _shifted(text: str, shifts: Sequence[int]) -> str:
    amounts = itertools.cycle(shifts)
    return "".join(alphabet[(alphabet.index(c) + next(amounts)) % 26] if c in alphabet else c for c in text)


def solve(facts: Facts) -> str | None:
    return _shifted(facts["ciphertext"], [-shift for shift in facts["shifts"]])


def check(facts: Facts, answer: str) -> None:
    text = " ".join(answer.strip("\"'").lower().split())
    if not re.fullmatch("[a-z ]+", text):
        raise UnreadableMove("the answer is not plain words")
    require(_shifted(text, facts["shifts"]) == facts["ciphertext"], "enciphered again, it is not the text given")
