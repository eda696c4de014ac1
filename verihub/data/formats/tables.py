"""Files of rows. Rows stay in the file's own form until one is asked for."""

import math
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]

MISSING: Any = object()

_ROWS_FOR_A_LATE_COLUMN, _MAX_LATE_ROWS = 10, 300


def plain_name(header: object) -> str:
    """A header without the case and the spacing that people vary."""
    return "_".join(str(header).replace("\ufeff", "").replace("-", " ").replace("_", " ").lower().split())


def cell(row: Any, name: str, default: Any = MISSING) -> Any:
    """A column's value, however its header is spelled. Dots reach into nested objects."""
    if not isinstance(row, Mapping):
        return default
    if name in row:
        return row[name]
    wanted = plain_name(name)
    for key, value in row.items():
        if plain_name(key) == wanted:
            return value
    outer, dot, inner = name.partition(".")
    return cell(cell(row, outer), inner, default) if dot else default


def is_filled(value: Any) -> bool:
    """0 and false are values. Blanks, empty lists and pandas' NaN are not."""
    if isinstance(value, str):
        return bool(value) and not value.isspace()
    if isinstance(value, float):
        return not math.isnan(value)
    return bool(value) if isinstance(value, list | dict | bytes) else value is not None and value is not MISSING


class WrittenNumber(float):
    """A JSON number that remembers its digits, which a float would round: 0.10000000000000000001."""

    text: str

    def __new__(cls, text: str) -> "WrittenNumber":
        number = super().__new__(cls, text)
        number.text = str(text)
        return number


class Table(ABC):
    """The rows of one file, whatever its format."""

    path: Path
    noun = "row"
    """What messages call one row."""
    is_sheet = False
    """Whether every cell is text, as a spreadsheet may have rewritten it."""
    sheet = ""
    """The name of the sheet, in a workbook."""
    comma_may_be_decimal = False
    encoding: str | None = None
    """The encoding of a text file."""
    names: Sequence[str] | None = None
    """Every column, where the format lists them."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __getitem__(self, index: int) -> Row: ...

    @abstractmethod
    def place(self, index: int) -> str:
        """Where a row is, as the file's owner would look for it."""

    def number(self, index: int) -> int:
        """The number of the line, the row or the item that `place` names."""
        return index + 1

    def locate(self, index: int) -> str:
        return f"{self.path}, {self.place(index)}"

    def __iter__(self) -> Iterator[Row]:
        return (self[index] for index in range(len(self)))

    def with_columns(self, names: Collection[str]) -> Iterator[Row]:
        """Every row, with at least these columns."""
        return iter(self)

    def late_rows(self, first_rows: Sequence[Row]) -> list[Row]:
        """A few rows for each column that the first rows leave empty, or do not have."""
        known = {name for row in first_rows for name, value in row.items() if is_filled(value)}
        unknown = None if self.names is None else [name for name in self.names if name not in known]
        if unknown == [] or len(self) <= len(first_rows):
            return []
        found: dict[int, None] = {}
        counts: Counter[str] = Counter()
        for index, row in enumerate(self if unknown is None else self.with_columns(unknown)):
            if not row.keys() <= known and (filled := [name for name in row.keys() - known if is_filled(row[name])]):
                found[index] = None
                counts.update(filled)
                known.update(name for name in filled if counts[name] >= _ROWS_FOR_A_LATE_COLUMN)
                if len(found) >= _MAX_LATE_ROWS:
                    break
        return [self[index] for index in found]

    def first_copies(self, names: Collection[str] | None) -> np.ndarray:
        """For each row, an earlier one that is known to be the same in these columns or in all, or else itself."""
        return np.arange(len(self))

    def rows_at(self, indices: np.ndarray, names: Collection[str] | None = None) -> Iterator[Row]:
        """The rows at these sorted indices, with at least these columns."""
        if len(indices) < len(self):
            return map(self.__getitem__, indices.tolist())
        return iter(self) if names is None else self.with_columns(names)


class PartOf(Table):
    """Some rows of a table, in order. Each keeps its place in the file."""

    def __init__(self, whole: Table, indices: np.ndarray) -> None:
        self._whole, self.indices = whole, indices
        self.path, self.is_sheet, self.encoding, self.names = whole.path, whole.is_sheet, whole.encoding, whole.names
        self.comma_may_be_decimal, self.noun = whole.comma_may_be_decimal, whole.noun

    def __len__(self) -> int:
        return len(self.indices)

    def __getitem__(self, index: int) -> Row:
        return self._whole[int(self.indices[index])]

    def __iter__(self) -> Iterator[Row]:
        return self._whole.rows_at(self.indices)

    def with_columns(self, names: Collection[str]) -> Iterator[Row]:
        return self._whole.rows_at(self.indices, names)

    def rows_at(self, indices: np.ndarray, names: Collection[str] | None = None) -> Iterator[Row]:
        return self._whole.rows_at(self.indices[indices], names)

    def first_copies(self, names: Collection[str] | None) -> np.ndarray:
        copies = self._whole.first_copies(names)[self.indices]
        _, firsts, copy_of = np.unique(copies, return_index=True, return_inverse=True)
        return np.asarray(firsts[copy_of])

    def place(self, index: int) -> str:
        return self._whole.place(int(self.indices[index]))

    def number(self, index: int) -> int:
        return self._whole.number(int(self.indices[index]))


class ArrowTable(Table):
    def __init__(self, path: Path, table: Any, unit: str = "row", numbers: Sequence[int] | None = None) -> None:
        self.path, self._table, self._unit = path, table, unit
        self.names = table.column_names
        self._numbers = range(1, len(table) + 1) if numbers is None else numbers

    def __len__(self) -> int:
        return len(self._table)

    def __getitem__(self, index: int) -> Row:
        row: Row = self._table.slice(index, 1).to_pylist()[0]
        return row

    def __iter__(self) -> Iterator[Row]:
        return self.with_columns(self._table.column_names)

    def with_columns(self, names: Collection[str]) -> Iterator[Row]:
        for batch in self._table.select(list(names)).to_batches(max_chunksize=1024):
            columns = [_values(column) for column in batch.columns]
            for values in zip(*columns, strict=True):
                yield dict(zip(names, values, strict=False))

    def first_copies(self, names: Collection[str] | None) -> np.ndarray:
        from verihub.data.formats.repeats import first_copies

        columns = self._table.columns if names is None else self._table.select(list(names)).columns
        return first_copies(columns, len(self))

    def rows_at(self, indices: np.ndarray, names: Collection[str] | None = None) -> Iterator[Row]:
        table = self._table if names is None else self._table.select(list(names))
        if len(indices) == len(self):
            yield from ArrowTable(self.path, table)
            return
        start = 0
        for batch in table.to_batches():  # Taking from the whole table would first join its chunks.
            first, last = np.searchsorted(indices, [start, start + len(batch)])
            if first < last:
                yield from ArrowTable(self.path, type(table).from_batches([batch.take(indices[first:last] - start)]))
            start += len(batch)

    def place(self, index: int) -> str:
        return f"{self._unit} {self.number(index)}"

    def number(self, index: int) -> int:
        return int(self._numbers[index])


def _values(column: Any) -> Any:
    is_text = str(column.type) in ("string", "large_string")
    return column.to_numpy(zero_copy_only=False) if is_text else column.to_pylist()  # The first is much faster.
