"""What a task file shows of how to grade it: its verifier, the form of its answers, and the domains that it mixes."""

import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from verihub.core.errors import InputError
from verihub.core.protocols import NoGold
from verihub.core.types import Task
from verihub.data.cells.columns import Columns
from verihub.data.formats.tables import PartOf, Table, cell
from verihub.data.schemas import Layout, Plain, kind_of
from verihub.data.schemas.sql import has_queries
from verihub.data.task_file import RowSettings
from verihub.data.task_rows import TaskRows
from verihub.data.where import groups_of, label_of
from verihub.verifiers.catalog import build_verifier, split_entry
from verihub.verifiers.entries import with_parts
from verihub.verifiers.extract.answers import asked_format
from verihub.verifiers.math.notation.latex import without_layout

ROWS_READ = 50

_OPEN = ("entailment", "instructions", "bleu", "embedding", "reward_model", "rubric", "pairwise")
_DOMAINS = {
    "math": "math",
    "code": "code",
    "sql": "code",
    "puzzle": "puzzle",
    "choice": "choice",
    "tool_calls": "tools",
}
_DOMAINS |= dict.fromkeys(_OPEN, "open")
_OF_VERL = ("ability", "data_source")
_MAX_LABELS, _SHORT_GOLD = 200, 200
_MATHEMATICAL = re.compile(r"\d|\\[a-zA-Z]|[=^]")
_FORMULA = re.compile(r"\\[a-zA-Z]|[=^]|^\$.*\$$")
# A date, or a label such as option2.
_NO_VALUE = re.compile(r"\d{1,4}([/.-])\d\d?\1\d{2,4}|(?!sqrt)[A-Za-z]{4,} ?\d")


class Undecided(InputError):
    """The file does not show which verifier it needs."""


class DomainRows(NamedTuple):
    """The rows of one domain."""

    name: str
    where: dict[str, Any]
    verifier: Any
    rows: TaskRows


def guess_verifier(rows: TaskRows) -> Any:
    schema, sample = rows.schema, rows.sample(ROWS_READ)
    if schema.verifier:
        return schema.verifier
    if type(schema) is Plain and has_queries(schema.layout):
        raise Undecided(
            f"{rows.table.path} has SQL queries as golds, and names no database. Put that beside it as "
            f"{rows.table.path.stem}.sqlite, or give its path in a column called `database` (docs/sql.md). "
            "To compare the queries as text, pass --verifier exact."
        )
    golds = [gold for _, task in sample if (gold := without_layout(task.answer or ""))]
    if type(schema) is Plain and schema.answer:
        is_said = all("math" in label_of(cell(row, "ability", "")) for row, _ in sample)
        if golds and (is_said or _are_mathematical(golds)):
            return "math"
        is_by_rule = all(cell(row, "reward_model.style", None) == "rule" for row, _ in sample)
        are_short = all(len(gold.split()) <= 5 and gold[0] not in "[{" for gold in golds)
        if schema.golds.lists_alternatives or (golds and is_by_rule and are_short):
            return "exact"
        if golds and sum(map(_is_phrase, golds)) >= 0.8 * len(golds):
            # Among formulas, words and letters are answers such as Yes and B, which `math` reads too.
            return "math" if sum(bool(_FORMULA.search(gold)) for gold in golds) >= 0.1 * len(golds) else "exact"
        if golds and all(_is_rearranged(task) for _, task in sample):
            return "exact"
        if not sample:  # No gold can be read as a number, and loading the file for `math` says why.
            return "math"
    elif type(schema) is Plain and not golds:
        raise Undecided(
            f"{rows.table.path} has neither answers nor tests that can be found. Name their column with --answer "
            "COLUMN, or choose with --verifier one that needs none: a judge (docs/judges.md), or module:function."
        )
    raise Undecided(
        f"{rows.table.path} does not show how a reply is to be graded. Choose with --verifier: math, "
        "exact (the same text), choice, code, sql, a judge (docs/judges.md), or your own function as module:function."
    )


def _are_mathematical(golds: list[str]) -> bool:
    """Whether most golds are numbers or formulas. Math sets also have golds such as Yes and `proof`."""
    count = sum(
        bool(_MATHEMATICAL.search(gold)) and not _NO_VALUE.fullmatch(gold) and (_is_short(gold) or "\\boxed" in gold)
        for gold in golds
    )
    if not count or count >= 0.6 * len(golds):
        return bool(count)
    with closing(build_verifier("math")) as verifier:
        words = [gold for gold in golds if _is_short(gold) and not _MATHEMATICAL.search(gold)]
        placeholders = sum(isinstance(verifier.answer_problem(gold), NoGold) for gold in words)
    return count >= 0.6 * (len(golds) - placeholders)


def _is_phrase(gold: str) -> bool:
    """Whether a gold is a few words, which a right reply would repeat. Unspaced scripts go by characters."""
    is_short = len(gold.split()) <= 5 and len(re.findall("[\u0e00-\u0eff\u3040-\u9fff]", gold)) <= 12
    return is_short and len(gold) <= 60 and "\n" not in gold and gold[0] not in "[{"


def _is_rearranged(task: Task) -> bool:
    """Whether the gold is the words that the question ends in, as when they are to be sorted."""
    gold = (task.answer or "").split()
    return bool(gold) and sorted(gold) == sorted(task.prompt.split()[-len(gold) :])


