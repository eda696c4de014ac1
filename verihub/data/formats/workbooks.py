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
from verihub.data.formats.limits import Allowance
from verihub.data.formats.sheets import LINES_SEARCHED, Line, filled, find_header, sheet_table
from verihub.data.formats.tables import Table

_MAX_ROWS = 1 << 20  # As in Excel.
DATE_MARK = "\u2063"
"""An invisible mark before a cell that the workbook holds as a date, which is what a typed 1/2 becomes."""


def workbook_table(
    path: Path, data: bytes, prompt_names: Collection[str], sheet: str | None, allowance: Allowance
) -> Table:
    try:
        allowance.check(size=sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        with (
            warnings.catch_warnings(action="ignore"),  # About styles and extensions, which are not read.
            closing(openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as book,
        ):
            chosen = _choose(path, book, prompt_names, sheet, allowance)
            table = sheet_table(path, _lines(chosen, allowance), prompt_names, "row")
            table.sheet = chosen.title
            return table
    except InputError:
        raise
    except Exception as error:  # A damaged part fails in whichever parser meets it.
        raise InputError(f"{path}: not a readable xlsx file ({describe(error):.200})") from None


def _choose(path: Path, book: Any, prompt_names: Collection[str], name: str | None, allowance: Allowance) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        if name not in sheets:
            raise InputError(f"{path}: {unknown_name('sheet', name, sheets)}")
        return sheets[name]
    tops = {
        title: list(itertools.islice((line for line in _lines(sheet, allowance) if filled(line[1])), LINES_SEARCHED))
        for title, sheet in sheets.items()
    }
    found = [title for title, top in tops.items() if find_header(top, prompt_names) is not None]
    if len(found) > 1:
        raise InputError(f"{path}: the sheets {', '.join(map(repr, found))} all hold tasks. Name one in tasks.sheet.")
    return sheets[found[0] if found else max(tops, key=lambda title: len(tops[title]))]


def _lines(sheet: Any, allowance: Allowance) -> Iterator[Line]:
    sheet.reset_dimensions()  # Some programs record a size that leaves rows out.
    size = 0
    for number, row in enumerate(sheet.iter_rows(), 1):
        if number > _MAX_ROWS:
            raise ValueError(f"a sheet has more than the limit of {_MAX_ROWS:,} rows")
        cells = [_text(each) for each in row]
        # A workbook stores a repeated text once, and the empty cells before a far one not at all.
        allowance.check(size=(size := size + 4 * len(cells) + sum(map(len, cells))))
        yield number, cells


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
