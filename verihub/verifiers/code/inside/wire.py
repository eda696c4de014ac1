"""Values as they cross between the tests and the solution.

Data is copied, as tagged JSON from which nothing but data can be built. Anything else crosses as a reference.
A container that both sides hold has a number, and each message brings the other side's copy up to date.
"""

import collections
import itertools
from collections.abc import Callable, Iterable
from operator import is_
from sys import getrefcount
from typing import Any

from .libraries import CHANGEABLE, build, fingerprint, name_of, overwrite, take_apart

# Subclasses come before their bases.
_MAPPINGS = (collections.Counter, collections.OrderedDict, collections.defaultdict, dict)
_MUTABLE: dict[str, Any] = {kind.__name__: kind for kind in (list, *_MAPPINGS, set, collections.deque, bytearray)}
_IMMUTABLE: dict[str, Any] = {"tuple": tuple, "frozenset": frozenset}
DATA_TYPES: dict[str, Any] = {
    **{kind.__name__: kind for kind in (bool, int, float, str, bytes, type(None))},
    **_MUTABLE,
    **_IMMUTABLE,
}
_TAGS = {kind: name for name, kind in _MUTABLE.items()}
_AS_IS = frozenset({type(None), bool, int, float, str})
_ONLY_HERE = 2  # The references to a container that nothing else holds: its record's, and the argument of the count.
_MOST_FOLLOWED, _MOST_ITEMS = 100, 5000  # Between calls. Every message pays for a look at each.


def plain_copy(value: Any) -> Any:
    """Copies the data out of an instance of a data type's subclass, without its methods, or returns NotImplemented."""
    kind = type(value)
    for base, convert in ((int, int.__index__), (float, float.__float__), (str, str.__str__)):
        if issubclass(kind, base):
            return convert(value)
    for container in (dict, list, tuple, set, frozenset, collections.deque, bytes, bytearray):
        if issubclass(kind, container):
            return container(value)
    if issubclass(kind, collections.UserList | collections.UserString):
        return value.data
    return dict(value) if issubclass(kind, collections.abc.Mapping) else NotImplemented


def _items(container: Any) -> list[Any]:
    return [*container, *container.values()] if isinstance(container, dict) else list(container)


class Shared:
    """The containers that both sides hold, each with its contents as the other side last knew them."""

    def __init__(self, side: int) -> None:
        self.records: dict[int, tuple[Any, Any]] = {}
        self.numbers: dict[int, int] = {}
        self.unused = itertools.count(side, 2)

    def keep(self, number: int, container: Any, contents: Any) -> None:
        self.records[number] = container, contents
        self.numbers[id(container)] = number

    def forget(self, numbers: Iterable[int]) -> None:
        for number in numbers:
            if record := self.records.pop(number, None):
                self.numbers.pop(id(record[0]), None)

    def has_changed(self, number: int) -> bool:
        container, before = self.records[number]
        if type(before) is not list:
            return bool(before != fingerprint(container))
        now = _items(container)
        return len(now) != len(before) or not all(map(is_, now, before))

    def recent(self) -> list[int]:
        """Returns the numbers of the containers that are kept in step from one call to the next, oldest first."""
        found, room = [], _MOST_ITEMS
        for number, (container, contents) in list(itertools.islice(reversed(self.records.items()), _MOST_FOLLOWED)):
            size = len(contents) if type(contents) is list else _MOST_ITEMS // 4 + getattr(container, "nbytes", 0) // 64
            if size <= room and not hasattr(container, "iloc"):  # A look at a table takes milliseconds.
                room -= size
                found.append(number)
        return found[::-1]

    def release(self, numbers: Iterable[int]) -> list[int]:
        """Forgets the containers that this side no longer uses. An outer one comes first, and frees those inside it."""
        released = []
        for number in numbers:
            if number in self.records and getrefcount(self.records[number][0]) <= _ONLY_HERE:
                self.forget([number])
                released.append(number)
        return released


class Writer:
    """Encodes the values of one message."""

    def __init__(self, shared: Shared, refer: Callable[[Any], Any]) -> None:
        self._shared, self._refer = shared, refer
        self.seen: set[int] = set()

    def encode(self, value: Any) -> Any:
        kind = type(value)
        if kind in _AS_IS:
            return value
        if kind is tuple or kind is frozenset:
            return [kind.__name__, self._each(value)]
        if kind is bytes:
            return ["bytes", value.hex()]
        if kind in _TAGS or name_of(kind) in CHANGEABLE:
            return self.container(value)
        parts = take_apart(value)
        return self._refer(value) if parts is None else ["built", self._each(parts)]

    def _each(self, items: Any) -> Any:
        return (
            items
            if _AS_IS.issuperset(map(type, items)) and type(items) is not frozenset
            else [*map(self.encode, items)]
        )

    def container(self, value: Any) -> list[Any]:
        shared = self._shared
        number = shared.numbers.get(id(value))
        if number in self.seen:
            return ["again", number]
        changed = number is None or shared.has_changed(number)
        number = next(shared.unused) if number is None else number
        self.seen.add(number)
        tag = _TAGS.get(type(value)) or next((name for name, base in _MUTABLE.items() if isinstance(value, base)), None)
        if tag is None:
            shared.keep(number, value, fingerprint(value))
            return ["changeable", number, changed, self._each(take_apart(value))]
        shared.keep(number, value, items := _items(value))
        extra = self.encode(value.default_factory) if tag == "defaultdict" else value.maxlen if tag == "deque" else None
        return [tag, number, changed, self._each(items), extra]


class Reader:
    """Decodes the values of one message."""

    def __init__(self, shared: Shared, resolve: Callable[..., Any]) -> None:
        self._shared, self._resolve = shared, resolve
        self.seen: dict[int, Any] = {}

    def decode(self, data: Any) -> Any:
        if type(data) is not list:
            if type(data) is dict:
                raise TypeError("not a value")
            return data
        tag = data[0]
        if tag in _IMMUTABLE:
            return _IMMUTABLE[tag](self._each(data[1]))
        if tag in _MUTABLE:
            return self._container(*data)
        if tag == "again":
            return self.seen[data[1]]
        if tag == "bytes":
            return bytes.fromhex(data[1])
        if tag == "built":
            return build(*self._each(data[1]))
        return self._changeable(*data[1:]) if tag == "changeable" else self._resolve(self, *data)

    def _each(self, items: list[Any]) -> list[Any]:
        return list(items) if _AS_IS.issuperset(map(type, items)) else [*map(self.decode, items)]

    def _container(self, tag: str, number: int, changed: bool, contents: list[Any], extra: Any) -> Any:
        if record := self._shared.records.get(number):
            container = record[0]
        else:
            container, changed = collections.deque(maxlen=extra) if tag == "deque" else _MUTABLE[tag](), True
            self._shared.keep(number, container, [])
        self.seen[number] = container
        items = self._each(contents)
        if tag == "defaultdict":
            container.default_factory = self.decode(extra)
        if changed:
            container.clear()
            if isinstance(container, dict):
                for key, value in zip(items, items[len(items) // 2 :], strict=False):
                    container[key] = value
            else:
                (container.update if isinstance(container, set) else container.extend)(items)
            self._shared.keep(number, container, _items(container))
        return container

    def _changeable(self, number: int, changed: bool, parts: list[Any]) -> Any:
        value = build(*self._each(parts))
        if record := self._shared.records.get(number):
            if changed:
                overwrite(record[0], value)
            value = record[0]
        self._shared.keep(number, value, fingerprint(value))
        self.seen[number] = value
        return value
