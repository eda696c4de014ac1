"""Read unified diffs, with git's extensions, and apply them to files in memory."""

import base64
import codecs
import itertools
import re
import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from verihub.core.errors import InputError

PLAIN, EXECUTABLE, LINK = 0o100644, 0o100755, 0o120000
MAX_FILE_BYTES = 256 << 20

_HUNK = re.compile(rb"@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@")
_HEADER = re.compile(rb"(---|\+\+\+|(?:rename|copy) (?:from|to)|(?:old|new|new file|deleted file) mode) (.*)")


class Blob(NamedTuple):
    content: bytes
    """The file's bytes, or a link's target."""
    mode: int = PLAIN
    """The file's mode, as git writes it."""


class Hunk(NamedTuple):
    old_start: int
    old: list[bytes]
    new_start: int
    new: list[bytes]
    """Lines keep their ends, and starts count from 0."""


@dataclass
class FileDiff:
    old: str | None = None
    """The old path. It is None for a file that is made, as `new` is for one that is removed."""
    new: str | None = None
    old_mode: int | None = None
    new_mode: int | None = None
    is_copy: bool = False
    hunks: list[Hunk] = field(default_factory=list)
    literals: list[bytes | None] = field(default_factory=list)
    """A binary file's new content and its old one. None stands for one that the diff does not hold whole."""

    def reversed(self) -> "FileDiff":
        hunks = [Hunk(each.new_start, each.new, each.old_start, each.old) for each in self.hunks]
        if self.is_copy:
            return FileDiff(self.new, None)
        literals = [*self.literals, None][1::-1] if self.literals else []
        return FileDiff(self.new, self.old, self.new_mode, self.old_mode, False, hunks, literals)


def is_inside(path: str) -> bool:
    """Whether it is a plain path from a repository's top, and is not git's own."""
    return "\0" not in path and "\n" not in path and {"", ".", "..", ".git"}.isdisjoint(path.split("/"))


def touched(diffs: Iterable[FileDiff]) -> set[str]:
    return {path for diff in diffs for path in (diff.old, diff.new) if path}


