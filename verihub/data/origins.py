"""Where a task is in its owner's files: the row, and the row's own id."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.types import Origin
from verihub.data.cells.columns import Columns, words_of
from verihub.data.formats.tables import Row, Table, cell, is_filled, plain_name

_ROWS_THAT_SHOW_AN_ID = 100
_WHAT_A_ROW_IS = {
    "task",
    "question",
    "problem",
    "prompt",
    "instance",
    "sample",
    "example",
    "item",
    "row",
    "unique",
    "q",
}
_IDS = {"id", "uid", "uuid", "guid", "qid"}
_COUNTERS = {"idx", "index", "key", "no", "number"}
_OF_A_GOLD = {"answer", "label", "gold", "correct", "target"}
_NESTS = ("extra_info", "metadata", "meta", "info")


class Origins:
    """The places and ids of one file's rows. `renamed` is the entry's `columns`, which may name the id."""

    def __init__(self, whole: Table, renamed: Mapping[str, str]) -> None:
        self._column = renamed.get("id") or _id_column(list(itertools.islice(whole, _ROWS_THAT_SHOW_AN_ID)))

    def of(self, table: Table, index: int) -> Origin:
        """`table` is the file, or a part of it."""
        return Origin(table.number(index), _as_id(cell(table[index], self._column, None)) if self._column else None)


def _id_column(rows: list[Row]) -> str | None:
    """The column named as the row's id, or else an id or a counter that tells the rows apart, unlike `db_id`."""
    columns = Columns(rows)
    nests = [name for name in columns.names if plain_name(name) in _NESTS]
    nested = (f"{nest}.{key}" for nest in nests for own in columns.values(nest) if isinstance(own, dict) for key in own)
    different = list({repr(row): row for row in rows}.values())
    ranked = []
    for name in dict.fromkeys([*map(str, columns.names), *nested]):
        words = words_of(name.rpartition(".")[2])
        if not words & (_IDS | _COUNTERS) or words & _OF_A_GOLD:
            continue
        if not (ids := [each for row in different if (each := _as_id(cell(row, name, None))) is not None]):
            continue
        is_own, is_distinct = words <= _IDS | _WHAT_A_ROW_IS, len(set(ids)) == len(ids)
        if is_own or (is_distinct and (words & _IDS or words <= _COUNTERS | _WHAT_A_ROW_IS)):
            ranked.append(
                ((not is_own, "." in name, plain_name(name) != "id", not is_distinct, not words & _IDS), name)
            )
    return min(ranked, key=lambda each: each[0])[1] if ranked else None


def _as_id(value: Any) -> str | int | float | None:
    if not is_filled(value) or isinstance(value, bool | list | dict):
        return None
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    return value if isinstance(value, int) else value.hex() if isinstance(value, bytes) else str(value)


def short_names(paths: Sequence[Path]) -> dict[Path, str]:
    """Each file's name, with as few of its folders as tell the files apart. These stay true when a project moves."""
    distinct = list(dict.fromkeys(paths))
    for depth in range(1, max(len(path.parts) for path in distinct) + 1):
        names = ["/".join(path.parts[-depth:]) for path in distinct]
        if len(set(names)) == len(names):
            break
    return dict(zip(distinct, names, strict=True))
