"""What a problem may promise of its inputs. Whatever holds for all of a task's own inputs is taken to be promised."""

import itertools
import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

Rule = Callable[[Any], object]

_ROMAN = re.compile(r"M{0,3}(CM|CD|D?C{0,3})(XC|XL|L?X{0,3})(IX|IV|V?I{0,3})", re.IGNORECASE)
_PAIRS = re.compile(r"\(\)|\[\]|\{\}|<>")
_SIZED = (str, list, tuple, set, dict)
_MOST_RELATED, _MOST_COLUMNS = 8, 3


def holds(rule: Rule, value: Any) -> bool:
    """A rule that makes no sense for a value, as order does for mixed types, does not hold."""
    try:
        return bool(rule(value))
    except (TypeError, ValueError, LookupError, ArithmeticError):
        return False


def shown_by(values: Sequence[Any], rules: Iterable[Rule]) -> list[Rule]:
    return [rule for rule in rules if all(holds(rule, value) for value in values)]


def _is_prime(number: int) -> bool:
    return number > 1 and all(number % each for each in range(2, min(math.isqrt(number), 1000) + 1))


def is_no_prime(number: float) -> bool:
    return isinstance(number, int) and not _is_prime(number)


def _is_balanced(text: str) -> bool:
    brackets, removed = re.sub(r"[^][(){}<>]", "", text), 1
    while removed:
        brackets, removed = _PAIRS.subn("", brackets)
    return not brackets


def _descents(items: Sequence[Any]) -> int:
    return sum(map(operator.gt, items, items[1:]))


def _turns(items: Sequence[Any]) -> int:
    return len(list(itertools.groupby(map(operator.gt, items, items[1:])))) - 1


def _counts(items: Sequence[Any]) -> list[int]:
    """How often each item occurs, the commonest first."""
    return sorted(Counter(map(repr, items)).values(), reverse=True)


def _is_forest(edges: Sequence[Any]) -> bool:
    parts: dict[Any, set[Any]] = {}
    for start, end, *_ in edges:
        if (one := parts.setdefault(start, {start})) is (other := parts.setdefault(end, {end})):
            return False
        one |= other
        parts |= dict.fromkeys(other, one)
    return True


def _leaves(value: Any) -> list[Any]:
    if not isinstance(value, list | tuple | set | dict):
        return [value]
    return [leaf for item in value for leaf in _leaves(item)]


def _has(test: Rule) -> Rule:
    return lambda items: not items or any(map(test, items))


def _rises_in(column: int) -> Rule:
    return lambda rows: _descents([row[column] for row in rows]) == 0


def _largest_in(column: int) -> Callable[[Any], Any]:
    return lambda rows: max(row[column] for row in rows) + 0


OF_NUMBERS: tuple[Rule, ...] = (
    lambda number: number != 0,
    lambda number: number % 1 == 0,
    lambda number: number % 1 != 0,
    lambda number: number % 2 == 0,
    lambda number: number % 2 == 1,
    lambda number: number & (number - 1) == 0,
    lambda number: math.isqrt(number) ** 2 == number,
    lambda number: set(str(number)) <= set("01"),
    lambda number: isinstance(number, int) and _is_prime(number),
    is_no_prime,
)
_OF_SEQUENCES: tuple[Rule, ...] = (
    lambda items: len(items) % 2 == 0,
    lambda items: len(items) % 2 == 1,
    lambda items: _descents(items) == 0,
    lambda items: _descents(items[::-1]) == 0,
    lambda items: items == items[::-1],
    lambda items: len(set(_counts(items))) <= 1,
    lambda items: len(set(map(repr, items))) == len(items),
)
OF_TEXTS: tuple[Rule, ...] = (
    *_OF_SEQUENCES,
    _is_balanced,
    _ROMAN.fullmatch,
    lambda text: text == text.strip(),
    lambda text: text == text.capitalize(),
    lambda text: text[:1].isupper(),
    lambda text: text[:1].isalpha(),
    lambda text: text[-1:].isalnum(),
    lambda text: "  " not in text,
    lambda text: not re.search(r"(?<![\d.])0\d", text),
    lambda text: len(set(text.split())) == len(text.split()),
)
OF_LISTS: tuple[Rule, ...] = (
    *_OF_SEQUENCES,
    lambda items: items[0] == len(items) - 1,
    # A sorted list that is rotated, and one that rises and then falls.
    lambda items: _descents([*items, *items[:1]]) <= 1,
    lambda items: _turns(items) <= 1,
    lambda items: len(set(map(repr, items))) < len(items),
    lambda items: 1 in _counts(items),
    lambda items: _counts(items).count(1) == 1,
    lambda items: sum(count % 2 for count in _counts(items)) == 1,
    lambda items: (counts := _counts(items)).count(counts[0]) == 1,
    lambda items: 2 * _counts(items)[0] > len(items),
    # Places in the list itself, and a run of numbers that lacks one at most.
    lambda items: max(items) < len(items),
    lambda items: max(items) <= len(items),
    lambda items: max(items) - min(items) < len(set(items)),
    lambda items: max(items) - min(items) == len(set(items)),
    *map(_has, (lambda item: item < 0, lambda item: item > 0, lambda item: item % 2 == 0, lambda item: item % 2 == 1)),
    lambda rows: len(set(map(len, rows))) <= 1,
    lambda rows: all(len(row) == len(rows) for row in rows),
    lambda rows: all(len(row) == place for place, row in enumerate(rows, 1)),
    lambda rows: list(map(tuple, rows)) == list(zip(*rows, strict=True)),
    lambda rows: all(len(set(map(repr, column))) == len(rows) for column in zip(*rows, strict=True)),
    lambda rows: len({repr(row[0]) for row in rows}) == len(rows),
    lambda rows: len(set(map(frozenset, rows))) == len(rows),
    lambda rows: len(set(leaves := _leaves(rows))) == len(leaves),
    lambda rows: max(leaves := _leaves(rows)) - min(leaves) < len(set(leaves)),
    lambda rows: all(len(set(row[1:])) == len(row) - 1 for row in rows),
    *map(_rises_in, range(_MOST_COLUMNS)),
    _is_forest,
)
OF_TRIPLES: tuple[Rule, ...] = (lambda sides: 2 * max(sides) < sum(sides),)

