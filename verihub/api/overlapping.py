"""`verihub.overlap`."""

import functools
import itertools
import logging
import os
from array import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from verihub.api.calling import PathName, as_path, blocking_call
from verihub.api.progress import Show, progress_line
from verihub.core.errors import InputError
from verihub.core.types import Record, Task
from verihub.data.cells.columns import Columns
from verihub.data.files import FileTasks
from verihub.data.folders import files_in
from verihub.data.formats.subsets import check_destination, write_without
from verihub.data.formats.tables import Table
from verihub.data.given_rows import Rows, is_rows, rows_file
from verihub.data.matching.search import Match
from verihub.data.origins import Origins, short_names
from verihub.data.questions import file_questions
from verihub.data.schemas import SchemaSettings
from verihub.data.task_rows import ROWS_THAT_SET_THE_SCHEMA, open_tasks
from verihub.envs.asked import Asked, are_split_by_hash, asked_by_file, asked_by_generator
from verihub.envs.environment import Environment
from verihub.envs.registry.registry import Registry

logger = logging.getLogger(__name__)

GENERATED, MAX_EVAL_TASKS, MAX_PAIRS = 100_000, 1_000_000, 2_000_000
Source = PathName | Rows
"""An environment's id, a task file or a folder of them, or rows in memory."""


@dataclass(frozen=True)
class OverlapResult:
    """The tasks that training data and a benchmark share, as `overlap` returns them. See docs/overlap.md.

    Example:
        >>> found = verihub.overlap([{"prompt": "what is 12+7?"}], [{"prompt": "What is 12 + 7?"}])
        >>> [pair["eval"]["text"] for pair in found.pairs()]
        ['What is 12 + 7?']
    """

    summary: Record
    """The counts: `matches` of the `eval_tasks`, and `train_matches` of the `train_tasks`."""
    train_indices: list[int] = field(repr=False)
    """The positions in `train`, counted from 0, of the tasks that contain a task of `eval`."""
    eval_indices: list[int] = field(repr=False)
    """The positions in `eval`, counted from 0, of the tasks that were found in `train`."""
    pairs: Callable[[], Iterator[Record]] = field(repr=False)
    """A function that yields each matching pair of rows, with their numbers, ids and texts."""

    @property
    def matches(self) -> int:
        """The number of tasks of `eval` that were found in `train`."""
        return len(self.eval_indices)


@dataclass(frozen=True)
class _Part:
    """One file or one environment, of the training data or of the benchmark."""

    asked: Asked
    table: Table | None = None
    """The file to clean."""
    rows: np.ndarray | None = None
    """Each task's index in `table`, where the tasks are not all of its rows."""


def overlap(
    train: Source,
    eval: Source,
    *,
    out: PathName | None = None,
    prompt: str | Sequence[str] = (),
    train_options: Mapping[str, Any] | None = None,
    eval_options: Mapping[str, Any] | None = None,
    generated: int = GENERATED,
    registry: PathName | None = None,
    progress: bool = True,
) -> OverlapResult:
    """Find a benchmark's tasks in training data, even if their case, spacing or surrounding words have changed.

    Lightly edited copies are found too. See docs/overlap.md.

    Args:
        train: The training data: a task file, a folder of them, rows in memory, or an environment's id. An id stands
            for the environment's training tasks.
        eval: The benchmark, in any of the same forms. Here an id stands for the environment's held-out tasks.
        out: A new file for a copy of `train` without the rows that were found, in the same format.
        prompt: The column that holds the questions, if it is not detected. Given a list, each file uses the first
            column that it has.
        train_options: Keys of a registry entry's `tasks` that say how to read `train`, such as `{"sheet": "Quiz"}`.
        eval_options: The same keys for `eval`.
        generated: The largest number of tasks to take from a generator.
        registry: A registry file to read instead of `./registry.yaml`.
        progress: Whether to show a line of progress on stderr.

    Returns:
        The counts, and the matching pairs of rows.

    Example:
        >>> train = [{"prompt": "what is 12+7? Think step by step."}, {"prompt": "what is 12+9? Think step by step."}]
        >>> found = verihub.overlap(train, [{"question": "What is 12 + 7?"}])
        >>> found.matches, found.train_indices
        (1, [0])
    """
    if type(generated) is not int or generated < 1:
        raise InputError(f"--generated must be a whole number from 1, not {generated!r:.60}")
    destination, prompts = as_path("out", out), [prompt] if isinstance(prompt, str) else list(prompt)
    with blocking_call(), ExitStack() as stack, progress_line("row", progress) as show:
        reader = _Reader(as_path("registry", registry), prompts, generated, stack, show)
        trained, held_out = reader.locate("TRAIN", train), reader.locate("EVAL", eval)
        if destination and isinstance(trained, Path):
            check_destination(trained, destination)
        wanted = reader.parts(held_out, "test", eval_options or {})
        if (count := _tasks(wanted)) > MAX_EVAL_TASKS:
            raise InputError(f"EVAL has {count:,} tasks, over the limit of {MAX_EVAL_TASKS:,}. Check it in parts.")
        rows = reader.parts(trained, "train", train_options or {})
        if prompts and not reader.has_used_a_prompt:
            raise InputError(f"--prompt: neither side is a file with the column {' or '.join(map(repr, prompts))}")
        copies = _destinations(trained, rows, destination) if destination else []
        found = _Found(rows, wanted, show)
        for part, is_held, path in zip(rows, found.holds, copies, strict=False):
            _write_cleaned(part, is_held, path)
    summary = {
        "matches": len(eval_indices := np.flatnonzero(np.concatenate(found.is_found)).tolist()),
        "eval_tasks": count,
        "train_matches": len(train_indices := np.flatnonzero(np.concatenate(found.holds)).tolist()),
        "train_tasks": _tasks(rows),
        "out": destination and str(destination),
    }
    return OverlapResult(summary, train_indices, eval_indices, found.pairs)


