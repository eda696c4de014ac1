"""Questions about a database: Spider, BIRD, Defog's, and files that hold or name their own."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.core.types import Task
from verihub.data.cells.columns import ANSWER_RANKS, PROMPT_RANKS
from verihub.data.cells.values import structured
from verihub.data.formats import sqlite_files
from verihub.data.formats.tables import Row, cell, plain_name
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain

_CREATE = re.compile(r"\bCREATE\s+(?:TABLE|VIEW)\b[^;]*;?", re.IGNORECASE)
_INSERT = re.compile(r"\binsert\b", re.IGNORECASE)
_QUERY = re.compile(r"[\s(]*(?:select|with)\b", re.IGNORECASE)
_SCRIPT_NAMES = ("schema", "sql_context", "context")
_DATABASE_NAMES = ("database", "db_path", "db_id", "db", "db_name", "database_name", "database_id")
_GOLD_NAMES = (
    *("sql", "query", "answer", "gold", "gold_sql", "gold_query", "sql_query", "ground_truth", "output"),
    *(name for rank in ANSWER_RANKS for name in rank),
)
_SELECTS = re.compile(r"[\s(]*(?:select\b.{1,2000}?\bfrom|with\b.{1,200}?\bas\s*\()", re.IGNORECASE | re.DOTALL)
_HINT_NAMES = ("evidence", "external_knowledge", "instructions", "hint")
_ASKS_FOR_ORDER = re.compile(r"\b(?:order|sort|arrange)\b", re.IGNORECASE)


def _queries(value: Any) -> list[str]:
    """A gold is a query, a list of acceptable ones, or an object that holds either."""
    value = structured(value)
    if isinstance(value, dict):
        value = next(filter(None, (cell(value, name, None) for name in _GOLD_NAMES)), None)
    listed = value if isinstance(value, list) else [value]
    return [each.strip() for each in listed if isinstance(each, str) and each.strip()]


def _gold_column(layout: Layout) -> str | None:
    """Spider's `sql` is a parse tree, and elsewhere `query` may be the question."""
    for name in filter(None, [layout.settings.answer, *_GOLD_NAMES]):
        if any(_QUERY.match(query) for value in layout.columns.values(name) for query in _queries(value)):
            return layout.columns.first(name)
    return None


def has_queries(layout: Layout) -> bool:
    """Whether most golds are queries, and not sentences that begin with "Select" or "With"."""
    column = _gold_column(layout)
    golds = layout.columns.values(column) if column else []
    return 2 * sum(any(map(_SELECTS.match, _queries(gold))) for gold in golds) > len(golds)


