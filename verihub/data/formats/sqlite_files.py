"""The databases that lie beside a task file."""

import re
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from verihub.core.errors import InputError

if TYPE_CHECKING:
    import sqlite3

ENDINGS = (".sqlite", ".sqlite3", ".db", ".sql")
MAX_SCRIPT_BYTES = 16 << 20

_FOLDER = re.compile(r"databases?|(?:^|_)dbs?$", re.IGNORECASE)
_STATEMENT = re.compile(r"""(?>(?:'[^']*+'?|"[^"]*+"?|--[^\n]*+|/\*.*?(?:\*/|\Z)|[^;])+)""", re.DOTALL)
_MAKES_A_TABLE = re.compile(r"(?>(?:\s|--[^\n]*+|/\*.*?\*/)*)(CREATE\s+(?:TABLE|VIEW)\b.*)", re.IGNORECASE | re.DOTALL)
_PROBE_STEPS = 1_000_000


def find(name: str, task_file: Path) -> Path | None:
    """Find a database by its path, or by its name in a folder. `dev.json` tries `dev_databases` before `database`."""
    beside = task_file.parent
    if name.endswith(ENDINGS) and (beside / name).is_file():
        return beside / name
    folders = [each for each in sorted(beside.iterdir()) if _FOLDER.search(each.name) and each.is_dir()]
    words = set(re.split(r"[\W_]+", task_file.stem.lower()))
    folders.sort(key=lambda folder: (folder.name.lower().partition("_")[0] not in words, "_" in folder.name))
    # BIRD's archives unpack into a folder of their own name.
    folders = [inner for folder in folders for inner in (folder, folder / folder.name)]
    files = [name] if name.endswith(ENDINGS) else [name + ending for ending in ENDINGS]
    places = (place / file for folder in (*folders, beside) for file in files for place in (folder / name, folder))
    try:
        return next(filter(Path.is_file, places), None)
    except (OSError, ValueError):  # No file can have such a name.
        return None


def of_the_file(task_file: Path) -> Path | None:
    """The database for rows that name none: the one with the file's own name, or else the only one beside it."""
    beside = [each for each in task_file.parent.iterdir() if each.suffix in ENDINGS and each.is_file()]
    named = sorted((each for each in beside if each.stem.lower() == task_file.stem.lower()), key=str, reverse=True)
    stored = [each for each in beside if each.suffix != ".sql"]
    return named[0] if named else stored[0] if len(stored) == 1 else None


def _opened(path: Path) -> "sqlite3.Connection":
    import sqlite3

    return sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1&mode=ro", uri=True)


def tables_in(path: Path) -> str:
    import sqlite3

    try:
        with closing(_opened(path)) as database:
            made = database.execute("SELECT sql FROM sqlite_master WHERE type IN ('table', 'view')").fetchall()
    except sqlite3.Error as error:
        raise InputError(f"cannot read the database {path}: {error}") from None
    return "\n".join(f"{sql};" for (sql,) in made)


def script_in(path: Path) -> str:
    if path.stat().st_size > MAX_SCRIPT_BYTES:
        raise InputError(
            f"{path} is over {MAX_SCRIPT_BYTES >> 20} MiB, which is too much to run for every reply. "
            f"Build it once: sqlite3 {path.with_suffix('.sqlite')} < {path}"
        )
    try:
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot read {path} as UTF-8 text: {error}") from None


def tables_made_by(script: str) -> str:
    made = (_MAKES_A_TABLE.fullmatch(statement) for statement in _STATEMENT.findall(script))
    return "\n".join(f"{each[1].rstrip()};" for each in made if each)


def finds_nothing(path: Path, query: str) -> bool:
    """Whether a file's own query finds no row. It gives up on a slow query, so that loading stays quick."""
    import sqlite3

    reading = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION)
    try:
        with closing(_opened(path)) as database:
            database.text_factory = bytes
            database.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, 1 << 20)
            database.set_authorizer(lambda action, *_: sqlite3.SQLITE_DENY * (action not in reading))
            database.set_progress_handler(lambda: 1, _PROBE_STEPS)
            return database.execute(query).fetchone() is None
    except (sqlite3.Error, ValueError):
        return False
