"""What a bundle says of itself."""

from pathlib import Path, PurePosixPath
from typing import Annotated, Any, Literal

from pydantic import AfterValidator

from verihub.core.runfolder import read_record
from verihub.core.settings import Settings

NAME = "manifest.json"
PROJECT, RECORDS, LIBRARY = "project", "records", "lib"
MAX_FILES = 100_000
MAX_BYTES = 2 << 30
MAX_BYTES_WITH_WEIGHTS = 64 << 30


def _inside(name: str) -> str:
    if not (path := PurePosixPath(name)).parts or path.is_absolute() or ".." in path.parts or "\0" in name:
        raise ValueError(f"{name!r:.80} is not a path inside the bundle")
    return name


Inside = Annotated[str, AfterValidator(_inside)]


class File(Settings):
    sha256: str
    bytes: int


class LocalModel(Settings):
    path: Inside
    identity: str
    """As the runs recorded it."""
    is_included: bool


class LeftOut(Settings):
    what: str
    why: str
    stops_a_repeat: bool = False


class Manifest(Settings):
    format_version: int
    kind: Literal["run", "study"]
    start: Inside
    """The recipe or the study's file."""
    versions: dict[str, str]
    verihub_source: str | None
    """An older run has none, and no `machine`."""
    packages_included: list[str]
    """Those that were installed from a folder, and whose modules are in the bundle."""
    machine: dict[str, Any]
    revisions: dict[str, str]
    models: list[LocalModel]
    changed: list[Inside]
    """Files that were not as the runs had had them when they were bundled."""
    left_out: list[LeftOut]
    files: dict[Inside, File]

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        return cls.parse(read_record(folder / NAME), str(folder / NAME))
