"""A container's files, by the engine's archive and diff calls, which work whether or not it runs."""

import base64
import errno
import io
import json
import os
import posixpath
import re
import tarfile
import time
from collections import Counter
from collections.abc import Callable, Container, Iterator, Mapping
from typing import Any

from verihub.sandbox.workspaces.base import Changes, File
from verihub.sandbox.workspaces.supervisor.limits import NOT_FILES, Allowance, TooMuch, check_path

_MODIFIED, _ADDED, _DELETED = range(3)
_GO_FOLDER, _GO_LINK, _GO_STICKY = 1 << 31, 1 << 27, 1 << 20
_TYPES = {"file": tarfile.REGTYPE, "folder": tarfile.DIRTYPE, "link": tarfile.SYMTYPE}
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
# What commands can cause, by a deep folder or by moving files while the engine lists them.
_PATH_FAILURE = re.compile("file name too long|no such file or directory|not a directory")
_MANY = 20  # With more changes in a folder than this, one archive of it is quicker than one of each.
_NEW_FOLDER = File(b"", 0o755, "folder")


class ContainerFiles:
    def __init__(self, api: Any, container: str) -> None:
        self._api, self._container = api, container
        self._url = f"{api.base_url}/v{api.api_version}/containers/{container}/archive"
        self.owner = (0, 0)
        self._image: dict[str, File] = {}
        """What differs from the base as the workspace begins, and what is in volumes, which a diff leaves out."""
        self._volumes: list[str] = []

    def begin(self, files: Changes, workdir: str, volumes: list[str]) -> None:
        written, self._volumes = self.write(files), volumes
        if not ((found := self._status(workdir)) and found.kind != "file"):
            written |= self.write({workdir: _NEW_FOLDER})
        self._image = written | {path: file for volume in volumes for path, file in self.read(volume).items()}

    def read(self, path: str) -> dict[str, File]:
        real = _Paths(self._status, self._diff).resolve(path)
        if real is None or _is_under(real, NOT_FILES):
            return {}
        files = self._fetch(real, Allowance(), lambda _: True, {})
        return {path + inner[len(real) :]: file for inner, file in files.items()}

    def write(self, changes: Changes) -> dict[str, File]:
        """Returns what it has put there, but for folders that were there already."""
        paths, entries, new = _Paths(self._status, self._diff), {}, {}
        for path, file in sorted(changes.items()):
            if _is_under(path, NOT_FILES):
                raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)
            made: list[str] = []
            if (real := paths.resolve(path, made if file else None)) is None:
                continue
            for folder in made:
                entries[folder] = new[folder] = _NEW_FOLDER
            found = paths.status(real)
            if file is None:
                if found:
                    self._remove(real)
                paths.replace(real, None)
            elif found and file.kind == found.kind == "folder":
                entries |= {real: file} if found.mode != file.mode else {}
            elif not (file.kind == "folder" and paths.is_base_link(real)):
                entries[real] = new[real] = file._replace(mode=0o777) if file.kind == "link" else file
                paths.replace(real, file)
        if entries and (refusal := self._put([self._member(path, file) for path, file in entries.items()])):
            raise OSError(errno.EIO, refusal)
        return new

    def changes(self) -> Changes:
        diff, allowance = self._diff(), Allowance()
        check_path(max(diff, key=len, default=""))
        listed = {path for path, kind in diff.items() if kind != _DELETED} | self._image.keys()
        # The engine lists a name that is not UTF-8 in a form by which it cannot be asked for.
        tops = (path for path in listed if diff.get(posixpath.dirname(path)) != _ADDED)
        weights = Counter(posixpath.dirname(path) for path in tops for _ in range(1 + _MANY * ("\ufffd" in path)))
        crowded = {folder for folder, weight in weights.items() if weight > _MANY}

        def may_differ(path: str) -> bool:
            return _as_listed(path) in listed or _is_under(path, self._volumes)

        now: dict[str, File] = {}
        done = {path for path, kind in diff.items() if kind == _DELETED}
        for path in sorted(listed | crowded):
            if _is_under(path, done) or _is_under(path, NOT_FILES):
                continue
            is_new = diff.get(path) == _ADDED or path in self._image
            if is_new or path in crowded or not ((found := self._status(path)) and found.kind == "folder"):
                now |= self._fetch(path, allowance, (lambda _: True) if is_new else may_differ, self._image)
                done.add(path)
        # A folder of the base's is listed as modified whenever anything in it is.
        of_base = {path for path, kind in diff.items() if kind == _MODIFIED} - self._image.keys()
        changed = {
            path: file
            for path, file in now.items()
            if file != self._image.get(path) and not (file.kind == "folder" and _as_listed(path) in of_base)
        }
        gone = ((done - crowded) | self._image.keys()) - now.keys()
        closed = gone | {path for path, file in now.items() if file.kind != "folder"}
        return dict.fromkeys(sorted(path for path in gone if not _is_under(posixpath.dirname(path), closed))) | changed

    def _diff(self) -> dict[str, int]:
        import docker

        try:
            return {change["Path"]: change["Kind"] for change in self._api.diff(self._container) or ()}
        except docker.errors.APIError as error:
            if cause := _PATH_FAILURE.search(str(error.explanation)):
                raise TooMuch(f"Docker cannot list its files ({cause[0]})") from None
            raise

    def _status(self, path: str) -> File | None:
        """Return a path's kind and mode, without a file's content. A link's target has all further links followed."""
        response = self._api.head(self._url, params={"path": _encoded(path)}, timeout=self._api.timeout)
        if not response.ok:
            self._api.inspect_container(self._container)  # It raises if the container is what is missing.
            # The engine fails on a link that leads in a circle.
            return None if response.status_code == 404 else File(b"", 0o777, "link")
        status = json.loads(base64.b64decode(response.headers["X-Docker-Container-Path-Stat"], b"-_"))
        if status["mode"] & _GO_LINK:
            return File(status["linkTarget"].encode(), 0o777, "link")
        mode = status["mode"] & 0o777 | 0o1000 * bool(status["mode"] & _GO_STICKY)
        return File(b"", mode, "folder" if status["mode"] & _GO_FOLDER else "file")

    def _fetch(
        self, top: str, allowance: Allowance, keep: Callable[[str], bool], known: Mapping[str, File]
    ) -> dict[str, File]:
        """Copy out the files under `top`. Those that equal their entry in `known` do not use up the allowance."""
        files: dict[str, File] = {}
        for path, member, archive in self._members(top):
            if not keep(path) or _is_under(path, NOT_FILES):
                continue
            before, mode = known.get(path), member.mode & 0o1777
            if not (is_compared := before is not None and len(before.content) == member.size):
                allowance.spend(path, member.size)
            if member.isdir():
                files[path] = File(b"", mode, "folder")
            elif member.issym():
                files[path] = File(_encoded(member.linkname), 0o777, "link")
            elif member.islnk():
                first = _beside(top, member.linkname)
                files[path] = files.get(first) or self._fetch(first, Allowance(), lambda _: True, {})[first]
            elif member.isreg() and (content := archive.extractfile(member)):
                files[path] = File(content.read(), mode)
            if path in files and files[path] != before and (is_compared or member.islnk()):
                allowance.spend(path, len(files[path].content))
        return files

    def _members(self, top: str) -> Iterator[tuple[str, tarfile.TarInfo, tarfile.TarFile]]:
        request = {"params": {"path": _encoded(top)}, "headers": {"Accept-Encoding": "identity"}}
        with self._api.get(self._url, stream=True, timeout=self._api.timeout, **request) as response:
            if not response.ok:
                if self._status(top):
                    raise TooMuch(f"Docker cannot read {top!r:.200}")
                return
            with tarfile.open(fileobj=response.raw, mode="r|", encoding="utf-8", bufsize=1 << 16) as archive:
                for member in archive:
                    yield _beside(top, member.name), member, archive

    def _member(self, path: str, file: File) -> tuple[tarfile.TarInfo, bytes]:
        member = tarfile.TarInfo(path[1:] or ".")
        member.type, member.mode, member.mtime = _TYPES[file.kind], file.mode, int(time.time())
        member.uid, member.gid = self.owner
        if file.kind == "link":
            member.linkname = file.content.decode(errors="surrogateescape")
        member.size = len(file.content) if file.kind == "file" else 0
        return member, file.content

    def _put(self, members: list[tuple[tarfile.TarInfo, bytes]]) -> str | None:
        """Returns the engine's refusal, if any."""
        import docker

        with tarfile.open(fileobj=(data := io.BytesIO()), mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar:
            for member, content in members:
                tar.addfile(member, io.BytesIO(content))
        try:
            self._api.put_archive(self._container, "/", data.getvalue())
        except docker.errors.APIError as error:
            self._api.inspect_container(self._container)
            return str(error.explanation)[:300]
        return None

    def _remove(self, path: str) -> None:
        """Remove a path by putting a bad hard link there. The engine has no call to remove, but it clears first."""
        member = tarfile.TarInfo(path[1:] or ".")
        member.type, member.linkname = tarfile.LNKTYPE, member.name
        refusal = self._put([(member, b"")])
        if self._status(path):
            raise OSError(errno.EIO, refusal or "Docker did not remove it", path)


class _Paths:
    """Resolves paths for one call, as they will be once that call's earlier entries are written."""

    def __init__(self, status: Callable[[str], File | None], diff: Callable[[], Mapping[str, int]]) -> None:
        self._status, self._diff = status, diff
        self._known: dict[str, File | None] = {}
        self._replaced: set[str] = set()
        self._changed: Mapping[str, int] | None = None

    def status(self, path: str) -> File | None:
        if path not in self._known:
            self._known[path] = None if _is_under(path, self._replaced) else self._status(path)
        return self._known[path]

    def replace(self, path: str, file: File | None) -> None:
        self._known[path] = file
        self._replaced.add(path)

    def is_base_link(self, path: str) -> bool:
        if not ((found := self.status(path)) and found.kind == "link" and found.content) or path in self._replaced:
            return False
        if self._changed is None:
            self._changed = self._diff()
        return _as_listed(path) not in self._changed

    def resolve(self, path: str, made: list[str] | None = None) -> str | None:
        """Follow the base's links in a path. A missing folder gives None, or is added to `made` if that is given."""
        here = "/"
        for name in path.split("/")[1:-1]:
            here = posixpath.join(here, name)
            if self.is_base_link(here) and (link := self.status(here)):
                here = link.content.decode()
            if not ((found := self.status(here)) and found.kind == "folder"):
                if made is None:
                    return None
                made.append(here)
                self.replace(here, _NEW_FOLDER)
        return posixpath.join(here, posixpath.basename(path))


def _is_under(path: str, tops: Container[str]) -> bool:
    """Whether a path is one of `tops`, or lies under one."""
    while path not in tops and path != "/":
        path = posixpath.dirname(path)
    return path in tops


def _beside(top: str, name: str) -> str:
    """The path of a member of the archive of `top`."""
    return posixpath.normpath(posixpath.join(posixpath.dirname(top), name.lstrip("/")))


def _as_listed(path: str) -> str:
    return _NOT_UTF8.sub("\ufffd", path)


def _encoded(path: str) -> bytes:
    return path.encode(errors="surrogateescape")