def parse_diff(text: str) -> list[FileDiff]:
    if re.search(r"(?m)^(?:diff --git|\+\+\+) .*\r$", text):  # It was saved with Windows' line ends.
        text = text.replace("\r\n", "\n")
    lines = text.encode(errors="replace").lstrip().removesuffix(b"\n").split(b"\n")
    diffs: list[FileDiff] = []
    at, is_in_header = 0, False
    while at < len(lines):
        line, at = lines[at], at + 1
        if line.startswith(b"diff --git "):
            names = line.removeprefix(b"diff --git ")
            name = _path(names[len(names) // 2 + 1 :], b"b/")  # Where the two differ, later lines name both.
            diffs.append(FileDiff(name, name))
            is_in_header = True
            continue
        if not is_in_header and line.startswith(b"--- ") and lines[at : at + 1] and lines[at].startswith(b"+++ "):
            diffs.append(FileDiff())
            is_in_header = True
        if diffs and (numbers := _HUNK.match(line)):
            at, is_in_header = _read_hunk(diffs[-1], numbers, lines, at), False
        elif is_in_header and (header := _HEADER.match(line)):
            _read_header(diffs[-1], header[1].decode(), header[2])
        elif is_in_header and line.startswith((b"literal ", b"delta ", b"Binary files ")):
            coded = itertools.takewhile(bool, itertools.islice(lines, at, None))
            diffs[-1].literals.append(_literal(coded) if line.startswith(b"literal ") else None)
    if text.strip() and not diffs:
        raise InputError("it is no unified diff, as `git diff` writes one")
    if outside := [path for path in touched(diffs) if not is_inside(path)]:
        raise InputError(f"it names {outside[0]!r:.100}, which is no path inside the repository")
    return diffs


def _path(written: bytes, prefix: bytes) -> str | None:
    written = written.partition(b"\t")[0]
    if written.startswith(b'"'):
        try:
            written = codecs.decode(written[1:-1], "unicode_escape").encode("latin-1")
        except UnicodeError:
            return None
    name = written.removeprefix(prefix).removeprefix(b"./")
    return None if written == b"/dev/null" else name.decode(errors="surrogateescape")


def _read_header(diff: FileDiff, key: str, value: bytes) -> None:
    if key == "---" or key.endswith("from"):
        diff.old = _path(value, b"a/" * (key == "---"))
        diff.is_copy |= key == "copy from"
    elif key == "+++" or key.endswith("to"):
        diff.new = _path(value, b"b/" * (key == "+++"))
    else:
        mode = {b"100755": EXECUTABLE, b"120000": LINK}.get(value.strip(), PLAIN)
        if key.startswith("new"):
            diff.new_mode, diff.old = mode, None if key == "new file mode" else diff.old
        else:
            diff.old_mode, diff.new = mode, None if key == "deleted file mode" else diff.new


def _read_hunk(diff: FileDiff, numbers: re.Match[bytes], lines: list[bytes], at: int) -> int:
    """Add a hunk to the diff, and return the index of the line after it."""
    old_start, old_count, new_start, new_count = map(int, numbers.groups(b"1"))
    old: list[bytes] = []
    new: list[bytes] = []
    while (lacking := (old_count - len(old), new_count - len(new))) != (0, 0):
        if at == len(lines) and lacking[0] == lacking[1]:
            break  # Blank lines of context are lost where a cell is trimmed.
        mark = lines[at][:1] if at < len(lines) else None
        if mark not in (b"", b" ", b"-", b"+") or min(lacking) < 0:
            raise InputError(f"a hunk of {diff.new or diff.old} has other lines than its @@ line counts")
        is_unended = at + 1 < len(lines) and lines[at + 1].startswith(b"\\")
        for side in (old,) if mark == b"-" else (new,) if mark == b"+" else (old, new):
            side.append(lines[at][1:] + b"\n" * (not is_unended))
        at += 1 + is_unended
    diff.hunks.append(Hunk(old_start - bool(old_count), old, new_start - bool(new_count), new))
    return at


def _literal(lines: Iterator[bytes]) -> bytes:
    try:
        packed = b"".join(base64.b85decode(line[1:]) for line in lines)
        return zlib.decompressobj().decompress(packed, MAX_FILE_BYTES)
    except (ValueError, zlib.error):
        raise InputError("a binary file in it is damaged") from None


def applied(diffs: Iterable[FileDiff], files: Mapping[str, Blob]) -> dict[str, Blob | None]:
    """The files that the diffs change, with None for each that they remove."""
    changed: dict[str, Blob | None] = {}
    for diff in diffs:
        before = (changed.get(diff.old) or files.get(diff.old)) if diff.old else Blob(b"")
        if before is None and diff.hunks and not any(hunk.old for hunk in diff.hunks):
            before = Blob(b"")  # difflib gives a new file its own name on both sides.
        if before is None:
            raise InputError(f"{diff.old} is not in the repository")
        content = _with_hunks(before.content, diff)
        if diff.old and diff.old != diff.new and not diff.is_copy:
            changed[diff.old] = None
        whole = diff.literals[0] if diff.literals else content
        if diff.new and whole is not None:  # SWE-bench's diffs name binary files without holding them.
            changed[diff.new] = Blob(whole, diff.new_mode or before.mode)
    return changed


def _with_hunks(content: bytes, diff: FileDiff) -> bytes:
    """As in git, a hunk may have moved, and its lines must be as they were. Only their ends may differ."""
    lines = re.findall(rb"[^\n]*\n|[^\n]+", content)
    bare, done, result = [line.rstrip(b"\r\n") for line in lines], 0, []
    is_crlf = content.count(b"\r\n") == content.count(b"\n") > 0
    for hunk in diff.hunks:
        wanted = [line.rstrip(b"\r\n") for line in hunk.old]
        found = (at for at in range(done, len(lines) + 1) if bare[at : at + len(wanted)] == wanted)
        start = min(found, key=lambda at: abs(at - hunk.old_start), default=None)
        if start is None:
            raise InputError(f"{diff.old or diff.new} lacks the lines that are expected at line {hunk.old_start + 1}")
        lost_returns = is_crlf and not any(line.endswith(b"\r\n") for line in (*hunk.old, *hunk.new))
        result += [*lines[done:start], *(line.replace(b"\n", b"\r\n") if lost_returns else line for line in hunk.new)]
        done = start + len(wanted)
    return b"".join([*result, *lines[done:]])
