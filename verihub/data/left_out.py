"""Rows that a data set holds on purpose, and that are no task here. They are counted by their reason."""

from verihub.core.errors import InputError
from verihub.core.protocols import NoGold


class LeftOut(InputError):
    """A schema raises this for a row that is no task. The message is worded alike for each row of its kind."""


class NoTask(NoGold):
    """A verifier's `task_problem` for a row that is no task. Many of these do not show a misread file."""


class Unusable(InputError):
    """A fault of one row's gold. A few such rows are left out, and more than `max_unusable` are an error."""
