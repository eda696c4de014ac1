"""Files of rows. Rows stay in the file's own form until one is asked for."""

import codecs
import json
import re
from abc import ABC, abstractmethod
from array import array
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError, describe

Row = dict[str, Any]

MAX_FILE_BYTES = 8 << 30


class Table(ABC):
    path: Path

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Row: ...

    @abstractmethod
    def locate(self, index: int) -> str:
        """The file and the place of a row, as its owner would look for it."""

    def __iter__(self) -> Iterator[Row]:
        return (self[index] for index in range(len(self)))


class WrittenNumber(float):
    """A JSON number that remembers its digits, which a float would round: 0.10000000000000000001."""

    text: str

    def __new__(cls, text: str) -> "WrittenNumber":
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


class JsonLines(Table):
    _decoder = json.JSONDecoder(parse_float=WrittenNumber)

    def __init__(self, path: Path) -> None:
        self.path = path
        self._data = _as_utf8(path.read_bytes())
        self._starts, self._ends, self._line_numbers = array("q"), array("q"), array("q")
        offset = 0
        for number, line in enumerate(self._data.splitlines(keepends=True), 1):
            if line.strip():
                self._starts.append(offset)
                self._ends.append(offset + len(line))
                self._line_numbers.append(number)
            offset += len(line)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Row:
        try:
            row = self._decoder.decode(self._data[self._starts[index] : self._ends[index]].decode())
        except UnicodeDecodeError:
            raise InputError(f"{self.locate(index)}: not UTF-8 text. Save the file as UTF-8.") from None
        except (ValueError, RecursionError) as error:
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
            raise InputError(
                f"{self.locate(index)}: not valid JSON ({cause}). Each line must hold one whole object."
            ) from None
        if not isinstance(row, dict):
            raise InputError(f"{self.locate(index)}: found a {type(row).__name__}. Put one object on each line.")
        return row

    def locate(self, index: int) -> str:
        return f"{self.path}, line {self._line_numbers[index]}"


class JsonArray(Table):
    """A .json file that is one list of objects. It has to be held whole."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._rows: list[Row] = json.loads(path.read_bytes(), parse_float=WrittenNumber)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: not valid JSON ({error})") from None
        for index, row in enumerate(self._rows):
            if not isinstance(row, dict):
                raise InputError(f"{self.locate(index)}: found a {type(row).__name__}. Each item must be an object.")

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        return self._rows[index]

    def locate(self, index: int) -> str:
        return f"{self.path}, item {index + 1}"


def _json_table(path: Path) -> Table:
    """People give both extensions to both forms."""
    with path.open("rb") as file:
        is_array = re.match(rb"[\xef\xbb\xbf\xfe\xff\x00\s]*\[[\x00\s]*[{\]]", file.read(4096))
    return JsonArray(path) if is_array else JsonLines(path)


class Parquet(Table):
    def __init__(self, path: Path) -> None:
        import pyarrow
        import pyarrow.parquet

        self.path = path
        try:
            self._table = pyarrow.parquet.ParquetFile(path).read()
        except (pyarrow.ArrowException, OSError) as error:
            raise InputError(f"{path}: not a readable parquet file ({describe(error)})") from None

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> Row:
        row: Row = self._table.slice(index, 1).to_pylist()[0]
        return row

    def __iter__(self) -> Iterator[Row]:
        for batch in self._table.to_batches(max_chunksize=1024):
            yield from batch.to_pylist()

    def locate(self, index: int) -> str:
        return f"{self.path}, row {index + 1}"


_READERS: dict[str, Callable[[Path], Table]] = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), _json_table),
    ".parquet": Parquet,
}


def open_table(path: Path) -> Table:
    try:
        size = path.stat().st_size
        if path.suffix.lower() not in _READERS:
            raise InputError(f"{path}: a task file must be one of {', '.join(_READERS)}")
        if size > MAX_FILE_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_FILE_BYTES >> 30} GiB for a task file")
        table = _READERS[path.suffix.lower()](path)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    if not len(table):
        raise InputError(f"{path}: the file has no rows")
    return table


def _as_utf8(data: bytes) -> bytes:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        try:
            return data.decode("utf-16").encode()
        except UnicodeDecodeError:
            return data  # The first row then fails with the advice to save as UTF-8.
    return data.removeprefix(codecs.BOM_UTF8)
