"""Find tasks' folders and read them. No link in one ever leads to a file outside it."""

import hashlib
import itertools
import os
import re
import tomllib
from collections.abc import Iterator
from pathlib import Path

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.data.formats.decoding import as_utf8
from verihub.data.harbor.config import TaskConfig

CONFIG, INSTRUCTION = "task.toml", "instruction.md"
MAX_FILES, MAX_DEPTH, MAX_TEXT_BYTES = 200_000, 100, 4 << 20

_FOLDERS = ("environment", "solution", "tests", "steps")
_LEFT_BY_TOOLS = ("__pycache__", ".pytest_cache", ".DS_Store")
_CANARY = re.compile(r"\A(?:[ \t]*(?:<!--.*canary.*-->|#.*canary.*)[ \t]*\n)+", re.IGNORECASE)


def is_task(folder: Path) -> bool:
    """Whether a folder is a task. Two parts are enough, so that a task that lacks a third is reported."""
    has_config, has_instruction = (os.path.lexists(folder / name) for name in (CONFIG, INSTRUCTION))
    if has_config:
        return has_instruction or any(os.path.lexists(folder / name) for name in _FOLDERS)
    return has_instruction and os.path.lexists(folder / "tests/test.sh")


def task_folders(root: Path) -> Iterator[Path]:
    """The tasks under a folder, in order and at any depth. A link is followed only if it leads straight to a task."""
    if is_task(root):
        yield root
        return
    for parent, names, _ in os.walk(root):
        shown = sorted(name for name in names if not name.startswith("."))
        tasks = {name for name in shown if is_task(Path(parent, name))}
        names[:] = [name for name in shown if name not in tasks]
        yield from (Path(parent, name) for name in sorted(tasks))


def holds_tasks(path: Path) -> bool:
    return path.is_dir() and any(task_folders(path))


class TaskFolder:
    """One task's folder. Its errors name a file as the task's author knows it, without the folder."""

    def __init__(self, path: Path) -> None:
        self.path = path.resolve()

    def inside(self, name: str | Path) -> Path:
        """Where a name leads, which must be in the task."""
        if not (path := Path(os.path.realpath(self.path / name))).is_relative_to(self.path):
            raise InputError(
                f"it has a link that leads out of its folder ({name}). Put a copy there instead, as `cp -rL` does."
            )
        return path

    def has(self, name: str) -> bool:
        return self.inside(name).exists()

    def text(self, name: str) -> str:
        if not (path := self.inside(name)).is_file():
            raise InputError(f"a file is missing ({name})")
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise InputError(f"a file is over the limit of {MAX_TEXT_BYTES >> 20} MiB ({name})")
        content = path.read_bytes()
        return re.sub("\r\n?", "\n", as_utf8(content, path)[0].decode()) if content else ""

    def config(self) -> TaskConfig:
        text = self.text(CONFIG)
        try:
            return TaskConfig.parse(tomllib.loads(text), CONFIG)
        except (tomllib.TOMLDecodeError, RecursionError) as error:
            raise InputError(f"its settings cannot be read ({CONFIG}: {error})") from None
        except InputError as error:
            raise InputError(f"its settings cannot be read ({str(error).splitlines()[0]})") from None

    def instruction(self, step: str | None) -> str:
        """The instruction of the task or of a step, without the canary that a benchmark may put above it."""
        name = f"steps/{step}/{INSTRUCTION}" if step else INSTRUCTION
        if not (text := _CANARY.sub("", self.text(name)).strip()):
            raise InputError(f"its instruction is empty ({name})")
        return text

    def entries(self, name: str, *, keeps_links: bool = False) -> dict[str, Path]:
        """All that is under one of its folders, by the path from there. A link stands for what it leads to."""
        walk = self._walk(Path(name), keeps_links, ())
        found = {path.relative_to(name).as_posix(): real for path, real in itertools.islice(walk, MAX_FILES + 1)}
        if len(found) > MAX_FILES:
            raise InputError(f"a folder is over the limit of {MAX_FILES:,} files ({name})")
        return found

    def _walk(self, name: Path, keeps_links: bool, above: tuple[Path, ...]) -> Iterator[tuple[Path, Path]]:
        if (folder := self.inside(name)) in above:
            raise InputError(f"it has a link that leads in a circle ({name})")
        if len(above) > MAX_DEPTH:
            raise InputError(f"it is over the limit of {MAX_DEPTH} folders in each other ({name!s:.60})")
        for path in sorted(folder.iterdir()) if folder.is_dir() else ():
            if keeps_links and path.is_symlink():
                yield name / path.name, path
            elif keeps_links or path.name not in _LEFT_BY_TOOLS:
                real = self.inside(name / path.name) if path.is_symlink() else path
                if real.is_file() or real.is_dir():
                    yield name / path.name, real
                if real.is_dir():
                    yield from self._walk(name / path.name, keeps_links, (*above, folder))

    def files(self) -> dict[str, Path]:
        """All that the task is made of. The links of its environment go into the image as links."""
        found = {name: self.inside(name) for name in (CONFIG, INSTRUCTION) if self.has(name)}
        for top in _FOLDERS:
            entries = self.entries(top, keeps_links=top == "environment")
            found |= {f"{top}/{name}": path for name, path in entries.items()}
        return found

    def digest(self) -> str:
        """A hash of the files, which stays the same when the folder is moved, renamed or checked out again."""
        parts: list[object] = []
        for name, path in self.files().items():
            if path.is_symlink():
                parts.append((name, "link", str(path.readlink())))
            elif path.is_file():
                with path.open("rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
                parts.append((name, name.startswith("environment/") and bool(path.stat().st_mode & 0o100), content))
        return digest(parts)
