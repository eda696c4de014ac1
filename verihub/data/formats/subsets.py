"""Write a file again without some of its rows. It keeps its format, and the other rows stay as they are."""

import codecs
import gzip
import io
import itertools
import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from verihub.core.errors import InputError
from verihub.core.runfolder import atomic_file
from verihub.data.formats.decoding import as_utf8
from verihub.data.formats.json_tables import JsonItems, JsonLines
from verihub.data.formats.readers import suffix
from verihub.data.formats.tables import Table

logger = logging.getLogger(__name__)


def check_destination(source: Path, out: Path) -> None:
    if out.exists() or out.is_symlink():
        raise InputError(f"{out} exists already, and is not written over. Choose another --out.")
    if not source.is_dir() and suffix(out) != suffix(source):
        raise InputError(f"{out}: the rows keep the format of {source.name}, so end the name with {suffix(source)}")
    if not (folder := next(each for each in out.absolute().parents if each.exists())).is_dir():
        raise InputError(f"{out} cannot be written, since {folder} is no folder. Choose another --out.")


def write_without(table: Table, dropped: np.ndarray, out: Path) -> None:
    """`table` is a whole file, and `dropped` has a flag for each of its rows. A name that ends in .gz is gzipped."""
    check_destination(table.path, out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as partial:
        try:
            with _opened(table.path) as source, (gzip.open if _is_gzip(out) else open)(partial, "wb") as file:
                _write(table, dropped, source, file)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise


def _is_gzip(path: Path) -> bool:
    return path.name.lower().endswith(".gz")


def _opened(path: Path) -> Any:
    with path.open("rb") as file:
        return gzip.open(path) if file.read(2) == b"\x1f\x8b" else path.open("rb")


def _write(table: Table, dropped: np.ndarray, source: BinaryIO, file: Any) -> None:
    if table.encoding:
        _write_text(table, table.encoding, dropped, source.read(), file)
    elif table.is_sheet:
        _write_workbook(table, dropped, source, file)
    else:
        _write_columnar(dropped, source, file, suffix(table.path))


def _write_text(table: Table, encoding: str, dropped: np.ndarray, data: bytes, file: Any) -> None:
    has_mark, is_utf8 = data.startswith(codecs.BOM_UTF8), codecs.lookup(encoding).name.startswith("utf-8")
    data = data.removeprefix(codecs.BOM_UTF8) if is_utf8 else as_utf8(data, table.path, encoding)[0]
    if isinstance(table, JsonItems):
        parts: Iterator[bytes] = iter([table.without(dropped).encode()])
    elif isinstance(table, JsonLines) or table.is_sheet:
        parts = _lines(table, dropped, data)
    else:
        parts = iter([_document(table, dropped, data).encode()])
    if is_utf8:
        file.writelines(itertools.chain([codecs.BOM_UTF8 * has_mark], parts))
    else:
        file.write(b"".join(parts).decode().encode(encoding))


def _lines(table: Table, dropped: np.ndarray, data: bytes) -> Iterator[bytes]:
    gone: set[int] = set()
    for index in np.flatnonzero(dropped).tolist():
        breaks = sum(text.count("\n") for text in table[index].values()) if table.is_sheet else 0
        gone.update(range(table.number(index), table.number(index) + breaks + 1))
    # In JSON lines, a lone carriage return ends a line only if the file has no other line end.
    lines = io.BytesIO(data) if b"\n" in data and not table.is_sheet else data.splitlines(keepends=True)
    return (line for number, line in enumerate(lines, 1) if number not in gone)


def _document(table: Table, dropped: np.ndarray, data: bytes) -> str:
    """One JSON value that holds the rows: under a key, by their ids, or as columns."""

    def kept(rows: Any) -> Any:
        if isinstance(rows, dict):
            return dict(itertools.compress(rows.items(), ~dropped))
        return list(itertools.compress(rows, ~dropped))

    def has_them(value: Any) -> bool:
        return isinstance(value, list | dict) and len(value) == len(table)

    document = json.JSONDecoder().raw_decode(data.decode().lstrip())[0]
    parts, first = document if isinstance(document, dict) else {}, table[0]
    lists = [key for key, rows in parts.items() if isinstance(rows, list) and has_them(rows)]
    lists = [key for key in lists if isinstance(row := parts[key][0], dict) and row.keys() <= first.keys()]
    if parts.keys() == first.keys() and all(map(has_them, parts.values())):
        document = {name: kept(column) for name, column in parts.items()}
    elif lists:
        document = parts | {lists[0]: kept(parts[lists[0]])}
    elif has_them(parts) and next(iter(parts.values())) == first:
        document = kept(parts)
    else:
        logger.warning("%s has several questions in an item. They are written as a list of rows.", table.path)
        document = kept(table)
    return json.dumps(document, ensure_ascii=data.isascii(), indent=2 if b"\n" in data.strip() else None) + "\n"


def _write_columnar(dropped: np.ndarray, source: BinaryIO, file: Any, kind: str) -> None:
    import pyarrow
    import pyarrow.parquet

    if kind == ".parquet":
        reader = pyarrow.parquet.ParquetFile(source)
        batches, writer = (
            reader.iter_batches(use_threads=False),
            pyarrow.parquet.ParquetWriter(file, reader.schema_arrow),
        )
    else:
        is_file = source.read(6) == b"ARROW1"
        source.seek(0)
        whole = (pyarrow.ipc.open_file if is_file else pyarrow.ipc.open_stream)(source).read_all()
        batches = whole.to_batches()
        writer = (pyarrow.ipc.new_file if is_file else pyarrow.ipc.new_stream)(file, whole.schema)
    with writer:
        start = 0
        for batch in batches:
            writer.write_batch(batch.filter(~dropped[start : start + len(batch)]))
            start += len(batch)


def _write_workbook(table: Table, dropped: np.ndarray, source: BinaryIO, file: Any) -> None:
    """A formula becomes its value, since the rows that it names have moved."""
    import openpyxl
    from openpyxl.utils import get_column_letter

    book = openpyxl.load_workbook(io.BytesIO(source.read()), data_only=True)
    sheet = book[table.sheet]
    gone = [table.number(index) for index in np.flatnonzero(dropped).tolist()]
    end, last_column = sheet.max_row + 1, get_column_letter(sheet.max_column)
    for count, (above, below) in enumerate(itertools.pairwise([*gone, end]), 1):
        if below > above + 1:
            sheet.move_range(f"A{above + 1}:{last_column}{below - 1}", rows=-count)
    if gone:
        sheet.delete_rows(end - len(gone), len(gone))
    book.save(saved := io.BytesIO())
    file.write(saved.getvalue())
