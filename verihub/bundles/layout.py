"""Where in a bundle each of the author's files goes. The project keeps its shape, since its code may rely on that."""

import os
from pathlib import Path, PurePosixPath

from verihub.bundles.manifest import LIBRARY, PROJECT
from verihub.data.given_rows import is_rows_file
from verihub.data.split_names import is_test_file

STORED_AT = "/bundle"
"""The location that a bundle's records claim. They find their files as any moved folder does."""


class BundleLayout:
    def __init__(self, home: Path) -> None:
        self.home = home
        self.folders: dict[Path, PurePosixPath] = {home: PurePosixPath(PROJECT)} if home.name else {}
        self._outside = 0

    def add_package(self, origin: Path) -> None:
        self.folders.setdefault(origin, PurePosixPath(LIBRARY, origin.name))

    def add_folder(self, folder: Path, name: str = "") -> None:
        """Give a place to a folder outside the project. It gets a number, since its path would name its owner."""
        if not self._holder(folder):
            self._outside += 1
            self.folders[folder] = PurePosixPath(PROJECT, "outside", str(self._outside), name)

    def name(self, path: Path) -> str:
        if is_rows_file(path):  # Each run has a copy, and the name is a hash of it.
            return f"{PROJECT}/tasks/{path.name}"
        if not self._holder(path):
            # A shard that has only a number takes its split from its folder's name.
            says_split = is_test_file(path, path) != is_test_file(alone := Path(path.name), alone)
            self.add_folder(path.parent, path.parent.name if says_split else "")
        holder = self._holder(path)
        assert holder
        return str(self.folders[holder] / path.relative_to(holder))

    def relative(self, path: Path, start: str) -> str:
        """The path from the bundle's folder `start`. It begins with a dot, so that it is not taken for a Hub id."""
        found = os.path.relpath(f"/{self.name(path)}", f"/{start}")
        return found if found.startswith(("../", "./")) or found in (".", "..") else f"./{found}"

    def _holder(self, path: Path) -> Path | None:
        return next((each for each in (path, *path.parents) if each in self.folders), None)
