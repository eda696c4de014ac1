"""A trail of notes in a workspace's files. Each names the next, and the last has the code."""

import itertools
import random

from verihub.core.types import Task

_NAMES = (
    "apple barn bell boat book bridge cake candle chair cloud coat desk door drum farm fish flag garden gate glass "
    "harbor hill horse house island key king lake lamp leaf map milk moon mouse night ocean paper park queen rain "
    "ring river road rock rope salt sand ship snow star stone sugar table tower train tree wall water wind wolf"
)
_POINTERS = ("Try {}.\n", "Look in {}.\n", "Go on with {}.\n", "Start again with {}.\n")
_TRAILS = 3


def trails(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate files in which a trail of notes leads to a code. Other trails lead to wrong codes.

    Args:
        difficulty: The number of notes that come before the code, from 1 to 5.
    """
    names = iter(f"{name}.txt" for name in rng.sample(_NAMES.split(), _TRAILS * (difficulty + 1)))
    files, ends = dict[str, str](), list[tuple[str, int]]()
    for code in rng.sample(range(100, 1000), _TRAILS):
        trail = list(itertools.islice(names, difficulty + 1))
        files |= {note: rng.choice(_POINTERS).format(following) for note, following in itertools.pairwise(trail)}
        files[trail[-1]] = f"The code is {code}.\n"
        ends.append((trail[0], code))
    first, code = ends[0]
    prompt = f"Find the code. Start with {first}."
    return Task(prompt, str(code), {"files": dict(sorted(files.items()))}, key=f"{first} {code}")
