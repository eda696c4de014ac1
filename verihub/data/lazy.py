"""A sequence of tasks that are made when asked for."""

from collections.abc import Callable, Sequence
from typing import overload

from verihub.core.types import Task


class LazyTasks(Sequence[Task]):
    def __init__(self, length: int, make: Callable[[int], Task]) -> None:
        self._indices = range(length)
        self._make = make

    def __len__(self) -> int:
        return len(self._indices)

    @overload
    def __getitem__(self, index: int) -> Task: ...
    @overload
    def __getitem__(self, index: slice) -> list[Task]: ...
    def __getitem__(self, index: int | slice) -> Task | list[Task]:
        if isinstance(index, slice):
            return [self._make(each) for each in self._indices[index]]
        return self._make(self._indices[index])
