"""JSON lines, a JSON list, and the other shapes in which programs save rows as JSON."""

import json
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from verihub.core.errors import InputError
from verihub.data.cells.passages import is_a_passage
from verihub.data.formats.nested import questions_in
from verihub.data.formats.tables import Row, Table, WrittenNumber, plain_name

_SPACE = re.compile(r"[\s\ufeff]*")
_FIRST_LINE = re.compile(rb"\s*([^\r\n]*)\s*")
_CHUNK = 1 << 22


def _unique_keys(pairs: list[tuple[str, Any]]) -> Row:
    if len(row := dict(pairs)) < len(pairs):
        counts = Counter(key for key, _ in pairs)
        raise ValueError(f"the key {next(key for key in counts if counts[key] > 1)!r:.80} appears twice")
    return row


_decode = json.JSONDecoder(parse_float=WrittenNumber, object_pairs_hook=_unique_keys).raw_decode


def json_table(path: Path, data: bytes, prompt_names: Collection[str]) -> Table:
    """Read a JSON or JSONL file. Its content decides which, since people give both extensions to every shape."""
    first = _FIRST_LINE.match(data)
    assert first
    if not first[1] or (first.end() < len(data) and first[1].rstrip().endswith(b"}") and first[1].startswith(b"{")):
        return JsonLines(path, data)
    table: Table = JsonItems(path, data.decode())
    if len(table) == 1 and first[1].startswith(b"{"):
        table = _unwrapped(path, table[0], prompt_names) or table
    questions = questions_in(table, prompt_names)
    return _Listed(path, questions) if questions else table


class JsonLines(Table):
    def __init__(self, path: Path, data: bytes) -> None:
        self.path, self._data = path, data
        newline, view = ord("\n" if b"\n" in data else "\r"), np.frombuffer(data, np.uint8)
        breaks = [np.flatnonzero(view[at : at + _CHUNK] == newline) + at + 1 for at in range(0, len(data), _CHUNK)]
        self._bounds = np.concatenate([[0], *breaks, [len(data)]]).astype(np.int64)
        lines = np.flatnonzero(np.diff(self._bounds))
        odd = lines[view[self._bounds[lines]] != ord("{")]
        self._lines = np.setdiff1d(lines, [line for line in odd if not self._text(line).strip()], assume_unique=True)

    def _text(self, line: int) -> str:
        return self._data[self._bounds[line] : self._bounds[line + 1]].decode()

    def __len__(self) -> int:
        return len(self._lines)

    def __getitem__(self, index: int) -> Row:
        return self._parse(self._text(self._lines[index]), index)

    def __iter__(self) -> Iterator[Row]:
        for first in range(0, len(self), 4096):
            lines = self._lines[first : first + 4096]
            spans = zip(self._bounds[lines].tolist(), self._bounds[lines + 1].tolist(), strict=True)
            for index, (start, end) in enumerate(spans, first):
                yield self._parse(self._data[start:end].decode(), index)

    def first_copies(self, names: Collection[str] | None) -> np.ndarray:
        from verihub.data.formats.repeats import first_copies, spans

        # A row's span takes in the blank lines after it, so at worst a copy goes unnoticed and is read.
        return first_copies([spans(self._data, np.append(self._bounds[self._lines], len(self._data)))], len(self))

    def _parse(self, text: str, index: int) -> Row:
        text = text.strip().lstrip("\ufeff")  # Files that were joined keep their byte order marks.
        try:
            row, end = _decode(text)
            if end < len(text):
                raise json.JSONDecodeError("Extra data", text, end)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f"{self.locate(index)}: not valid JSON ({_cause(error)}). Each line must hold one whole object."
            ) from None
        if not isinstance(row, dict):
            raise InputError(f"{self.locate(index)}: found a {type(row).__name__}. Put one object on each line.")
        return row

    def place(self, index: int) -> str:
        return f"line {self.number(index)}"

    def number(self, index: int) -> int:
        return int(self._lines[index]) + 1


