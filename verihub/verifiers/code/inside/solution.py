"""The solution's side. It never holds a test or an expected value, so taking it over gains nothing."""

import builtins
import collections
import contextlib
import marshal
import sys
import types
from importlib import import_module
from typing import Any

from . import contest
from .link import SOLUTION, Broken
from .objects import Objects, find
from .surroundings import Follower
from .wire import Reader, plain_copy

_OWN_FRAMES = 16  # The link's calls are on the stack below the solution's.
_CONTEST_RECURSION = 50_000


class _Solution(Objects):
    own_modules = ("solution",)

    def __init__(self, namespace: dict[str, Any], *, threads: bool) -> None:
        super().__init__(SOLUTION, threads=threads)
        self._namespace, self._follower = namespace, Follower()
        self._replaced: dict[str, list[Any]] = {}

    def resolve(self, reader: Reader, tag: str, *parts: Any) -> Any:
        if tag == "named":
            import_module(parts[0])
            return find(*parts)
        if tag == "descriptor":
            return getattr(builtins, parts[0])(*reader.decode(parts[1]))
        if tag == "namedtuple":
            return collections.namedtuple(parts[0], parts[1], rename=True)(*reader.decode(parts[2]))
        if tag == "pickled":
            return import_module("pickle").loads(bytes.fromhex(parts[0]))
        return super().resolve(reader, tag, *parts)

    def do_lookup(self, name: str) -> tuple[Any, ...]:
        if name not in self._namespace:
            return ()
        value = self._namespace[name]
        return value, value.__name__ if type(value) is types.ModuleType else None

    def do_names(self) -> tuple[str, ...]:
        return tuple(self._namespace)

    def do_bind(self, name: str, value: Any) -> None:
        if name in self._namespace:
            self._replaced.setdefault(name, []).append(self._namespace[name])
        self._namespace[name] = value

    def do_unbind(self, name: str) -> None:
        """Undoes `do_bind`. A mock's patch ends by deleting the name, as it is not in the stand-in's `__dict__`."""
        self._namespace.pop(name, None)
        if self._replaced.get(name):
            self._namespace[name] = self._replaced[name].pop()

    def do_follow(self, changes: tuple[Any, ...]) -> None:
        for kind, *details in changes:
            getattr(self._follower, kind)(*details)

    def do_subclass(self, name: str, bases: tuple[type, ...], items: tuple[Any, ...]) -> type:
        return types.new_class(name, bases, exec_body=lambda namespace: namespace.update(items, __module__="solution"))

    def do_plain(self, value: Any) -> Any:
        return plain_copy(value)

    def do_equals_anything(self, value: Any) -> bool:
        with contextlib.suppress(Exception):
            return bool(value == object())
        return False

    def do_case(self, name: str, arguments: str, annotations: tuple[str, ...]) -> tuple[Any, ...]:
        """Call the function. Returns its result, and its first argument if it is to work in place."""
        function = self._function(name)
        *kinds, returns = annotations or _annotations(function)
        args = marshal.loads(bytes.fromhex(arguments))
        classes = vars(builtins) | self._namespace if any("Node" in kind for kind in kinds) else {}
        args = [contest.to_nodes(arg, kind, classes) for arg, kind in zip(args, kinds + [""] * len(args), strict=False)]
        result = function(*args)
        if result is None and annotations and returns == "None" and args:
            return None, contest.from_nodes(args[0], "".join(kinds[:1]))
        return (contest.from_nodes(result, returns),)

    def _function(self, name: str) -> Any:
        holder = self._namespace.get("Solution")
        if isinstance(holder, type) and hasattr(holder, name):
            return getattr(holder(), name)
        if name not in self._namespace:
            raise NameError(f"the solution does not define {name}")
        return self._namespace[name]


def _annotations(function: Any) -> list[str]:
    """Returns the function's own annotations, which say where it wants a linked list or a tree."""
    given = getattr(function, "__annotations__", {})
    if not given or not hasattr(function, "__code__"):
        return [""]
    names = function.__code__.co_varnames[isinstance(function, types.MethodType) : function.__code__.co_argcount]
    return [str(given.get(name, "")) for name in (*names, "return")]


def load(job: dict[str, Any], module: types.ModuleType) -> None:
    sys.modules["solution"], module.__file__ = module, "solution.py"
    sys.setrecursionlimit(_CONTEST_RECURSION if job["contest"] else sys.getrecursionlimit() + _OWN_FRAMES)
    if job["contest"]:
        vars(builtins).update(contest.NAMES, **contest.node_classes("solution"))
    for source in filter(None, job["sources"]):
        if job["contest"] and "Sorted" in source:  # Importing it takes longer than most solutions run.
            with contextlib.suppress(ImportError):
                exec("from sortedcontainers import SortedDict, SortedList, SortedSet", vars(builtins))
        exec(compile(source, "solution.py", "exec", dont_inherit=True), vars(module))


def main() -> None:
    job = marshal.loads(sys.stdin.buffer.read())
    # Not __main__, so that a demonstration under `if __name__ == "__main__"` is left out, as on import.
    load(job, module := types.ModuleType("solution"))
    with contextlib.suppress(Broken):
        _Solution(vars(module), threads=job["threads"]).serve()
