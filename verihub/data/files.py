"""Tasks from files: a user's own, or those of a data set on the Hugging Face Hub."""

import bisect
import functools
import hashlib
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.protocols import Verifier
from verihub.core.types import Origin, Split, Task
from verihub.data.folders import files_in, split_files
from verihub.data.harbor.table import TaskFolders
from verihub.data.lazy import LazyTasks
from verihub.data.origins import short_names
from verihub.data.overlap import Marks, TaskSet
from verihub.data.schemas.tool_calls import answers_beside
from verihub.data.split_lists import companions
from verihub.data.split_names import SPLIT_COLUMNS, is_test_file
from verihub.data.task_file import RowSettings, TaskFile, TaskProblem
from verihub.data.task_rows import TaskRows
from verihub.data.train_list import TrainList
from verihub.data.where import NoRowKept

logger = logging.getLogger(__name__)

Ballot = Callable[[str], str | None]

_FEW_CONFLICTS = 20
_OF_A_SET = {"ability", "data_source", *SPLIT_COLUMNS}
"""A `where` on these columns picks one data set out of a file that has several, and so it is meant for both splits."""
_SHARE = RowSettings().test_fraction


class FileSettings(RowSettings):
    """Tasks from a local file or folder."""

    path: Path
    """A task file or a folder of them, in JSONL, JSON, CSV, TSV, xlsx, parquet or Arrow. A relative path starts from
    the folder of the registry or recipe that gives it.
    """
    test_path: Path | None = None
    """A file or a folder of held-out tasks. Without it, the held-out tasks come from `path`."""

    def files(self) -> tuple[list[Path], list[Path]]:
        """The files to train on, and the files that are held out."""
        return (files_in(self.path), files_in(self.test_path)) if self.test_path else split_files(self.path)


