"""The run folder: its names, its logs, and writes that a crash cannot tear. See docs/run-folder.md."""

import fcntl
import functools
import itertools
import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, Literal, get_args

from verihub.core.errors import InputError

logger = logging.getLogger(__name__)

FORMAT_VERSION = 2

Log = Literal["metrics", "episodes", "evals", "eval_episodes", "monitor", "pool"]
_PARTIAL = ".partial"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.absolute()  # A user's code may change the current folder.
        self.manifest = path / "run.json"
        self.recipe = path / "recipe.yaml"
        self.summary = path / "summary.json"
        self.left_out = path / "left_out.jsonl"
        self.model = path / "model"
        self.adapter = path / "adapter"
        self.sync = path / ".sync"
        self.checkpoints = path / "checkpoints"
        self.last_saved = path / "last_saved.json"
        self.rewound = path / "rewound"

    def require_unused(self) -> None:
        if self.manifest.exists():
            raise InputError(f"{self.path} already holds a run. Continue it with --resume, or choose another --out.")
        if self.path.exists() and (not self.path.is_dir() or any(self.path.iterdir())):
            raise InputError(f"{self.path} exists and is not an empty folder. Choose another --out.")

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep a second process out. The kernel drops the lock however this one ends."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            raise InputError(f"cannot use {self.path} as the run folder: {error.strerror}") from None
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"another process is working in {self.path}") from None
            except OSError:
                pass  # Some network file systems have no locks.
            yield
        finally:
            os.close(descriptor)

    def log_path(self, log: Log) -> Path:
        return self.path / f"{log}.jsonl"

    def append(self, log: Log, records: Iterable[Mapping[str, Any]]) -> None:
        with self.log_path(log).open("a+b") as file:
            _mend_last_line(file)
            file.writelines(json.dumps(record, allow_nan=False).encode() + b"\n" for record in records)

    def read(self, log: Log) -> Iterator[dict[str, Any]]:
        return read_log(self.log_path(log))

    def sync_logs(self) -> dict[str, int]:
        """Put the logs on disk, and return their sizes for a checkpoint to hold."""
        paths = {log: self.log_path(log) for log in get_args(Log) if self.log_path(log).exists()}
        for path in paths.values():
            _sync(path)
        return {log: path.stat().st_size for log, path in paths.items()}

    def rewind_logs(self, sizes: Mapping[str, int], keep_in: Path) -> None:
        """Move what was logged after a checkpoint out of the logs, since those steps are about to be logged again."""
        for log in get_args(Log):
            path, size = self.log_path(log), sizes.get(log, 0)
            if not path.exists():
                continue
            if path.stat().st_size > size:
                keep_in.mkdir(parents=True, exist_ok=True)
                with path.open("rb") as file, atomic_file(keep_in / path.name) as partial, partial.open("wb") as kept:
                    file.seek(size)
                    shutil.copyfileobj(file, kept)
                os.truncate(path, size)
            self.append(log, ())

    def next_rewound(self) -> Path:
        """A folder that does not exist yet, for what one resume takes back."""
        return next(path for number in itertools.count(1) if not (path := self.rewound / f"{number:03d}").exists())


def run_of_study(study: Path, stored: str) -> Path:
    """Find a run that a study's results name. The study, and those whose runs it reuses, may have moved."""
    parts = Path(stored).parts
    ends = [Path(*parts[-count:]) for count in range(2, len(parts))]
    places = (folder / end for folder in (study, *study.resolve().parents) for end in ends)
    return next(filter(os.path.isdir, places), study / stored)


def read_log(path: Path, *, needs: tuple[str, ...] = ()) -> Iterator[dict[str, Any]]:
    """Yield a log's records. A torn last line is skipped, and any other damaged line is skipped with a warning.

    If `needs` names keys that each record must have, a damaged line is an error instead.
    """
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if record := parse_line(line, needs):
                yield record
            elif line.endswith(b"\n") and line.strip():
                if needs:
                    raise InputError(f"{path}, line {number}: damaged. Remove the line, and try again.")
                _warn_once(f"{path}, line {number} is damaged, and is left out.")


def json_values(text: str) -> Iterator[Any]:
    """Yield each JSON value in a text that holds several, on one line or on many."""
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


def parse_line(line: bytes, needs: tuple[str, ...] = ()) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        return None
    return record if isinstance(record, dict) and all(key in record for key in needs) else None


@functools.cache
def _warn_once(message: str) -> None:
    logger.warning(message)


def _mend_last_line(file: BinaryIO) -> None:
    """End the last line if it is whole, and drop it if it is torn, so that the next record is not lost."""
    start = end = file.seek(0, os.SEEK_END)
    while start:
        step = min(start, 1 << 16)
        file.seek(start - step)
        found = file.read(step).rfind(b"\n")
        start -= step - found - 1
        if found >= 0:
            break
    if start < end:
        file.seek(start)
        if parse_line(file.read()):
            file.write(b"\n")
        else:
            file.truncate(start)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a file to write. It takes the place of `path` whole, or not at all."""
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    yield partial
    _sync(partial)
    partial.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_record(path: Path, record: Mapping[str, Any]) -> None:
    write_text(path, json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2) + "\n")


def read_record(path: Path) -> dict[str, Any]:
    try:
        record: dict[str, Any] = json.loads(path.read_bytes())
        newer = record["format_version"] > FORMAT_VERSION
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(f"{path} is missing or damaged: {error}") from None
    if newer:
        raise InputError(f"{path} has format {record['format_version']}. Upgrade verihub to open it.")
    return record


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield a folder to fill. It appears at `path` whole, or not at all."""
    partial = path.with_name(f".{path.name}{_PARTIAL}")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    try:
        yield partial
        for child in [*partial.rglob("*"), partial]:
            _sync(child)
        remove_folder(path)
        partial.rename(path)
        _sync(path.parent)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def remove_folder(path: Path) -> None:
    """Rename first, so that a crash never leaves half a folder under its real name."""
    if path.exists():
        doomed = path.with_name(f".{path.name}.old{_PARTIAL}")
        shutil.rmtree(doomed, ignore_errors=True)
        shutil.rmtree(path.rename(doomed))


def remove_partial_folders(parent: Path) -> None:
    for path in parent.glob(f".*{_PARTIAL}"):
        shutil.rmtree(path, ignore_errors=True)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
