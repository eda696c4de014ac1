"""A file's rows, read through the layout that fits them."""

import functools
import itertools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from verihub.core.errors import InputError
from verihub.core.protocols import Verifier
from verihub.core.types import Task
from verihub.data.cells.columns import Columns
from verihub.data.cells.golds import GoldKind, gold_kind
from verihub.data.formats.readers import open_table
from verihub.data.formats.tables import PartOf, Row, Table, cell
from verihub.data.harbor.folder import holds_tasks
from verihub.data.harbor.table import TaskFolders
from verihub.data.left_out import LeftOut, Unusable
from verihub.data.schemas import Layout, Schema, SchemaSettings, kind_of
from verihub.data.split_lists import with_listed_split
from verihub.data.where import groups_of, label_of, rows_where

ROWS_THAT_SET_THE_SCHEMA = 100

RESPONSE_NAMES = ("response", "completion", "reply")
OF_A_MODEL = ("model_output", "model_response", "generation", "generated_text", "prediction", "responses")
_MAX_GROUPS = 200


def open_tasks(path: Path, settings: SchemaSettings, response: str | None = None) -> Table:
    if holds_tasks(path):
        return TaskFolders(path)
    prompts = settings.prompt if isinstance(settings.prompt, list) else [settings.prompt]
    named = (*prompts, settings.answer, response, *settings.columns.values())
    return with_listed_split(open_table(path, settings, tuple(filter(None, named))))


class TaskRows:
    """A file's rows as tasks. `source` is the file's path, or its table if that is open.

    With `response`, the file also holds replies in that column, and "" finds the column.
    """

    def __init__(
        self,
        source: Path | Table,
        settings: SchemaSettings,
        verifier: Verifier | None,
        response: str | None = None,
        where: Mapping[str, Any] | None = None,
    ) -> None:
        self.whole = source if isinstance(source, Table) else open_tasks(source, settings, response)
        self.table = PartOf(self.whole, rows_where(self.whole, where)) if where else self.whole
        self._settings, self._verifier, self._renamed = settings, verifier, settings.columns
        first_rows = list(itertools.islice(self.table, ROWS_THAT_SET_THE_SCHEMA))
        own = Columns(first_rows)
        self._by_group: dict[str, Schema] = {}
        try:
            for own_name in self._renamed.values():
                own.named(own_name)
            self.response = None if response is None else _response_column(self._columns(first_rows), response)
            self.mixed_by = None if settings.layout else self._find_groups(own)
            """The column that tells the rows of one layout from those of another, in a file that has several."""
            self.schema = next(iter(self._by_group.values()), None) or self._schema(self.table, first_rows)
        except InputError as error:
            raise InputError(f"{self.table.path}: {error}") from None

    def _columns(self, rows: list[Row]) -> Columns:
        return Columns(list(map(self.mapped, rows)))

    def _layout(self, table: Table, rows: list[Row] | None = None) -> Layout:
        columns = self._columns(rows or list(itertools.islice(table, ROWS_THAT_SET_THE_SCHEMA)))
        as_written = self._verifier is not None and self._verifier.reads_only_answer
        return Layout(table, columns, self._settings, as_written, self.response, self._gold_kind)

    @functools.cached_property
    def _gold_kind(self) -> GoldKind:
        return gold_kind(self._verifier)

    def _schema(self, table: Table, rows: list[Row]) -> Schema:
        layout = self._layout(table, rows)
        return kind_of(layout)(layout)

    def _find_groups(self, columns: Columns) -> str | None:
        """verl's files mix kinds of rows, and the sentence that one kind's prompt needs would spoil another's."""
        for column in filter(None, map(columns.first, ("ability", "data_source"))):
            if 1 < len(groups := groups_of(self.table, column)) <= _MAX_GROUPS:
                layouts = {label: self._layout(PartOf(self.table, rows)) for label, rows in groups.items()}
                kinds = {label: kind_of(layout) for label, layout in layouts.items()}
                if len(set(kinds.values())) > 1:
                    self._by_group = {label: kinds[label](layout) for label, layout in layouts.items()}
                    return column
        return None

    def mapped(self, row: Row) -> Row:
        return row | {name: cell(row, own, None) for name, own in self._renamed.items()} if self._renamed else row

    def schema_of(self, row: Row) -> Schema:
        return self._by_group[label_of(cell(row, self.mixed_by, ""))] if self.mixed_by else self.schema

    def task(self, index: int, row: Row | None = None) -> Task:
        row = self.table[index] if row is None else row
        try:
            return self.schema_of(row).task(self.mapped(row))
        except (LeftOut, Unusable):
            raise
        except InputError as error:
            raise InputError(f"{self.table.locate(index)}: {error}") from None

    def sample(self, count: int) -> list[tuple[Row, Task]]:
        """Up to `count` rows from all over the file, with their tasks. Those that make none are passed over."""
        found = []
        for index in np.unique(np.linspace(0, len(self.table) - 1, count).astype(int)).tolist():
            try:
                found.append((row := self.table[index], self.task(index, row)))
            except (LeftOut, Unusable):
                continue
        return found


def _response_column(columns: Columns, named: str) -> str:
    found = columns.named(named) if named else columns.first(*RESPONSE_NAMES)
    if found is None and len(likely := set(filter(None, map(columns.first, OF_A_MODEL)))) == 1:
        [found] = likely
    if found is None:
        listing = ", ".join(map(repr, columns.names))
        raise InputError(f"found no 'response' column among {listing}. Name it with --response COLUMN.")
    return found
