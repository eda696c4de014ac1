"""Paths in a workspace, which are texts and name nothing on this machine."""

import posixpath
from collections.abc import Iterable, Iterator


def is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")


def above(path: str) -> Iterator[str]:
    """Yield the folders that hold a path, nearest first and without the root."""
    while (path := posixpath.dirname(path)).strip("/"):
        yield path


def all_above(paths: Iterable[str]) -> set[str]:
    return {folder for path in paths for folder in above(path)}
