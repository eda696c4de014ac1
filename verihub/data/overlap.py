"""When two tasks are the same problem, for keeping held-out tasks out of training.

This is looser than `Task.identity`, which fixes the splits of stored runs and so cannot change.
"""

import re
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from verihub.core.types import Task

_GAP_IN_DIGITS = re.compile(r" (?<=\d )(?=\d)")
MARK = np.dtype([("wording", np.int64), ("key", np.int64)])

Marks = np.ndarray
"""For each task, hashes of its wording and of its key, which is 0 where it has none. They hold in one process."""


def wording_mark(identity: str) -> int:
    """Hash a `text_identity`, whatever its case and spacing. A gap between digits counts, since 1 23 is not 12 3."""
    return hash(_GAP_IN_DIGITS.sub("\t", identity.casefold()).replace(" ", ""))


def mark(task: Task) -> tuple[int, int]:
    if task.key:
        return wording_mark(replace(task, key="").identity), hash(task.key)
    return wording_mark(task.identity), 0


def as_marks(marks: Iterable[tuple[int, int]]) -> Marks:
    return np.fromiter(marks, MARK)


def marks_of(tasks: Iterable[Task]) -> Marks:
    return as_marks(map(mark, tasks))


class TaskSet:
    """Tasks to look others up in. Two tasks with keys match by those, since a game's prompt can be always the same."""

    def __init__(self, *parts: Marks) -> None:
        marks = np.concatenate([as_marks(()), *parts])
        keyed = marks["key"] != 0
        self._keys, self._wordings = np.sort(marks["key"][keyed]), np.sort(marks["wording"])
        self._unkeyed = np.sort(marks["wording"][~keyed]) if keyed.any() else self._wordings

    def __len__(self) -> int:
        return len(self._wordings)

    def __contains__(self, task: Task) -> bool:
        return bool(self.holds(marks_of([task]))[0])

    def holds(self, marks: Marks) -> np.ndarray:
        """For each of these, whether it is in the set."""
        by_key = _among(marks["key"], self._keys) | _among(marks["wording"], self._unkeyed)
        return np.where(marks["key"] != 0, by_key, _among(marks["wording"], self._wordings))


def _among(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    if not len(ordered):
        return np.zeros(len(values), bool)
    found: np.ndarray = ordered[np.minimum(np.searchsorted(ordered, values), len(ordered) - 1)] == values
    return found
