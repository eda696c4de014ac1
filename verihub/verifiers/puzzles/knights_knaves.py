"""Knights tell the truth and knaves lie. Statements are nested lists, as in the K&K data set."""

import itertools
import random
import re
from collections.abc import Iterator, Sequence
from typing import Any

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, UnreadableMove, listing, require

FACTS = ("names", "statements")

_NAMES = ("Ada", "Boris", "Chloe", "Dev", "Elif", "Femi", "Greta", "Hugo", "Ines", "Jonas", "Kira", "Luis")
_JOINED = {"and": "{} and {}", "or": "{} or {}, or both", "->": "if {}, then {}", "<=>": "{} if and only if {}"}
_FILLER = re.compile(r"(?>(?:[\s,;.&*()\d-]|and\b)*)", re.IGNORECASE)


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate statements that show who tells the truth and who lies.

    Args:
        difficulty: There are 1 + `difficulty` people.
    """
    names = rng.sample(_NAMES, difficulty + 1)

    def claim(person: int) -> list[Any]:
        return [rng.choice(["telling-truth", "lying"]), person]

    while True:
        statements = [
            claim(rng.choice([other for other in range(len(names)) if other != speaker]))
            if rng.random() < 0.3
            else [rng.choice(list(_JOINED)), *map(claim, rng.sample(range(len(names)), 2))]
            for speaker in range(len(names))
        ]
        if len(list(_solutions(statements))) == 1:
            break
    said = "\n".join(f'{name} says: "{_words(each, names)}."' for name, each in zip(names, statements, strict=True))
    facts = {"puzzle": "knights_knaves", "names": names, "statements": statements}
    prompt = (
        f"On an island, knights always tell the truth and knaves always lie. You meet {listing(names)}.\n{said}\n"
        'Say what each is, as in "Zoe is a knight, Omar is a knave".'
    )
    return Task(prompt, solve(facts), facts)


def _words(statement: Sequence[Any], names: Sequence[str]) -> str:
    kind, *parts = statement
    if kind in _JOINED:
        text = _JOINED[kind].format(*(_words(part, names) for part in parts))
        return text[0].upper() + text[1:]
    return f"{names[parts[0]]} is a {'knave' if kind == 'lying' else 'knight'}"


def _is_true(statement: Sequence[Any], knights: Sequence[bool]) -> bool:
    kind, *parts = statement
    if kind in ("telling-truth", "lying"):
        return bool(knights[parts[0]] == (kind == "telling-truth"))
    values = [_is_true(part, knights) for part in parts]
    first, last = values[0], values[-1]
    return {"not": not first, "and": all(values), "or": any(values), "->": first <= last, "<=>": first == last}[kind]


def _is_consistent(statements: Sequence[Any], knights: Sequence[bool]) -> bool:
    return all(_is_true(statement, knights) == knight for statement, knight in zip(statements, knights, strict=True))


def _solutions(statements: Sequence[Any]) -> Iterator[tuple[bool, ...]]:
    worlds = itertools.product([True, False], repeat=len(statements))
    return (knights for knights in worlds if _is_consistent(statements, knights))


def solve(facts: Facts) -> str | None:
    knights = next(_solutions(facts["statements"]), None)
    if knights is None:
        return None
    return listing(f"{name} is a {'knight' if k else 'knave'}" for name, k in zip(facts["names"], knights, strict=True))


def check(facts: Facts, answer: str) -> None:
    names = [name.casefold() for name in facts["names"]]
    claim = re.compile(rf"\b({'|'.join(map(re.escape, names))})(?: is|\s?[:=-])\s*(?:a )?(knight|knave)\b")
    claims = claim.findall(answer := " ".join(answer.replace("*", "").casefold().split()))
    if not claims or not _FILLER.fullmatch(claim.sub(" ", answer)):
        raise UnreadableMove('the answer is not of the form "X is a knight, Y is a knave"')
    require(sorted(name for name, _ in claims) == sorted(names), "it does not name each person once")
    require(_is_consistent(facts["statements"], [(name, "knight") in claims for name in names]), "it is inconsistent")
