"""The ids in a row's two lists of tests: where each test is, and which of a run's outcomes are its own."""

import posixpath
import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

_OF_UNITTEST = re.compile(r"(\w+) \(([\w.]+)\)")
_DOTTED = re.compile(r"\w+(?:\.\w+)+")
_ONLY_A_FILE_NAME = re.compile(r"\[/(?!/)[^*]*/")


class Located(NamedTuple):
    file: str | None = None
    module: str | None = None
    """The module's name, as unittest imports it."""
    owner: str | None = None
    """The test's class."""
    function: str | None = None
    """The test's function. It is None if the id is a whole file or class, or the first line of a docstring."""


def canonical(test: str) -> str:
    """Normalise a test's id. unittest prints one in two ways, and old pytests put () after a class."""
    if printed := _OF_UNITTEST.fullmatch(test):
        return printed[2].removesuffix(f".{printed[1]}") + f".{printed[1]}"
    return " ".join(test.replace("::()::", "::").removeprefix("./").split())


class Locator:
    def __init__(self, paths: Collection[str]) -> None:
        self._paths = paths
        self._modules: dict[str, str] = {}
        for path in sorted((path for path in paths if path.endswith(".py")), key=lambda path: (len(path), path)):
            parts = path.removesuffix(".py").removesuffix("/__init__").split("/")
            for start in range(len(parts)):
                self._modules.setdefault(".".join(parts[start:]), path)

    def locate(self, test: str) -> Located:
        test = canonical(test)
        file, *inner = test.partition("[")[0].split("::")
        if inner or file in self._paths:
            return Located(file, None, *[None, None, *inner][-2:])
        if test.isidentifier():
            return Located(function=test)
        parts = test.split(".") if _DOTTED.fullmatch(test) else []
        for end in range(len(parts), 0, -1):
            if path := self._modules.get(module := ".".join(parts[:end])):
                return Located(path, module, *(parts[end:] if len(parts) == end + 2 else ()))
        return Located()


def import_root(file: str, paths: Collection[str]) -> str:
    """Return the first folder above a file that is not a package. pytest puts it on the import path."""
    folder = posixpath.dirname(file)
    while folder and f"{folder}/__init__.py" in paths:
        folder = posixpath.dirname(folder)
    return folder


def own_outcomes(test: str, reported: Collection[str]) -> list[str]:
    """Return the reported ids that a listed id stands for. SWE-bench's parsers cut many ids short at a space."""
    test = canonical(test)
    if test in reported:
        return [test]
    found: Iterable[str]
    if test.isidentifier():
        found = (each for each in reported if re.split(r"::|\.", each.partition("[")[0])[-1] == test)
    elif test.count("[") > test.count("]"):
        found = (each for each in reported if each.startswith(test))
    else:
        starts = (f"{test}::", f"{test}[", f"{test} ", f"{test}.")
        found = (each for each in reported if each.startswith(starts) or _ONLY_A_FILE_NAME.sub("[/", each) == test)
    return list(found)
