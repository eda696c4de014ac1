"""Keep the tasks that any environment of a mixture holds out from being trained on."""

import functools
import itertools
import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress

import numpy as np

from verihub.core.errors import InputError
from verihub.core.types import Origin, Record, Task, TaskId
from verihub.core.usercode import is_reference
from verihub.data.files import FileTasks
from verihub.data.matching.boilerplate import Boilerplate
from verihub.data.matching.search import QuestionIndex, boilerplate_of_rows
from verihub.data.overlap import TaskSet, as_marks, mark, marks_of
from verihub.envs.asked import are_split_by_hash, asked_by_file, generator_of, place_record
from verihub.envs.environment import Environment

logger = logging.getLogger(__name__)

WHOLE_PROMPTS, NEAR_COPIES = 1, 2
"""The rules by which tasks are left out. A run keeps the one that it was begun with, or its draws would change."""

# A generator cannot be read whole. It is read until so many tasks in a row bring no new match.
_BEFORE_A_MATCH, _AFTER_A_MATCH = 200, 5000
_MAX_HELD_OUT_IN_A_ROW = 10_000
_ROWS_NAMED = 10
_NO_BOILERPLATE = boilerplate_of_rows([])

_Holder = tuple[str, int, float]
"""A held-out task's environment and index, and its similarity to the training task."""