_BETWEEN_SIZES: tuple[Callable[[Any, Any], object], ...] = (
    operator.le,
    operator.lt,
    lambda one, other: one + 1 == other,
    lambda one, other: 2 * one == other,
    lambda one, other: one * one == other,
)
_BETWEEN_VALUES: tuple[Callable[[Any, Any], object], ...] = (
    operator.eq,
    lambda one, other: one in other,
    lambda one, other: one in _leaves(other),
    lambda one, other: isinstance(one, int) and other % one == 0,
    lambda one, other: math.gcd(one, other) == 1,
    lambda one, other: set(one) <= set(other),
    lambda one, other: sorted(one) == sorted(other),
    lambda one, other: set(one).isdisjoint(other),
    lambda one, other: not set(one).isdisjoint(other),
    lambda one, other: list(map(len, one)) == list(map(len, other)),
)
_SIZES: tuple[Callable[[Any], Any], ...] = (
    lambda value: len(value) if isinstance(value, _SIZED) else value,
    lambda value: len(value[0]) if isinstance(value, list | tuple) else None,
    lambda value: max(_leaves(value)) + 0 if isinstance(value, _SIZED) else None,
    lambda value: min(_leaves(value)) + 0 if isinstance(value, _SIZED) else None,
    *map(_largest_in, range(_MOST_COLUMNS)),
)


def relations(records: Sequence[Sequence[Any]], *, are_items: bool) -> Iterator[Rule]:
    """Yields rules that may relate two fields, such as an index and a list. A list's items may be a graph's edges."""
    places = range(min(len(records[0]), _MOST_RELATED))
    sizes = {
        at: [size for size in _SIZES if holds(_is_measured(size, at), records)] for at in places if len(places) > 1
    }
    for one, other in itertools.permutations(places, 2):
        for relation in (*_BETWEEN_VALUES, *[operator.ne] * are_items):
            yield _between(relation, one, other, _itself, _itself)
        for relation, first, second in itertools.product(_BETWEEN_SIZES, sizes[one], sizes[other]):
            yield _between(relation, one, other, first, second)


def _is_measured(size: Callable[[Any], Any], at: int) -> Rule:
    return lambda records: all(size(record[at]) is not None for record in records if record[at])


def _itself(value: Any) -> Any:
    return value


def _between(relation: Callable[[Any, Any], object], one: int, other: int, first: Rule, second: Rule) -> Rule:
    def rule(record: Sequence[Any]) -> object:
        # An empty list has no largest item, and so breaks no rule about it.
        pairs = ((first, record[one]), (second, record[other]))
        is_void = any(size in _SIZES[1:] and not value for size, value in pairs)
        return is_void or relation(first(record[one]), second(record[other]))

    return rule