class TextToSql(Plain):
    """The prompt shows the tables and not their rows, so that a result cannot be copied from it."""

    name, domain, verifier = "text to SQL", "code", "sql"
    prompt_names, answer_names = ("question", "sql_prompt", "prompt"), ("sql", "query", "answer")

    @staticmethod
    def fits(layout: Layout) -> bool:
        columns = layout.columns
        scripts = [str(value) for name in _SCRIPT_NAMES for value in columns.values(name)]
        stored = any(str(value).endswith(sqlite_files.ENDINGS) for value in columns.values("database"))
        if stored or any(map(_CREATE.search, scripts)) or _names_databases(layout):
            return True
        return (
            not layout.answer_as_written and has_queries(layout) and bool(sqlite_files.of_the_file(layout.table.path))
        )

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.answer = self.answer if layout.settings.answer else _gold_column(layout) or self.answer
        if self.prompt == self.answer and not layout.settings.prompt:
            self.prompt = layout.columns.choose("prompt", PROMPT_RANKS, str, [self.answer]) or self.prompt
        self._database = layout.columns.first(*_DATABASE_NAMES)
        has_own = self._database or any(_CREATE.search(str(v)) for n in _SCRIPT_NAMES for v in layout.columns.values(n))
        self._shared = "" if has_own or not (path := sqlite_files.of_the_file(layout.table.path)) else path.name
        if self._shared:
            self.notes.append(f"No row names a database, so all are asked of {self._shared}, which is beside the file.")
        self._hints = [found for name in _HINT_NAMES if (found := layout.columns.first(name))]
        self.roles |= {self._database: "database"} if self._database else {}
        self._paths: dict[str, Path | None] = {}
        self._contents: dict[Path, tuple[str, dict[str, str]]] = {}

    @property
    def databases(self) -> list[Path]:
        """The files that the rows read so far have named."""
        return list(self._contents)

    def read_answer(self, value: Any) -> str | None:
        return next(iter(_queries(value)), None)

    def facts(self, row: Row) -> Row:
        """What else the verifier is told."""
        return {}

    def task(self, row: Row) -> Task:
        task = super().task(row)
        tables, database = self._database_of(row)
        # A `database` that is only a name must not reach the verifier, which would take it for a file.
        info = {name: value for name, value in row.items() if plain_name(name) != "database"}
        if self.answer and len(golds := _queries(cell(row, self.answer, None))) > 1:
            info["gold_queries"] = golds
        hints = [hint for name in self._hints if isinstance(hint := cell(row, name), str) and hint.strip()]
        parts = [] if _CREATE.search(task.prompt) else [f"```sql\n{tables}\n```"]
        parts += [task.prompt, *(f"Note: {hint.strip()}" for hint in hints if hint.strip() not in task.prompt)]
        return replace(task, prompt="\n\n".join(parts), info=info | self.facts(row) | database)

    def _database_of(self, row: Row) -> tuple[str, dict[str, str]]:
        """The statements that make its tables, and the field from which the verifier gets it."""
        script = str(next(filter(None, (cell(row, name, None) for name in _SCRIPT_NAMES)), ""))
        name = str(cell(row, self._database, None) or "") if self._database else self._shared
        if _CREATE.match(name.lstrip()):  # The column holds the database itself, and not its name.
            script, name = name, ""
        is_whole = bool(_INSERT.search(script) or cell(row, "rows", None))
        if not name or (is_whole and not name.endswith(sqlite_files.ENDINGS)):
            return "\n".join(_CREATE.findall(script)), {"schema": script}
        if name not in self._paths:
            self._paths[name] = sqlite_files.find(name, self.layout.table.path)
        if (path := self._paths[name]) is None:
            raise InputError(
                f"found no database {name!r:.80}. Beside the task file, put it at databases/NAME/NAME.sqlite or "
                "databases/NAME.sql, or give its path in a column called `database`."
            )
        if path not in self._contents:
            self._contents[path] = _contents_of(path)
        return self._contents[path]


def _contents_of(path: Path) -> tuple[str, dict[str, str]]:
    if path.suffix != ".sql":
        return sqlite_files.tables_in(path), {"database": str(path)}
    script = sqlite_files.script_in(path)
    return sqlite_files.tables_made_by(script), {"schema": script}


def _names_databases(layout: Layout, *needed: str) -> bool:
    return bool(layout.columns.first(*_DATABASE_NAMES) and layout.columns.has(*needed) and _gold_column(layout))


class Bird(TextToSql):
    name = "BIRD"

    @staticmethod
    def fits(layout: Layout) -> bool:
        return _names_databases(layout, "db_id", "evidence")

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.notes.append("Rows are compared by BIRD's rules, unless the verifier has `rules: default`.")

    def facts(self, row: Row) -> Row:
        return {"sql_rules": "bird"}


class Spider(TextToSql):
    name = "Spider"

    @staticmethod
    def fits(layout: Layout) -> bool:
        return _names_databases(layout, "db_id") and not layout.columns.first("database", *_SCRIPT_NAMES)

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self.notes.append("Rows are compared by Spider's rules, unless the verifier has `rules: default`.")

    def facts(self, row: Row) -> Row:
        return {"sql_rules": "spider"}

    def not_for_training(self, task: Task) -> str | None:
        path = task.info.get("database")
        if path and task.answer and sqlite_files.finds_nothing(Path(path), task.answer):
            return "the gold query finds no rows, so any query that finds none would be paid"
        return None


class Defog(TextToSql):
    """Defog's SQL-Eval. Its golds often sort where the question does not ask, and its evaluator then ignores order."""

    name = "Defog's SQL-Eval"

    @staticmethod
    def fits(layout: Layout) -> bool:
        return _names_databases(layout, "instructions") and bool(layout.columns.first("category", "query_category"))

    def facts(self, row: Row) -> Row:
        kind = cell(row, "category", None) or cell(row, "query_category", None)
        return {"ordered": kind == "order_by" or bool(_ASKS_FOR_ORDER.search(str(self.prompt_value(row))))}
