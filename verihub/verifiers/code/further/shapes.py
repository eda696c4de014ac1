"""Vary a value, and stay within what the values in its place have shown."""

import itertools
import re
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from random import Random
from typing import Any

from verihub.verifiers.code.further import rules
from verihub.verifiers.code.further.constants import Constant
from verihub.verifiers.code.further.literals import written
from verihub.verifiers.code.further.rules import Rule, holds, shown_by

_TRIES = 6
_MOST_FIELDS = 4
_LEAST_RECORDS = 3
_RUNS = re.compile(r"[^\W\d_]+|[0-9]{1,18}|.", re.DOTALL)


class Shape(ABC):
    def __init__(self, values: Sequence[Any], possible: Iterable[Rule]) -> None:
        self._values, self._rules = values, shown_by(values, possible)

    def vary(self, value: Any, rng: Random) -> Any:
        """Returns another value that obeys every rule, or else the same value."""
        for _ in range(_TRIES):
            if (changed := self._change(value, rng)) != value and self.admits(changed):
                return changed
        return value

    def admits(self, value: Any, waived: Collection[Rule] = ()) -> bool:
        """Whether the value obeys the rules. Its parts are not checked, since their own shapes made them."""
        return all(holds(rule, value) for rule in self._rules if rule not in waived)

    def placed(self, value: Any, constant: Constant, waived: Collection[Rule]) -> Iterator[Any]:
        """Yields other values that have the constant as a part or a length, and obey every rule that is not waived."""
        return (each for each in self._place(value, constant, waived) if each != value and self.admits(each, waived))

    def _place(self, value: Any, constant: Constant, waived: Collection[Rule]) -> Iterator[Any]:
        return iter(())

    @abstractmethod
    def _change(self, value: Any, rng: Random) -> Any: ...


def shape_of(values: Sequence[Any], keywords: Collection[str], *, are_items: bool = False) -> Shape:
    """`keywords` are words that mean something to the task's solution, such as the names of months."""
    kinds = set(map(type, values))
    if len(kinds) > 1:
        return _Mixed(values, keywords, are_items=are_items)
    if kinds in ({int}, {float}):
        return _Number(values)
    if kinds == {str}:
        return _Text(values, keywords)
    if kinds in ({list}, {tuple}) and _are_records(values, are_items=are_items):
        return RecordShape(values, keywords, are_items=are_items)
    if kinds in ({list}, {tuple}, {set}):
        return _Items(values, keywords)
    return _Mapping(values, keywords) if kinds == {dict} else _OneOf(values, ())


def _are_records(values: Sequence[Any], *, are_items: bool) -> bool:
    """Each place in a record has a meaning of its own, as in a point or an interval."""
    if len(set(map(len, values))) > 1 or not values[0]:
        return False
    is_typed = len({tuple(map(type, value)) for value in values}) == 1 < len(set(map(type, values[0])))
    return is_typed or len(values[0]) <= (_MOST_FIELDS if are_items or len(values) >= _LEAST_RECORDS else 2)


def _as_long(values: Sequence[Any]) -> Rule:
    shortest, longest = min(map(len, values)), max(map(len, values))
    return lambda value: shortest <= len(value) <= longest


