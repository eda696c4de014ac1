"""Hash and inspect a function or a class from the object itself, since a notebook has no file to read."""

import dis
import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction
from pathlib import PurePath
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from verihub.core.hashing import digest

_CONSTANTS = (str, bytes, int, float, complex, Decimal, Fraction, range, PurePath, type(None), type(...))
_ASSIGNMENTS = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR")


class Outline:
    """A summary of a function's code, which includes the functions and classes of its module that it uses."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.names: set[str] = set()
        """The modules, globals and attributes that it names."""
        self.texts: list[str] = []
        """Its constant strings."""
        self.state: list[int] = []
        """The ids of its lists, dicts and other objects. A call may change them, so `hash` leaves them out."""
        self._modules = {"__main__", getattr(getattr(function, "func", function), "__module__", None)}
        self._seen: set[int] = set()
        self._assigned: set[str] = set()
        self._named: list[tuple[str, Any]] = []
        self.hash = digest(self._of(function), [each for each in self._named if each[0] not in self._assigned])
        """It is the same in every process of one Python version, wherever in a file or a notebook the code stands."""

    def _of(self, value: Any) -> Any:
        match value:
            case _ if isinstance(value, _CONSTANTS):
                self.texts += [value] if isinstance(value, str) else []
                return hex(value) if type(value) is int else repr(value)
            case re.Pattern():
                return [self._of(value.pattern), value.flags]
            case tuple():
                return [self._of(each) for each in value]
            case frozenset():
                return sorted(digest(self._of(each)) for each in value)
            case CodeType():
                self.names.update(part for name in value.co_names for part in name.split("."))
                return [value.co_code.hex(), value.co_names, value.co_varnames, self._of(value.co_consts)]
            case ModuleType():
                self.names.update(value.__name__.split("."))
                return value.__name__
            case functools.partial():
                return self._of((value.func, value.args, *sorted(value.keywords.items())))
            case MethodType():
                return self._of((value.__func__, value.__self__))
            case BuiltinFunctionType():
                self.names.add(value.__name__)
                return [value.__qualname__, self._of(value.__self__)]
            case property():
                return self._of((value.fget, value.fset))
            case FunctionType() | type():
                return self._definition(value)
        if inspect.getattr_static(value, "__wrapped__", None):  # As a static method and a cached function have.
            return self._of(value.__wrapped__)
        self.state.append(id(value))
        return self._definition(type(value))

    def _definition(self, value: FunctionType | type) -> Any:
        if value.__module__ not in self._modules or id(value) in self._seen:
            self.names.update(str(value.__module__).split(".") if value.__module__ != "builtins" else ())
            return value.__qualname__
        self._seen.add(id(value))
        if isinstance(value, type):
            own = [(name, each) for name, each in vars(value).items() if callable(each) or not name.startswith("__")]
            self._named += [(name, self._of(each)) for name, each in own]
            return [value.__doc__, self._of(value.__bases__)]
        steps = list(_instructions(value.__code__))
        # A variable that the code assigns, such as a counter, is state whatever its type.
        self._assigned.update(each.argval for each in steps if each.opname in _ASSIGNMENTS)
        used = {
            each.argval: value.__globals__[each.argval]
            for each in steps
            if each.opname in ("LOAD_GLOBAL", "LOAD_NAME") and each.argval in value.__globals__
        }
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # The cell is still empty.
                used[name] = cell.cell_contents
        self.state.append(id(value.__globals__))
        for name, each in used.items():
            if name in self._assigned and name in value.__code__.co_freevars:
                self.state.append(id(value))
            self._named.append((name, self._of(each)))
        defaults = (value.__defaults__, *sorted((value.__kwdefaults__ or {}).items()))
        return [self._of(value.__code__), self._of(defaults), re.sub(r" at 0x\w+", "", str(value.__annotations__))]


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _instructions(each)