class Overlap:
    """The training tasks of a mixture that copy a held-out task.

    A task that is left out keeps its address, so that no other task's address moves. The mixture passes over it.
    """

    def __init__(
        self,
        envs: Mapping[str, Environment],
        trained: Collection[str],
        evaluated: Iterable[TaskId],
        task_at: Callable[[TaskId], Task],
        rule: int = NEAR_COPIES,
    ) -> None:
        """Every file's held-out split counts whole. Of a generator's, those in `evaluated` are sure to count."""
        self._envs, self._task_at, self.rule = envs, task_at, rule
        self._files = files = {name: env.source for name, env in envs.items() if isinstance(env.source, FileTasks)}
        self._rows = {name: files[name].marks("train") for name in trained if name in files}
        self._read = self._generated({name: envs[name] for name in envs if name not in files}, trained, evaluated)
        self._marks = {name: source.marks("test") for name, source in files.items()}
        self._marks |= {name: marks_of(tasks.values()) for name, tasks in self._read.items()}
        self._held_out = TaskSet(*self._marks.values())
        self._is_held_out = {name: self._held_out.holds(marks) for name, marks in self._rows.items()}
        self._indexes: dict[str, QuestionIndex] = {}
        self._boilerplates: dict[str, Boilerplate] = {}
        self._near: dict[str, dict[int, _Holder]] = {name: {} for name in self._rows}
        for name in self._rows if rule >= NEAR_COPIES else ():
            self._find_near_copies(name)
            self._is_held_out[name][list(self._near[name])] = True
        self._unfit = {name: files[name].untrainable & ~self._is_held_out[name] for name in self._rows}
        for name in self._rows:
            if files[name].untrainable.any():
                envs[name].drawable("train")  # It refuses one that has no task left.
        self._made: dict[str, set[tuple[int, int]]] = {name: set() for name in trained if name not in files}
        self._in_a_row = dict.fromkeys(self._made, 0)
        self.usable = {name: envs[name].size("train") - int(np.sum(self._is_held_out.get(name, 0))) for name in trained}
        self.usable |= {name: self.usable[name] - int(unfit.sum()) for name, unfit in self._unfit.items()}
        """How many training tasks each environment has left."""
        self._dropped = {name: files[name].left_out - int(files[name].repeats_held_out.sum()) for name in self._rows}
        for name in trained:
            self._report(name)

    def _report(self, name: str) -> None:
        if name in self._files:
            shared = self._rows[name][self._is_held_out[name]]
        else:
            tasks = _read(self._envs[name].tasks("train"), self._held_out, _BEFORE_A_MATCH) if self._files else []
            found = marks_of(tasks)
            shared = np.unique(found[self._held_out.holds(found)])
            self._made[name].update(shared.tolist())
        if name not in self.left_out:
            return
        near, same = {holder for holder, _, _ in self._near.get(name, {}).values()}, TaskSet(shared)
        near |= {name} if self._dropped.get(name) else set()
        holders = ", ".join(other for other, marks in self._marks.items() if other in near or same.holds(marks).any())
        if not self.usable[name]:
            raise _nothing_left(name, holders)
        rows = list(itertools.islice(self._left_out_of(name), _ROWS_NAMED)) if name in self._files else []
        named = ", ".join(f"{origin.row}{f' of {origin.file}' * bool(origin.file)}" for _, origin, _ in rows)
        more = ", and more. A run's left_out.jsonl lists them all" * (self.left_out[name] > _ROWS_NAMED)
        logger.warning(
            "%s: leaving %s tasks out of training, because they overlap with the held-out tasks of %s.%s",
            *(name, self._count(name), holders, f" Rows: {named}{more}." if rows else ""),
        )

    def _generated(
        self, generators: Mapping[str, Environment], trained: Collection[str], evaluated: Iterable[TaskId]
    ) -> dict[str, dict[int, Task]]:
        """Each generator's held-out tasks that count, by their indices."""
        found: dict[str, dict[int, Task]] = {name: {} for name in generators}
        for name, task_ids in itertools.groupby(evaluated, lambda task_id: task_id.env):
            with suppress(InputError):  # See `_read`.
                for task_id in task_ids if name in generators else ():
                    found[name][task_id.index] = self._task_at(task_id)
        rows = TaskSet(*self._rows.values())
        # Built-in generators spell a problem in one way, so their hashes have split them against each other already.
        own = {name for name, env in generators.items() if is_reference(env.spec.tasks["generator"])}
        for name, env in generators.items():
            may_overlap = len(rows) or name in own or not own.isdisjoint(trained)
            read = _read(env.tasks("test") if may_overlap else (), rows, _AFTER_A_MATCH)
            found[name] = dict(enumerate(read)) | found[name]
        return found

    def _index(self, name: str) -> QuestionIndex:
        """The search index of an environment's held-out questions."""
        if name not in self._indexes:
            if name in self._files:
                self._indexes[name] = asked_by_file(self._envs[name], "test").index
            else:
                self._indexes[name] = QuestionIndex([task.question for task in self._read[name].values()])
        return self._indexes[name]

    def _find_near_copies(self, name: str) -> None:
        folders = {other for other, source in self._files.items() if source.are_folders}
        holders = [other for other, marks in self._marks.items() if len(marks) and not {name, other} <= folders]
        texts = asked_by_file(self._envs[name], "train").texts if holders else []
        boilerplate, near = boilerplate_of_rows(texts), self._near[name]
        for other in holders:
            while True:
                known = len(near)
                indices = list(self._read[other]) if other in self._read else range(len(self._marks[other]))
                for row, question, share in self._index(other).find(texts, boilerplate):
                    near.setdefault(row, (other, indices[question], share))
                if other in self._files or len(near) == known or not self._read_on(other):
                    break

    def _read_on(self, name: str) -> bool:
        """Take more of a generator's held-out tasks, since a file has copies of some. False if it has no more."""
        tasks, read = self._envs[name].tasks("test"), self._read[name]
        unread = (index for index in range(len(tasks)) if index not in read)
        more = {index: tasks[index] for index in itertools.islice(unread, max(_AFTER_A_MATCH, len(read)))}
        read |= more
        self._indexes.pop(name)
        self._marks[name] = marks_of(read.values())
        return bool(more)

    def is_held_out(self, task_id: TaskId) -> bool:
        """Whether training passes over a task, as held out or as unfit. A generated task is checked only now."""
        name = task_id.env
        if name in self._is_held_out:
            return bool(self._is_held_out[name][task_id.index] or self._unfit[name][task_id.index])
        if (task := self._task_at(task_id)) not in self._held_out and not self._is_a_near_copy(name, task):
            self._in_a_row[name] = 0
            return False
        if not self._made[name]:
            logger.warning("%s: leaving tasks out of training as they are drawn, because they are held out.", name)
        self._made[name].add(mark(task))
        self._in_a_row[name] += 1
        if self._in_a_row[name] > _MAX_HELD_OUT_IN_A_ROW:
            raise _nothing_left(name, "the mixture")
        return True

    def holds_out(self, tasks: Sequence[Task]) -> list[bool]:
        """For tasks from outside the mixture, whether each is a held-out one or a near copy of one."""
        (held_out, indexes), texts = self._written_against, [task.question for task in tasks]
        found, boilerplate = held_out.holds(marks_of(tasks)), boilerplate_of_rows(texts)
        for index in indexes.values():
            found[[row for row, _, _ in index.find(texts, boilerplate)]] = True
        return list(found.tolist())

    def wordings(self, name: str, wanted: Collection[int]) -> Iterator[tuple[int, int]]:
        """The index and the `wording_mark` of each training task that has one of these marks."""
        if name in self._rows:
            marks = self._rows[name]
        else:
            marks = marks_of(
                _read(self._envs[name].tasks("train"), TaskSet(as_marks((w, 0) for w in wanted)), _AFTER_A_MATCH)
            )
        return ((index, wording) for index, wording in enumerate(marks["wording"].tolist()) if wording in wanted)

    def holds_copy(self, name: str, task: Task) -> bool:
        """Whether a task that a model wrote for an environment copies one that any environment holds out."""
        held_out, indexes = self._written_against
        if task in held_out:
            return True
        # Tasks with keys are told apart by those, since their prompts may differ in very little.
        searched = (index for other, index in indexes.items() if not (task.key and other == name))
        return any(index.held_by(task.question, _NO_BOILERPLATE) for index in searched)

    @functools.cached_property
    def _written_against(self) -> tuple[TaskSet, dict[str, QuestionIndex]]:
        """The held-out tasks that outside tasks are compared with, as a set and as search indexes.

        A generator's hash does not split what others write, so its first held-out tasks count here too.
        """
        marks, indexes = list(self._marks.values()), dict[str, QuestionIndex]()
        for name, env in self._envs.items():
            if name not in self._files:
                tasks = [*self._read[name].values(), *_read(env.tasks("test"), TaskSet(), 0)]
                marks.append(marks_of(tasks))
                indexes |= {name: QuestionIndex([task.question for task in tasks])} if tasks else {}
            elif len(self._marks[name]):
                indexes[name] = self._index(name)
        return TaskSet(*marks), indexes

    def _is_a_near_copy(self, name: str, task: Task) -> bool:
        env = self._envs[name]
        for other, marks in self._marks.items() if self.rule >= NEAR_COPIES else ():
            if task.key and other in self._read and marks["key"].all():  # A game's prompt can be always the same.
                continue
            if len(marks) and not are_split_by_hash(generator_of(env), generator_of(self._envs[other])):
                if name not in self._boilerplates:
                    first = _read(env.tasks("train"), TaskSet(), 0)
                    self._boilerplates[name] = boilerplate_of_rows([each.question for each in first])
                if self._index(other).held_by(task.question, self._boilerplates[name]):
                    return True
        return False

    @property
    def left_out(self) -> dict[str, int]:
        """How many tasks each environment leaves out, if any. A generator's count is of those seen so far."""
        counts = {name: int(mask.sum()) + self._dropped[name] for name, mask in self._is_held_out.items()}
        counts |= {name: len(made) for name, made in self._made.items()}
        return {name: count for name, count in counts.items() if count}

    def records(self) -> Iterator[Record]:
        """Each file's row that is left out, with a held-out task that it holds."""
        for name in self._rows:
            for index, origin, own_mark in self._left_out_of(name):
                other, at, share = self._near[name].get(-1 if index is None else index) or self._holder_of(own_mark)
                held_out = place_record(other, at, self._envs[other].origin("test", at))
                yield {**place_record(name, index, origin), "held_out": held_out, "similarity": round(share, 3)}

    def _left_out_of(self, name: str) -> Iterator[tuple[int | None, Origin, tuple[int, int]]]:
        """The rows that a file leaves out. One that its own test file has is no task, and so has no index."""
        yield from ((None, *each) for each in self._files[name].dropped())
        for index in np.flatnonzero(self._is_held_out[name]).tolist():
            yield index, self._files[name].origin("train", index), self._rows[name][index].item()

    def _holder_of(self, own_mark: tuple[int, int]) -> _Holder:
        wording, key = own_mark
        return self._holders.get(key) or self._holders[wording]

    @functools.cached_property
    def _holders(self) -> dict[int, _Holder]:
        """The held-out tasks, each under the hash of its wording and under the hash of its key."""
        found: dict[int, _Holder] = {}
        for name, marks in self._marks.items():
            for index, hashes in zip(self._read.get(name) or itertools.count(), marks.tolist(), strict=False):
                found |= dict.fromkeys(filter(None, hashes), (name, index, 1.0))
        return found

    def _count(self, name: str) -> str:
        return f"{'at least ' * (name in self._made)}{self.left_out[name]:,}"

    def describe(self, name: str) -> str:
        """An environment's training tasks, for a dry run."""
        left_out = f" ({self._count(name)} more left out, since they are held out)" if name in self.left_out else ""
        unfit = f" ({count:,} more are unfit to train on)" if (count := int(np.sum(self._unfit.get(name, 0)))) else ""
        return f"{self.usable[name]:,} tasks{left_out}{unfit}"


def _read(tasks: Sequence[Task], wanted: TaskSet, after_a_match: int) -> list[Task]:
    read: list[Task] = []
    matched, end = set(), _BEFORE_A_MATCH
    with suppress(InputError):  # A generator may have no held-out tasks. Whoever needs them is told why.
        while (index := len(read)) < min(end, len(tasks)):
            read.append(task := tasks[index])
            if len(wanted) and (own := mark(task)) not in matched and task in wanted:
                matched.add(own)
                end = index + after_a_match
    return read


def _nothing_left(name: str, holders: str) -> InputError:
    return InputError(
        f"{name} has nothing left to train on: its tasks all overlap with the held-out tasks of {holders}. "
        "Train on other tasks, or take the environment that holds them out of the mixture."
    )
