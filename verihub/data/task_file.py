"""One file of tasks, with every row checked."""

import functools
import logging
import math
from array import array
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import Field

from verihub.core.errors import InputError
from verihub.core.hashing import digest, unit_hash
from verihub.core.protocols import NoGold, Verifier
from verihub.core.types import Origin, Task, text_identity
from verihub.data.cells.keywords import has_lone_keyword
from verihub.data.cells.values import check_accents
from verihub.data.formats.tables import PartOf, Row, cell
from verihub.data.harbor.table import TaskFolders
from verihub.data.left_out import LeftOut, NoTask, Unusable
from verihub.data.origins import Origins
from verihub.data.overlap import MARK, Marks, mark, wording_mark
from verihub.data.schemas import Plain, SchemaSettings
from verihub.data.split_names import SPLIT_COLUMNS, says_held_out
from verihub.data.task_rows import TaskRows
from verihub.data.where import cells_of, groups_of, rows_where

logger = logging.getLogger(__name__)

_UNREADABLE_GOLDS, _FOLDERS_NAMED = 0.05, 10
_MINORITY, _ROWS_THAT_SHOW_A_MINORITY = 0.25, 20

_Checked = tuple[str, tuple[int, int], str | None, str | None]
"""A row's identity, its mark, its answer, and why it cannot be graded."""
_Where = dict[str, list[str | int | float | bool] | str | int | float | bool]
TaskProblem = Callable[[Task], str | None]


class RowSettings(SchemaSettings):
    """The keys of `tasks` that choose a file's rows and split them."""

    test_fraction: float = Field(0.1, ge=0, le=1)
    """The share of the tasks that is held out, chosen by a hash of each prompt. It does not apply if a test file, a
    test split or `split_column` gives the held-out tasks. If it is not set, a file that is named as a test set is held
    out whole.
    """
    split_column: str | None = None
    """A column that says `test`, `val`, `dev` or the like in the rows to hold out. By default `split` or
    `extra_info.split` is used, if the file has one and `test_fraction` is not set.
    """
    unique: bool = False
    """Keep only the first row of each prompt."""
    where: _Where | None = None
    """Read only the rows that have these values, as in `{level: [Level 3, Level 4]}`. Values are compared as they are
    written, apart from case, so `1.10` is not `1.1`. It narrows the held-out tasks too.
    """
    train_where: _Where | None = None
    """Train only on the rows that have these values, which are written as for `where`. The held-out tasks do not
    change.
    """
    train_list: Path | None = None
    """A file that lists the tasks to train on, as `verihub difficulty` writes it. The held-out tasks do not change."""
    max_unusable: float = Field(0.01, ge=0, le=1)
    """The share of a file's rows that may be left out because they cannot be graded. A file with more is refused, since
    it was probably misread. If it is not set, up to a quarter may be left out of a file of one domain that has 20 rows
    or more.
    """
    skip: list[str] = Field(default_factory=list)
    """Tasks to leave out, each by a hash of its prompt and its gold. `verihub add` writes this list, for the tasks that
    it finds broken.
    """


def skip_name(task: Task) -> str:
    return f"t{digest(task.identity, task.answer)[:10]}"


def kind_of_reason(reason: str) -> str:
    """The reason for leaving a task's folder out, without the brackets that name the file or the line."""
    return reason.partition(" (")[0]


