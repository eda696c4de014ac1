"""Which files of a folder hold tasks, and which of them are held out."""

import logging
import re
from pathlib import Path, PurePath

from verihub.core.errors import InputError
from verihub.data.formats.readers import SUFFIXES, suffix
from verihub.data.harbor.folder import holds_tasks
from verihub.data.split_lists import companions
from verihub.data.split_names import HELD_OUT

logger = logging.getLogger(__name__)

_ABOUT_THE_DATA = re.compile(r"dataset_(?:info|infos|dict)\.json|state\.json|readme.*|licen[cs]e.*", re.IGNORECASE)
_NEVER_TASKS = (".md", ".py", ".pyc", ".yaml", ".yml", ".sqlite", ".db")


def words_in(path: PurePath) -> set[str]:
    return set(re.findall("[a-z]+", str(path).lower()))


def is_incidental(relative: PurePath) -> bool:
    """Whether a file is hidden, a spreadsheet's lock, or a note that comes with the data."""
    hidden = any(part.startswith((".", "~$", "__")) for part in relative.parts)
    return hidden or bool(_ABOUT_THE_DATA.fullmatch(relative.name)) or relative.suffix in _NEVER_TASKS


def files_in(path: Path) -> list[Path]:
    """A folder of Harbor tasks is read as one table, so it stands for itself."""
    if not path.is_dir() or holds_tasks(path):
        return [path]
    files = [file for file in sorted(path.rglob("*")) if file.is_file() and not is_incidental(file.relative_to(path))]
    files = sorted(set(files).difference(*map(companions, files)))
    if others := [file.name for file in files if suffix(file) not in SUFFIXES]:
        logger.warning("%s: %d files are of no known format, and are not read: %s", path, len(others), others[:5])
    if len(others) == len(files):
        raise InputError(f"{path}: the folder has no task files ({', '.join(SUFFIXES)}), and no Harbor task.toml")
    return [file for file in files if suffix(file) in SUFFIXES]


def split_files(path: Path) -> tuple[list[Path], list[Path]]:
    """Files named as test or validation files are held out, if that leaves any to train on."""
    files = files_in(path)
    names = {file: words_in(file.relative_to(path)) for file in files}
    held_out = [file for file in files if names[file] & HELD_OUT and "train" not in names[file]]
    rest = sorted(set(files).difference(held_out))
    return (rest, held_out) if rest else (files, [])