def _is_short(gold: str) -> bool:
    return len(gold) <= _SHORT_GOLD and "\n" not in gold and len(re.findall(r"(?<![\\\w])[^\W\d]{3,}", gold)) <= 6


def domain_of(verifier: Any, rows: TaskRows) -> str:
    name, options, _ = split_entry(verifier)
    known = (_DOMAINS.get(str(each.get("name"))) for each in with_parts({"name": name, **options}))
    return next(filter(None, known), None) or ("general" if type(rows.schema) is Plain else rows.schema.domain)


def format_of(tasks: Sequence[Task]) -> str | None:
    """The form of the final answer, if every prompt asks for the same one and that is not a box."""
    forms = {asked_format("\n".join([*(each["content"] for each in task.context), task.prompt])) for task in tasks}
    return forms.pop() if len(forms) == 1 else None


def find_parts(tables: Iterator[Table], settings: RowSettings) -> list[DomainRows]:
    """The rows of each domain, or nothing if there is one domain. Later tables are opened only if it may matter."""
    first = next(tables)
    columns = Columns([first[index] for index in np.unique(np.linspace(0, len(first) - 1, ROWS_READ).astype(int))])
    labels = [name for name in _OF_VERL if columns.holds(name, str)]
    is_verl = bool(labels) and columns.has("reward_model")
    if not is_verl and not (labels := _telling_layouts_apart(first, columns, settings)):
        return []
    groups: dict[tuple[str, ...], Table] = {}
    for table in itertools.chain([first], tables):
        for key, rows in _groups(table, labels):
            groups.setdefault(key, rows)
    if not 1 < len(groups) <= _MAX_LABELS:
        return []
    kinds: dict[tuple[str, ...], list[tuple[tuple[str, ...], Any, TaskRows]]] = {}
    for key, table in groups.items():
        read = TaskRows(table, settings, None)
        try:
            verifier = guess_verifier(read)
        except Undecided:
            verifier = None
        ability = key[0] if is_verl and labels[0] == "ability" else ""
        kinds.setdefault((ability, read.schema.name, _name_of(verifier)), []).append((key, verifier, read))
    if undecided := [members[0] for kind, members in kinds.items() if not kind[2]]:
        if not is_verl or len({kind[:2] for kind in kinds}) == 1:
            return []  # The guess for the whole file decides.
        where = " ".join(f"--set where.{name}={label}" for name, label in zip(labels, undecided[0][0], strict=True))
        raise InputError(
            f"{first.path} mixes domains, and one of them does not show how a reply is to be graded. Add its rows "
            f"apart, with {where} and a --verifier. "
            f"For the others, list theirs, as in --set 'where.{labels[-1]}=[a, b]'."
        )
    return _parts(kinds, labels) if len(kinds) > 1 else []


def _name_of(verifier: Any) -> str:
    return split_entry(verifier)[0] if verifier else ""


def _groups(table: Table, labels: list[str]) -> Iterator[tuple[tuple[str, ...], Table]]:
    if not labels:
        yield (), table
        return
    for label, rows in itertools.islice(groups_of(table, labels[0]).items(), _MAX_LABELS + 1):
        yield from (((label, *key), inner) for key, inner in _groups(PartOf(table, rows), labels[1:]))


def _parts(
    kinds: dict[tuple[str, ...], list[tuple[tuple[str, ...], Any, TaskRows]]], labels: list[str]
) -> list[DomainRows]:
    parts: list[DomainRows] = []
    for (ability, _, _), members in kinds.items():
        _, verifier, rows = members[0]
        is_alone = bool(ability) and sum(kind[0] == ability for kind in kinds) == 1
        values = [list(dict.fromkeys(key[at] for key, _, _ in members)) for at in range(1 if is_alone else len(labels))]
        where = {name: each[0] if len(each) == 1 else each for name, each in zip(labels, values, strict=False)}
        names = [ability] * is_alone or [ability or domain_of(verifier, rows)]
        names += [f"{names[0]}-{_name_of(verifier)}", f"{names[0]}-{len(parts) + 1}"]
        slugs = (re.sub(r"[^a-z0-9]+", "-", name).strip("-") or "other" for name in names)
        parts.append(
            DomainRows(next(s for s in slugs if s not in [part.name for part in parts]), where, verifier, rows)
        )
    return parts


def _telling_layouts_apart(table: Table, columns: Columns, settings: RowSettings) -> list[str]:
    """The column of labels, if there is one, whose value shows which layout a row has."""
    labelled = [
        name
        for name in columns.names[:_MAX_LABELS]
        if all(isinstance(value, str) and len(value) <= 60 for value in columns.values(name))
        and 1 < len(set(columns.values(name))) < len(columns.rows)
    ]
    if not labelled:
        return []
    kinds = [kind_of(Layout(table, Columns([row]), settings)) for row in columns.rows]
    for name in sorted(labelled, key=lambda name: len(set(columns.values(name)))) if len(set(kinds)) > 1 else ():
        pairs = {(label_of(cell(row, name, "")), kind) for row, kind in zip(columns.rows, kinds, strict=True)}
        if len(pairs) == len(dict(pairs)):
            return [name]
    return []
