"""Calls between the tests and the solution. Each side serves the other's requests while it waits for its own."""

import builtins
import json
import operator
import os
from collections.abc import Callable
from typing import Any

from .wire import Copies

_PEER = 3
_MAX_LINE = 64 << 20
_encode = json.JSONEncoder(check_circular=False, separators=(",", ":")).encode

OPERATIONS: dict[str, Callable[..., Any]] = {
    "call": lambda function, args, kwargs: function(*args, **kwargs),
    **{function.__name__: function for function in (getattr, setattr, iter, next, len, hash, str, repr, format)},
    **{function.__name__: function for function in (bool, int, float, isinstance, reversed)},
    **{
        name: getattr(operator, name)
        for name in "getitem setitem delitem contains index eq lt le gt ge neg abs add sub mul matmul truediv floordiv "  # noqa: SIM905
        "mod pow and_ or_ xor".split()
    },
}


class Broken(BaseException):
    """The other side has gone, or spoke nonsense. `except Exception` in a test does not catch it."""


class Remote:
    """An object on the other side. It produces values on request, and is equal only to itself."""

    _link: "Link"
    _number: int

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__name__", "__doc__", "__dict__"):
            raise AttributeError(name)  # Or numpy and others would let it take part in a comparison.
        return self._link.request("getattr", self, name)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._link.request("call", self, args, kwargs)

    def __instancecheck__(self, instance: Any) -> bool:
        return isinstance(instance, Remote) and bool(self._link.request("isinstance", instance, self))


def forward(kind: type, names: str) -> None:
    """Have the other side answer these special methods."""

    def method(name: str) -> Callable[..., Any]:
        return lambda self, *args: self._link.request(name, self, *args)

    for name in names.split():
        setattr(kind, f"__{name}__", method(name))


forward(Remote, "setattr iter next len str repr format bool int float index reversed getitem setitem delitem neg abs")


class Link:
    remote_type: type[Remote] = Remote

    def __init__(self) -> None:
        self._reader = os.fdopen(_PEER, "rb", closefd=False)
        self._own: dict[int, Any] = {}
        self._remotes: dict[int, Any] = {}
        self._numbers_of_errors: dict[type, int] = {}
        self.broken = False
        self.bytes_read = 0

    def perform(self, operation: str, args: tuple[Any, ...]) -> Any:
        return OPERATIONS[operation](*args)

    def request(self, operation: str, *args: Any) -> Any:
        copies = Copies(self._refer, self._resolve)
        self._write(["ask", operation, copies.encode(args)])
        given = list(copies.containers)
        while True:
            try:
                kind, *parts = self._read()
                if kind == "ask":
                    self._answer(*parts)
                    continue
                for container, contents in zip(given, parts[0], strict=True):
                    copies.refill(container, contents)
                value = copies.decode(parts[1])
                if kind == "return":
                    return value
                error = _rebuild(*value)
            except Exception:
                self.broken = True
                raise Broken from None
            raise error

    def serve(self) -> None:
        while True:
            self._answer(*self._read()[1:])

    def _answer(self, operation: str, encoded: Any) -> None:
        copies = Copies(self._refer, self._resolve)
        args = copies.decode(encoded)
        given = list(copies.containers)
        try:
            kind, value = "return", self.perform(operation, args)
        except Exception as error:
            kind, value = "raise", (type(error), error.args)
        self._write([kind, [copies.contents(container) for container in given], copies.encode(value)])

    def _refer(self, value: Any) -> list[Any]:
        if isinstance(value, Remote):
            return ["yours", value._number]
        self._own[id(value)] = value
        if isinstance(value, type) and issubclass(value, Exception):
            if value in self._numbers_of_errors:
                return ["yours", self._numbers_of_errors[value]]
            base = next(base for base in value.__mro__[1:] if issubclass(base, BaseException))
            parent = None if value.__module__ == "builtins" else self._refer(base)
            return ["error", id(value), value.__name__, parent]
        return ["mine", id(value)]

    def _resolve(self, data: list[Any]) -> Any:
        tag, number = data[:2]
        if tag == "yours":
            return self._own[number]
        if number not in self._remotes:
            self._remotes[number] = self._error_type(*data[1:]) if tag == "error" else self._new_remote(number)
        return self._remotes[number]

    def _new_remote(self, number: int) -> Remote:
        remote = object.__new__(self.remote_type)
        vars(remote).update(_link=self, _number=number)
        return remote

    def _error_type(self, number: int, name: str, parent: list[Any] | None) -> type:
        """A real class, since `except` takes nothing else."""
        base = getattr(builtins, name) if parent is None else self._resolve(parent)
        if not issubclass(base, Exception):
            raise TypeError("not an exception")
        if parent is not None:
            self._numbers_of_errors[base := type(name, (base,), {})] = number
        return base  # type: ignore[no-any-return]

    def _write(self, message: list[Any]) -> None:
        line = _encode(message).encode() + b"\n"
        try:
            while line:
                line = line[os.write(_PEER, line) :]
        except OSError:
            self.broken = True
            raise Broken from None

    def _read(self) -> list[Any]:
        line = self._reader.readline(_MAX_LINE)
        self.bytes_read += len(line)
        if not line.endswith(b"\n"):
            self.broken = True
            raise Broken
        message: list[Any] = json.loads(line)
        return message


def _rebuild(kind: Any, args: tuple[Any, ...]) -> Exception:
    if not (isinstance(kind, type) and issubclass(kind, Exception)):
        raise TypeError("not an exception")
    error: Exception = kind.__new__(kind)
    error.args = args
    error.from_other_side = True  # type: ignore[attr-defined]
    return error
