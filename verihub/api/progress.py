"""Progress for a notebook or a script: one line on stderr, which is rewritten in place."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from tqdm import tqdm

Show = Callable[[int, int, str], None]
"""A function that takes the number of finished items, the total and a note."""


@contextmanager
def progress_line(unit: str, is_shown: bool) -> Iterator[Show]:
    """Yield a `Show`. The line appears only at its first call, so that bad input prints nothing but its error."""
    lines: list[tqdm[NoReturn]] = []

    def show(done: int, total: int, note: str) -> None:
        if not lines:
            options: dict[str, Any] = {"file": sys.stderr, "mininterval": 0.5, "miniters": 0, "disable": not is_shown}
            lines.append(tqdm(total=total, unit=unit, postfix=note, **options))
        line = lines[0]
        line.total = total
        line.set_postfix_str(note, refresh=done == line.n)  # The new note may have to stand through a long wait.
        line.update(done - line.n)

    try:
        yield show
    finally:
        for line in lines:
            line.close()