class _Rows:
    """The tasks of several files, in order."""

    def __init__(self, files: Sequence[TaskFile], unique: bool, ballot: Ballot | None, as_stored: bool) -> None:
        """With `ballot`, a prompt has one right answer, and those that are given several are left out.

        `as_stored` gives the rows of a folder that kept the doubtful ones, and read no lists by their types.
        """
        self.files = files
        self._starts = [0, *itertools.accumulate(len(file.hashes) for file in files)]
        if not self._starts[-1]:
            raise _nothing_left(files[0])
        hashes = np.concatenate([file.hashes for file in files])
        _, firsts, copy_of = np.unique(hashes, return_index=True, return_inverse=True)
        answers = np.concatenate([file.answer_hashes for file in files])
        differs = answers != answers[firsts[copy_of]]
        self.in_conflict = self._conflicts(copy_of, differs, ballot) if ballot else np.zeros(len(hashes), bool)
        self._kept = np.sort(firsts) if unique else np.arange(len(hashes))
        doubtful, by_type = (np.concatenate(each) for each in ([f.doubtful for f in files], [f.by_type for f in files]))
        dropped = by_type if as_stored else self.in_conflict | (doubtful & (not files[0].is_published))
        self.unlike_stored = 0 if as_stored else int((dropped | doubtful | by_type).sum())
        lost = hashes[self._kept[dropped[self._kept]]]
        self._kept = self._kept[~dropped[self._kept]]
        if not len(self._kept) and not as_stored:
            raise _nothing_left(files[0])
        self.hashes = hashes[self._kept]
        self.marks: Marks = np.concatenate([file.marks for file in files])[self._kept]
        self.unusable_hashes = np.concatenate([*(file.unusable_hashes for file in files), np.unique(lost)])
        untrainable = np.concatenate([file.untrainable for file in files]) | (doubtful & (not as_stored))
        self.untrainable = untrainable[self._kept]
        self._distinct = copy_of
        self._report_repeats(firsts[copy_of], differs, unique)

    def _conflicts(self, copy_of: np.ndarray, differs: np.ndarray, ballot: Ballot) -> np.ndarray:
        """For each row, whether another asks the same and has another gold. At most one is right, and none shows it."""
        asked: dict[object, dict[str | None, int]] = {}
        rows: dict[object, list[int]] = {}
        for position in np.flatnonzero(np.isin(copy_of, copy_of[differs])).tolist():
            file, index = self._find(position)
            task = file.task(index)
            key = (copy_of[position], *(message["content"] for message in task.context))  # A system message can decide.
            asked.setdefault(key, {}).setdefault(ballot(str(task.answer)), position)
            rows.setdefault(key, []).append(position)
        found = np.zeros(len(copy_of), bool)
        if not (conflicts := [key for key, golds in asked.items() if len(golds) > 1]):
            return found
        found[[position for key in conflicts for position in rows[key]]] = True
        first, second, *_ = asked[conflicts[0]].values()
        fault = f"{self._locate(second)} is a duplicate of {self._locate(first)} with a different answer"
        count = f"{found.sum()} of {len(found)} rows"
        if found.all() or found.sum() > max(_FEW_CONFLICTS, len(found) / 2):
            raise InputError(
                f"{fault} ({count} are like this). If another column is a part of the task, put it in the prompt, "
                "as in --prompt '{question} {COLUMN}'. If not, correct the answers."
            )
        logger.warning("%s. Leaving out the %s whose prompt has several golds.", fault, count)
        return found

    def _report_repeats(self, first_of: np.ndarray, differs: np.ndarray, dropped: bool) -> None:
        repeats = np.flatnonzero((first_of != np.arange(len(first_of))) & ~self.in_conflict)
        fate = "Only the first of each is kept." if dropped else "All are kept, unless tasks.unique is true."
        for rows, fault in ((repeats[differs[repeats]], " with a different answer"), ([] if dropped else repeats, "")):
            if len(rows):
                logger.warning(
                    "%s is a duplicate of %s%s (%d such in all). %s",
                    *(self._locate(rows[0]), self._locate(first_of[rows[0]]), fault, len(rows), fate),
                )

    @property
    def split_column(self) -> str | None:
        return next(filter(None, (file.split_column for file in self.files)), None)

    def called_held_out(self, whole_files: Sequence[bool], column: str | None) -> np.ndarray:
        """For each task, whether it or a copy of it is in one of these files, or is held out by this column."""
        called = [
            file.held_out_by(column) if column and not whole else np.full(len(file.hashes), whole)
            for file, whole in zip(self.files, whole_files, strict=True)
        ]
        return np.isin(self._distinct, self._distinct[np.concatenate(called)])[self._kept]

    def meets(self, train_where: dict[str, Any]) -> np.ndarray:
        """For each task, whether its row has these values. Some of the files may have no such row."""
        met, refusals = [], []
        for file in self.files:
            try:
                met.append(file.meets(train_where))
            except NoRowKept as refusal:
                met.append(np.zeros(len(file.hashes), bool))
                refusals.append(refusal)
        if len(refusals) == len(self.files):
            raise refusals[0]
        return np.asarray(np.concatenate(met)[self._kept])

    def places(self, paths: list[Path]) -> np.ndarray:
        places = [(paths.index(file.rows.table.path) << 32) + file.row_numbers for file in self.files]
        return np.asarray(np.concatenate(places)[self._kept])

    def _find(self, position: int) -> tuple[TaskFile, int]:
        number = bisect.bisect_right(self._starts, position) - 1
        return self.files[number], position - self._starts[number]

    def _locate(self, position: int) -> str:
        file, index = self._find(position)
        return file.locate(index)

    def holder(self, index: int) -> tuple[TaskFile, int]:
        """A task's file, and its index there."""
        return self._find(self._kept[index])

    def task(self, index: int) -> Task:
        file, index = self.holder(index)
        return file.task(index)


def _nothing_left(file: TaskFile) -> InputError:
    return InputError(f"{file.rows.table.path}: every {file.rows.table.noun} is left out, since {file.why_left_out}")


_Parts = list[tuple[_Rows, np.ndarray]]


def _holder(parts: _Parts, index: int) -> tuple[TaskFile, int]:
    for rows, indices in parts:
        if index < len(indices):
            return rows.holder(indices[index])
        index -= len(indices)
    raise IndexError(index)


