"""Colour a graph's vertices so that no edge joins two of one colour."""

import itertools
import random

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, listed_numbers, listing, require

FACTS = ("vertices", "colours", "edges")

# For each difficulty: vertices, colours and edges.
_LEVELS = {1: (5, 3, 7), 2: (7, 3, 12), 3: (10, 3, 19), 4: (14, 4, 42), 5: (20, 4, 70)}


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a graph to colour so that no edge joins two vertices of one colour.

    Args:
        difficulty: The graph has 5 vertices at level 1, and 20 at level 5.
    """
    vertices, colours, count = _LEVELS[difficulty]
    planted = rng.sample([vertex % colours for vertex in range(vertices)], vertices)
    allowed = [[a + 1, b + 1] for a, b in itertools.combinations(range(vertices), 2) if planted[a] != planted[b]]
    edges = sorted(rng.sample(allowed, count - rng.randrange(3)))
    facts = {"puzzle": "colouring", "vertices": vertices, "colours": colours, "edges": edges}
    prompt = (
        f"A graph has the vertices 1 to {vertices} and the edges {listing(f'{a}-{b}' for a, b in edges)}. Give each "
        f"vertex a colour from 1 to {colours}, so that no edge joins two of one colour. List only the colours, in "
        "the order of the vertices."
    )
    return Task(prompt, solve(facts), facts)


def solve(facts: Facts) -> str | None:
    def search(chosen: list[int]) -> list[int] | None:
        if len(chosen) == facts["vertices"]:
            return chosen
        taken = {chosen[min(edge) - 1] for edge in facts["edges"] if max(edge) == len(chosen) + 1}
        # A colour that is not yet used is as good as any other such.
        free = (c for c in range(1, min(max(chosen, default=0) + 1, facts["colours"]) + 1) if c not in taken)
        return next(filter(None, (search([*chosen, colour]) for colour in free)), None)

    return listing(search([]) or []) or None


def check(facts: Facts, answer: str) -> None:
    chosen = listed_numbers(answer)
    require(len(chosen) == facts["vertices"], "it does not give one colour for each vertex")
    require(all(1 <= colour <= facts["colours"] for colour in chosen), "a colour is out of range")
    for a, b in facts["edges"]:
        require(chosen[a - 1] != chosen[b - 1], f"{a} and {b} have one colour")
