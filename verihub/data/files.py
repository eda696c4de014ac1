"""Tasks from a user's file."""

import hashlib
import itertools
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pydantic import Field

from verihub.core.errors import InputError
from verihub.core.hashing import digest, unit_hash
from verihub.core.settings import Settings
from verihub.core.types import Split, Task
from verihub.data.columns import Columns
from verihub.data.lazy import LazyTasks
from verihub.data.tables import open_table

logger = logging.getLogger(__name__)

TaskCheck = Callable[[Task], str | None]

_ROWS_THAT_SET_THE_SCHEMA = 100
_MAX_UNUSABLE_SHARE = 0.01


class FileSettings(Settings):
    path: Path
    test_path: Path | None = None
    """Held-out tasks. Without it, `test_fraction` of `path` is held out."""
    test_fraction: float = Field(0.1, ge=0, le=1)
    prompt: str | None = None
    answer: str | None = None


class _TaskFile:
    """A file whose every row has been checked."""

    def __init__(self, path: Path, settings: FileSettings, task_problem: TaskCheck) -> None:
        self._table = table = open_table(path)
        first_rows = list(itertools.islice(table, _ROWS_THAT_SET_THE_SCHEMA))
        try:
            self._columns = Columns(first_rows, settings.prompt, settings.answer)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

        hashes = np.empty(len(table))
        unusable: dict[int, str] = {}
        for index, row in enumerate(table):
            try:
                task = self._columns.task(row)
            except InputError as error:
                raise InputError(f"{table.locate(index)}: {error}") from None
            hashes[index] = unit_hash(task.identity)
            if problem := task_problem(task):
                unusable[index] = problem
        if unusable:
            self._report(unusable)
        self._rows = np.delete(np.arange(len(table)), list(unusable))
        self.hashes = hashes[self._rows]

    def _report(self, unusable: dict[int, str]) -> None:
        """Public data sets have a few broken rows. More than a few means that the file was misread."""
        index, problem = next(iter(unusable.items()))
        first = f"{self._table.locate(index)}: {problem}"
        count = f"{len(unusable)} of {len(self._table)} rows"
        if len(unusable) > _MAX_UNUSABLE_SHARE * len(self._table):
            raise InputError(
                f"{first} ({count}). Fix or remove those rows. If the gold is in another column, name it in the entry, "
                "as in `tasks: {path: ..., answer: COLUMN}`."
            )
        places = [self._table.locate(index).rpartition(", ")[2] for index in itertools.islice(unusable, 10)]
        logger.warning("%s. Leaving out %s that cannot be graded: %s", first, count, ", ".join(places))

    def task(self, index: int) -> Task:
        return self._columns.task(self._table[int(self._rows[index])])


class FileTasks:
    """A row's split follows from a hash of its prompt, so it survives edits to other rows."""

    def __init__(self, settings: FileSettings, task_problem: TaskCheck) -> None:
        self._settings = settings
        self._main = _TaskFile(settings.path, settings, task_problem)
        self._test = _TaskFile(settings.test_path, settings, task_problem) if settings.test_path else None
        if self._test is None:
            self._held_out = self._main.hashes < _threshold(self._main.hashes, settings.test_fraction)
        else:
            self._held_out = np.isin(self._main.hashes, self._test.hashes)
            if shared := int(self._held_out.sum()):
                logger.warning(
                    "%s: leaving %d rows out of training, because %s has the same prompts",
                    *(settings.path, shared, settings.test_path),
                )

    def split(self, name: Split) -> Sequence[Task]:
        if name == "all":
            return LazyTasks(len(self._main.hashes), self._main.task)
        if name == "test" and self._test:
            return LazyTasks(len(self._test.hashes), self._test.task)
        indices = np.flatnonzero(self._held_out == (name == "test"))
        return LazyTasks(len(indices), lambda index: self._main.task(indices[index]))

    def fingerprint(self) -> str:
        contents = []
        for path in filter(None, [self._settings.path, self._settings.test_path]):
            with path.open("rb") as file:
                contents.append(hashlib.file_digest(file, "sha256").hexdigest())
        return digest(contents, self._settings.model_dump(exclude={"path", "test_path"}))


def _threshold(hashes: np.ndarray, fraction: float) -> float:
    """The fraction, moved if a tiny file would otherwise leave a split empty."""
    if fraction in (0, 1):
        return fraction
    return min(max(fraction, float(np.nextafter(hashes.min(), 1))), float(hashes.max()))
