"""Read, write and compare a workspace's files. Each step is from an open folder, so no link is followed by chance."""

import contextlib
import errno
import hashlib
import os
import posixpath
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from .limits import NOT_FILES, Allowance, check_path
from .wire import Entry

_KINDS = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}
_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_MAX_LINKS = 40
_NEW_FOLDER = (b"", 0o755, "folder")


class Found(NamedTuple):
    """A file, folder or link, which can be read for as long as the folder that holds it is open."""

    path: str
    folder: int
    name: str
    kind: str
    mode: int
    size: int
    device: int

    def entry(self) -> Entry:
        if self.kind != "file":
            target = os.readlink(self.name, dir_fd=self.folder) if self.kind == "link" else ""
            return os.fsencode(target), self.mode, self.kind
        # A running program may have put a pipe there since.
        flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with closing(os.open(self.name, flags, dir_fd=self.folder)) as file:
            return os.pread(file, self.size, 0), self.mode, self.kind


@contextlib.contextmanager
def closing(descriptor: int) -> Iterator[int]:
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def open_folder(name: str, parent: int | None = None) -> int:
    return os.open(name, _FOLDER, dir_fd=parent)


def names(folder: int) -> list[str]:
    return sorted(os.listdir(folder))


def find(path: str, folder: int, name: str) -> Found | None:
    """Look up a name in a folder. Return None if it is missing, or is a pipe, a socket or a device."""
    try:
        status = os.stat(name, dir_fd=folder, follow_symlinks=False)
    except FileNotFoundError:
        return None
    if (kind := _KINDS.get(stat.S_IFMT(status.st_mode))) is None:
        return None
    size = 0 if kind == "folder" else status.st_size
    return Found(path, folder, name, kind, status.st_mode & 0o1777, size, status.st_dev)


