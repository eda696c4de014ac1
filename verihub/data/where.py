"""Pick a table's rows by what a column holds, as `tasks.where` does."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from verihub.core.errors import InputError
from verihub.core.yamlfile import FLAG_WORDS
from verihub.data.formats.tables import Table, WrittenNumber, cell, plain_name


class NoRowKept(InputError):
    """A filter keeps no row of a file. That is no fault if another file of the same entry has such rows."""


def cells_of(table: Table, column: str) -> tuple[list[Any], np.ndarray]:
    """A column's values, and for each row, which of them is its own. A columnar file's repeats are read once."""
    if table.names is None:
        return [cell(row, column, "") for row in table], np.arange(len(table))
    outer = {plain_name(column), plain_name(column.partition(".")[0])}
    if not (names := [name for name in table.names if plain_name(name) in outer]):
        return [""], np.zeros(len(table), int)
    read, own = np.unique(table.first_copies(names), return_inverse=True)
    return [cell(row, column, "") for row in table.rows_at(read, names)], own


def label_of(value: Any) -> str:
    return str(value).strip().casefold()


def groups_of(table: Table, column: str) -> dict[str, np.ndarray]:
    """The rows that have each value of a column, by the text with which `where` would pick them."""
    cells, own = cells_of(table, column)
    labels: dict[str, int] = {}
    codes = np.array([labels.setdefault(label_of(value), len(labels)) for value in cells])[own]
    order = np.argsort(codes, kind="stable")
    return dict(zip(labels, np.split(order, np.flatnonzero(np.diff(codes[order])) + 1), strict=True))


def rows_where(table: Table, where: Mapping[str, Any], key: str = "where") -> np.ndarray:
    kept = np.ones(len(table), bool)
    for column, values in where.items():
        cells, own = cells_of(table, column)
        if not (found := matching(cells, values if isinstance(values, list) else [values])).any():
            texts = dict.fromkeys(filter(None, (str(value).strip() for value in cells)))
            seen = ", ".join(f"{text!r:.40}" for text in list(texts)[:10]) or "nothing"
            raise NoRowKept(f"{table.path}: tasks.{key} keeps no row. The column '{column}' holds {seen}")
        kept &= found[own]
    if not kept.any():
        raise NoRowKept(f"{table.path}: tasks.{key} keeps no row, since none has all of its values at once")
    return np.flatnonzero(kept)


def matching(cells: Sequence[Any], values: Sequence[Any]) -> np.ndarray:
    """For each cell, whether it has one of the values. They are compared as text, since a spreadsheet's cells are.

    Only a value that no cell spells so is compared with the cells that are numbers or booleans, as 0.50 or yes.
    """
    wanted = {str(value).casefold() for value in values}
    texts = list(map(label_of, cells))
    written = [each.text.casefold() if isinstance(each, WrittenNumber) else "" for each in cells]
    meant = {_meaning(text) for text in wanted.difference(texts, written)} - {None}
    return np.array(
        [
            text in wanted or (bool(digits) and digits in wanted) or (bool(meant) and _typed(each) in meant)
            for each, text, digits in zip(cells, texts, written, strict=True)
        ],
        bool,
    )


def _typed(value: Any) -> tuple[bool, float] | None:
    return (isinstance(value, bool), value) if isinstance(value, int | float) else None


def _meaning(text: str) -> tuple[bool, float] | None:
    with suppress(ValueError):
        number = FLAG_WORDS[text] if text in FLAG_WORDS else float(text)
        # What is written as Python writes it has had its comparison. Matching more now would move stored runs' tasks.
        return None if text in (str(number), str(number).removesuffix(".0")) else _typed(number)
    return None
