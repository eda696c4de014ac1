"""What a page shows of a study."""

import os
from pathlib import Path
from urllib.parse import quote

from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder, read_record, run_of_study
from verihub.core.types import Record
from verihub.report.sheets import NOTHING, Sheet, SheetCell, number
from verihub.report.tables import ReportTable

PAGE = "report.html"
_FILES = {
    "results.md": "the tables and findings, to read",
    "results.csv": "every cell, with its intervals",
    "results_by_task.csv": "each task's score in each run",
    "results.tex": "the tables, for a paper",
    "results.json": "everything, for a program",
    "heat_map.svg": "the main table, as a figure",
    "heat_map.pdf": "the same figure, for a paper",
    "study.json": "the study's settings",
}


def _linked(text: str, path: Path, page: Path) -> SheetCell:
    """The link is relative, so it holds when the page and the folder move together."""
    if not path.exists():
        return NOTHING
    relative = os.path.relpath(path.resolve(), page.parent.resolve())
    return SheetCell(text, link=f"./{quote(os.fsencode(relative))}{'/' * path.is_dir()}")


class ReportedStudy:
    def __init__(self, path: Path, name: str) -> None:
        if not (path / "results.json").exists():
            raise InputError(f"{path} is a study that has not finished. Its runs, under runs/, can be reported on.")
        self.path, self.name, self.results = path, name, read_record(path / "results.json")
        self.tables = list(map(ReportTable.from_record, self.results["tables"]))

    def _folder(self, run: Record) -> Path:
        return run_of_study(self.path, run["path"])

    def runs_without_a_page(self) -> list[Path]:
        inside = (each for each in map(self._folder, self.results["runs"]) if self.holds(each))
        return [each for each in inside if RunFolder(each).manifest.is_file() and not os.path.lexists(each / PAGE)]

    def holds(self, path: Path) -> bool:
        return path.resolve().is_relative_to(self.path.resolve())

    def files(self, page: Path) -> list[tuple[SheetCell, str]]:
        """A link to each of the study's files, with what it holds if that is known."""
        names = {file.name for file in self.path.glob("[!.]*") if file.is_file()} - {PAGE, page.name}
        listed = [name for name in dict.fromkeys([*_FILES, *sorted(names)]) if name in names]
        return [(_linked(name, self.path / name, page), _FILES.get(name, "")) for name in listed]

    def runs(self, page: Path) -> Sheet:
        rows: list[list[SheetCell | str]] = []
        for run in self.results["runs"]:
            folder = self._folder(run)
            main = _linked(folder.name, folder / PAGE if (folder / PAGE).is_file() else folder, page)
            files = _linked("folder", folder, page)
            rows.append([run["arm"], number(run["seed"], "d"), main if main.link else f"{folder.name} (gone)", files])
        reading = "A run's name leads to its report, or to its folder if it has none."
        return Sheet("runs", "Runs", ["Arm", "Seed", "Run", "Files"], rows, reading)
