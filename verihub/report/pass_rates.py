"""The table of each task's pass rate, for a spreadsheet."""

import csv
import io
from collections.abc import Sequence

from verihub.core.types import Record
from verihub.report.tables import inert

TABLE = "difficulty.csv"
MARK = "row,id,passes,samples,rate,"
"""This part of the header shows that verihub wrote the file."""

_PROMPT_CHARACTERS = 200


def as_csv(tasks: Sequence[Record]) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(tasks[0])
    for task in tasks:
        shown = task | {"prompt": " ".join(task["prompt"].split())[:_PROMPT_CHARACTERS]}
        writer.writerow(map(_cell, shown.values()))
    return file.getvalue()


def _cell(value: object) -> object:
    return inert(value) if isinstance(value, str) else str(value).lower() if isinstance(value, bool) else value
