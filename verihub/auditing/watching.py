"""Read a user's function, and watch it run. This works inside the process that holds the function."""

import functools
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from types import CodeType, FrameType, FunctionType, MethodType, ModuleType
from typing import Any

Step = tuple[str, int, int]
"""A file, the line that ran before, and the line that ran next. At a return, the line before is -1."""

_OURS, _STANDARD = str(Path(__file__).parents[1]), str(Path(re.__file__).parents[1])
_MOST_ITEMS, _MOST_STEPS, _MOST_TEXTS, _LONGEST_TEXT, _DEEPEST = 200, 400, 600, 200, 12
_LIBRARY_FUNCTIONS = 60
"""A function that calls sympy would otherwise bring in all of it."""


@dataclass
class Material:
    """What a verifier is made of, in the order in which it was found."""

    texts: list[str] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    numbers: list[float] = field(default_factory=list)
    names: list[str] = field(default_factory=list)
    """The globals, modules and attributes that the user's own code names."""


@functools.cache
def _origin(file: str) -> str:
    if "site-packages" in file or "dist-packages" in file:
        return "library"
    return "other" if file.startswith((f"{_OURS}/", f"{_STANDARD}/", "<frozen", "<string")) else "user"


class Watcher:
    def __init__(self) -> None:
        self.material = Material()
        self._seen: dict[int, object] = {}
        self._followed: set[CodeType] = set()
        self._steps: dict[Step, None] = {}
        self._of_libraries = 0

    def read(self, value: Any, depth: int = 0) -> None:
        """Add the value's constants, patterns and closures to the material, and those of the functions it calls."""
        if isinstance(value, str):
            _add(self.material.texts, str(value) if value.strip() and len(value) <= _LONGEST_TEXT else None)
        elif isinstance(value, int | float):
            _add(self.material.numbers, float(value) if not isinstance(value, bool) and abs(value) < 1e12 else None)
        elif id(value) not in self._seen and depth <= _DEEPEST:
            self._seen[id(value)] = value
            with suppress(Exception):  # Looking into a user's object runs its code.
                for inner in islice(self._inside(value), _MOST_ITEMS):
                    self.read(inner, depth + 1)

    def _inside(self, value: Any) -> Iterator[Any]:
        match value:
            case re.Pattern():
                _add(self.material.patterns, value.pattern if isinstance(value.pattern, str) else None)
            case Mapping():
                yield from (each for pair in value.items() for each in pair)
            case list() | tuple():
                yield from value
            case set() | frozenset():
                yield from sorted(value, key=repr)
            case functools.partial():
                yield from (value.func, value.args, value.keywords)
            case MethodType():
                yield from (value.__func__, value.__self__)
            case FunctionType():
                yield from self._of_function(value)
            case type():
                yield from (each for name, each in vars(value).items() if callable(each) or not name.startswith("__"))
            case ModuleType():
                pass
            case _ if wrapped := inspect.getattr_static(value, "__wrapped__", None):
                yield wrapped
            case _ if callable(value) or _origin(inspect.getfile(type(value))) == "user":
                yield from (getattr(value, "__dict__", {}), type(value))

    def _of_function(self, function: FunctionType) -> Iterator[Any]:
        origin = _origin(function.__code__.co_filename)
        self._of_libraries += origin == "library"
        if origin == "other" or (origin == "library" and self._of_libraries > _LIBRARY_FUNCTIONS):
            return
        codes = list(_with_inner(function.__code__))
        self._followed.update(codes)
        names = list(dict.fromkeys(name for code in codes for name in code.co_names))
        self.material.names += names if origin == "user" else []
        constants = (each for code in codes for each in code.co_consts if not isinstance(each, CodeType))
        yield [each for each in constants if each is not function.__doc__]
        yield from (function.__defaults__, function.__kwdefaults__)
        yield [cell.cell_contents for cell in function.__closure__ or ()]
        named = [function.__globals__.get(name, sys.modules.get(name)) for name in names]
        # Its own helpers come before a library's, of which only so many are read.
        yield sorted(
            named, key=lambda each: _origin(getattr(getattr(each, "__code__", None), "co_filename", "")) != "user"
        )
        modules = [each for each in named if isinstance(each, ModuleType) and _origin(_file_of(each)) != "other"]
        for module in modules:  # It grows, as in `package.module.function`.
            found = [vars(module)[name] for name in names if name in vars(module)]
            modules += [each for each in found if isinstance(each, ModuleType) and each not in modules]
            yield found

    @contextmanager
    def watching(self) -> Iterator[dict[Step, None]]:
        """The steps that the function takes on this thread, in the order in which it first takes them."""
        self._steps = {}
        sys.settrace(self._on_call)
        try:
            yield self._steps
        finally:
            sys.settrace(None)

    def _is_watched(self, code: CodeType) -> bool:
        return code in self._followed or _origin(code.co_filename) == "user"

    def _on_call(self, frame: FrameType, event: str, argument: object) -> Any:
        code = frame.f_code
        if code.co_filename == re.__file__ and frame.f_back and self._is_watched(frame.f_back.f_code):
            pattern = frame.f_locals.get("pattern")  # It may have been put together just now.
            _add(self.material.patterns, pattern if isinstance(pattern, str) else None)
        if not self._is_watched(code):
            return None
        steps, last = self._steps, 0

        def on_line(frame: FrameType, event: str, argument: object) -> Any:
            nonlocal last
            if event == "line" and len(steps) < _MOST_STEPS:
                steps[code.co_filename, last, frame.f_lineno] = None
                last = frame.f_lineno
            elif event == "return" and not code.co_name.startswith("<"):
                steps.pop((code.co_filename, -1, last), None)  # Its place is that of its last return.
                steps[code.co_filename, -1, last] = None
            return on_line

        return on_line


def _add(found: list[Any], value: Any) -> None:
    if value is not None and len(found) < _MOST_TEXTS and value not in found:
        found.append(value)


def _file_of(module: ModuleType) -> str:
    return getattr(module, "__file__", None) or "<frozen"


def _with_inner(code: CodeType) -> Iterator[CodeType]:
    yield code
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _with_inner(each)
