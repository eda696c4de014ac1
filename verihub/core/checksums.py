"""Checksums of files that may hold hundreds of gigabytes."""

import hashlib
import os
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

_BLOCK = 64 << 20
_READ = 1 << 20
_SETTLED_NS = 2 * 10**9
"""A file system's clock is coarse, so a file that is younger could change again and keep its times."""

_known: dict[tuple[int, ...], str] = {}


def checksums(folder: Path, paths: Iterable[Path]) -> dict[str, str]:
    """Return each file's checksum, by its name under `folder`. A process reads an unchanged file only once."""
    return {path.relative_to(folder).as_posix(): _checksum(path) for path in sorted(paths)}


def _checksum(path: Path) -> str:
    """The SHA-256 of the SHA-256s of its blocks, so that all cores can work on one file."""
    status, began = path.stat(), time.time_ns()
    stamp = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
    if stamp in _known:
        return _known[stamp]
    with path.open("rb") as file, ThreadPoolExecutor() as threads:
        blocks = threads.map(lambda start: _block(file.fileno(), start), range(0, status.st_size, _BLOCK))
        found = hashlib.sha256(b"".join(blocks)).hexdigest()
    if began - status.st_ctime_ns > _SETTLED_NS:
        _known[stamp] = found
    return found


def _block(descriptor: int, start: int) -> bytes:
    hashed, end = hashlib.sha256(), start + _BLOCK
    while start < end and (part := os.pread(descriptor, min(_READ, end - start), start)):
        hashed.update(part)
        start += len(part)
    return hashed.digest()


def short_identity(identity: str) -> str:
    """A model's identity is `SHORT-WHOLE`. Older folders hold only the first part, which samples the files."""
    return identity.partition("-")[0]


def same_model(stored: str, identity: str) -> bool:
    return stored in (identity, short_identity(identity))
