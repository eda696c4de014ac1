"""No command writes over a file that verihub did not write. Check before the work, so that a refusal costs nothing."""

import os
from pathlib import Path

from verihub.core.errors import InputError

RECORD_MARK = '{\n  "format_version": '
"""The text with which `write_record` begins a file."""

_WAY_ON = "Move it, or choose another --out."
_HEAD_BYTES = 1 << 16


def is_own(path: Path, mark: str) -> bool:
    """Whether it is a file whose start holds `mark`, a text that verihub puts in each file of that kind."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return mark.encode() in file.read(_HEAD_BYTES)


def require_absent(*paths: Path, way_on: str = _WAY_ON) -> None:
    for path in paths:
        if os.path.lexists(path):
            raise InputError(f"{path} exists, and verihub did not write it. {way_on}")


def require_own(path: Path, mark: str, *beside: Path, way_on: str = _WAY_ON) -> None:
    """Refuse to overwrite `path` unless it has `mark`. The unmarked files `beside` it are ours only if it is."""
    if not is_own(path, mark):
        require_absent(path, *beside, way_on=way_on)