def _tasks(parts: Sequence[_Part]) -> int:
    return sum(bool(text) for part in parts for text in part.asked.texts)


@dataclass
class _Reader:
    _registry: Path | None
    _prompts: list[str]
    _generated: int
    _stack: ExitStack
    _show: Show
    has_used_a_prompt: bool = False

    @functools.cached_property
    def _entries(self) -> Registry:
        return Registry(self._registry)

    def locate(self, side: str, source: Source) -> Path | str:
        """Return the source as a path, or as a string if it is an environment's id."""
        if not isinstance(source, str | os.PathLike):
            if not is_rows(source):
                raise InputError(f"{side} must be an id, a file, or rows such as a list of dicts, not {source!r:.60}")
            return rows_file(source)
        path = Path(source).expanduser()
        if isinstance(source, str) and not os.path.isfile(path) and source in self._entries:  # noqa: PTH113
            return source
        if str(source) and os.path.exists(path):  # noqa: PTH110 Unlike Path's, it takes a name that is too long.
            return path
        if isinstance(source, str) and not path.suffix:
            self._entries.spec(source)  # It refuses, and names the nearest id.
        raise InputError(f"{source}: No such file. Give a task file or an environment's id as {side}.")

    def parts(self, source: Path | str, split: Literal["train", "test"], options: Mapping[str, Any]) -> list[_Part]:
        if isinstance(source, Path):
            settings = SchemaSettings.parse(options, "--set" if split == "train" else "--eval-set")
            names = short_names(files := files_in(source))
            return [self._file(path, settings, names[path] if len(files) > 1 else None) for path in files]
        envs = [
            self._stack.enter_context(closing(self._entries.environment(each, {"tasks": options} if options else None)))
            for each in self._entries.apart([source])
        ]
        if not (filled := [env for env in envs if env.size(split)]):
            kind = "training" if split == "train" else "held-out"
            raise InputError(f"{source} has no {kind} tasks. To check all the rows of its file, give the file's path.")
        return [self._environment(env, split) for env in filled]

    def _file(self, path: Path, settings: SchemaSettings, name: str | None) -> _Part:
        table = open_tasks(path, settings.model_copy(update={"prompt": settings.prompt or self._prompts}))
        first_rows = Columns(list(itertools.islice(table, ROWS_THAT_SET_THE_SCHEMA)))
        if column := first_rows.first(*self._prompts):
            settings, self.has_used_a_prompt = settings.model_copy(update={"prompt": settings.prompt or column}), True
        texts, faults = file_questions(table, settings)
        if faults:
            index, fault = next(iter(faults.items()))
            first = f"{table.locate(index)}: {fault.rstrip('.')}."
            count = f"In all, {len(faults):,} of {len(table):,} rows have no question that can be read."
            if 2 * len(faults) > len(table):
                raise InputError(f"{first} {count} If the questions are elsewhere, name the column with --prompt.")
            logger.warning("%s %s Those are not checked.", first, count)
        origins = Origins(table, settings.columns)
        return _Part(Asked(None, texts, lambda index: origins.of(table, index)._replace(file=name)), table)

    def _environment(self, env: Environment, split: Literal["train", "test"]) -> _Part:
        if isinstance(source := env.source, FileTasks):
            asked, places = asked_by_file(env, split), source.places(split)
            if len(files := np.unique(places >> 32)) > 1:
                return _Part(asked)
            table = next(rows.whole for rows in source.readings if rows.table.path == source.paths[files[0]])
            return _Part(asked, table, places & 0xFFFFFFFF)
        if (count := min(env.size(split), self._generated)) < env.size(split):
            logger.warning("%s: only the first %s tasks are checked. --generated takes more.", env.id, f"{count:,}")
        tasks: list[Task] = []
        for index in range(count):
            self._show(index, count, f"making tasks of {env.id}") if index % 500 == 499 else None
            tasks.append(env.tasks(split)[index])
        return _Part(asked_by_generator(env, tasks))


