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


class BundledFile(Settings):
    sha256: str
    bytes: int


class ModelFolder(Settings):
    path: Inside
    identity: str
    """The model's identity as the runs recorded it."""
    is_included: bool


class Omission(Settings):
    what: str
    why: str
    stops_a_repeat: bool = False


class Manifest(Settings):
    """The content of a bundle's manifest.json."""

    format_version: int
    kind: Literal["run", "study"]
    start: Inside
    """The recipe or study file that a repeat runs."""
    versions: dict[str, str]
    verihub_source: str | None
    """A hash of verihub's own files. An older run recorded neither this nor `machine`."""
    packages_included: list[str]
    """The packages that were installed from a folder, and whose modules are in the bundle."""
    machine: dict[str, Any]
    revisions: dict[str, str]
    models: list[ModelFolder]
    changed: list[Inside]
    """The files that changed between the runs and the bundling."""
    left_out: list[Omission]
    files: dict[Inside, BundledFile]

    @classmethod
    def read(cls, folder: Path) -> "Manifest":
        return cls.parse(read_record(folder / NAME), str(folder / NAME))
