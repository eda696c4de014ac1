"""Rows in memory. They are written to a task file, so that one reader gives both the same tasks and the same split."""

import datetime
import functools
import hashlib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, describe
from verihub.core.runfolder import atomic_file

Rows = Iterable[Any]
"""A list of dicts, a `datasets.Dataset`, or a data frame."""

PATH_KEYS = ("path", "test_path", "train_list")
"""The keys of an entry's `tasks` that name a file."""

_PATH = re.compile(r"(?:.*/)?(given-rows-[0-9a-f]{16}\.(?:jsonl|parquet))")
_KEPT_IN = "tasks"


def is_rows(value: object) -> bool:
    is_collection = isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping)
    return is_collection or hasattr(type(value), "__arrow_c_stream__")


def rows_file(rows: Any) -> Path:
    """Write rows to a file that lasts as long as this process, and is named by its contents."""
    pandas, datasets = sys.modules.get("pandas"), sys.modules.get("datasets")
    if pandas and isinstance(rows, pandas.DataFrame):  # Arrow would refuse a column of both numbers and texts.
        if rows.columns.has_duplicates:
            raise InputError(f"the data frame has the column {rows.columns[rows.columns.duplicated()][0]!r} twice")
        data, suffix = _as_json_lines(rows.astype(object).where(rows.notna(), None).to_dict("records")), "jsonl"
    elif datasets and isinstance(rows, datasets.Dataset):
        data, suffix = _as_parquet(rows.with_format("arrow")[:]), "parquet"
    elif hasattr(rows, "__arrow_c_stream__"):
        data, suffix = _as_parquet(rows), "parquet"
    else:
        data, suffix = _as_json_lines(rows), "jsonl"
    path = Path(_scratch().name).resolve() / f"given-rows-{hashlib.sha256(data).hexdigest()[:16]}.{suffix}"
    if not path.exists():
        with atomic_file(path) as partial:
            partial.write_bytes(data)
    return path


def is_rows_file(path: Path) -> bool:
    return bool(_PATH.fullmatch(path.name))


def with_rows_kept(settings: Any, folder: Path) -> Any:
    """Copy the rows that `settings` name into a folder that is to store them. The result has paths from there."""

    def kept(path: str, name: str) -> str:
        if not (copy := folder / _KEPT_IN / name).exists():
            copy.parent.mkdir(exist_ok=True)
            with atomic_file(copy) as partial:
                shutil.copyfile(path, partial)
        return f"{_KEPT_IN}/{name}"

    return _with_paths(settings, kept)


def with_rows_from(settings: Any, folder: Path) -> Any:
    """The settings that a folder stored, with the whole paths of its own copies."""
    return _with_paths(settings, lambda _, name: str(folder.absolute() / _KEPT_IN / name))


def without_rows_folder(settings: Any) -> Any:
    """The settings with only the names of their row files, for a hash that is the same in every process."""
    return _with_paths(settings, lambda _, name: name)


def _with_paths(value: Any, change: Callable[[str, str], str]) -> Any:
    if not isinstance(value, dict):
        return value
    return {
        key: change(each, found[1])
        if key in PATH_KEYS and isinstance(each, str) and (found := _PATH.fullmatch(each))
        else _with_paths(each, change)
        for key, each in value.items()
    }


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="verihub-")


def _as_json_lines(rows: Rows) -> bytes:
    lines = []
    for number, row in enumerate(rows, 1):
        if not isinstance(row, Mapping):
            raise InputError(
                f"row {number} is {row!r:.60}, and each row must be a dict. For several files, name a folder."
            )
        try:
            lines.append(json.dumps(dict(row), default=_plain) + "\n")
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"row {number} cannot be stored as JSON: {error}") from None
    if not lines:
        raise InputError("the rows that were given are empty")
    return "".join(lines).encode()


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):  # The arrays and numbers of NumPy and torch.
        return value.tolist()
    if isinstance(value, Decimal | datetime.date | datetime.time | Path):
        return str(value)
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"it holds a {type(value).__name__}, {value!r:.60}. Leave that column out, or make it text.")


def _as_parquet(rows: Any) -> bytes:
    import pyarrow
    import pyarrow.parquet

    try:
        table = pyarrow.table(rows).replace_schema_metadata().combine_chunks()
        pyarrow.parquet.write_table(table, file := pyarrow.BufferOutputStream())
    except (pyarrow.ArrowException, TypeError, ValueError) as error:
        raise InputError(f"the rows that were given are no table: {describe(error)}") from None
    if not len(table):
        raise InputError("the rows that were given are empty")
    return bytes(file.getvalue())
