"""The rows of an environment as they are to be written, and the file that takes them."""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.ownership import require_absent
from verihub.core.runfolder import write_text
from verihub.core.types import Task
from verihub.data.files import FileTasks
from verihub.data.formats.tables import PartOf, Row, cell
from verihub.data.given_rows import rows_file
from verihub.data.schemas import SchemaSettings
from verihub.data.split_names import says_held_out
from verihub.data.task_rows import TaskRows
from verihub.envs.environment import Environment

COLUMN = "verihub_tests"
"""The column of added tests. Every row has it, so it also marks the file as verihub's."""

_GENERATED = 100


@dataclass(frozen=True)
class Entry:
    place: str
    row: Row
    read: Callable[[Row], Task]
    """A function that gives the task of this row, or of a changed copy."""


def check_out(out: Path, env: Environment) -> None:
    inputs = env.source.paths if isinstance(env.source, FileTasks) else []
    if out.exists() and any(map(out.samefile, inputs)):
        raise InputError(f"{out} holds the tasks to strengthen, and is never written over. Choose another --out.")
    if out.suffix != ".jsonl":
        raise InputError(f"the strengthened tasks are written as JSON lines, so --out must end in .jsonl, not {out}")
    if not _is_own(out):
        require_absent(out)
    out.parent.mkdir(parents=True, exist_ok=True)


def _is_own(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f'"{COLUMN}": ['.encode() in file.readline()


def entries_of(env: Environment, count: int | None) -> list[Entry]:
    """Every row of the environment's files, or `count` training tasks of its generator."""
    if isinstance(env.source, FileTasks):
        entries = list(_from_files(env.source, env))
    else:
        tasks = env.tasks("train")
        drawn = {task.prompt: task for task in map(tasks.__getitem__, range(min(count or _GENERATED, len(tasks))))}
        rows = [{"prompt": task.prompt, "solution": task.answer, **task.info} for task in drawn.values()]
        reading = TaskRows(rows_file(rows), SchemaSettings(), env.verifier)
        entries = [Entry(f"task {at}", row, functools.partial(reading.task, at)) for at, row in enumerate(rows)]
    # The rows go through JSON now, so a cell that JSON cannot hold fails before the work is done.
    with rows_file([entry.row for entry in entries]).open(encoding="utf-8") as lines:
        return [Entry(each.place, json.loads(line), each.read) for each, line in zip(entries, lines, strict=True)]


def _from_files(source: FileTasks, env: Environment) -> Iterator[Entry]:
    settings, held_out = env.spec.tasks, set(source.places("test").tolist())
    # A split by the hash of the prompt carries over. Any other would be lost, and held-out tasks trained on.
    names_split = len(source.paths) > 1 or source.is_split_as_named or {"test_fraction", "split_column"} & {*settings}
    is_all_held_out = not source.split("train")
    named = {"prompt": settings.get("prompt"), "solution": settings.get("answer")}
    for reading in source.readings:
        table = reading.table
        for at, row in enumerate(map(reading.mapped, table)):
            # With these under their usual names, the file is read with no option.
            usual = {name: cell(row, own, None) for name, own in named.items() if isinstance(own, str)}
            row = row | {name: value for name, value in usual.items() if value and cell(row, name, None) is None}
            number = int(table.indices[at]) if isinstance(table, PartOf) else at
            is_held_out = is_all_held_out or (source.paths.index(table.path) << 32) + number in held_out
            if names_split and not ((said := cell(row, "split", None)) and says_held_out(str(said)) == is_held_out):
                row["split"] = "test" if is_held_out else "train"
            yield Entry(table.locate(at), row, functools.partial(reading.task, at))


def write_rows(out: Path, rows: Sequence[Row]) -> None:
    write_text(out, "".join(json.dumps(row | {COLUMN: row.get(COLUMN) or []}) + "\n" for row in rows))
