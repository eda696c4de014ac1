"""Who lives in which house, from clues. Clues are added until one arrangement is left, then thinned."""

import itertools
import random
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from verihub.core.types import Task
from verihub.verifiers.puzzles.rules import Facts, UnreadableMove, listing, require

FACTS = ("groups", "clues")

_GROUPS = {
    "name": ("{}", ["Ada", "Boris", "Chloe", "Dev", "Elif", "Femi", "Greta"]),
    "pet": ("the owner of the {}", ["cat", "dog", "fish", "horse", "parrot", "rabbit", "zebra"]),
    "drink": ("the one who drinks {}", ["coffee", "juice", "milk", "tea", "water", "cocoa"]),
    "colour": ("the one who wears {}", ["blue", "green", "red", "white", "yellow", "purple"]),
}
# For each difficulty: the houses, and the kinds of attribute.
_LEVELS = {1: (3, 1), 2: (3, 2), 3: (4, 2), 4: (4, 3), 5: (5, 4)}
_RELATIONS: dict[str, Callable[[int, int], bool]] = {
    "is": lambda a, b: a == b,
    "is not": lambda a, b: a != b,
    "lives directly left of": lambda a, b: a + 1 == b,
    "lives somewhere left of": lambda a, b: a < b,
    "lives next to": lambda a, b: abs(a - b) == 1,
}
_FILLER = {"house", "houses", "and", *_GROUPS, *(f"{kind}s" for kind in _GROUPS)}

_Clue = Sequence[Any]
"""A value, a relation, and another value or a house's number."""


def generate(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate clues that show who lives in which house.

    Args:
        difficulty: There are 3 houses at level 1, and 5 houses with 4 attributes at level 5.
    """
    houses, kinds = _LEVELS[difficulty]
    groups = {kind: sorted(rng.sample(values, houses)) for kind, (_, values) in list(_GROUPS.items())[:kinds]}
    places = {value: house for values in groups.values() for house, value in enumerate(rng.sample(values, houses), 1)}
    kind_of = {value: kind for kind, values in groups.items() for value in values}
    true: list[_Clue] = [[value, "is", house] for value, house in places.items()]
    true += [
        [first, relation, second]
        for first, second in itertools.permutations(places, 2)
        for relation in _RELATIONS
        if _holds([first, relation, second], places) and (relation != "is not" or kind_of[first] != kind_of[second])
    ]
    rng.shuffle(true)
    count = len(places)
    while not _is_settled(groups, true[:count]):
        count += houses
    clues = true[:count]
    for clue in list(clues):
        if _is_settled(groups, fewer := [other for other in clues if other is not clue]):
            clues = fewer

    def words(first: str, relation: str, second: str | int) -> str:
        subject = _GROUPS[kind_of[first]][0].format(first)
        rest = f"{relation} {_GROUPS[kind_of[second]][0].format(second)}" if isinstance(second, str) else None
        return f"- {subject[0].upper()}{subject[1:]} {rest or f'lives in house {second}'}."

    lines = [
        f"Houses 1 to {houses} stand from left to right, with one person in each. No two share any of these:",
        *(f"{kind}: {listing(values)}" for kind, values in groups.items()),
        *itertools.starmap(words, clues),
        f"Give a line for each house, of the form 1: {listing(groups)}",
    ]
    facts = {"puzzle": "zebra", "groups": list(groups.values()), "clues": clues}
    return Task("\n".join(lines), solve(facts), facts)


def _holds(clue: _Clue, places: Mapping[str, int]) -> bool:
    """Whether a clue holds. It also does while one of its values has no house yet."""
    first, second = places.get(clue[0]), clue[2] if isinstance(clue[2], int) else places.get(clue[2])
    return first is None or second is None or _RELATIONS[clue[1]](first, second)


def _arrangements(groups: Sequence[Sequence[str]], clues: Sequence[_Clue]) -> Iterator[dict[str, int]]:
    """Places the value with the fewest houses left, and strikes out what that rules out for the others."""
    about = {value: [clue for clue in clues if value in clue] for group in groups for value in group}
    rivals = {value: group for group in groups for value in group}

    def search(places: dict[str, int], open_houses: dict[str, list[int]]) -> Iterator[dict[str, int]]:
        if not open_houses:
            yield places
            return
        value = min(open_houses, key=lambda each: (len(open_houses[each]), -len(about[each])))
        for house in open_houses[value]:
            left = {
                other: [each for each in houses if each != house] if other in rivals[value] else houses
                for other, houses in open_houses.items()
                if other != value
            }
            for clue in about[value]:
                if (other := clue[2] if clue[0] == value else clue[0]) in left:
                    left[other] = [each for each in left[other] if _holds(clue, {value: house, other: each})]
            yield from search({**places, value: house}, left)

    houses = range(1, len(groups[0]) + 1)
    return search({}, {v: [h for h in houses if all(_holds(clue, {v: h}) for clue in about[v])] for v in about})


def _is_settled(groups: Mapping[str, Sequence[str]], clues: Sequence[_Clue]) -> bool:
    return len(list(itertools.islice(_arrangements(list(groups.values()), clues), 2))) == 1


def solve(facts: Facts) -> str | None:
    places = next(_arrangements(facts["groups"], facts["clues"]), None)
    if not places:
        return None
    houses = sorted(set(places.values()))
    values = list(itertools.chain(*facts["groups"]))
    return "\n".join(f"{house}: {listing(v for v in values if places[v] == house)}" for house in houses)


def check(facts: Facts, answer: str) -> None:
    """A value belongs to the house whose number it follows. With no numbers, each kind is read from left to right."""
    values = {value.casefold(): (value, group) for group in facts["groups"] for value in group}
    words = [word for word in re.findall(r"\w+", answer.casefold()) if word not in _FILLER]
    houses = [str(number) for number in range(1, len(facts["groups"][0]) + 1)]
    if not words or not all(word in values or word in houses for word in words):
        raise UnreadableMove("the answer is not a list of the houses with their people")
    require(sorted(word for word in words if word in values) == sorted(values), "it does not place each value once")
    places: dict[str, int] = {}
    house = None
    for word in words:
        if word in houses:
            house = int(word)
        else:
            value, group = values[word]
            places[value] = house or 1 + sum(other in places for other in group)
    require(all(len(set(map(places.get, group))) == len(group) for group in facts["groups"]), "two share a house")
    require(all(_holds(clue, places) for clue in facts["clues"]), "it breaks a clue")
