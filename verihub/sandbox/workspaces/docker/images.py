"""Build an image from a folder, once for each content that the folder has."""

import functools
import hashlib
import os
import stat
import threading
from collections import deque
from pathlib import Path
from typing import Any

from verihub.core.errors import describe
from verihub.sandbox.base import SandboxUnavailable

_LAST_LINES = 15


class Builder:
    def __init__(self, api: Any) -> None:
        self._api = api
        self._locks: dict[str, threading.Lock] = {}
        self._failures: dict[str, str] = {}
        """The builds that failed, so that a batch's episodes do not each wait for the same failure."""

    def image_of(self, folder: Path) -> str:
        if not (folder / "Dockerfile").is_file():
            raise SandboxUnavailable(f"{folder} has no Dockerfile to build")
        try:
            tag = f"verihub-build:{_digest(folder)}"
        except OSError as error:
            raise SandboxUnavailable(f"Docker could not build {folder}: {error}") from None
        with self._locks.setdefault(tag, threading.Lock()):
            if tag not in self._failures and not self._api.images(tag) and (failure := self._build(folder, tag)):
                self._failures[tag] = failure
        if tag in self._failures:
            raise SandboxUnavailable(f"Docker could not build {folder}. Its last lines:\n{self._failures[tag]}")
        return tag

    def _build(self, folder: Path, tag: str) -> str | None:
        import docker

        lines = deque[str](maxlen=_LAST_LINES)
        try:
            for event in self._api.build(str(folder), tag, rm=True, forcerm=True, decode=True):
                lines += filter(str.strip, event.get("stream", "").splitlines())
                if "error" in event:
                    return "\n".join(line[:300] for line in (*lines, event["error"]))
        except docker.errors.APIError as error:  # As for a Dockerfile that cannot be parsed.
            return describe(error)
        return None


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("*")):
        status = path.lstat()
        content = os.fsencode(path.readlink()) if path.is_symlink() else b""
        if stat.S_ISREG(status.st_mode):
            content = _file_digest(path, status.st_size, status.st_ctime_ns)
        digest.update(repr((path.relative_to(folder).as_posix(), status.st_mode, content)).encode())
    return digest.hexdigest()[:32]


@functools.lru_cache(maxsize=1 << 16)
def _file_digest(path: Path, size: int, changed: int) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()