def _destinations(source: Path | str, parts: Sequence[_Part], out: Path) -> list[Path]:
    tables = [part.table for part in parts if part.table is not None]
    if isinstance(source, Path) and source.is_dir():
        return [out / table.path.relative_to(source) for table in tables]
    if not len(tables) == len(parts) == 1:
        raise InputError(
            f"--out needs one file to clean, and {source} has several or none. Give the file's or the folder's path "
            "as TRAIN. `verihub train` leaves these tasks out by itself, if EVAL is in its mixture."
        )
    check_destination(tables[0].path, out)
    return [out]


def _write_cleaned(part: _Part, is_held: np.ndarray, out: Path) -> None:
    assert part.table is not None
    dropped = np.zeros(len(part.table), bool)
    dropped[is_held if part.rows is None else part.rows[is_held]] = True
    if dropped.all():
        logger.warning("%s: every row holds a task of EVAL, so %s has none.", part.table.path, out)
    write_without(part.table, dropped, out)


class _Found:
    """The matches of each part of the training data with each part of the benchmark."""

    def __init__(self, rows: Sequence[_Part], wanted: Sequence[_Part], show: Show) -> None:
        self.holds = [np.zeros(len(part.asked.texts), bool) for part in rows]
        self.is_found = [np.zeros(len(part.asked.texts), bool) for part in wanted]
        self._kept: list[tuple[Asked, Asked, Callable[[int], Sequence[int]], array[int], array[float]]] = []
        total, done = sum(map(len, self.holds)) * len(wanted), 0
        for part, holds in zip(rows, self.holds, strict=True):
            for other, is_found in zip(wanted, self.is_found, strict=True):
                matches, copies = _matches(part.asked, other.asked, functools.partial(_report, show, done, total))
                places, shares = array("q"), array("d")
                for row, question, share in matches:
                    holds[row] = True
                    if len(shares) <= MAX_PAIRS:
                        places.extend((row, question))
                        shares.append(share)
                    if not is_found[question]:
                        is_found[list(copies(question))] = True
                self._kept.append((part.asked, other.asked, copies, places, shares))
                done += len(holds)

    def pairs(self) -> Iterator[Record]:
        for count, pair in enumerate(self._pairs()):
            if count == MAX_PAIRS:
                logger.warning("Only the first %s pairs are listed. The counts are whole.", f"{MAX_PAIRS:,}")
                return
            yield pair

    def _pairs(self) -> Iterator[Record]:
        for rows, wanted, copies, places, shares in self._kept:
            described = functools.lru_cache(maxsize=1 << 14)(functools.partial(_described, wanted))
            for row, first, share in zip(places[::2], places[1::2], shares, strict=True):
                train = _described(rows, row)
                for question in copies(first):
                    yield {"train": train, "eval": described(question), "similarity": round(share, 3)}


def _report(show: Show, before: int, total: int, done: int) -> None:
    if done:
        show(before + done, total, "checking")


def _described(asked: Asked, index: int) -> Record:
    return {**asked.place(index), "text": asked.texts[index]}


def _matches(
    rows: Asked, wanted: Asked, report: Callable[[int], None]
) -> tuple[Iterator[Match], Callable[[int], Sequence[int]]]:
    """Return the matches with the first copy of each question, and a function that lists all of its copies."""
    if not (are_split_by_hash(rows.generator, wanted.generator) or (rows.has_keys and wanted.has_keys)):
        return wanted.index.find(rows.texts, report=report), wanted.index.copies
    firsts = {identity: at for at, identity in enumerate(wanted.identities) if wanted.texts[at]}
    same = (at for at, identity in enumerate(rows.identities) if rows.texts[at] and identity in firsts)
    return (Match(at, firsts[rows.identities[at]], 1.0) for at in same), lambda at: [at]
