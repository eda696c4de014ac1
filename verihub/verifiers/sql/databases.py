"""A task's databases, and the sandbox in which queries are run on them."""

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from verihub.core.types import Task
from verihub.data.cells.values import structured
from verihub.data.formats.tables import cell
from verihub.sandbox.base import Limits, Program, Runtime, Sandbox, SandboxUnavailable
from verihub.sandbox.catalog import SandboxSettings, open_sandbox
from verihub.verifiers.code.runs import failure_of
from verihub.verifiers.sql.ordering import Row

MAX_COPIED_BYTES = 8 << 20
"""A sandbox on this machine reads larger databases where they are, instead of getting a copy."""
MAX_SENT_BYTES = 256 << 20

_MODULES = {"verihub_sql": "import json, sqlite3"}
_PROGRAM = """
import json, sqlite3, sys
job, tables_read = json.load(sys.stdin), set()
results, width = [[] for _ in job["queries"]], 0
def allow(action, table, *_):
    if action == sqlite3.SQLITE_READ:
        tables_read.add(table)
    reading = (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, 33)  # The last is RECURSIVE.
    return sqlite3.SQLITE_OK if action in reading else sqlite3.SQLITE_DENY
def allow_building(action, file, *_):  # VACUUM INTO attaches its file too.
    names_a_file = action == sqlite3.SQLITE_ATTACH and file not in ("", ":memory:")
    return sqlite3.SQLITE_DENY if names_a_file else sqlite3.SQLITE_OK
for address, script in job["databases"]:
    database = sqlite3.connect(address, uri=True)
    database.text_factory = lambda text: text.decode(errors="replace")
    database.set_authorizer(allow_building)
    database.executescript("PRAGMA temp_store = MEMORY;" + script)
    database.set_authorizer(allow)
    for query, tables in zip(job["queries"], results):
        cursor, rows = database.execute(query), {}
        if cursor.description is None:
            sys.exit("error: it is not a query")
        for number, row in enumerate(cursor):
            rows[row if job["distinct"] else number] = row
            if len(rows) == job["enough"]:
                break
        tables.append(list(rows.values()))
        width = len(cursor.description)
    database.close()
json.dump({"results": results, "width": width, "reads": bool(tables_read)}, sys.stdout, default=repr)
"""


class QueryFailed(Exception):
    """A query failed or broke a limit. The message says how."""


class QueryResults(NamedTuple):
    results: list[list[list[Row]]]
    """For each query, its rows on each database."""
    width: int
    reads: bool
    """Whether a table was read."""


def database_file(task: Task) -> Any:
    """The one field through which a task names a file. The server takes no such task from a caller."""
    return cell(task.info, "database", None)


@dataclass(frozen=True)
class Databases:
    files: tuple[Path, ...] = ()
    scripts: tuple[str, ...] = ()

    @classmethod
    def of(cls, task: Task, *, with_test_suite: bool) -> "Databases":
        """Spider's test suite is the other databases in the folder that bears the database's name."""
        if not (named := database_file(task)):
            schema = cell(task.info, "schema", None) or ""
            return cls(
                scripts=tuple(f"{schema};\n{rows}" for rows in structured(cell(task.info, "rows", None)) or [""])
            )
        path = Path(str(named)).absolute()
        others = sorted(path.parent.glob("*.sqlite")) if with_test_suite and path.parent.name == path.stem else []
        return cls(files=tuple(dict.fromkeys([path, *others])))

    @property
    def size(self) -> int:
        return sum(path.stat().st_size for path in self.files)


class QueryRunner:
    """A sandbox is told at its start which files it may read, so it is replaced when another large one turns up."""

    def __init__(self, settings: SandboxSettings) -> None:
        self._settings = settings
        self._expected: set[Path] = set()
        self._shown: frozenset[Path] = frozenset()
        self._sandbox = open_sandbox(settings, Runtime(modules=_MODULES))
        self._runs: Counter[Sandbox] = Counter()

    def problem(self, databases: Databases) -> str | None:
        """Returns why the databases cannot be used, or None. It notes large files, so that one sandbox serves all."""
        if missing := [path for path in databases.files if not path.is_file()]:
            return f"the database {missing[0]} is missing"
        if self._reads_in_place(databases):
            self._expected.update(databases.files)
        elif databases.size > MAX_SENT_BYTES:
            return (
                f"{databases.files[0]} is over the {MAX_SENT_BYTES >> 20} MiB that can be sent to a "
                f"{self._settings.name} sandbox. The local sandbox takes any size"
            )
        return None

    def _reads_in_place(self, databases: Databases) -> bool:
        return self._settings.name in ("local", "unisolated") and databases.size > MAX_COPIED_BYTES

    async def start(self) -> None:
        [result] = await self._sandbox.run(Program("import sqlite3"))
        if failure := failure_of(result, "a trial"):
            raise SandboxUnavailable(f"the sandbox cannot run SQLite: {failure}")

    async def run(
        self, databases: Databases, queries: Sequence[str], seconds: float, *, distinct: bool, enough: int | None = None
    ) -> QueryResults:
        """Each query stops at `enough` rows. Raises `QueryFailed`."""
        copies: dict[str, bytes] = {}
        if self._reads_in_place(databases):
            self._show(databases.files)
            addresses = [path.resolve().as_uri() for path in databases.files]
        else:
            copies = {f"db{at}": _contents(path, path.stat().st_mtime_ns) for at, path in enumerate(databases.files)}
            addresses = [f"file:{name}" for name in copies]
        sources = [(f"{address}?mode=ro&immutable=1", "") for address in addresses]
        sources += [(":memory:", script) for script in databases.scripts]
        job = json.dumps({"databases": sources, "queries": queries, "distinct": distinct, "enough": enough}).encode()
        # Sorts are done in memory, and one may be as large as the database.
        limits = Limits(seconds, memory_mb=1024 + min(databases.size >> 20, 7168), output_mb=64)
        sandbox = self._sandbox
        self._runs[sandbox] += 1
        try:
            [result] = await sandbox.run(Program(_PROGRAM, job, limits, copies))
        finally:
            self._runs[sandbox] -= 1
            self._close_replaced()
        if failure := failure_of(result, "the query"):
            raise QueryFailed(failure)
        found = json.loads(result.stdout)
        results = [[list(map(tuple, rows)) for rows in tables] for tables in found["results"]]
        return QueryResults(results, found["width"], found["reads"])

    def _show(self, files: Sequence[Path]) -> None:
        if not self._shown.issuperset(files):
            self._shown = self._shown.union(files, self._expected)
            self._runs[self._sandbox] += 0
            paths = sorted(str(path.resolve()) for path in self._shown)
            self._sandbox = open_sandbox(self._settings, Runtime(modules=_MODULES, paths=paths))

    def _close_replaced(self) -> None:
        for sandbox in [each for each, runs in self._runs.items() if not runs and each is not self._sandbox]:
            del self._runs[sandbox]
            sandbox.close()

    def close(self) -> None:
        for sandbox in {self._sandbox, *self._runs}:
            sandbox.close()


@functools.lru_cache(maxsize=4)
def _contents(path: Path, modified: int) -> bytes:
    return path.read_bytes()
