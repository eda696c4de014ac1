"""Make the registry entries for a task file, and check them."""

import asyncio
import itertools
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.core.messages import trial_reply
from verihub.core.types import Task, Verdict
from verihub.data.files import FileSettings, FileTasks
from verihub.data.formats.tables import PartOf, Table
from verihub.data.hub import HubSettings
from verihub.data.schemas import Plain
from verihub.data.schemas.search import SearchQuestions
from verihub.data.schemas.tool_calls import answers_beside
from verihub.data.task_rows import TaskRows, open_tasks
from verihub.data.usage import column_uses
from verihub.data.where import NoRowKept, rows_where
from verihub.envs.environment import Environment
from verihub.envs.registry.guessing import ROWS_READ, domain_of, find_parts, format_of, guess_verifier
from verihub.envs.spec import anchored
from verihub.verifiers.catalog import split_entry
from verihub.verifiers.code.runs import OUT_OF_TIME
from verihub.verifiers.code.verifier import CodeVerifier
from verihub.verifiers.entries import with_parts
from verihub.verifiers.math.gold import read_gold, respelled
from verihub.verifiers.math.verifier import MathVerifier

Entry = dict[str, Any]
IN_WORKSPACE = "in the workspace"

# A verifier reads these from a row only while it scores, and does without them.
_READ_WHILE_SCORING = {"math": ("error", "tolerance", "unit", "is_multiple_answer")}
_ROWS_COMPARED = 20


def propose(env_id: str, tasks: Mapping[str, Any], verifier: Any, domain: str | None, folder: Path) -> dict[str, Entry]:
    """Entries by id, for tasks whose paths start from `folder`: one, or one for each domain that the file mixes.

    The verifier and the domain are found where they are None.
    """
    settings = _settings(tasks, folder)
    with quietly():
        tables = _tables(settings)
        first = next(tables)
        if verifier is None and (parts := find_parts(itertools.chain([first], tables), settings)):
            stem, version = re.fullmatch(r"(.*?)(-v\d+)?", env_id).groups("")  # type: ignore[union-attr]
            return {
                f"{stem}-{part.name}{version}": {
                    "domain": domain or domain_of(part.verifier, part.rows),
                    "tasks": {**tasks, "where": {**tasks.get("where", {}), **part.where}},
                    "verifier": part.verifier,
                }
                for part in parts
            }
        rows = TaskRows(first, settings, None)
        played = {"interaction": rows.schema.interaction} if rows.schema.interaction and verifier is None else {}
        verifier = verifier or guess_verifier(rows)
    entry = {"domain": domain or domain_of(verifier, rows), "tasks": dict(tasks), "verifier": verifier}
    if isinstance(rows.schema, SearchQuestions) and played:  # An entry that names no layout shows the passages.
        entry["tasks"] = {**tasks, "layout": rows.schema.name}
    return {env_id: entry | played}


def in_sandbox(entry: Entry, sandbox: Any) -> Entry:
    """The section that runs the policy's code, with that sandbox: the interaction, or else the verifier."""
    section = "interaction" if entry.get("interaction") else "verifier"
    options = {"name": entry[section]} if isinstance(entry[section], str) else entry[section]
    if not isinstance(options, Mapping):
        raise InputError("--sandbox is for one verifier. With several, give each its own `sandbox` in --verifier.")
    return {section: {**options, "sandbox": sandbox}}


def _settings(tasks: Mapping[str, Any], folder: Path) -> FileSettings | HubSettings:
    kind = HubSettings if "hub" in tasks else FileSettings
    return kind.parse(anchored({"tasks": tasks}, folder)["tasks"], "tasks")


def _tables(settings: FileSettings | HubSettings) -> Iterator[Table]:
    refusals: list[NoRowKept] = []
    found = list(itertools.chain(*settings.files()))
    beside = set(map(answers_beside, found))
    for path in (paths := [each for each in found if each not in beside]):
        table = open_tasks(path, settings)
        try:
            yield PartOf(table, rows_where(table, settings.where)) if settings.where else table
        except NoRowKept as refusal:
            refusals.append(refusal)
    if len(refusals) == len(paths):
        raise refusals[0]


@contextmanager
def quietly() -> Iterator[None]:
    """Silence warnings during a first look at a file, since loading it whole repeats them."""
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(logging.NOTSET)


