"""The files in which pytest keeps its settings beside other tools'. Only its own section is restored."""

import posixpath
import re
import tomllib

from verihub.sandbox.workspaces.base import File


def is_shared(path: str) -> bool:
    return posixpath.basename(path) in ("pyproject.toml", "setup.cfg", "tox.ini")


def with_old_settings(path: str, file: File | None, old: File | None) -> File | None:
    """Return the file with pytest's settings restored from `old`, or `old` itself if that cannot be done."""
    (before, _), (own, rest) = _sections(old), _sections(file)
    if file is None or file.kind != "file":
        return old if before or file else None
    amended = file if own == before else file._replace(content=f"{rest}\n{before}".encode(errors="surrogateescape"))
    return amended if not path.endswith(".toml") or _pytest_table(amended) == _pytest_table(old) else old


def _sections(file: File | None) -> tuple[str, str]:
    """Split a file into pytest's sections and the rest."""
    own, rest, is_pytests = list[str](), list[str](), False
    for line in file.content.decode("utf-8-sig", "surrogateescape").splitlines(keepends=True) if file else ():
        if line.startswith("["):
            is_pytests = bool(re.match(r"\[\W*(?:tool\W+)?pytest\b", line))
        (own if is_pytests else rest).append(line)
    return "".join(own).strip(), "".join(rest)


def _pytest_table(file: File | None) -> object:
    """Parse pytest's table, since TOML can spell it without a section header."""
    try:
        return tomllib.loads(file.content.decode() if file else "").get("tool", {}).get("pytest")
    except (ValueError, AttributeError, RecursionError):
        return file