class Files:
    """The files of a workspace whose root is a file system of its own, with the base's programs mounted on it."""

    def __init__(self, owner: tuple[int, int] | None, max_bytes: int) -> None:
        """`owner` is the user and group of commands, where there are several. `max_bytes` is for one copy."""
        self.owner, self._max_bytes = owner, max_bytes
        self._root = self._written = open_folder("/")
        self._device = os.fstat(self._root).st_dev
        self._base_links: dict[str, str] = {}
        self._image: dict[str, tuple[Entry, int]] = {}

    def write_base(self, base: Mapping[str, Entry]) -> None:
        self.write(base)
        self._base_links = {path: os.fsdecode(entry[0]) for path, entry in base.items() if entry[2] == "link"}

    def make_folder(self, path: str) -> None:
        if not Path(path).is_dir():
            self.write({path: _NEW_FOLDER})

    def mark_image(self) -> None:
        """What is there now is what `changes` compares with. A time says nothing, since a mapped write sets none."""
        self._image = {found.path: (_digested(found.entry()), found.size) for found in self._all()}

    def changes(self) -> dict[str, Entry | None]:
        allowance, kinds, changed = Allowance(self._max_bytes), {"/": "folder"}, {}
        for found in self._all():
            kinds[found.path] = found.kind
            if not self._is_as_in_image(found):
                allowance.spend(found.path, found.size)
                changed[found.path] = found.entry()
        gone = (path for path in self._image if path not in kinds and kinds.get(posixpath.dirname(path)) == "folder")
        return {**dict.fromkeys(gone), **changed}

    def _is_as_in_image(self, found: Found) -> bool:
        before, size = self._image.get(found.path, (None, -1))
        return size == found.size and _digested(found.entry()) == before

    def _all(self) -> Iterator[Found]:
        root = Found("/", self._written, ".", "folder", 0, 0, self._device)
        return (found for found in self._walk(root) if found is not root)

    def _walk(self, top: Found) -> Iterator[Found]:
        yield top
        if top.kind == "folder":
            check_path(top.path)
            with contextlib.suppress(FileNotFoundError), closing(open_folder(top.name, top.folder)) as folder:
                for name in names(folder):
                    found = find(posixpath.join(top.path, name), folder, name)
                    if found and found.path not in NOT_FILES and self._holds(top, found):
                        yield from self._walk(found)

    def _holds(self, top: Found, found: Found) -> bool:
        """What is mounted in a folder is the base's, and is not copied with it."""
        return found.device == top.device

    def read(self, path: str) -> dict[str, Entry]:
        allowance, files = Allowance(self._max_bytes), {}
        with self._parent(path, make=False) as folder:
            top = None if folder is None else find(path, folder, posixpath.basename(path) or ".")
            for found in self._walk(top) if top and path not in NOT_FILES else ():
                allowance.spend(found.path, found.size)
                with contextlib.suppress(FileNotFoundError):
                    files[found.path] = found.entry()
        return files

    def write(self, changes: Mapping[str, Entry | None]) -> None:
        for path, entry in sorted(changes.items()):
            try:
                with self._parent(path, make=entry is not None) as folder:
                    if folder is not None:
                        self._put(path, folder, posixpath.basename(path) or ".", entry)
            except OSError as error:
                raise OSError(error.errno, error.strerror, path) from None

    def _put(self, path: str, folder: int, name: str, entry: Entry | None) -> None:
        found = find(path, folder, name)
        stays = bool(entry and found and entry[2] == found.kind == "folder")
        if entry and entry[2] == "folder" and found and self._base_target(found):
            return  # As /bin is, where it leads to /usr/bin.
        if not stays:
            self._remove(path, folder, name)
        if entry is None:
            return
        content, mode, kind = entry
        if kind == "link":
            os.symlink(content, os.fsencode(name), dir_fd=folder)
        elif kind == "file":
            with os.fdopen(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=folder), "wb") as file:
                file.write(content)
                os.fchmod(file.fileno(), mode)
        elif not (found and stays and found.mode == mode):
            if not stays:
                os.mkdir(name, dir_fd=folder)
            with closing(open_folder(name, folder)) as made:
                os.fchmod(made, mode)
        if self.owner and not stays:
            os.chown(name, *self.owner, dir_fd=folder, follow_symlinks=False)

    def _remove(self, path: str, folder: int, name: str) -> None:
        try:
            os.unlink(name, dir_fd=folder)
        except FileNotFoundError:
            pass
        except IsADirectoryError:
            check_path(path)
            with closing(open_folder(name, folder)) as inner:
                for child in names(inner):
                    self._remove(f"{path}/{child}", inner, child)
            os.rmdir(name, dir_fd=folder)

    def _base_target(self, found: Found) -> str | None:
        """Return a link's target, if the link is the base's own."""
        if found.kind != "link":
            return None
        target = os.readlink(found.name, dir_fd=found.folder)
        return target if self._is_base_link(found, target) else None

    def _is_base_link(self, found: Found, target: str) -> bool:
        return found.device != self._device or self._base_links.get(found.path) == target

    @contextlib.contextmanager
    def _parent(self, path: str, *, make: bool) -> Iterator[int | None]:
        """Open the folder that holds a path. A missing folder is made with `make`, and otherwise gives None."""
        pending, here, links = path.split("/")[-2:0:-1], "/", 0
        folder: int | None = os.dup(self._root)
        try:
            while pending and folder is not None:
                name = pending.pop()
                if (inner := posixpath.join(here, name)) in NOT_FILES and make:
                    raise OSError(errno.EROFS, os.strerror(errno.EROFS))
                found, following = None if inner in NOT_FILES else find(inner, folder, name), None
                if found and (target := self._base_target(found)):
                    if (links := links + 1) > _MAX_LINKS:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                    pending += filter(None, reversed(posixpath.normpath(posixpath.join(here, target)).split("/")))
                    inner, following = "/", os.dup(self._root)
                elif found and found.kind == "folder":
                    following = open_folder(name, folder)
                elif make:
                    self._put(inner, folder, name, _NEW_FOLDER)
                    following = open_folder(name, folder)
                os.close(folder)
                here, folder = inner, following
            yield folder
        finally:
            if folder is not None:
                os.close(folder)


def _digested(entry: Entry) -> Entry:
    return hashlib.sha256(entry[0]).digest(), entry[1], entry[2]
