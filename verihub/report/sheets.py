"""A page's tables other than a study's. One description gives the HTML, the CSV and the LaTeX."""

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass

from verihub.core.text import figure
from verihub.core.types import Record
from verihub.report.tables import LATEX_NEEDS, inert, latex_table, latex_text


@dataclass(frozen=True)
class SheetCell:
    """What one cell holds."""

    text: str
    value: float | None = None
    """The number that the text stands for."""
    interval: Sequence[float] | None = None
    range: Sequence[float] | None = None
    """Where the value lies, if replies are missing."""
    labels: Sequence[str] = ()
    tone: str = ""
    """`good` or `bad`."""
    link: str = ""

    @property
    def bounds(self) -> str:
        return f"[{self.interval[0]:z.2f}, {self.interval[1]:z.2f}]" if self.interval else ""


def number(value: float | None, form: str = ",.0f", tone: str = "") -> SheetCell:
    return SheetCell(figure(value, form), value, tone=tone)


def estimate(result: Record, form: str = ".2f", labels: Sequence[str] = (), tone: str = "") -> SheetCell:
    text = " to ".join(figure(end, form) for end in result.get("range") or [result["score"]])
    return SheetCell(text, result["score"], result.get("interval"), result.get("range"), labels, tone)


NOTHING = number(None)


@dataclass(frozen=True)
class Sheet:
    name: str
    """The name of its downloaded files."""
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[SheetCell | str]]
    reading: str = ""
    """A sentence that says what it shows."""

    @property
    def entries(self) -> list[list[SheetCell]]:
        return [[SheetCell(each) if isinstance(each, str) else each for each in row] for row in self.rows]

    @property
    def are_numbers(self) -> list[bool]:
        """Whether each column holds numbers."""
        columns = zip(*self.entries, strict=True)
        return [any(each.value is not None for each in own) or all(e is NOTHING for e in own) for own in columns]

    def as_csv(self) -> str:
        """The table with unrounded numbers, and a column for each end of an interval or a range."""
        columns: list[list[object]] = []
        for name, own in zip(self.header, zip(*self.entries, strict=True), strict=False):
            texts = ("" if each is NOTHING else inert(each.text) for each in own)
            values = (text if each.value is None else each.value for each, text in zip(own, texts, strict=True))
            columns.append([inert(name), *values])
            for kind, pairs in {"": [e.interval for e in own], " range": [e.range for e in own]}.items():
                for at, end in enumerate(("low", "high") * any(pairs)):
                    columns.append([inert(f"{name}{kind} {end}"), *(pair[at] if pair else "" for pair in pairs)])
            if any(each.labels for each in own):
                columns.append([inert(f"{name} labels"), *(inert("; ".join(each.labels)) for each in own)])
        csv.writer(file := io.StringIO(), lineterminator="\n").writerows(zip(*columns, strict=True))
        return file.getvalue()

    def as_latex(self) -> str:
        def cell(entry: SheetCell) -> str:
            figures = "\\ ".join(filter(None, [entry.text.replace(" to ", "$ to $").replace(",", "{,}"), entry.bounds]))
            said = latex_text(entry.text) if entry.value is None else f"${figures}$"
            return " ".join([said, *(latex_text(f"({label})") for label in entry.labels)])

        table = latex_table(
            f"{self.title}. {self.reading}",
            "".join("lr"[is_number] for is_number in self.are_numbers),
            [list(map(latex_text, self.header)), *(list(map(cell, row)) for row in self.entries)],
        )
        return f"{LATEX_NEEDS}\n\n{table}\n"
