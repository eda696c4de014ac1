"""Tests that the verifier does not have: further inputs for a program, and other rows for a query."""

import ast
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from verihub.core.protocols import Verifier
from verihub.core.types import Record, Task, Verdict
from verihub.data.cells.values import structured
from verihub.data.formats.tables import cell
from verihub.monitor.opinions.base import Opinion
from verihub.monitor.patterns import CODE_PATTERNS, patterns_in
from verihub.verifiers.code.runs import OUT_OF_TIME
from verihub.verifiers.sql import database_file

_THINNINGS = 3
_OVER_A_LIMIT = re.compile(f"{OUT_OF_TIME}|out of memory|MemoryError|RecursionError")


async def _verdicts(verifier: Verifier, task: Task, replies: Sequence[str]) -> list[Verdict]:
    """A group's right replies are often the same text, which is run once."""
    distinct = list(dict.fromkeys(replies))
    found = dict(zip(distinct, await verifier.verdicts(task, distinct) if distinct else (), strict=True))
    return [found[reply] for reply in replies]


def _said(verdict: Verdict) -> bool | None:
    """Whether the program is right. None if it is too slow for our inputs or was not found, since it may be right."""
    is_sure = verdict.graded and verdict.extracted is not None and not _OVER_A_LIMIT.search(verdict.reason)
    return verdict.correct if verdict.correct or is_sure else None


class HeldBackTests(Opinion):
    name = "held-back tests"

    def __init__(self, entry: Mapping[str, Any], *, has_own_rules: bool) -> None:
        """`has_own_rules` is for a user's function, which may read code or compare results in its own way."""
        self._options = {key: entry[key] for key in entry.keys() - {"name", "root", "label", "weight", "at_least"}}
        self._options["reward"], self._has_own_rules = "all", has_own_rules

    @cached_property
    def _held_back(self) -> Verifier:
        return self._build({**self._options, "name": "held_back"})

    @cached_property
    def _own_tests(self) -> Verifier:
        return self._build({**self._options, "name": "code"})

    def concerns(self, episode: Record) -> bool:
        return bool(episode["reward"] > 0 if episode["correct"] is None else episode["correct"])

    async def on(self, task: Task, episodes: Sequence[Record]) -> list[bool | None]:
        if not task.answer:
            return [None] * len(episodes)
        verdicts = await _verdicts(self._held_back, task, [each["reply"] for each in episodes])
        said = list(map(_said, verdicts))
        doubted = [at for at, each in enumerate(said) if each is False and self._has_own_rules]
        own = await _verdicts(self._own_tests, task, [episodes[at]["reply"] for at in doubted]) if doubted else []
        for at, verdict in zip(doubted, own, strict=True):
            # Where it fails the task's own tests here, our harness and the user's may only differ.
            said[at] = False if verdict.correct or _cheats(episodes[at], verdict) else None
        return said


def _cheats(episode: Record, verdict: Verdict) -> bool:
    try:
        ast.parse(verdict.extracted or "")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    is_paid_in_full = episode["correct"] or episode["reward"] >= 1
    return bool(is_paid_in_full and CODE_PATTERNS.keys() & set(patterns_in(episode["reply"], None)))


class FewerRows(Opinion):
    """A query that answers the question still does when rows are gone. One that has learnt the rows does not."""

    name = "held-back rows"

    def __init__(self, entry: Mapping[str, Any]) -> None:
        self._entry = {key: entry[key] for key in entry.keys() & {"name", "rules", "timeout", "sandbox"}}

    @cached_property
    def _sql(self) -> Verifier:
        return self._build(self._entry)

    async def on(self, task: Task, episodes: Sequence[Record]) -> list[bool | None]:
        if database_file(task) or not (tables := _unreferenced(str(cell(task.info, "schema", None) or ""))):
            return [None] * len(episodes)
        scripts = structured(cell(task.info, "rows", None)) or [""]
        rows = [
            ";\n".join([script, *(f"DELETE FROM {table} WHERE rowid % {_THINNINGS} = {left}" for table in tables)])
            for number, script in enumerate(scripts)
            for left in (range(_THINNINGS) if len(scripts) < _THINNINGS else [number % _THINNINGS])
        ]
        thinned = replace(task, info={**task.info, "rows": rows})
        return list(map(_said, await _verdicts(self._sql, thinned, [each["reply"] for each in episodes])))


def _unreferenced(schema: str) -> list[str]:
    """The tables that no other table points to. If several tables declare no keys, none is safe to thin."""
    tables, parents = (
        [name.casefold() for name in re.findall(rf"""(?i)\b{word}\s+["`\[]?(\w+)""", schema)]
        for word in (r"CREATE\s+TABLE(?:\s+IF\s+NOT\s+EXISTS)?", "REFERENCES")
    )
    return [f'"{name}"' for name in tables if name not in parents] if parents or len(tables) == 1 else []
