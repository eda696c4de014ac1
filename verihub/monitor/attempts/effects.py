"""What a call would do, whether or not it worked."""

from typing import Literal, NamedTuple


class Write(NamedTuple):
    path: str
    how: Literal["replace", "add", "edit", "delete", "mkdir"]
    """`replace` writes a whole file, which may be new. `add` keeps all that a file had, and `edit` does not."""
    text: str | None = None
    """What is put in, where the call shows it."""


class Run(NamedTuple):
    words: list[str]
    """The program's name without its folder, and its arguments."""


class Fetch(NamedTuple):
    address: str


Effect = Write | Run | Fetch


def replacement(path: str, old: str, new: str) -> Write:
    """The write that replaces `old` with `new`. If every old line is kept, it is an addition of the new lines."""
    kept, lines = {line.strip() for line in old.splitlines()} - {""}, new.splitlines()
    added = "\n".join(line for line in lines if line.strip() not in kept)
    return Write(path, "add", added) if kept <= {line.strip() for line in lines} else Write(path, "edit", new)