class JsonItems(Table):
    """A list of objects, or objects one after another over any number of lines."""

    def __init__(self, path: Path, text: str) -> None:
        self.path, self._text, self._starts = path, text, array("q")
        at = self._skip(0)
        try:
            at = self._read_list(at) if text.startswith("[", at) else self._read_objects(at)
            if at < len(text):
                raise json.JSONDecodeError("Extra data", text, at)
        except (ValueError, RecursionError) as error:
            line = error.lineno if isinstance(error, json.JSONDecodeError) else self._line(len(self) - 1)
            raise InputError(f"{path}, line {line}: not valid JSON rows ({_cause(error)})") from None

    def _skip(self, at: int) -> int:
        return _SPACE.match(self._text, at).end()  # type: ignore[union-attr]

    def _read_list(self, at: int) -> int:
        at = self._skip(at + 1)
        while not self._text.startswith("]", at):
            at = self._read_item(at)
            if self._text.startswith(",", at):
                at = self._skip(at + 1)
            elif not self._text.startswith("]", at):
                raise json.JSONDecodeError("Expecting ',' or ']'", self._text, at)
        return self._skip(at + 1)

    def _read_objects(self, at: int) -> int:
        while at < len(self._text):
            at = self._read_item(at)
        return at

    def _read_item(self, at: int) -> int:
        self._starts.append(at)
        row, end = _decode(self._text, at)
        if not isinstance(row, dict):
            raise ValueError(f"found a {type(row).__name__}, and each row must be an object")
        return self._skip(end)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Row:
        row: Row = _decode(self._text, self._starts[index])[0]
        return row

    def without(self, dropped: np.ndarray) -> str:
        """The file's text without these rows."""
        text, starts = self._text, self._starts
        spans = [(start, _decode(text, start)[1]) for start in starts]
        between = text[spans[0][1] : starts[1]] if len(self) > 1 else ""
        kept = (text[start:end] for (start, end), is_dropped in zip(spans, dropped, strict=True) if not is_dropped)
        return text[: starts[0]] + between.join(kept) + text[spans[-1][1] :]

    def _line(self, index: int) -> int:
        return self._text.count("\n", 0, self._starts[index]) + 1

    def place(self, index: int) -> str:
        return f"line {self._line(index)}" + (f" (item {index + 1})" if len(self) > 1 else "")


class _Listed(Table):
    def __init__(self, path: Path, rows: list[Row]) -> None:
        self.path, self._rows = path, rows

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Row:
        return self._rows[index]

    def place(self, index: int) -> str:
        return f"item {index + 1}"


def _unwrapped(path: Path, document: Row, prompt_names: Collection[str]) -> Table | None:
    """The rows of `{"data": [...]}`, of rows by their ids, or of columns by their names. None if it is one row."""
    values = list(document.values())
    # A file of results may state the prompt that all its questions were asked with.
    is_a_run = not document.keys() & {"question", "answer"} and any(map(_lists_questions, values))
    if not is_a_run and any(plain_name(key) in prompt_names for key in document):
        if len(values) > 1 and all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values):
            return _Listed(path, [{name: column[key] for name, column in document.items()} for key in values[0]])
        if len(values) > 1 and all(_is_column(v) and len(v) == len(values[0]) for v in values):
            return _Listed(path, [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)])
        return None
    from verihub.data.programs.finding import has_tests

    if has_tests(document):  # One program's tests are no rows.
        return None
    lists = [key for key, v in document.items() if isinstance(v, list) and v and all(isinstance(r, dict) for r in v)]
    if len(lists) > 1:
        raise InputError(f"{path}: rows are under both '{lists[0]}' and '{lists[1]}'. Save each list as its own file.")
    if lists:
        shared = {key: value for key, value in document.items() if isinstance(value, str) and is_a_passage(key)}
        return _Listed(path, [shared | row for row in document[lists[0]]])  # Such as the table that all are about.
    return _Listed(path, values) if values and all(isinstance(value, dict) for value in values) else None


def _lists_questions(value: object) -> bool:
    return isinstance(value, list) and len(value) > 1 and all(isinstance(v, dict) and "question" in v for v in value)


def _is_column(value: object) -> bool:
    """A list of messages is one cell."""
    return isinstance(value, list) and not any(isinstance(each, dict) and "role" in each for each in value[:1])


def _cause(error: Exception) -> object:
    return f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else error
