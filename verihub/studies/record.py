"""The saved design of a study. The study's own file may have changed since, and lacks the command line's keys."""

from pathlib import Path

from verihub.core.runfolder import RunFolder, read_record, write_record
from verihub.core.types import Record
from verihub.data.given_rows import with_rows_kept
from verihub.trainer.config.places import OWN_PARTS, Place, places_in
from verihub.trainer.state.moves import found_again, location, places_now


class _StudyFolder(RunFolder):
    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.manifest = self.path / "design.json"


def save_design(whole: Record, out: Path) -> None:
    folder = _StudyFolder(out)
    write_record(folder.manifest, {**with_rows_kept(whole, folder.path), **location(folder)})


def saved_design(out: Path) -> Record | None:
    """What `Design.whole` gave, with the paths that its files have now. An older study has none."""
    if not (folder := _StudyFolder(out)).manifest.is_file():
        return None
    saved = read_record(folder.manifest)
    # All places are looked for together, since each helps to show where the project went.
    envs = {(part, name): each for part, own in _entries(saved).items() for name, each in own.items()}
    settings, home = {**saved["recipe"], "envs": envs}, Place("code", Path(saved["folder"]), ())
    found = found_again(settings, folder)
    parts = {part: {name: found["envs"][part, name] for name in own} for part, own in _entries(saved).items()}
    own_parts = {key: value for key, value in found.get("algorithm", {}).items() if key in OWN_PARTS}
    return saved | {
        "folder": str(places_now([*places_in(settings), home], folder)[home].path),
        "recipe": {**found, "envs": parts["recipe"]},
        "resolved": {"envs": parts["resolved"], "algorithm": {**saved["resolved"]["algorithm"], **own_parts}},
        "environments": parts["environments"],
    }


def _entries(saved: Record) -> dict[str, Record]:
    return {**{part: saved[part]["envs"] for part in ("recipe", "resolved")}, "environments": saved["environments"]}
