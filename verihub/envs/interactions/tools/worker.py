"""The process that holds one environment's instances, and which call is to blame when it is stuck."""

import functools
import itertools
import mmap
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from verihub.verifiers.own.places import InWorker

_SLOTS = 1 << 16

Mark = tuple[str, int]
"""A file, and the place of a call's byte in it."""


class Marks:
    """A byte for each call, which is 1 while it is in the user's code. It can be read while the process is stuck."""

    def __init__(self) -> None:
        self._file = tempfile.NamedTemporaryFile(prefix="verihub")  # noqa: SIM115
        self._file.truncate(_SLOTS)
        self._bytes, self._slots = mmap.mmap(self._file.fileno(), _SLOTS), itertools.cycle(range(_SLOTS))

    def take(self) -> Mark:
        return self._file.name, next(self._slots)

    def clear(self, mark: Mark) -> None:
        self._bytes[mark[1]] = 0

    def is_alone(self, mark: Mark) -> bool:
        return self._bytes[mark[1]] == 1 and self._bytes[:].count(1) == 1


@functools.lru_cache(maxsize=2)
def _mapped(path: str) -> mmap.mmap:
    with Path(path).open("r+b") as file:
        return mmap.mmap(file.fileno(), _SLOTS)


@contextmanager
def marked(mark: Mark | None) -> Iterator[None]:
    """Set a call's byte while the worker is in the user's code."""
    shared, slot = (_mapped(mark[0]), mark[1]) if mark else (bytearray(1), 0)
    shared[slot] = 1
    try:
        yield
    finally:
        shared[slot] = 0


class ToolWorker(InWorker):
    """The process for tools. It is not the checkers' process, which is killed whenever a checker hangs."""

    def __init__(self, root: Path | None) -> None:
        super().__init__(root)
        self.marks = Marks()


Workers = dict[Path | None, ToolWorker]