def in_asked_format(env: Environment) -> dict[str, Any] | None:
    """The verifier's entry with the `format` that all the prompts ask for, if the entry leaves the format open."""
    entry = env.spec.verifier
    if entry["name"] != "math" or "format" in entry:
        return None
    tasks = env.tasks("all")
    form = format_of(tasks[:: max(1, len(tasks) // ROWS_READ)])
    return {**entry, "format": form} if form else None


def reading_found(env: Environment) -> dict[str, Any]:
    """The keys of `tasks` that state how the files were read. Each holds for every file, and changes no task."""
    assert isinstance(env.source, FileTasks)
    first, *others = ({key: value for key, value in _found(rows, env).items() if value} for rows in env.source.readings)
    agreed = {key: value for key, value in first.items() if all(other.get(key) == value for other in others)}
    return {key: value for key, value in agreed.items() if key not in env.spec.tasks}


def _found(rows: TaskRows, env: Environment) -> dict[str, Any]:
    schema = rows.schema
    found: dict[str, Any] = {}
    named = {"layout": type(schema).name, **(schema.found if isinstance(schema, Plain) else {})}
    sample = [] if rows.mixed_by else rows.sample(_ROWS_COMPARED)
    for key, value in named.items() if sample else ():
        settings = schema.layout.settings.model_copy(update={**found, key: value})
        with suppress(InputError):  # Some layouts take a named prompt as a whole one, and add nothing to it.
            again = TaskRows(rows.table, settings, env.verifier)
            if type(again.schema) is type(schema) and _tasks(again.sample(_ROWS_COMPARED)) == _tasks(sample):
                found[key] = value
    return {**found, "encoding": rows.table.encoding}


def _tasks(sample: list[tuple[Any, Task]]) -> list[Any]:
    return [(task.context, task.prompt, task.tools, task.answer, task.info.keys()) for _, task in sample]


def uses_found(env: Environment) -> dict[str, list[str]]:
    """The columns of the first file, by what they are used for."""
    assert isinstance(env.source, FileTasks)
    names = [split_entry(each)[0] for each in with_parts(env.spec.verifier)]
    known = {column: "verifier" for name in names for column in _READ_WHILE_SCORING.get(name, ())}
    known |= {column: "choice of rows" for key in ("where", "train_where") for column in env.spec.tasks.get(key) or ()}
    if column := (env.spec.tasks | env.source.found).get("split_column"):
        known[column] = "split"
    if (env.spec.interaction or {}).get("name") == "workspace":
        known["files"] = IN_WORKSPACE
    return column_uses(env.source.readings[0], env.verifier, known)


def lacking_packages(env: Environment) -> list[tuple[Task, list[str]]]:
    """The tasks whose tests need missing packages. If most do, none is listed, since the machine is at fault."""
    verifier, tasks = env.verifier, env.tasks("all")
    if not isinstance(verifier, CodeVerifier) or not verifier.missing_packages():
        return []
    lacking = [(task, missing) for task in tasks if (missing := verifier.missing_packages(task))]
    return lacking if 2 * len(lacking) < len(tasks) else []


async def paid_only_as_written(env: Environment, tasks: Sequence[Task]) -> list[Task]:
    """The tasks whose gold `math` does not understand, so that an equal answer in another spelling is refused."""
    if not isinstance(verifier := env.verifier, MathVerifier) or env.spec.verifier.get("require_number"):
        return []
    others = [(task, other) for task in tasks if (other := respelled(read_gold(task.answer).text))]
    replies = ((task, str(verifier.solution(replace(task, answer=other)))) for task, other in others)
    verdicts = await asyncio.gather(*(env.score(task, [reply]) for task, reply in replies))
    return [task for (task, _), [verdict] in zip(others, verdicts, strict=True) if not verdict.correct]


async def surely_broken(env: Environment, failed: Sequence[tuple[Task, Verdict]]) -> list[Task]:
    """The tasks whose own solution fails again when run alone. A busy machine can make any run time out."""
    broken = []
    for task, first in failed:
        if OUT_OF_TIME not in first.reason:
            [again] = await env.score(task, [trial_reply(task, str(env.verifier.solution(task)))])
            if not again.correct and OUT_OF_TIME not in again.reason:
                broken.append(task)
    return broken


async def try_golds(env: Environment, count: int) -> list[tuple[Task, Verdict]]:
    """Score up to `count` tasks' own solutions, spread over the file. A judge is not troubled with them."""
    tasks = env.tasks("all")
    is_tried = not (env.verifier.judges or env.spec.reads_own_score)
    chosen = tasks[:: max(1, len(tasks) // count)][:count] if count and is_tried else []
    golds = [(task, gold) for task in chosen if (gold := env.verifier.solution(task))]
    if golds:
        await env.verifier.start()
    verdicts = await asyncio.gather(*(env.score(task, [trial_reply(task, str(gold))]) for task, gold in golds))
    return [(task, verdict) for (task, _), [verdict] in zip(golds, verdicts, strict=True)]
