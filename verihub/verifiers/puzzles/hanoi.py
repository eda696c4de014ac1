"""The Tower of Hanoi, from any legal position to another, in the fewest moves."""

import random
import re
from collections import deque
from itertools import permutations

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, Flaw, UnreadableMove, listing, require

FACTS = ("start", "goal")

_PEGS = "ABC"
_MOVE = re.compile(r"\b([ABC])\s?(?:TO|->|>|-|→|\\TO|\\RIGHTARROW)?\s?([ABC])\b")

_Position = str
"""The peg of each disk, from the smallest."""


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate two positions of the Tower of Hanoi, to be joined in the fewest moves.

    Args:
        difficulty: There are 2 + `difficulty` disks.
    """
    while True:
        start, goal = ("".join(rng.choices(_PEGS, k=difficulty + 2)) for _ in range(2))
        facts = {"puzzle": "hanoi", "start": start, "goal": goal}
        if len((moves := solve(facts) or "").split(",")) > 2 ** (difficulty - 1):
            break
    prompt = (
        "Disks are stacked on the pegs A, B and C, and are numbered by size. A move takes the top disk of one peg to "
        f"another, and never onto a smaller disk. Listed from the bottom up, they start as {_drawn(start)} and must "
        f'end as {_drawn(goal)}. List the fewest moves that do it, each as "X to Y" with the letters of two pegs.'
    )
    return Task(prompt, moves, facts)


def _drawn(position: _Position) -> str:
    disks = range(len(position), 0, -1)
    return listing(f"{peg} [{listing(disk for disk in disks if position[disk - 1] == peg)}]" for peg in _PEGS)


def _moved(position: _Position, source: str, target: str) -> _Position | None:
    disk = position.find(source)
    if disk < 0 or source == target or 0 <= position.find(target) < disk:
        return None
    return position[:disk] + target + position[disk + 1 :]


def solve(facts: Facts) -> str | None:
    ways: dict[_Position, list[str]] = {facts["start"]: []}
    queue = deque(ways)
    while queue and facts["goal"] not in ways:
        position = queue.popleft()
        for source, target in permutations(_PEGS, 2):
            if (after := _moved(position, source, target)) and after not in ways:
                ways[after] = [*ways[position], f"{source} to {target}"]
                queue.append(after)
    return listing(ways.get(facts["goal"], [])) or None


def check(facts: Facts, answer: str) -> None:
    moves, position = _MOVE.findall(answer := " ".join(answer.upper().split())), facts["start"]
    if not moves or re.search(r"[^\s,;\[\]\"']", re.sub(r"(?<!\d)\d+[.)]", "", _MOVE.sub("", answer))):
        raise UnreadableMove('the answer is not a list of moves of the form "X to Y"')
    for number, (source, target) in enumerate(moves, 1):
        if (position := _moved(position, source, target)) is None:
            raise Flaw(f"move {number} is not allowed")
    require(position == facts["goal"], "it does not reach the goal")
    require(len(moves) == len(str(solve(facts)).split(",")), "it can be done in fewer moves")
