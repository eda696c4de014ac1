"""The files that a Dockerfile may copy, by Docker's rules for wildcards, links and .dockerignore."""

import functools
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path

from verihub.core.errors import InputError
from verihub.data.harbor.folder import TaskFolder
from verihub.sandbox.workspaces.base import File

MAX_LOADED_BYTES = 512 << 20

_MAX_LINKS = 40
_WILDCARD = re.compile(r"(?P<deep>\*\*/?)|(?P<any>\*)|(?P<one>\?)|(?P<set>\[\^?[^\]]+\])|\\?(?P<plain>.)", re.DOTALL)


def loaded(paths: Mapping[str, Path]) -> dict[str, File]:
    """Read files into memory. A link stays a link, so nothing is read through one."""
    if sum(path.lstat().st_size for path in paths.values()) > MAX_LOADED_BYTES:
        raise InputError(f"it has more than the limit of {MAX_LOADED_BYTES >> 20} MiB to put in a workspace")
    return {name: _file(path) for name, path in paths.items()}


def _file(path: Path) -> File:
    if path.is_symlink():
        return File(bytes(path.readlink()), 0o777, "link")
    mode = path.stat().st_mode & 0o777
    return File(b"", mode, "folder") if path.is_dir() else File(path.read_bytes(), mode)


def _pattern(text: str, *, is_deep: bool) -> re.Pattern[str]:
    """Compile a wildcard. `**` reaches into folders only with `is_deep`, as it does in .dockerignore."""

    def translated(part: re.Match[str]) -> str:
        if part["deep"] and is_deep:
            return ".*" if part.end() == len(text) else "(?:.*/)?"
        if part["deep"] or part["any"]:
            return "[^/]*" + part[0].lstrip("*")
        return "[^/]" if part["one"] else part["set"] or re.escape(part["plain"])

    try:
        return re.compile(_WILDCARD.sub(translated, text), re.DOTALL)
    except re.error:
        raise InputError(f"a wildcard cannot be read ({text:.80})") from None


def _relative(path: str) -> str:
    """Normalise a path from the context's root, which `..` cannot leave."""
    return posixpath.normpath(posixpath.join("/", path)).lstrip("/")


class BuildContext:
    def __init__(self, folder: TaskFolder, name: str) -> None:
        self._folder, self._name = folder, name

    @functools.cached_property
    def _entries(self) -> dict[str, Path]:
        every = self._folder.entries(self._name, keeps_links=True)
        names = (f"{self._name}/{name}" for name in ("Dockerfile.dockerignore", ".dockerignore") if name in every)
        lines = (line.strip() for line in next(map(self._folder.text, names), "").split("\n") if line[:1] != "#")
        rules = [(line[0] != "!", _pattern(_relative(line.lstrip("! ")), is_deep=True)) for line in lines if line]

        def is_ignored(name: str) -> bool:
            own = _with_parents(name)
            return next((ignores for ignores, rule in reversed(rules) if any(map(rule.fullmatch, own))), False)

        kept = {each for name in every if not is_ignored(name) for each in _with_parents(name)}
        return {name: path for name, path in every.items() if name in kept}

    def sources(self, pattern: str) -> list[str]:
        """Expand a source of COPY into names. The empty name stands for the whole context."""
        name = _relative(pattern)
        if re.search(r"[*?[]", name):
            return list(filter(_pattern(name, is_deep=False).fullmatch, self._entries))
        return [name]

    def copied(self, source: str) -> dict[str, Path] | None:
        """Return a folder's contents by their paths, a file under the empty name, or None if the source is missing."""
        name = self._followed(source)
        if name is None or (name and name not in self._entries):
            return None
        if name and not self._entries[name].is_dir():
            return {"": self._entries[name]}
        start = f"{name}/" if name else ""
        return {each.removeprefix(start): path for each, path in self._entries.items() if each.startswith(start)}

    def _followed(self, name: str) -> str | None:
        """Follow the links in a source's path, as if the context were the root."""
        for _ in range(_MAX_LINKS):
            links = (each for each in _with_parents(name) if each in self._entries and self._entries[each].is_symlink())
            if (link := next(links, None)) is None:
                return name
            target = posixpath.join(posixpath.dirname(link), str(self._entries[link].readlink()))
            name = _relative(target + name.removeprefix(link))
        return None


def _with_parents(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[:count]) for count in range(1, len(parts) + 1)]
