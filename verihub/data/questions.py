"""What a file's rows ask, read without their golds, so that it needs no verifier."""

from collections.abc import Iterator

import numpy as np

from verihub.core.errors import InputError
from verihub.core.types import Split
from verihub.data.cells.values import check_accents
from verihub.data.files import FileTasks
from verihub.data.formats.tables import Row, Table
from verihub.data.schemas import Plain, Schema, SchemaSettings
from verihub.data.schemas.choice import MultipleChoice
from verihub.data.task_rows import TaskRows


class _NoGolds(Plain):
    answer_names, takes_passages = (), True


class _ChoicesAndNoGolds(MultipleChoice):
    answer_names = ()


class _AnyRows(TaskRows):
    """Rows that are read even if their golds are unclear, or they lack what their layout would grade by."""

    def _schema(self, table: Table, rows: list[Row]) -> Schema:
        try:
            return super()._schema(table, rows)
        except InputError:
            layout = self._layout(table, rows)
            if self._settings.layout:
                raise
            return _ChoicesAndNoGolds(layout) if MultipleChoice.fits(layout) else _NoGolds(layout)


def file_questions(table: Table, settings: SchemaSettings) -> tuple[list[str], dict[int, str]]:
    """A text for each row, and why some rows have an empty one."""
    faults: dict[int, str] = {}
    texts = list(_questions(_AnyRows(table, settings, None), np.arange(len(table)), faults))
    return texts, faults


def split_questions(source: FileTasks, split: Split) -> list[str]:
    """A text for each task."""
    places = source.places(split)
    texts = np.empty(len(places), object)
    for rows in source.readings:
        own = np.flatnonzero(places >> 32 == source.paths.index(rows.table.path))
        indices, copy_of = np.unique(places[own] & 0xFFFFFFFF, return_inverse=True)
        texts[own] = np.fromiter(_questions(rows, indices, {}), object, len(indices))[copy_of]
    return list(texts)


def _questions(rows: TaskRows, indices: np.ndarray, faults: dict[int, str]) -> Iterator[str]:
    schema = rows.schema
    names = schema.checked_columns if isinstance(schema, Plain) and not rows.mixed_by else None
    for index, row in zip(map(int, indices), rows.whole.rows_at(indices, names), strict=True):
        try:
            check_accents(text := rows.schema_of(row).question(rows.mapped(row)))
        except InputError as error:
            text, faults[index] = "", str(error)
        yield text
