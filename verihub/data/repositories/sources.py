"""A repository's files on this machine: in its row, in a git clone or in a plain folder."""

import os
import re
import shlex
import subprocess
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from verihub.core.errors import InputError
from verihub.data.repositories.diffs import EXECUTABLE, LINK, PLAIN, Blob, applied, is_inside, touched
from verihub.data.repositories.instance import Instance

MAX_BYTES, MAX_FILES = 1 << 30, 200_000

_ON_GITHUB = re.compile(r"(?:https://github\.com/)?(\w[\w.-]*)/(\w[\w.-]*?)(?:\.git)?")
# Bytecode may have been compiled from the fix, and the others may hold any history.
_NEVER_SHOWN = {".git", ".hg", ".svn", ".jj", "__pycache__", ".pytest_cache", ".mypy_cache", ".tox", ".venv"}
_PATHS_IN_A_COMMAND = 200


def find_repository(instance: Instance, repos: str) -> Path | None:
    """Relative paths start from the task file's folder, or else from the current one."""
    named = _ON_GITHUB.fullmatch(instance.repo[:300])
    places = [Path(repos, place) for place in (f"{named[1]}/{named[2]}", f"{named[1]}__{named[2]}")] if named else []
    places += [Path(instance.repo), Path(repos, named[2] if named else instance.repo)] if instance.repo else []
    starts = (Path(instance.task_file).parent, Path())
    found = (start / os.path.expanduser(place) for start in starts for place in places)  # noqa: PTH111
    return next((path.resolve() for path in found if os.path.isdir(path)), None)  # noqa: PTH112


def absence(instance: Instance, repos: str) -> str | None:
    """What to do, if the repository is not on this machine."""
    if instance.files or find_repository(instance, repos):
        return None
    if not instance.repo:
        return f"its repository is only in the image {instance.image}"
    if named := _ON_GITHUB.fullmatch(instance.repo[:300]):
        place = Path(instance.task_file).parent / os.path.expanduser(repos) / named[1] / named[2]  # noqa: PTH111
        clone = f"git clone https://github.com/{named[1]}/{named[2]} {shlex.quote(str(place))}"
        return f"the repository {instance.repo} is not on this machine. Get it with `{clone}`"
    return f"the repository {instance.repo!r:.200} is no folder. A relative path starts from the task file's folder"


def read_files(instance: Instance, repos: str, only: Collection[str] | None = None) -> dict[str, Blob]:
    """The repository's files with the bug in: all of them, or those of `only` that are there."""
    if only is not None:
        only = {path for path in only if is_inside(path)} | touched(instance.bug)
    if instance.files:
        texts = {path: text for path, text in instance.files.items() if only is None or path in only}
        files = {path: Blob(text.encode(errors="replace"), _mode_of(text)) for path, text in texts.items()}
    elif folder := find_repository(instance, repos):
        git = next((path for path in (folder / ".git", folder) if path.is_file() or (path / "HEAD").is_file()), None)
        files = _from_git(git, instance.commit or "HEAD", only) if git else _from_folder(folder, only)
        if instance.task_file and (own := Path(instance.task_file).resolve()).is_relative_to(folder):
            files.pop(own.relative_to(folder).as_posix(), None)  # It holds the fix.
    else:
        raise InputError(f"{absence(instance, repos)}.")
    return {path: blob for path, blob in (files | with_bug(instance, files)).items() if blob}


def with_bug(instance: Instance, files: Mapping[str, Blob]) -> dict[str, Blob | None]:
    """The changes that put the bug in. SWE-smith's images lack the bug, and its commits have it already."""
    try:
        return applied(instance.bug, files)
    except InputError:
        return {}  # If it is not in there either, the fix does not apply, and that is reported.


def with_patch(instance: Instance, column: str, files: Mapping[str, Blob]) -> dict[str, Blob | None]:
    try:
        return applied(instance.fix if column == "patch" else instance.test_patch, files)
    except InputError as error:
        raise InputError(f"its '{column}' does not apply: {error}. Check its `base_commit`.") from None


def _mode_of(text: str) -> int:
    return EXECUTABLE if text.startswith("#!") else PLAIN


def _check_size(place: Path, count: int, size: int) -> None:
    if count > MAX_FILES or size > MAX_BYTES:
        raise InputError(f"{place} has more than the limit of {MAX_FILES:,} files or {MAX_BYTES >> 30} GiB")


def _git(folder: Path, *arguments: str, stdin: bytes = b"") -> bytes:
    env = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")}
    command = ["git", "--literal-pathspecs", f"--git-dir={folder}", *arguments]
    try:
        done = subprocess.run(command, input=stdin, capture_output=True, env=env, cwd="/")
    except FileNotFoundError:
        raise InputError(f"reading {folder} needs git, which is not on this machine's PATH") from None
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[-200:]
        raise InputError(f"git cannot read {folder} ({said}). If it lacks the row's `base_commit`, fetch that.")
    return done.stdout


def _from_git(folder: Path, commit: str, only: Collection[str] | None) -> dict[str, Blob]:
    """Read a commit's files from git's objects, so that no working tree, attribute or hook has a say."""
    if commit.startswith("-") or "\0" in commit:
        raise InputError(f"{commit!r:.100} is no commit")
    paths = sorted(only) if only and len(only) <= _PATHS_IN_A_COMMAND and max(map(len, only)) < 500 else []
    listed = []
    for line in _git(folder, "ls-tree", "-rlz", "--full-tree", commit, "--", *paths).split(b"\0")[:-1]:
        facts, _, name = line.partition(b"\t")
        mode, kind, blob, size = facts.split()
        path = name.decode(errors="surrogateescape")
        if kind == b"blob" and is_inside(path) and (only is None or path in only):
            if not size.isdigit():
                raise InputError(f"{folder} lacks the content of {path}. Clone it again, whole.")
            listed.append((path, int(mode, 8), blob, int(size)))
    _check_size(folder, len(listed), sum(each[3] for each in listed))
    contents = _git(folder, "cat-file", "--batch", stdin=b"".join(each[2] + b"\n" for each in listed))
    files, at = {}, 0
    for path, number, _, length in listed:
        at = contents.index(b"\n", at) + 1
        files[path], at = Blob(contents[at : at + length], number), at + length + 1
    return files


def _from_folder(folder: Path, only: Collection[str] | None) -> dict[str, Blob]:
    files: dict[str, Blob] = {}
    size = 0
    try:
        for path, entry in _entries(folder, "", only):
            status = entry.stat(follow_symlinks=False)
            _check_size(folder, len(files), size := size + status.st_size)
            if entry.is_symlink():
                files[path] = Blob(os.fsencode(Path(entry).readlink()), LINK)
            else:
                files[path] = Blob(Path(entry).read_bytes(), EXECUTABLE if status.st_mode & 0o100 else PLAIN)
    except OSError as error:
        raise InputError(f"cannot read the repository {folder}: {error}") from None
    return files


def _entries(folder: Path, start: str, only: Collection[str] | None) -> Iterator[tuple[str, os.DirEntry[str]]]:
    for entry in [each for each in os.scandir(folder) if each.name not in _NEVER_SHOWN]:
        path = start + entry.name
        if not entry.is_dir(follow_symlinks=False):
            if (entry.is_symlink() or entry.is_file()) and (only is None or path in only):
                yield path, entry
        elif only is None or any(each.startswith(f"{path}/") for each in only):
            yield from _entries(Path(entry), f"{path}/", only)