def spread(count: int) -> list[int]:
    """The first, middle and last places stand for all, so that a long list does not use up the inputs."""
    return sorted({0, count // 2, count - 1}) if count else []


def _cut(items: Any, length: Constant) -> list[Any]:
    """No test's length is exceeded, so cutting the longest reaches every length."""
    return [items[:length]] if isinstance(length, int) and 0 <= length < len(items) else []


def _edited(items: list[Any], other: list[Any], new: Callable[[Any], Any], rng: Random) -> list[Any]:
    """Makes one random edit. `other` is another sequence from the same place, and `new` varies an item."""
    if not items:
        return other[: rng.randint(0, len(other))]
    at, to = rng.randrange(len(items)), rng.randrange(len(items))
    match rng.randrange(9):
        case 0:
            del items[at]
        case 1:
            items.insert(rng.randint(0, len(items)), new(rng.choice(other or items)))
        case 2:
            items[at], items[to] = items[to], items[at]
        case 3:
            items[at] = items[to]
        case 4:
            items[at:] = other[rng.randint(0, len(other)) :]
        case 5:
            items = rng.sample(items, len(items))
        case 6:
            for place in {0, len(items) - 1, *rng.sample(range(len(items)), min(len(items), 6))}:
                items[place] = new(items[place])
        case _:
            items[at] = new(items[at])
    return items


class _OneOf(Shape):
    def _change(self, value: Any, rng: Random) -> Any:
        return rng.choice(self._values)


class _Mixed(Shape):
    def __init__(self, values: Sequence[Any], keywords: Collection[str], *, are_items: bool) -> None:
        super().__init__(values, ())
        self._shapes = {
            kind: shape_of([value for value in values if type(value) is kind], keywords, are_items=are_items)
            for kind in set(map(type, values))
        }

    def _change(self, value: Any, rng: Random) -> Any:
        return self._shapes[type(value)].vary(value, rng)

    def _place(self, value: Any, constant: Constant, waived: Collection[Rule]) -> Iterator[Any]:
        return self._shapes[type(value)].placed(value, constant, waived)


class _Number(Shape):
    def __init__(self, values: Sequence[Any]) -> None:
        super().__init__(values, rules.OF_NUMBERS)
        self._low, self._high = low, high = min(values), max(values)
        self._rules.insert(0, lambda number: low <= number <= high)
        is_real = isinstance(low, float)
        self._digits = max(len(f"{value:.6f}".rstrip("0").partition(".")[2]) for value in values) if is_real else None

    def _change(self, value: Any, rng: Random) -> Any:
        # Between two known values, since one huge test would make nearly every even draw huge.
        low, high = sorted((value, rng.choice(self._values))) if rng.random() < 0.7 else (self._low, self._high)
        if self._digits is not None:
            return round(rng.uniform(low, high), self._digits) + 0.0
        if rng.random() < 0.5:
            return rng.randint(low, high)
        return rng.choice((low, high, value, value, 0, -value)) + rng.choice((-2, -1, -1, 0, 1, 1, 2))

    def _place(self, value: Any, constant: Constant, waived: Collection[Rule]) -> Iterator[Any]:
        if isinstance(constant, str) or not self._low <= constant <= self._high:
            return
        if round(constant, self._digits) == constant:
            yield type(value)(constant)


class _Text(Shape):
    """Text of one kind of character is edited freely. Other text keeps its punctuation, which may be a syntax."""

    def __init__(self, values: Sequence[str], keywords: Collection[str]) -> None:
        super().__init__(values, [_as_long(values), *rules.OF_TEXTS])
        self._letters = "".join(values)
        runs = [_RUNS.findall(value) for value in values]
        self._words = [run for each in runs for run in each if run.isalpha()]
        self._patterns = set(map(_pattern, runs))
        self._numbers: dict[tuple[str, int, int], list[int]] = defaultdict(list)
        for each in runs:
            pattern = _pattern(each)
            for at in (at for at, run in enumerate(each) if _is_number(run)):
                self._numbers[pattern, at, len(each[at])].append(int(each[at]))
        is_known = [word in keywords for word in self._words if len(word) > 1]
        is_repeated = 3 * len(set(values)) <= len(values) and not self._letters.isdigit()
        self._has_vocabulary = is_repeated or 2 * sum(is_known) > len(is_known)
        self._is_free = not self._has_vocabulary and (
            self._letters.isalnum() or not re.search(r"[^\W_]|\s", self._letters)
        )

    def _change(self, value: str, rng: Random) -> str:
        other = rng.choice(self._values)
        if self._is_free:
            return self._respelt(value, other, self._letters, rng)
        if " " in value and rng.random() < 0.4:
            # The last word stays, as it may end a sentence. Only words of one pattern change places.
            *words, last = value.split(" ")
            if len({_pattern(_RUNS.findall(word)) for word in words}) == 1 or not re.search(r"\w", value):
                return " ".join([*_edited(words, words[:], lambda word: word, rng), last])
        runs = _RUNS.findall(value)
        places = [at for at, run in enumerate(runs) if run.isalpha() or _is_number(run)]
        if not places or rng.random() < 0.1:
            return str(other)
        run = runs[at := rng.choice(places)]
        if run.isalpha():
            word = rng.choice([word for word in self._words if (len(word) == 1) == (len(run) == 1)] or [run])
            is_kept = self._has_vocabulary or len(run) == 1 or rng.random() < 0.5
            runs[at] = word if is_kept else self._respelt(run, word, run + word, rng) or run
        elif known := self._numbers.get((_pattern(runs), at, len(run))):
            runs[at] = str(rng.randint(min(known), max(known))).zfill(len(run))
        return "".join(runs)

    def _place(self, value: str, constant: Constant, waived: Collection[Rule]) -> Iterator[str]:
        parts, text = list(value) if self._is_free else _RUNS.findall(value), str(constant)
        whole = [constant] if isinstance(constant, str) else _cut(value, constant) * self._is_free
        places = spread(len(parts)) if isinstance(constant, str) or _is_number(text) else []
        return filter(self._is_like, [*whole, *("".join([*parts[:at], text, *parts[at + 1 :]]) for at in places)])

    def _is_like(self, text: str) -> bool:
        """An edit keeps the alphabet, the punctuation and the vocabulary by itself, but a constant may not."""
        if self._is_free:
            return set(text) <= set(self._letters)
        pattern = _pattern(runs := _RUNS.findall(text))

        def is_known(at: int, run: str) -> bool:
            if _is_number(run):
                known = self._numbers.get((pattern, at, len(run)), [])
                return bool(known) and min(known) <= int(run) <= max(known)
            if run.isalpha() and (self._has_vocabulary or len(run) == 1):
                return run in self._words
            return set(run) <= set(self._letters)

        return pattern in self._patterns and all(is_known(at, run) for at, run in enumerate(runs))

    @staticmethod
    def _respelt(text: str, other: str, letters: str, rng: Random) -> str:
        return "".join(_edited(list(text), list(other), lambda _: rng.choice(letters), rng))


def _is_number(run: str) -> bool:
    return run.isascii() and run.isdigit()


def _pattern(runs: list[str]) -> str:
    return "".join("a" if run.isalpha() else "0" if _is_number(run) else run for run in runs)


class _Items(Shape):
    def __init__(self, values: Sequence[Any], keywords: Collection[str]) -> None:
        lists = list(map(self._listed, values))
        super().__init__(lists, [_as_long(lists), *(() if isinstance(values[0], set) else rules.OF_LISTS)])
        self._item = shape_of([item for items in lists for item in items], keywords, are_items=True)
        self._orders = [
            reverse
            for reverse in (False, True)
            if all(holds(lambda items: items == sorted(items, reverse=reverse), items) for items in lists)  # noqa: B023
        ]
        # Items of several types may take turns, as operators and their operands do.
        self._is_mixed = any(len({type(item) for item in items} - {float}) > 1 for items in lists)
        self._rules += shown_by(lists, [lambda items: len(set(map(type, items))) <= 1])

    @staticmethod
    def _listed(value: Any) -> list[Any]:
        return sorted(value, key=written) if isinstance(value, set) else list(value)

    def admits(self, value: Any, waived: Collection[Rule] = ()) -> bool:
        return super().admits(list(value), waived)

    def _change(self, value: Any, rng: Random) -> Any:
        items = self._listed(value)
        if self._is_mixed:
            return type(value)(self._item.vary(item, rng) if rng.random() < 0.4 else item for item in items)
        items = _edited(items, list(rng.choice(self._values)), lambda item: self._item.vary(item, rng), rng)
        return type(value)(self._ordered(items))

    def _place(self, value: Any, constant: Constant, waived: Collection[Rule]) -> Iterator[Any]:
        items = self._listed(value)
        if not self._is_mixed:
            yield from map(type(value), _cut(items, constant))
        for at in spread(len(items)):
            for item in self._item.placed(items[at], constant, waived):
                yield type(value)(self._ordered([*items[:at], item, *items[at + 1 :]]))

    def _ordered(self, items: list[Any]) -> list[Any]:
        return sorted(items, reverse=self._orders[0]) if self._orders and holds(sorted, items) else items


class _Mapping(Shape):
    def __init__(self, values: Sequence[dict[Any, Any]], keywords: Collection[str]) -> None:
        super().__init__(values, [_as_long(values), lambda value: len(set(map(repr, value.values()))) == len(value)])
        self._has_fields = all(value.keys() == values[0].keys() for value in values)
        held: dict[Any, list[Any]] = defaultdict(list)
        for value in values:
            for key, item in value.items():
                held[key if self._has_fields else None].append(item)
        self._shapes = {key: shape_of(items, keywords, are_items=True) for key, items in held.items()}
        # Keys that a value names, as in a graph, or that the solution names, must stay.
        self._keeps_keys = self._has_fields or any(
            key in keywords or isinstance(item, list | tuple | set | dict) or holds(value.__contains__, item)
            for value in values
            for key, item in value.items()
        )

    def _change(self, value: dict[Any, Any], rng: Random) -> Any:
        def new(pair: tuple[Any, Any]) -> tuple[Any, Any]:
            return pair[0], self._shapes[pair[0] if self._has_fields else None].vary(pair[1], rng)

        if self._keeps_keys:
            return dict(new(pair) if rng.random() < 0.5 else pair for pair in value.items())
        return dict(_edited(list(value.items()), list(rng.choice(self._values).items()), new, rng))

    def _place(self, value: dict[Any, Any], constant: Constant, waived: Collection[Rule]) -> Iterator[Any]:
        pairs = list(value.items())
        if not self._keeps_keys:
            yield from map(dict, _cut(pairs, constant))
        for key, item in pairs if self._has_fields else [pairs[at] for at in spread(len(pairs))]:
            for placed in self._shapes[key if self._has_fields else None].placed(item, constant, waived):
                yield value | {key: placed}


class RecordShape(Shape):
    """A fixed number of fields, such as a function's arguments."""

    def __init__(self, values: Sequence[Any], keywords: Collection[str], *, are_items: bool = False) -> None:
        possible = [*rules.relations(values, are_items=are_items)]
        super().__init__(values, [*possible, *rules.OF_TRIPLES * (len(values[0]) == 3)])
        self._fields = [shape_of(column, keywords) for column in zip(*values, strict=True)]
        places = range(len(self._fields))
        self._counts = [
            (count, counted, offset)
            for count in places
            if isinstance(self._fields[count], _Number)
            for counted in places
            for offset in (0, 1, -1)
            if all(holds(lambda value: value[count] == len(value[counted]) + offset, value) for value in values)  # noqa: B023
        ]

    def admits(self, value: Any, waived: Collection[Rule] = ()) -> bool:
        return super().admits(value, waived) and all(
            value[count] == len(value[counted]) + offset and self._fields[count].admits(value[count], waived)
            for count, counted, offset in self._counts
        )

    def _change(self, value: Any, rng: Random) -> Any:
        fields = list(value)
        for at in rng.sample(range(len(fields)), rng.choice((1, rng.randint(1, len(fields))))):
            fields[at] = self._fields[at].vary(fields[at], rng)
        return type(value)(self._counted(fields))

    def _place(self, value: Any, constant: Constant, waived: Collection[Rule]) -> Iterator[Any]:
        def in_field(at: int) -> Iterator[Any]:
            for field in self._fields[at].placed(value[at], constant, waived):
                yield type(value)(self._counted([*value[:at], field, *value[at + 1 :]]))

        return in_turn(map(in_field, range(len(value))))

    def _counted(self, fields: list[Any]) -> list[Any]:
        for count, counted, offset in self._counts:
            fields[count] = type(fields[count])(len(fields[counted]) + offset)
        return fields


def in_turn(sources: Iterable[Iterable[Any]]) -> Iterator[Any]:
    """Yields one item from each source in turn, so that a limit leaves no source out."""
    return (each for turn in itertools.zip_longest(*sources) for each in turn if each is not None)
