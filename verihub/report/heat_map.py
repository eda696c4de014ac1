"""A table of changes, coloured by its evidence: for a page, and as an SVG or a PDF file."""

import textwrap
from pathlib import Path

from verihub.core.runfolder import atomic_file
from verihub.core.text import plain
from verihub.report.tables import Cell, ReportTable, legend

KEY = "Blue is a rise and red a fall. Only a starred value gets a strong colour, which deepens with its size."
_RISE, _FALL, _BLANK = (77, 155, 247), (244, 110, 100), (248, 250, 252)
_PALEST_STRONG, _STRONGEST_PALE = 0.35, 0.09


def shade(cell: Cell, table: ReportTable) -> str:
    """The background colour of a cell. Black text is easy to read on the strongest."""
    peers = [abs(each.value) for each in table.cells if each.is_significant or not cell.is_significant]
    size = abs(cell.value) / max(0.1, *peers)
    depth = _PALEST_STRONG + (1 - _PALEST_STRONG) * size if cell.is_significant else _STRONGEST_PALE * size
    ends = zip(_BLANK, _RISE if cell.value > 0 else _FALL, strict=True)
    return "#" + bytes(round(blank + depth * (full - blank)) for blank, full in ends).hex()


def heat_map(path: Path, table: ReportTable) -> None:
    """Save a table as a heat map, in the format of the path's suffix."""
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    def wrapped(name: str, width: int) -> str:
        return textwrap.fill(plain(name).replace("/", "/ "), width, max_lines=3).replace("/ ", "/")

    rows, columns = table.rows, table.columns
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42, "svg.hashsalt": "verihub"}):
        width = max(5.5, 0.8 + 1.25 * len(columns) + 0.08 * min(30, max(map(len, rows))))
        figure = Figure(figsize=(width, 2.2 + 0.6 * len(rows)), layout="constrained")
        axes = figure.add_subplot()
        for cell in table.cells:
            y, x = rows.index(cell.row), columns.index(cell.column)
            ground = shade(cell, table)
            axes.add_patch(Rectangle((x - 0.5, y - 0.5), 1, 1, facecolor=ground, edgecolor="white", linewidth=2))
            value, interval, mark = table.texts(cell)
            weight, size = "bold" if cell.is_significant else "normal", 9 if cell.range else 11
            axes.text(x, y - 0.15, value, ha="center", va="center", size=size, weight=weight)
            axes.text(x, y + 0.16, interval, ha="center", va="center", size=8)
            axes.text(x, y + 0.36, mark, ha="center", va="center", size=6)
        axes.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(rows) - 0.5, -0.5), xlabel="scored on")
        axes.set_ylabel("trained on" if table.name == "transfer" else "arm")
        axes.set_xticks(range(len(columns)), [wrapped(column, 15) for column in columns], size=9)
        axes.set_yticks(range(len(rows)), [wrapped(row, 30) for row in rows])
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        figure.suptitle(textwrap.fill(plain(table.title), int(10 * width)))
        note = KEY if any(cell.corrected for cell in table.cells) else table.reading  # As with one seed.
        figure.supxlabel(textwrap.fill(f"{legend([table])} {plain(note)}", int(15 * width)), size=8)
        with atomic_file(path) as partial:
            undated = {"CreationDate" if path.suffix == ".pdf" else "Date": None}
            figure.savefig(partial, format=path.suffix[1:], metadata=undated)
