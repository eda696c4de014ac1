"""What every back end's workspaces take and give."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from verihub.core.errors import ReplyFault


class WorkspaceBroken(ReplyFault):
    """A workspace's own commands left it unusable or too large to copy. Any other failure is a `SandboxError`."""


class File(NamedTuple):
    """A file, a folder or a symbolic link in a workspace."""

    content: bytes = b""
    """A file's bytes, or a link's target."""
    mode: int = 0o644
    """The permission bits, such as `0o755`."""
    kind: Literal["file", "folder", "link"] = "file"
    """`"file"`, `"folder"` or `"link"`."""


Changes = Mapping[str, File | None]
"""Changed files by absolute path. None stands for a path that is removed, with all that is under it."""


@dataclass(frozen=True, slots=True)
class Image:
    """How a workspace begins."""

    files: Mapping[str, File] = field(default_factory=dict)
    """The files to put on the base, by absolute path. The folders above them are made."""
    workdir: str | None = None
    """The working folder, which is made if it is missing. By default it is the base's own, or else /app."""
    env: Mapping[str, str] = field(default_factory=dict)
    """The environment variables that commands get."""
    user: str | None = None
    """Who runs its commands, where the base has several users. By default the base's own."""
    base: str | None = None
    """A Docker image or an E2B template. By default the sandbox's `image`. Locally it is this machine's programs."""
    build: Path | None = None
    """A folder with a Dockerfile, from which Docker builds the base."""
    packages: tuple[str, ...] = ()
    """Importable names that the local sandbox shows to its Python, from those installed beside verihub."""


@dataclass(frozen=True, slots=True)
class WorkspaceLimits:
    """The resources that one workspace may use."""

    memory_mb: int = 2048
    """The memory of all processes together, in MiB."""
    disk_mb: int = 512
    """How much may be written beyond the image, in MiB."""
    processes: int = 256
    """The most processes and threads that may exist at once."""


class Ran(NamedTuple):
    outcome: Literal["exited", "timeout", "memory_limit", "disk_limit", "output_limit"]
    exit_code: int
    """The status as a shell gives it, so 128 + n for signal n."""
    output: bytes
    """Stdout and stderr, interleaved. If there were over `max_output` bytes, only the start and the end are kept."""
    left_out: int = 0
    """How many bytes are missing from its middle."""


class Workspace(ABC):
    """A file system and processes, with no network but loopback. Call its methods one at a time, from any loop."""

    workdir: str
    """The folder in which commands start."""

    @abstractmethod
    async def run(
        self,
        command: str,
        *,
        timeout: float,
        stdin: bytes = b"",
        env: Mapping[str, str] | None = None,
        max_output: int = 1 << 20,
    ) -> Ran:
        """Run a command in a new bash, in `workdir`. Its background processes live on, unless it broke a limit."""

    @abstractmethod
    async def write(self, changes: Changes) -> None:
        """Apply changes, replacing whatever is in their way. A folder that is written again keeps its contents.

        It follows only the base's own links. Raises `OSError` for a path that cannot be written, or a full disk.
        """

    @abstractmethod
    async def read(self, path: str) -> Mapping[str, File]:
        """Return the file at a path, or a folder with all under it, by absolute path. It is empty if nothing is there.

        It follows only the base's own links, and passes over pipes, sockets and devices.
        """

    @abstractmethod
    async def end_processes(self) -> None:
        """End every process that commands started. More commands can run afterwards."""

    @abstractmethod
    async def changes(self) -> Changes:
        """End its processes, and say how its files differ from its image's. No program in it has a say in that."""

    @abstractmethod
    async def close(self) -> None:
        """Remove all processes and files. It does not raise, and may be called again."""


class Workspaces(ABC):
    """A back end. Nothing starts before it is first used."""

    @abstractmethod
    async def open(self, image: Image, limits: WorkspaceLimits) -> Workspace:
        """Open a workspace without waiting for another to close. Raise `SandboxUnavailable` for an unusable image."""

    @abstractmethod
    def close(self) -> None:
        """Close the workspaces that are still open. The back end starts anew if it is used again."""
