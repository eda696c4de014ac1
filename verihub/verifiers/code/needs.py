"""What a task needs of its sandbox, found from the imports of its tests and of its own solution."""

import ast
import functools
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from verihub.sandbox.base import Runtime
from verihub.verifiers.code.asserts import parse

# Judges such as LeetCode's and AtCoder's have the first two, and `zoneinfo` falls back on the third.
_ALWAYS_OFFERED = ("numpy", "sortedcontainers", "tzdata")
_FOR_PANDAS = ("matplotlib", "scipy", "openpyxl", "lxml", "bs4")  # It imports them to plot, and for file formats.
_NOT_PACKAGES = {"solution", "tests", "__main__", "verihub", *sys.stdlib_module_names}
_IMPORTS = re.compile(r"\b(?:from +(\w+)[\w.]* +import|import +([\w., ]+))")
_PATCHED = re.compile(r"""patch(?<!\wpatch)\(\s*['"](\w+)\.""")
_RUNS_COMMANDS = re.compile(r"\bsubprocess\b|\bos\.(?:system|popen)\b")
_INSIDE = "libraries wire link proxies objects explaining guard surroundings contest matching solution judge trying"
# Loaded before the server forks. Other packages may start threads, or make every fork slow.
_PRELOADED = {"numpy": "import numpy", "pandas": "import pandas"}


@dataclass(frozen=True)
class Needs:
    """The packages and tools that a sandbox must offer. Tasks with the same needs share their workers."""

    packages: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()

    @property
    def importable(self) -> list[str]:
        return [*self.packages, *self.optional, *_ALWAYS_OFFERED]

    def runtime(self) -> Runtime:
        names = [*_INSIDE.split(), *["collecting"] * ("pytest" in self.packages)]
        folder = Path(__file__).with_name("inside")
        modules = {f"verihub_inside.{name}": (folder / f"{name}.py").read_text() for name in names}
        preloaded = "\n".join(line for name, line in _PRELOADED.items() if name in self.packages)
        modules = {"verihub_inside": preloaded} | modules
        return Runtime(self.packages, self.tools, modules, (*self.optional, *_ALWAYS_OFFERED))


@functools.lru_cache(maxsize=4096)
def find_needs(sources: tuple[str, ...], solution: str, packages: tuple[str, ...], tools: tuple[str, ...]) -> Needs:
    """What `sources` import is required. What `solution` imports is offered to replies, if it is installed."""
    required = {name for source in sources for name in _required(source)}.union(packages)
    mentioned = {name for source in (*sources, solution) for name in (*_mentioned(source), *_PATCHED.findall(source))}
    if "pandas" in mentioned:
        mentioned.update(_FOR_PANDAS)
    optional = mentioned - required - _NOT_PACKAGES - set(_ALWAYS_OFFERED)
    shell = ("sh",) * any(_RUNS_COMMANDS.search(source) for source in sources)
    return Needs(tuple(sorted(required)), tuple(sorted(optional)), (*tools, *shell))


def _mentioned(source: str) -> set[str]:
    lists = (package or names for package, names in (_IMPORTS.findall(source) if "import" in source else ()))
    return {re.split(r"[. ]", name.strip())[0] for names in lists for name in names.split(",")} - {""}


def _required(source: str) -> set[str]:
    if _mentioned(source) <= _NOT_PACKAGES:
        return set()
    for text in (source, f"{source}\n    pass"):  # A prompt may end in an open function.
        try:
            return set(_imports(parse(text).body)) - _NOT_PACKAGES
        except (SyntaxError, ValueError, RecursionError):
            continue
    return set()


def _imports(body: list[ast.stmt]) -> Iterator[str]:
    """Yields the imported packages, except those under a `try` with a handler, which the author can do without."""
    for node in body:
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module.partition(".")[0]
        elif not getattr(node, "handlers", None):
            yield from _imports([*getattr(node, "body", ()), *getattr(node, "orelse", ())])
