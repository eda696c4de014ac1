"""Open a file of rows, whatever its format."""

import gzip
import zlib
from pathlib import Path
from typing import Literal

from pydantic import Field

from verihub.core.errors import InputError
from verihub.core.settings import Settings
from verihub.data.cells.columns import PROMPT_NAMES
from verihub.data.formats.decoding import as_utf8
from verihub.data.formats.json_tables import json_table
from verihub.data.formats.limits import Allowance
from verihub.data.formats.tables import Table, plain_name

_JSON, _DELIMITED = (".jsonl", ".ndjson", ".json"), (".csv", ".tsv", ".tab")
SUFFIXES = (*_JSON, *_DELIMITED, ".xlsx", ".parquet", ".arrow")


class FileFormatSettings(Settings):
    """The keys of `tasks` that say how a file is decoded."""

    encoding: str | None = None
    """The encoding of a text file, by Python's name for it, such as `cp1251`. By default UTF-8, UTF-16 and UTF-32 are
    recognised, and any other file is read as Windows-1252.
    """
    delimiter: str | None = Field(None, min_length=1, max_length=1)
    """The character between the cells of a CSV or TSV file. By default it is found from the header, among a comma, a
    semicolon, a tab and a vertical bar.
    """
    decimal: Literal[".", ","] | None = None
    """The decimal mark of the answers in a CSV, TSV or xlsx file. With a comma, the answer `2,5` is read as 2.5."""
    sheet: str | None = Field(None, coerce_numbers_to_str=True)
    """The name of the sheet to read from an xlsx file. It is needed only if several sheets hold tasks."""


def suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def open_table(path: Path, settings: FileFormatSettings | None = None, names: tuple[str, ...] = ()) -> Table:
    """Open a file of rows. `names` are more columns to expect, which help to find the header."""
    try:
        size = path.stat().st_size
        if suffix(path) not in (*SUFFIXES, ".txt"):
            raise InputError(f"{path}: a task file must be one of {', '.join(SUFFIXES)}, and may be gzipped")
        data = _contents(path, Allowance(path, size))
        table = _read(path, data, size, settings or FileFormatSettings(), {*PROMPT_NAMES, *map(plain_name, names)})
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"{path}: too large for this machine's memory. Use a part of it.") from None
    if not len(table):
        raise InputError(f"{path}: the file has no rows")
    return table


def _contents(path: Path, allowance: Allowance) -> bytes:
    with path.open("rb") as file:
        if not path.is_file():  # A pipe or a device states no size.
            allowance.check(size=len(data := file.read(allowance.bytes + 1)))
            return data
        if not file.peek(2).startswith(b"\x1f\x8b"):
            return file.read()
        try:
            unpacked, size = gzip.GzipFile(fileobj=file), 0
            while chunk := unpacked.read(1 << 24):  # Measured first, so that a huge one is never held.
                allowance.check(size=(size := size + len(chunk)))
            unpacked.rewind()
            return unpacked.read(size)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise InputError(f"{path}: a damaged gzip file ({error})") from None


def _read(path: Path, data: bytes, size: int, settings: FileFormatSettings, names: set[str]) -> Table:
    kind = suffix(path)
    if data.startswith(b"version https://git-lfs"):
        raise InputError(f"{path}: this is a Git LFS pointer and not the data. Run `git lfs pull`.")
    if kind in (".parquet", ".arrow"):
        from verihub.data.formats.columnar import columnar_table

        return columnar_table(path, data, kind[1:], Allowance(path, size, columnar=True))
    if kind == ".xlsx" or data.startswith(b"PK\x03\x04"):
        from verihub.data.formats.workbooks import workbook_table

        return workbook_table(path, data, names, settings.sheet, Allowance(path, size))
    if len(data) > size:
        Allowance(path, size).check(rows=max(data.count(b"\n"), data.count(b"\r")))
    data, encoding = as_utf8(data, path, settings.encoding)
    if kind in _JSON or (kind == ".txt" and data.lstrip().startswith((b"{", b"["))):
        table = json_table(path, data, names)
    else:
        from verihub.data.formats.delimited import delimited_table

        table = delimited_table(path, data, names, settings.delimiter)
    table.encoding = encoding
    return table