class FileTasks:
    """The tasks of an entry's files, in splits.

    Unless its file or a column names it, a row's split follows from a hash of its prompt, so it survives edits.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        test_paths: Sequence[Path],
        settings: RowSettings,
        verifier: Verifier,
        *,
        is_published: bool = False,
        unplayable: TaskProblem | None = None,
    ) -> None:
        """A published benchmark is evaluated on its doubtful rows too, so that its score means what others' do."""
        beside = set(map(answers_beside, [*paths, *test_paths]))
        paths, test_paths = ([path for path in each if path not in beside] for each in (paths, test_paths))
        self.paths, self._settings = [*paths, *test_paths], settings
        self._names = short_names(self.paths)
        refusals: list[NoRowKept] = []
        read = functools.partial(
            TaskFile, settings=settings, verifier=verifier, is_published=is_published, unplayable=unplayable
        )
        train, test = (_opened(each, read, refusals) for each in (paths, test_paths))
        if not (train or test):
            raise refusals[0]
        if test_paths and not test:
            logger.warning("%s. So a share of the other rows is held out.", refusals[-1])
        self._files, self._test_set, self._is_test_set = train or test, test if train else [], not train
        self._lost_training_files = bool(paths) and not train
        self.are_folders = self._files[0].is_folder
        """Whether the tasks are Harbor folders. Their files tell them apart, so two may have one instruction."""
        self._list = TrainList(settings.train_list) if settings.train_list else None
        self._gather(verifier.ballot if verifier.ballot("1") is not None else None)
        if settings.where and not self._held_out.all() and not set(settings.where) <= _OF_A_SET:
            logger.info(
                "%s: tasks.where narrows the held-out tasks too, to %s. To narrow only what is trained on, use "
                "tasks.train_where.",
                *(self.paths[0], f"{len(self.split('test')):,}"),
            )

    def _gather(self, ballot: Ballot | None, *, as_stored: bool = False) -> None:
        unique = self._settings.unique
        self._main = _Rows(self._files, unique, ballot, as_stored)
        self._test = _Rows(self._test_set, unique, ballot, as_stored) if self._test_set else None
        self.found: dict[str, Any] = {}
        """The settings that the files' names or rows stand for, where the entry left the split open."""
        self._test_files: list[int] = []
        self.is_kept_whole = False
        """Whether `where` left only held-out rows, of which a stored folder may have trained on some."""
        is_open = not (self._test or self._settings.model_fields_set & {"test_fraction", "split_column"})
        self.is_lone = self.are_folders and is_open and len(self._main.hashes) == 1
        """One Harbor task is a whole environment, so it is in both splits."""
        if self.is_lone:
            logger.warning("%s has one task, so it is both trained and evaluated on. None is held out.", self.paths[0])
            self._hold_out(np.zeros(1, bool))
        elif self._test:
            self._hold_out(np.isin(self._main.hashes, self._test.hashes))
        else:
            self._hold_out(self._as_without_where(self._as_the_files_say(self._is_test_set)))
            unfit = self.untrainable
            if len(unfit) and unfit.all() and "test_fraction" not in self._settings.model_fields_set:
                logger.warning("%s: no task is fit to train on, so all are held out.", self.paths[0])
                self.found, self._test_files = {"test_fraction": 1}, []
                self._hold_out(np.ones(len(self._held_out), bool))
        if self.left_out:
            logger.warning(
                "%s: leaving %d rows out of training, because they overlap with the held-out %s",
                *(self.paths[0], self.left_out, self._test_set[0].rows.table.path if self._test else "rows"),
            )

    @property
    def readings(self) -> list[TaskRows]:
        return [file.rows for file in (*self._files, *self._test_set)]

    @property
    def is_unfit(self) -> bool:
        """Whether nothing is trained on, and what would have been is unfit for it."""
        unfit = self._main.untrainable
        return bool(self._held_out.all() and unfit.any() and (unfit | self._by_hash(_SHARE)).all())

    @property
    def conflicts(self) -> int:
        """How many rows a stored folder may read differently: those with conflicting, doubtful or listed golds."""
        return sum(rows.unlike_stored for rows in (self._main, self._test) if rows)

    def keep_conflicts(self) -> None:
        """Keep the rows that `conflicts` counts, for a stored folder whose addresses count them."""
        self._gather(None, as_stored=True)

    def _by_hash(self, share: float | None = None) -> np.ndarray:
        return np.asarray(self._main.hashes < _threshold(self._main.hashes, share or self._settings.test_fraction))

    def _as_the_files_say(self, is_test_set: bool) -> np.ndarray:
        settings, main = self._settings, self._main
        if settings.split_column:
            if not (held_out := main.called_held_out([False] * len(self._files), settings.split_column)).any():
                raise InputError(f"{self.paths[0]}: no row says test, val or dev in '{settings.split_column}'")
            return held_out
        if "test_fraction" in settings.model_fields_set:
            return self._by_hash()
        folder = settings.path if isinstance(settings, FileSettings) else None
        paths = [file.rows.table.path for file in self._files]
        named = [is_test_set or is_test_file(path, folder or path) for path in paths]
        held_out = main.called_held_out(named, main.split_column)
        if not held_out.any():
            return self._by_hash()
        if held_out.all():
            self.found = {"test_fraction": 1}
        elif any(named):
            self._test_files = np.flatnonzero(named).tolist()
        else:
            self.found = {"split_column": main.split_column}
        return held_out

    def _as_without_where(self, held_out: np.ndarray) -> np.ndarray:
        """A held-out row is never trained on for `where`'s sake. A training row is held out only if no other is."""
        settings, main = self._settings, self._main
        if not settings.where or settings.split_column or self.is_split_as_named or held_out.all():
            return held_out
        column = None if "test_fraction" in settings.model_fields_set else main.split_column
        is_named = column and column not in settings.where and any(file.holds_out_any(column) for file in self._files)
        by_share = (main.hashes < settings.test_fraction) & (not is_named)
        if self._lost_training_files or by_share.all():
            self.is_kept_whole = True
            return np.ones(len(held_out), bool)
        if borrowed := int((held_out & ~by_share).sum()):
            logger.warning(
                "%s: tasks.where keeps no held-out row, so %d that would be trained on without it are held out. "
                "tasks.train_where keeps the held-out tasks as they are.",
                *(self.paths[0], borrowed),
            )
        return held_out

    def _chosen(self, rows: np.ndarray) -> np.ndarray:
        """The training rows that `train_where` and `train_list` keep. The split is settled before."""
        main, train_where = self._main, self._settings.train_where
        if self._list:
            rows = rows[self._list.among(main.hashes[rows], lambda index: main.task(rows[index]))]
        if train_where and not len(rows := rows[main.meets(train_where)[rows]]):
            raise InputError(f"{self.paths[0]}: tasks.train_where keeps no training row. Allow more values.")
        return rows

    def _hold_out(self, held_out: np.ndarray) -> None:
        self._held_out, self._trained = held_out, self._chosen(np.flatnonzero(~held_out))
        self._splits = {name: self._parts(name) for name in get_args(Split)}
        self.repeats_held_out = TaskSet(self.marks("test")).holds(self.marks("train"))
        """For each training task, whether it is a held-out one in other case or spacing. It keeps its address."""
        self.untrainable = self._main.untrainable[self._trained]
        self.not_drawn = self.repeats_held_out | self.untrainable
        """For each training task, whether training passes over it. It keeps its address."""
        self.left_out = int(self.repeats_held_out.sum()) + (int(held_out.sum()) if self._test else 0)

    @property
    def is_split_as_named(self) -> bool:
        return bool(self.found or self._test_files or self.is_kept_whole)

    def split_by_hash(self) -> None:
        """Split as if nothing called a row held out, as a stored run may have."""
        self.found, self._test_files, self.is_kept_whole = {}, [], False
        self._hold_out(self._by_hash())

    def _parts(self, name: Split) -> _Parts:
        """A split's tasks in order, as indices into the main files and then into the held-out ones."""
        train = (self._main, self._trained)
        if self._test:
            test = (self._test, np.arange(len(self._test.hashes)))
            return {"train": [train], "test": [test], "all": [train, test]}[name]
        if name == "all" or self.is_lone:
            return [(self._main, np.union1d(self._trained, np.flatnonzero(self._held_out)))]
        return [train if name == "train" else (self._main, np.flatnonzero(self._held_out))]

    def split(self, name: Split) -> Sequence[Task]:
        parts = self._splits[name]

        def task_at(index: int) -> Task:
            file, index = _holder(parts, index)
            return file.task(index)

        return LazyTasks(sum(len(indices) for _, indices in parts), task_at)

    def origin(self, name: Split, index: int) -> Origin:
        return self._origin(*_holder(self._splits[name], index))

    def dropped(self) -> Iterator[tuple[Origin, tuple[int, int]]]:
        """The rows that are no tasks, since a held-out file has them too, each with its mark."""
        for index in np.flatnonzero(self._held_out).tolist() if self._test else ():
            yield self._origin(*self._main.holder(index)), self._main.marks[index].item()

    def _origin(self, file: TaskFile, index: int) -> Origin:
        return file.origin(index)._replace(file=self._names[file.rows.table.path] if len(self._names) > 1 else None)

    def places(self, name: Split) -> np.ndarray:
        """For each task of a split, a number that grows with its place in the files."""
        return np.concatenate([rows.places(self.paths)[indices] for rows, indices in self._splits[name]])

    def unusable(self, name: Split) -> int:
        """How many rows that cannot be graded the split lacks. Where rows name their split, all of them count."""
        main = self._main.unusable_hashes
        if self._test:
            return len(self._test.unusable_hashes) * (name != "train") + len(main) * (name != "test")
        if name == "all" or self.is_split_as_named or self._settings.split_column:
            return len(main)
        return int(((main < self._settings.test_fraction) == (name == "test")).sum())

    def marks(self, name: Literal["train", "test"]) -> Marks:
        [(rows, indices)] = self._splits[name]
        return rows.marks[indices[:0] if self.is_lone and name == "test" else indices]

    def fingerprint(self, *, by_hash: bool = False, with_conflicts: bool = False) -> str:
        """The options give what it would be after `split_by_hash` and `keep_conflicts`."""
        contents = [rows.whole.fingerprint() for rows in self.readings if isinstance(rows.whole, TaskFolders)]
        files = itertools.filterfalse(Path.is_dir, self.paths)
        beside = [*map(answers_beside, self.paths), *(each for path in self.paths for each in companions(path))]
        for path in [*files, *filter(Path.is_file, beside)]:
            with path.open("rb") as file:
                contents.append(hashlib.file_digest(file, "sha256").hexdigest())
        settings = self._settings.model_dump(include=set(RowSettings.model_fields), exclude_defaults=True)
        settings |= {"train_list": self._list.fingerprint()} if self._list else {}
        if not by_hash:
            settings |= {"kept_whole": True} if self.is_kept_whole else {}
            settings |= RowSettings(**self.found).model_dump(exclude_defaults=True)
            settings |= {"test_files": self._test_files} if self._test_files else {}
        if self.conflicts and not with_conflicts:
            settings["conflicts"] = self.conflicts
        return digest(contents, settings)


def _opened(paths: Sequence[Path], read: Callable[[Path], TaskFile], refusals: list[NoRowKept]) -> list[TaskFile]:
    """The files in which `where` keeps any row. Each of the others adds its error to `refusals`."""
    files = []
    for path in paths:
        try:
            files.append(read(path))
        except NoRowKept as refusal:
            refusals.append(refusal)
    return files


def _threshold(hashes: np.ndarray, fraction: float) -> float:
    """The fraction, moved if a tiny file would otherwise leave a split empty."""
    if fraction in (0, 1) or not len(hashes):
        return fraction
    return min(max(fraction, float(np.nextafter(hashes.min(), 1))), float(hashes.max()))
