"""What every schema is given, and what it does."""

import functools
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field

from verihub.core.types import Task
from verihub.data.cells.columns import Columns
from verihub.data.cells.golds import GoldKind
from verihub.data.formats.readers import FileFormatSettings
from verihub.data.formats.tables import Row, Table, cell


class SchemaSettings(FileFormatSettings):
    """The keys of `tasks` that say how a row becomes a task."""

    layout: str | None = None
    """The name of the layout, which is the arrangement of columns to read the rows by, such as `multiple choice`. By
    default it is found from the columns, and `verihub add` prints it.
    """
    prompt: str | list[str] | None = None
    """Where the prompt is: a column, a list of columns to show one after another, or a template such as `What is {a} +
    {b}?`. By default it is found by its name, along with any passage that the question needs.
    """
    answer: str | None = None
    """The column of gold answers. A dot reaches into a nested object, as in `reward_model.ground_truth`. By default it
    is found by its name.
    """
    columns: dict[str, str] = Field(default_factory=dict)
    """Other names for columns, each as the name that verihub expects and the file's own. For example, `{tests:
    my_cases}` reads the column `my_cases` as the tests, and `{id: key}` names the column of ids.
    """
    first_choice: Literal[0, 1] | None = None
    """The number of the first option, in a multiple-choice file whose answers are numbers. It is needed only if the
    file does not show whether they count from 0 or from 1.
    """


@dataclass(frozen=True)
class Layout:
    """A file's table, with all that a schema needs to tell how its rows are arranged."""

    table: Table
    columns: Columns
    settings: SchemaSettings
    answer_as_written: bool = False
    """The verifier compares answers as they are, so a choice must not be turned into its letter."""
    response: str | None = None
    """The column of replies, in a file that has them. There the prompt is optional."""
    gold_kind: GoldKind = "number"

    @functools.cached_property
    def all_columns(self) -> Columns:
        """The columns, including those that are first filled in far down the file."""
        renamed = self.settings.columns.items()
        late = self.table.late_rows(self.columns.rows)
        late = [row | {name: cell(row, own, None) for name, own in renamed} for row in late]
        return Columns([*self.columns.rows, *late]) if late else self.columns


class Schema(ABC):
    """A reader for one arrangement of columns. Its `name` is the value of `tasks.layout`."""

    name: str
    domain = "math"
    verifier: Any = None
    """The entry's verifier, where the schema leaves no doubt of it."""
    interaction: Any = None
    """The entry's interaction, for rows that are played with one. It goes with the schema's own verifier."""

    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.roles: dict[str, str] = {}
        """What a column is for, in a word or two, where that does not show in the tasks that are made from it."""
        self.notes: list[str] = []
        """Sentences for `verihub add` to print, on what else the schema decided."""

    @staticmethod
    def fits(layout: Layout) -> bool:
        return True

    @abstractmethod
    def task(self, row: Row) -> Task:
        """Raises `LeftOut` for a row that is sound and yet no task, and `InputError` for a faulty one."""

    @abstractmethod
    def question(self, row: Row) -> str:
        """What the row asks, in its own words and with its options. It reads no gold."""

    def left_out(self, task: Task) -> str | None:
        """Why a task is left out, for one that `verihub score` can still grade. Other rows raise `LeftOut`."""
        return None

    def doubt(self, row: Row) -> str | None:
        """Why the row's task may not be fair to ask. Only a stored folder or a published benchmark keeps it."""
        return None

    def not_for_training(self, task: Task) -> str | None:
        """Why training on this task would teach the wrong thing, in the same words for each task of its kind."""
        return None
