"""Excel workbooks. A number is read as its cell shows it, but never rounded."""

import datetime
import io
import itertools
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from contextlib import closing
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Any

import openpyxl

from verihub.core.errors import InputError, describe, unknown_name
from verihub.data.sheets import LINES_SEARCHED, Line, filled, find_header, sheet_table
from verihub.data.tables import Table

MAX_UNPACKED_BYTES = 2 << 30
DATE_MARK = "\u2063"
"""Invisible, before a cell that the workbook holds as a date, since that is what 1/2 becomes when typed."""


def workbook_table(path: Path, data: bytes, prompt_names: Collection[str], sheet: str | None) -> Table:
    try:
        if sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path}: over the limit of {MAX_UNPACKED_BYTES >> 30} GiB for an unpacked workbook")
        with (
            warnings.catch_warnings(action="ignore"),  # About styles and extensions, which are not read.
            closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book,
        ):
            return sheet_table(path, _lines(_choose(path, book, prompt_names, sheet)), prompt_names, "row")
    except InputError:
        raise
    except Exception as error:  # A damaged part fails in whichever parser meets it.
        raise InputError(f"{path}: not a readable xlsx file ({describe(error):.200})") from None


def _choose(path: Path, book: Any, prompt_names: Collection[str], name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        if name not in sheets:
            raise InputError(f"{path}: {unknown_name('sheet', name, sheets)}")
        return sheets[name]
    tops = {
        title: list(itertools.islice((line for line in _lines(sheet) if filled(line[1])), LINES_SEARCHED))
        for title, sheet in sheets.items()
    }
    found = [title for title, top in tops.items() if find_header(top, prompt_names) is not None]
    if len(found) > 1:
        raise InputError(f"{path}: the sheets {', '.join(map(repr, found))} all hold tasks. Name one in tasks.sheet.")
    return sheets[found[0] if found else max(tops, key=lambda title: len(tops[title]))]


def _lines(sheet: Any) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs record a size that leaves rows out.
    for number, row in enumerate(sheet.iter_rows(), 1):
        yield number, [_text(each) for each in row]


def _text(box: Any) -> str:
    value = box.value
    if value is None:
        return ""
    if isinstance(value, str):
        return value.replace("_x000D_", "")
    if isinstance(value, datetime.date):
        return DATE_MARK + str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.time):
        return f"{value.hour}:{value.minute:02}" + (f":{value.second:02}" if value.second else "")
    if isinstance(value, bool) or not isinstance(value, int | float):
        return str(value)
    number, shown_as = Decimal(f"{value:.15g}" if isinstance(value, float) else value), box.number_format
    if re.fullmatch("00+", shown_as) and number == int(number):
        return f"{int(number):0{len(shown_as)}}"
    if "?/" in shown_as and abs((fraction := Fraction(value).limit_denominator(10_000)) - Fraction(value)) < 1e-12:
        return str(fraction)
    return f"{(number * 100).normalize():f}%" if shown_as.endswith("%") else f"{number:f}"
