"""Puzzles and databases, whose rows hold what a checker needs."""

import ast
import re
from dataclasses import replace
from typing import Any

from verihub.core.errors import InputError
from verihub.core.types import Task
from verihub.data.schemas.base import Layout
from verihub.data.schemas.plain import Plain
from verihub.data.tables import Row, cell
from verihub.data.values import structured

_CREATE = re.compile(r"\bCREATE\s+(?:TABLE|VIEW)\b[^;]*;?", re.IGNORECASE)
_SCRIPT_NAMES = ("schema", "sql_context", "context")


class KnightsAndKnaves(Plain):
    name, domain, verifier = "Knights and Knaves", "puzzle", "puzzle"
    prompt_names, answer_names = ("quiz",), ("solution_text", "solution_text_format")

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("quiz", "names", "statements")

    def task(self, row: Row) -> Task:
        task, statements = super().task(row), cell(row, "statements", None)
        try:
            statements = ast.literal_eval(statements) if isinstance(statements, str) else statements
        except (ValueError, SyntaxError, RecursionError):
            raise InputError("'statements' must be a Python tuple, as in the K&K data set") from None
        facts = {"puzzle": "knights_knaves", "names": structured(cell(row, "names", None)), "statements": statements}
        prompt = f'{task.prompt}\nSay it of each, as in "Zoey is a knight, Oliver is a knave".'
        return replace(task, prompt=prompt, info={**row, **facts})


class Countdown(Plain):
    name, domain, verifier = "Countdown", "puzzle", "puzzle"
    prompt_names, answer_names = ("nums",), ()

    @staticmethod
    def fits(layout: Layout) -> bool:
        return layout.columns.has("nums", "target")

    def prompt_value(self, row: Row) -> Any:
        if self.layout.settings.prompt:
            return super().prompt_value(row)
        numbers, target = self._facts(row)
        return f"Use each of {', '.join(map(str, numbers))} once, with + - * / and brackets, to make {target}."

    def _facts(self, row: Row) -> tuple[list[int], int]:
        try:
            return [int(number) for number in structured(cell(row, "nums"))], int(cell(row, "target"))
        except (TypeError, ValueError):
            raise InputError("'nums' must be a list of whole numbers, and 'target' a whole number") from None

    def task(self, row: Row) -> Task:
        numbers, target = self._facts(row)
        info = {**row, "puzzle": "countdown", "numbers": numbers, "target": target}
        return replace(super().task(row), info=info, key=f"countdown {sorted(numbers)} {target}")


class TextToSql(Plain):
    """The prompt shows the tables and not their rows, so that a result cannot be copied from it."""

    name, domain, verifier = "text to SQL", "code", "sql"
    prompt_names, answer_names = ("question", "sql_prompt", "prompt"), ("sql", "query", "answer")

    @staticmethod
    def fits(layout: Layout) -> bool:
        columns = layout.columns
        scripts = [str(value) for name in _SCRIPT_NAMES for value in columns.values(name)]
        stored = any(str(value).endswith((".sqlite", ".sqlite3", ".db")) for value in columns.values("database"))
        return stored or any(map(_CREATE.search, scripts))

    def __init__(self, layout: Layout) -> None:
        super().__init__(layout)
        self._tables: dict[str, str] = {}

    def task(self, row: Row) -> Task:
        task, info = super().task(row), dict(row)
        if database := cell(row, "database", None):
            info["database"] = path = str(self.layout.table.path.parent / database)
            tables = self._tables[path] = self._tables.get(path) or _tables_in(path)
        else:
            info["schema"] = script = next(filter(None, (cell(row, name, None) for name in _SCRIPT_NAMES)), "")
            tables = "\n".join(_CREATE.findall(str(script)))
        return replace(task, prompt=f"```sql\n{tables}\n```\n\n{task.prompt}", info=info)


def _tables_in(path: str) -> str:
    import sqlite3
    from contextlib import closing
    from pathlib import Path

    try:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?immutable=1&mode=ro", uri=True)) as database:
            made = database.execute("SELECT sql FROM sqlite_master WHERE type IN ('table', 'view')").fetchall()
    except sqlite3.Error as error:
        raise InputError(f"cannot read the database {path}: {error}") from None
    return "\n".join(f"{sql};" for (sql,) in made)
