"""Printing. Results go to stdout, and everything else to stderr."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from rich.table import Table
from rich.text import Text

from verihub.core.text import figure as figure
from verihub.core.text import plain as plain


class _PlainConsole(Console):
    """Every string that it prints, in a table too, has its control characters spelt out."""

    def __init__(self, **options: Any) -> None:
        super().__init__(markup=False, highlight=False, emoji=False, **options)

    def render_str(self, text: str, **options: Any) -> Text:
        return super().render_str(plain(text), **options)


out, err = _PlainConsole(), _PlainConsole(stderr=True)


def with_interval(result: Mapping[str, Any], form: str = ".2f") -> str:
    """Format a score with its interval. If replies are missing, the score's possible range is shown instead."""
    score, interval = (
        " to ".join(figure(end, form) for end in result.get("range") or [result["score"]]),
        result["interval"],
    )
    return f"{score} [{interval[0]:z.2f},{interval[1]:z.2f}]" if interval else score


def print_table(table: Table) -> None:
    """Print a table. In a pipe there is no screen to fit, so no cell is cut."""
    (out if out.is_terminal else _PlainConsole(width=250)).print(table)


def print_remarks(name: str, remarks: Iterable[str], *, to_stderr: bool = False) -> None:
    for remark in remarks:
        (err if to_stderr else out).print(f"{name}: {remark}", style="yellow", soft_wrap=True)


@contextmanager
def progress_bar(unit: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function that takes the number done and the total. The bar shows only on a terminal."""
    progress = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=err, transient=True)
    with progress if err.is_terminal else nullcontext():
        bar = progress.add_task(unit, total=None)
        yield lambda done, total: progress.update(bar, completed=done, total=total)


def print_error(message: str) -> None:
    err.print(Text.assemble(("error: ", "bold red"), plain(message)), soft_wrap=True)


@contextmanager
def each_message_once() -> Iterator[None]:
    seen: dict[str, logging.LogRecord] = {}

    def is_first(record: logging.LogRecord) -> bool:
        return seen.setdefault(record.getMessage(), record) is record

    with ExitStack() as stack:
        for handler in logging.getLogger("verihub").handlers:
            handler.addFilter(is_first)
            stack.callback(handler.removeFilter, is_first)
        yield


class LogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = ("warning: ", "yellow") if record.levelno >= logging.WARNING else ""
        err.print(Text.assemble(label, plain(record.getMessage())), soft_wrap=True)
