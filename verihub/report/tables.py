"""Tables of estimates, as CSV, Markdown and LaTeX. Names in them are users' text, and stay text."""

import csv
import functools
import io
import re
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from verihub.core.intervals import Interval
from verihub.core.text import plain

LATEX_NEEDS = "% These need \\usepackage{booktabs}."
_LEGEND = "Brackets hold 95% intervals. A starred value differs from 0 after correction within its family."
_HACKED = "A value that is marked hacked rests on a reward that the audit or the monitor found hacked."
_RANGES = "Where replies are missing, a range stands for the value."
_FORMS = {"change": "+.2f", "level": ".2f", "count": ",.0f"}
_LATEX = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum", "<": "textless", ">": "textgreater"}


def _excludes_zero(interval: Interval | None) -> bool:
    return interval is not None and (interval.low > 1e-12 or interval.high < -1e-12)


@dataclass(frozen=True)
class Cell:
    row: str
    column: str
    value: float
    interval: Interval | None = None
    corrected: Interval | None = None
    """The interval at the level at which the figure was tested, which its family's correction sets."""
    range: Interval | None = None
    """Where the value lies, if replies are missing."""
    hacked: bool = False
    reference: float | None = None
    """The same figure by the references of the environments that were hacked."""
    family: str | None = None
    """The claims that it was corrected with."""
    p_value: float | None = None
    """The p-value after that correction."""

    @property
    def is_significant(self) -> bool:
        return _excludes_zero(self.corrected)


@dataclass(frozen=True)
class ReportTable:
    name: str
    title: str
    cells: Sequence[Cell]
    kind: Literal["change", "level", "count"]
    reading: str = ""
    """What it shows, in a sentence."""

    @property
    def rows(self) -> list[str]:
        return list(dict.fromkeys(cell.row for cell in self.cells))

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(cell.column for cell in self.cells))

    @functools.cached_property
    def by_place(self) -> dict[tuple[str, str], Cell]:
        return {(cell.row, cell.column): cell for cell in self.cells}

    def texts(self, cell: Cell) -> tuple[str, str, str]:
        """A cell's figure, interval and mark. The last two may be empty."""
        is_small_mean = self.kind == "count" and abs(cell.value) < 100 and cell.value % 1
        form = ".1f" if is_small_mean else _FORMS[self.kind]
        value = " to ".join(f"{round(end, 2) + 0.0:{form}}" for end in cell.range or [cell.value])
        bounds = f"[{cell.interval.low:z.2f}, {cell.interval.high:z.2f}]" if cell.interval else ""
        second = "" if cell.reference is None else f"; reference {round(cell.reference, 2) + 0.0:{form}}"
        return value + "*" * cell.is_significant, bounds, f"(hacked{second})" * cell.hacked

    def text(self, cell: Cell) -> str:
        return " ".join(filter(None, self.texts(cell)))

    def lines(self, escape: Callable[[str], str] = str) -> list[list[str]]:
        """The header, then each row."""
        texts = {place: self.text(cell) for place, cell in self.by_place.items()}
        columns = self.columns
        body = [[escape(row), *(texts.get((row, column), "") for column in columns)] for row in self.rows]
        return [["", *map(escape, columns)], *body]

    def record(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "title": self.title,
            "kind": self.kind,
            "reading": self.reading,
            "cells": [{**asdict(cell), "significant": cell.is_significant} for cell in self.cells],
        }

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "ReportTable":
        def cell(c: dict[str, Any]) -> Cell:
            interval, corrected, reach = (c.get(k) and Interval(*c[k]) for k in ("interval", "corrected", "range"))
            marks = c.get("hacked", False), c.get("reference"), c.get("family"), c.get("p_value")
            return Cell(c["row"], c["column"], c["value"], interval, corrected, reach, *marks)

        cells = list(map(cell, record["cells"]))
        return cls(record["name"], record["title"], cells, record["kind"], record.get("reading", ""))


def legend(tables: Sequence[ReportTable]) -> str:
    return " ".join([_LEGEND, *_marks_in(tables)])


def _marks_in(tables: Sequence[ReportTable]) -> list[str]:
    cells = [cell for table in tables for cell in table.cells]
    return [_HACKED] * any(cell.hacked for cell in cells) + [_RANGES] * any(cell.range for cell in cells)


def inert(text: str) -> str:
    """Escape a text for a CSV file, so that a spreadsheet does not take it for a formula."""
    return "'" * bool(re.match(r"\s*[=+\-@]|\t", text)) + plain(text)


def as_csv(tables: Sequence[ReportTable]) -> str:
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    ends = [f"{kind}{end}" for kind in ("", "corrected_", "range_") for end in ("low", "high")]
    writer.writerow(["table", "row", "column", "value", *ends, "hacked", "reference", "family", "p_value"])
    for table in tables:
        for cell in table.cells:
            bounds = [end for each in (cell.interval, cell.corrected, cell.range) for end in each or ("", "")]
            marks = "true" * cell.hacked, cell.reference, cell.family, cell.p_value
            writer.writerow([table.name, inert(cell.row), inert(cell.column), cell.value, *bounds, *marks])
    return file.getvalue()


def as_markdown(tables: Sequence[ReportTable], findings: Sequence[str]) -> str:
    def escape(text: str) -> str:
        return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", plain(" ".join(text.split())))

    parts = [legend(tables), "\n".join(f"- {escape(finding)}" for finding in findings)]
    for table in tables:
        header, *body = table.lines(escape)
        rows = (f"| {' | '.join(line)} |".replace("* [", "\\* [") for line in (header, ["---"] * len(header), *body))
        parts += [f"## {escape(table.title)}", escape(table.reading), "\n".join(rows)]
    return "\n\n".join(filter(None, parts)) + "\n"


def latex_text(text: str) -> str:
    marked = re.sub(
        r"[\\~^<>&%$#_{}]",
        lambda m: f"\\{_LATEX[m[0]]}{{}}" if m[0] in _LATEX else f"\\{m[0]}",
        plain(" ".join(text.split())),
    )
    return f"{{{marked}}}"  # Braces, or a row that starts with [ would be read as an argument.


def latex_table(caption: str, alignment: str, rows: Sequence[Sequence[str]]) -> str:
    """A booktabs table. The rows, of which the first is the header, are LaTeX already."""
    header, *body = (f"{' & '.join(row)} \\\\" for row in rows)
    lines = [
        f"\\begin{{table}}\n\\centering\\small\n\\caption{latex_text(caption)}",
        f"\\begin{{tabular}}{{{alignment}}}\n\\toprule\n{header}\n\\midrule",
        *body,
        "\\bottomrule\n\\end{tabular}\n\\end{table}",
    ]
    return "\n".join(lines)


def as_latex(tables: Sequence[ReportTable]) -> str:
    def in_maths(table: ReportTable, cell: Cell | None) -> str:
        if cell is None:
            return ""
        value, bounds, mark = table.texts(cell)
        figures = "\\ ".join(filter(None, [value.replace("*", "^*").replace(" to ", "$ to $"), bounds]))
        return f"${figures}$ {mark}".rstrip()

    parts = [LATEX_NEEDS]
    for table in tables:
        header = ["", *map(latex_text, table.columns)]
        rows = [
            [latex_text(row), *(in_maths(table, table.by_place.get((row, column))) for column in table.columns)]
            for row in table.rows
        ]
        notes = [table.reading, _LEGEND * (table.kind == "change"), *_marks_in([table])]
        caption = " ".join([f"{table.title}.", *notes])
        parts.append(latex_table(caption, "l" + "r" * len(table.columns), [header, *rows]))
    return "\n\n".join(parts) + "\n"
