"""The `sql` verifier: a query is right if SQLite gives a gold query's rows on every one of the task's databases."""

import re
from dataclasses import dataclass

from pydantic import Field

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.data.cells.values import structured
from verihub.data.formats.tables import cell
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers.code.extract import find_program
from verihub.verifiers.code.languages import Language
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.sql.databases import Databases, QueryFailed, QueryResults, QueryRunner
from verihub.verifiers.sql.matching import RULES, Expected, RulesName, Table, exactly, in_any_order, matches, rounded
from verihub.verifiers.sql.ordering import Ordering

_SQL = Language(name="sql", aliases=("sqlite", "sqlite3", "mysql", "postgresql"), file="query.sql", run=("sqlite3",))
_GOLDS_KEPT = 256
_MAX_TIED_ROWS = 1000
_SPLIT_OPERATOR = re.compile(r"(?<=[<>!]) (?==)")


class SqlSettings(Settings):
    """The settings of the `sql` verifier."""

    rules: RulesName | None = None
    """Whose rules decide whether two queries give the same rows: verihub's (`default`), Spider's or BIRD's. If you
    leave it unset, a file in Spider's or BIRD's layout is graded by that benchmark's rules."""
    timeout: float | None = Field(None, gt=0, le=3600)
    """The CPU seconds for one query. If you leave it unset, it is 5 under the default rules, 60 under Spider's and
    30 under BIRD's."""
    sandbox: SandboxSettings = SandboxSettings()
    """The sandbox in which queries run."""


@dataclass(frozen=True)
class _Question:
    """All that a verdict depends on, apart from the reply."""

    golds: tuple[str, ...]
    databases: Databases
    rules: str
    order_counts: bool


@dataclass(frozen=True)
class _Gold:
    query: str
    tables: list[Table]
    width: int
    reads: bool
    ordered: bool


class SqlVerifier(Verifier):
    """Pays 1 if the reply's SQLite query gives the same rows as the task's own query."""

    Settings = SqlSettings
    instruction = "Reply with one SQLite query."

    def __init__(self, settings: SqlSettings) -> None:
        self._settings = settings
        self._runner = QueryRunner(settings.sandbox)
        self._golds: dict[_Question, list[_Gold]] = {}

    def _question(self, task: Task) -> _Question:
        rules = str(self._settings.rules or cell(task.info, "sql_rules", None) or "default")
        others = structured(cell(task.info, "gold_queries", None))
        golds = dict.fromkeys(map(str, [task.answer, *(others if isinstance(others, list) else [])]))
        order_counts = str(cell(task.info, "ordered", None)).lower() not in ("false", "0")
        return _Question(tuple(golds), Databases.of(task, with_test_suite=rules == "spider"), rules, order_counts)

    def task_problem(self, task: Task) -> str | None:
        if not task.answer:
            return "there is no gold query"
        question = self._question(task)
        if question.rules not in RULES:
            return f"'sql_rules' must be one of {', '.join(RULES)}, not {question.rules!r:.40}"
        scripts = question.databases.scripts
        if scripts and not any(script.strip() for script in scripts):
            return "no database is named. Put it beside the task file under the same name, or add a `database` column"
        if scripts and not any(re.search(r"\binsert\b", script, re.IGNORECASE) for script in scripts):
            return "the database has no rows, so any query that finds none would pass. Add INSERTs to the schema"
        return self._runner.problem(question.databases)

    def solution(self, task: Task) -> str | None:
        return f"```sql\n{task.answer}\n```"

    async def start(self) -> None:
        await self._runner.start()

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        question = self._question(task)
        golds = await self._golds_of(question)
        try:
            query = find_program(reply, _SQL, ()).strip()
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        try:
            found = await self._run(question, [query], enough=1 + max(len(t) for gold in golds for t in gold.tables))
        except QueryFailed as failure:
            return Verdict.wrong(query, str(failure))
        if not (golds := [gold for gold in golds if found.reads or not gold.reads]):
            return Verdict.wrong(query, "the query reads no table")
        rules, [tables] = RULES[question.rules], found.results
        for gold in golds:
            expected = [exactly(table, gold.ordered) for table in gold.tables]
            if matches(expected, tables, ordered=gold.ordered, any_columns=not rules.compares_sets):
                return Verdict.right(query, "it gives the gold query's rows")
        for gold in () if rules.is_published else golds:
            if await self._differs_in_ties(question, gold, query, found):
                return Verdict.right(query, "it gives the gold query's rows, with a tie broken in another way")
        return Verdict.wrong(query, "it gives other rows than the gold query")

    async def _differs_in_ties(self, question: _Question, gold: _Gold, query: str, found: QueryResults) -> bool:
        """Luck must not gain by this, so the query has to stay right however its own ties are broken."""
        if (gold.width, list(map(len, gold.tables))) != (found.width, list(map(len, found.results[0]))):
            return False
        allowed, own = await self._ties(question, gold), Ordering.of(query)
        if not allowed or not matches(allowed, found.results[0], ordered=gold.ordered, any_columns=True):
            return False
        try:
            extremes = await self._run(question, own.extremes(found.width, own.offset, own.limit))
        except QueryFailed:
            return False
        return all(matches(allowed, tables, ordered=gold.ordered, any_columns=True) for tables in extremes.results)

    async def _ties(self, question: _Question, gold: _Gold) -> list[Expected] | None:
        """All that the gold query could have given on each database. None where that cannot be worked out."""
        ordering = Ordering.of(gold.query)
        if not ordering.may_tie:
            return None
        reach = None if ordering.limit is None else ordering.offset + ordering.limit + _MAX_TIED_ROWS
        try:
            extremes = await self._run(question, ordering.extremes(gold.width, 0, reach))
        except QueryFailed:
            return None
        allowed = []
        for table, upwards, downwards in zip(gold.tables, *extremes.results, strict=True):
            ties = ordering.ties(upwards, downwards)
            allowed.append((ties if gold.ordered or not ties else in_any_order(ties)) or exactly(table, gold.ordered))
        return allowed

    async def _golds_of(self, question: _Question) -> list[_Gold]:
        if (golds := self._golds.get(question)) is None:
            golds = [await self._gold(question, query) for query in question.golds]
            if not (golds := [gold for gold in golds if any(gold.tables) or RULES[question.rules].is_published]):
                raise VerifierError("the gold query finds no rows, so any query that finds none would pass")
            self._golds = {**dict(list(self._golds.items())[-_GOLDS_KEPT:]), question: golds}
        return golds

    async def _gold(self, question: _Question, query: str) -> _Gold:
        try:
            found = await self._run(question, [query])
        except QueryFailed as failure:
            raise VerifierError(str(failure).replace("the query", "the gold query or its database", 1)) from None
        is_sorted = "order by" in query.lower() if question.rules == "spider" else Ordering.of(query).is_sorted
        ordered = is_sorted and question.order_counts and not RULES[question.rules].compares_sets
        return _Gold(query, found.results[0], found.width, found.reads, ordered)

    async def _run(self, question: _Question, queries: list[str], enough: int | None = None) -> QueryResults:
        rules = RULES[question.rules]
        if question.rules == "spider":  # Some of its golds have `> =`.
            queries = [_SPLIT_OPERATOR.sub("", query) for query in queries]
        seconds = (self._settings.timeout or rules.timeout) * len(queries)
        found = await self._runner.run(
            question.databases, queries, seconds, distinct=rules.compares_sets, enough=enough
        )
        if rules.is_published:
            return found
        return found._replace(results=[[list(map(rounded, rows)) for rows in tables] for tables in found.results])

    def close(self) -> None:
        self._runner.close()