class TaskFile:
    def __init__(
        self,
        path: Path,
        settings: RowSettings,
        verifier: Verifier,
        *,
        is_published: bool = False,
        unplayable: TaskProblem | None = None,
    ) -> None:
        """`unplayable` is asked only of Harbor's tasks, each of which needs a sandbox of its own kind."""
        self.is_published = is_published
        self.rows = TaskRows(path, settings, verifier, where=settings.where)
        self.is_folder = isinstance(self.rows.whole, TaskFolders)
        self._unplayable = unplayable if self.is_folder else None
        self._verifier, self._allowed, self._skips_copies = verifier, settings.max_unusable, settings.unique
        self._is_by_default = "max_unusable" not in settings.model_fields_set
        self._untrainable: dict[int, str] = {}
        self._doubts: dict[int, str] = {}
        self._by_type: list[int] = []
        self._skipped = set(settings.skip)
        schema = self.rows.schema
        is_plain = verifier.reads_only_answer and not self.rows.mixed_by and not self._skipped
        self._plain = schema if is_plain and isinstance(schema, Plain) else None
        read, copy_of = self._distinct(self._plain.checked_columns if self._plain else None)
        hashes, answers, marks = array("d"), array("q"), array("q")
        faults: dict[int, str] = {}
        no_tasks: dict[int, str] = {}
        unreadable: list[int] = []
        for number, (identity, own_mark, answer, problem) in enumerate(self._check_rows(read)):
            hashes.append(unit_hash(identity))
            answers.append(hash(answer))
            marks.extend(own_mark)
            if problem:
                # Many empty golds are more likely the wrong column than a choice of the file's authors.
                is_meant = isinstance(problem, NoTask) or (isinstance(problem, NoGold) and answer is not None)
                (no_tasks if is_meant else faults)[number] = problem
                if not is_meant and answer is not None and verifier.reads_only_answer:
                    unreadable.append(number)
        is_faulty = np.isin(copy_of, list(faults))
        is_unusable = is_faulty | np.isin(copy_of, list(no_tasks))
        if faults:
            self._report(
                np.flatnonzero(is_faulty), next(iter(faults.values())), int(np.isin(copy_of, unreadable).sum())
            )
        self._count(no_tasks, copy_of, "")
        untrainable = {int(np.searchsorted(read, index)): text for index, text in self._untrainable.items()}
        untrainable = {number: text for number, text in untrainable.items() if not is_unusable[read[number]]}
        self._count(untrainable, copy_of, " of training")
        doubts = {int(np.searchsorted(read, index)): text for index, text in self._doubts.items()}
        self._count(doubts, copy_of, " of training only" * is_published)
        self.why_left_out = next(iter([*doubts.values(), *no_tasks.values(), *faults.values()]), None)
        self.unusable_hashes = np.asarray(hashes)[np.unique(copy_of[is_unusable])]
        self._kept = np.flatnonzero(~is_unusable)
        kept = copy_of[self._kept]
        self.hashes, self.answer_hashes = np.asarray(hashes)[kept], np.asarray(answers)[kept]
        self.marks: Marks = np.asarray(marks).view(MARK)[kept]
        self.untrainable = np.isin(kept, list(untrainable))
        self.doubtful = np.isin(kept, list(doubts))
        """For each task, whether right replies would be refused. A stored folder or a benchmark keeps these."""
        self.by_type = np.isin(read[kept], self._by_type)
        """For each task, whether its gold or its keywords are a list that the tasks of a stored folder may lack."""

    def _count(self, reasons: dict[int, str], copy_of: np.ndarray, of_what: str) -> None:
        table = self.rows.table
        alike: dict[str, list[int]] = {}
        for number, reason in reasons.items():
            alike.setdefault(kind_of_reason(reason) if self.is_folder else reason, []).append(number)
        for numbers in alike.values():
            rows, reason = np.flatnonzero(np.isin(copy_of, numbers)), reasons[numbers[0]]
            if self.is_folder and len(rows) > 1:
                others = ", ".join(table[row]["id"] for row in rows[1 : _FOLDERS_NAMED + 1].tolist())
                reason = f"{reason.rstrip('.')}. The same goes for {others}{', ...' * (len(rows) > _FOLDERS_NAMED + 1)}"
            logger.warning(
                "%s: leaving %d of %d %ss out%s (the first is %s): %s",
                *(table.path, len(rows), len(table), table.noun, of_what, table.place(int(rows[0])), reason),
            )

    def _distinct(self, names: Collection[str] | None) -> tuple[np.ndarray, np.ndarray]:
        """The rows to read, and for each row of the file, which of those stands for it."""
        if not self._skips_copies:
            return (every := np.arange(len(self.rows.table))), every
        return np.unique(self.rows.table.first_copies(names), return_inverse=True)

    @property
    def split_column(self) -> str | None:
        """The column that names each row's split, if there is a usual one."""
        return next((name for name in SPLIT_COLUMNS if self.rows.schema.layout.columns.holds(name, str)), None)

    def held_out_by(self, column: str) -> np.ndarray:
        """For each task, whether this column calls it held out."""
        cells, own = cells_of(self.rows.table, column)
        says = functools.cache(says_held_out)
        return np.asarray(np.array([says(str(value)) for value in cells], bool)[own[self._kept]])

    def holds_out_any(self, column: str) -> bool:
        """Whether this column calls any row of the whole file held out."""
        return any(map(says_held_out, set(map(str, cells_of(self.rows.whole, column)[0]))))

    def meets(self, train_where: _Where) -> np.ndarray:
        """For each task, whether its row has these values."""
        return np.isin(self._kept, rows_where(self.rows.table, train_where, "train_where"))

    def _check_rows(self, indices: np.ndarray) -> Iterator[_Checked]:
        if self._plain and self._plain.only_columns:
            return self._check_plain_rows(indices, self._plain, *self._plain.only_columns)
        return map(self._check, map(int, indices), self.rows.table.rows_at(indices))

    def _check(self, index: int, row: Row) -> _Checked:
        try:
            task = self.rows.task(index, row)
        except LeftOut as reason:
            return str(index), (0, 0), None, NoTask(reason)
        except Unusable as fault:
            return str(index), (0, 0), None, str(fault)
        schema = self.rows.schema_of(row)
        if self._skipped and skip_name(task) in self._skipped:
            return task.identity, (0, 0), None, NoTask("the entry lists it under tasks.skip")
        if why := schema.left_out(task) or (self._unplayable and self._unplayable(task)):
            return task.identity, (0, 0), None, NoTask(why)
        if reason_not_to := schema.not_for_training(task):
            self._untrainable[index] = reason_not_to
        try:
            for text in (task.prompt, *(message["content"] for message in task.context)):
                check_accents(text)
        except InputError as error:
            raise InputError(f"{self.rows.table.locate(index)}: {error}") from None
        problem = self._verifier.task_problem(task)
        if not problem and (doubt := self._verifier.doubt(task) or schema.doubt(row)):
            self._doubts[index] = doubt
        is_typed = type(schema) is Plain and schema.answer and schema.golds.is_read_by_type(cell(row, schema.answer))
        if is_typed or ("instruction_id_list" in task.info and has_lone_keyword(task.info)):
            self._by_type.append(index)
        return task.identity, mark(task), task.answer, problem

    def _check_plain_rows(
        self, indices: np.ndarray, schema: Plain, prompt_column: str, answer_column: str
    ) -> Iterator[_Checked]:
        """The same results without building a task for each row, which is most of the time for a large file."""

        @functools.lru_cache(maxsize=1 << 16, typed=True)
        def gold(written: str | int) -> tuple[str | None, str | None, str | None]:
            try:
                answer = schema.read_answer(written)
            except LeftOut as reason:
                return None, NoTask(reason), None
            except Unusable as fault:
                return None, str(fault), None
            problem = self._verifier.answer_problem(answer)
            return answer, problem, None if problem else self._verifier.doubt(Task("", answer))

        table = self.rows.table
        rows = table.rows_at(indices, {prompt_column: 0, answer_column: 0})
        for index, row in zip(map(int, indices), rows, strict=True):
            prompt, written = row.get(prompt_column), row.get(answer_column)
            ordinary = type(prompt) is str and type(written) in (str, int) and not prompt.startswith(("[{", "<|"))
            if ordinary and prompt and not prompt.isspace():
                try:
                    check_accents(prompt)
                    identity = text_identity(prompt)
                    answer, problem, doubt = gold(written)
                    if doubt:
                        self._doubts[index] = doubt
                    yield identity, (wording_mark(identity), 0), answer, problem
                except InputError as error:
                    raise InputError(f"{table.locate(index)}: {error}") from None
            else:
                yield self._check(index, row)

    def _report(self, unusable: np.ndarray, problem: str, unreadable: int) -> None:
        """Public data sets have a few broken rows. More than a few means that the file was misread."""
        table = self.rows.table
        first, count = f"{table.locate(int(unusable[0]))}: {problem}", f"{len(unusable)} of {len(table)} rows"
        places = ", ".join(map(table.place, unusable[:10].tolist())) + (", ..." if len(unusable) > 10 else "")
        is_most = 2 * len(unusable) > len(table) and self._allowed < 0.5  # Of a small part of a large file.
        # Published sets of problems have a few golds in a hundred that are prose, or are mistyped.
        is_usual = self._is_by_default and len(table) >= 100 and unreadable <= _UNREADABLE_GOLDS * len(table)
        if len(unusable) - unreadable * is_usual > self._allowed * len(self.rows.whole) or is_most:
            if len(groups_of(table, column := self.rows.mixed_by or "ability")) > 1:
                raise InputError(
                    f"{first} ({count}: {places}). The file mixes domains. Add it without --verifier to give each "
                    f"its own, or keep one with --set where.{column}=VALUE."
                )
            is_minority = len(table) >= _ROWS_THAT_SHOW_A_MINORITY and len(unusable) <= _MINORITY * len(table)
            if not (self._is_by_default and is_minority):
                raise InputError(f"{first} ({count}: {places}). {self._advice(len(unusable) / len(table))}")
        logger.warning("%s. Leaving out %s that cannot be graded: %s", first, count, places)

    def _advice(self, share: float) -> str:
        if self.rows.schema.verifier == "code":
            column = "If the tests are in another column, name it with --set columns.tests=COLUMN."
        else:
            column = (
                "If the gold is in another column, name it with --answer COLUMN, or `answer: COLUMN` under the "
                "entry's tasks. If it is of another kind, choose another --verifier."
            )
        allowed = math.ceil(share * 100) / 100
        leave = f"Fix or remove them, or leave them out with --set max_unusable={allowed:g} (tasks.max_unusable). "
        return column if share == 1 else leave + column

    def task(self, index: int) -> Task:
        task = self.rows.task(int(self._kept[index]))
        return replace(task, answer=self._verifier.final_answer(task))

    @functools.cached_property
    def _origins(self) -> Origins:
        return Origins(self.rows.whole, self.rows.schema.layout.settings.columns)

    def origin(self, index: int) -> Origin:
        return self._origins.of(self.rows.table, int(self._kept[index]))

    @property
    def row_numbers(self) -> np.ndarray:
        """For each task, its row's index in the whole file."""
        return self.rows.table.indices[self._kept] if isinstance(self.rows.table, PartOf) else self._kept

    def locate(self, index: int) -> str:
        return self.rows.table.locate(int(self._kept[index]))
