"""A file that lists the tasks to train on, as `tasks.train_list` names it and `verihub difficulty` writes it."""

import logging
import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from verihub.core.errors import InputError
from verihub.core.hashing import digest, unit_hash
from verihub.core.types import Task
from verihub.data.formats.readers import open_table
from verihub.data.formats.tables import cell

logger = logging.getLogger(__name__)

NAME, INDEX = "task", "index"
"""The list's columns. The second is only for a generator, whose tasks cannot be searched."""

_HASHES = 2**48
_MEASURE_AGAIN = "Restore the tasks, or measure them again with `verihub difficulty`."


def task_name(task: Task) -> str:
    """A hash of what the policy is asked. It starts with the one that splits a file, which every row has already."""
    return f"t{int(unit_hash(task.identity) * _HASHES):012x}{digest(task.variant)[:4]}"


class TrainList:
    def __init__(self, path: Path) -> None:
        self.path, self._table = path, open_table(path, names=(NAME,))
        self._names = self._column(NAME, "t[0-9a-f]{16}")

    def _column(self, name: str, form: str) -> list[str]:
        cells = [str(cell(row, name, "")).strip() for row in self._table]
        for at in (at for at, text in enumerate(cells) if not re.fullmatch(form, text)):
            raise InputError(
                f"{self._table.locate(at)}: its `{name}` is {cells[at]!r:.40}. For tasks.train_list, keep that "
                "column as `verihub difficulty` wrote it."
            )
        return cells

    def fingerprint(self) -> str:
        return digest(sorted(set(self._names)))

    def among(self, hashes: np.ndarray, task_at: Callable[[int], Task]) -> np.ndarray:
        """For each of a file's training tasks, whether it is listed."""
        wanted, listed = set(self._names), np.zeros(len(hashes), bool)
        likely = np.flatnonzero(np.isin(hashes, [int(name[1:13], 16) / _HASHES for name in wanted]))
        names = [task_name(task_at(index)) for index in likely.tolist()]
        listed[likely] = [name in wanted for name in names]
        if not listed.any():
            raise InputError(f"{self.path}: none of the tasks that it lists is a training task. {_MEASURE_AGAIN}")
        if lost := wanted.difference(names):
            first = next(at for at, name in enumerate(self._names) if name in lost)
            logger.warning(
                "%s: %d of its %d tasks are held out, edited or gone, and are not trained on (the first is on %s).",
                *(self.path, len(lost), len(wanted), self._table.place(first)),
            )
        return listed

    def addresses(self) -> list[tuple[int, str]]:
        """Each listed task's index in a generator's whole training split, and its name."""
        return sorted(set(zip(map(int, self._column(INDEX, "[0-9]{1,9}")), self._names, strict=True)))

    def require_same(self, task: Task, index: int, name: str) -> None:
        if task_name(task) != name:
            raise InputError(
                f"{self.path}: the generator's task {index} is not the one that is listed. The list holds only for "
                f"the generator, options, difficulty and seed that it was made with. {_MEASURE_AGAIN}"
            )
