"""What every back end makes of a caller's commands and paths."""

import errno
import posixpath
from collections.abc import Mapping

from verihub.sandbox.workspaces.base import Changes, File, Ran

DEFAULT_WORKDIR = "/app"
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
MAX_COMMAND_BYTES = 1 << 20
UNFIT_COMMAND = Ran("exited", 126, b"bash: a command can have no null character, and at most 1 MiB.\n")

_PIECE = 30_000  # Linux takes 128 KiB in one argument, and a character has up to four bytes.


def bash_arguments(command: str) -> list[str] | None:
    """Return the arguments that run a command in bash, or None if it is too long or has a null character."""
    encoded = command.encode(errors="replace")
    if b"\0" in encoded or len(encoded) > MAX_COMMAND_BYTES:
        return None
    if len(command := encoded.decode()) <= _PIECE:
        return ["bash", "-c", command]
    pieces = (command[start : start + _PIECE] for start in range(0, len(command), _PIECE))
    return ["bash", "-c", 'eval "set --; $(printf %s "$@")"', "bash", *pieces]


def absolute(path: str) -> str:
    """Normalise an absolute path, and raise `OSError` for any other."""
    try:
        is_path = b"\0" not in path.encode(errors="surrogateescape") and path.startswith("/")
    except UnicodeEncodeError:
        is_path = False
    if not is_path:
        raise OSError(errno.EINVAL, "Not an absolute path", path)
    return posixpath.normpath("/" + path.lstrip("/"))


def normalised(changes: Changes) -> Mapping[str, File | None]:
    return {absolute(path): file and file._replace(mode=_mode(file)) for path, file in changes.items()}


def _mode(file: File) -> int:
    """No file is set-user-id, and whoever may list a folder may enter it."""
    mode = file.mode & 0o1777
    return mode | (mode & 0o444) >> 2 if file.kind == "folder" else mode
