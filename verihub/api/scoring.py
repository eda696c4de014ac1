"""`verihub.score`."""

import asyncio
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import numpy as np

from verihub.api.calling import PathName, as_path, blocking_call, require_callable
from verihub.api.entries import JudgeChoice, VerifierChoice, judged_by, whole_verifier
from verihub.api.progress import progress_line
from verihub.auditing.execution import refuse_if_seen_executing
from verihub.core.errors import InputError
from verihub.core.types import Origin, Task, Verdict
from verihub.data.formats.tables import PartOf, Table
from verihub.data.given_rows import Rows, is_rows, rows_file
from verihub.data.origins import Origins
from verihub.data.schemas import SchemaSettings
from verihub.data.task_rows import open_tasks
from verihub.data.where import NoRowKept, rows_where
from verihub.envs.flags import with_flags
from verihub.envs.registry.registry import Registry
from verihub.envs.spec import EnvSpec
from verihub.scoring.files import score_file
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import lacks_judge, with_named_judges

_OF_THE_GOLDS = ("answer", "columns", "decimal", "first_choice")


def score(
    rows: PathName | Rows,
    verifier: VerifierChoice | None = None,
    *,
    env: str | None = None,
    response: str = "",
    judge: JudgeChoice | None = None,
    registry: PathName | None = None,
    on_verdict: Callable[[Verdict], object] | None = None,
    progress: bool = True,
    **options: Any,
) -> list[Verdict]:
    r"""Grade replies that you already have. Each row holds a task and one reply to it.

    A checker that takes a whole group is given all the rows of one task together. See docs/verifiers.md.

    Args:
        rows: A task file or rows in memory, with a reply in each row.
        verifier: A built-in verifier's name, a function, or a dict of options.
        env: An environment or a mixture whose verifier to use. Give either this or `verifier`.
        response: The column that holds the replies, if it is not `response`, `completion`, `prediction` or the like.
        judge: A model's name or a dict of its settings, if the verifier needs a judge.
        registry: A registry file to read instead of `./registry.yaml`.
        on_verdict: A function that is called with each verdict as soon as it is known, in the order of the rows.
        progress: Whether to show a line of progress on stderr.
        **options: Keys of a registry entry's `tasks` that say how to read the rows, such as `answer="gold"`.

    Returns:
        One verdict for each row. Where the verifier itself failed, `status` is `"error"` and `reward` is None.

    Example:
        >>> [verdict] = verihub.score([{"answer": "2", "response": r"\boxed{2}"}], "math")
        >>> verdict.reward
        1.0
    """
    require_callable(on_verdict=on_verdict)
    if not (isinstance(rows, str | os.PathLike) or is_rows(rows)):
        raise InputError(f"rows must be a file, a list of dicts, a Dataset or a data frame, not {rows!r:.60}")
    file = Path(rows).expanduser() if isinstance(rows, str | os.PathLike) else rows_file(rows)
    verdicts: list[Verdict] = []

    with blocking_call(), progress_line("row", progress) as show:

        def report(verdict: Verdict, origin: Origin, part: str | None) -> None:
            verdicts.append(verdict)
            show(len(verdicts), len(rows) if isinstance(rows, list) else 0, "")
            if on_verdict:
                on_verdict(verdict)

        grade_file(file, verifier, env, response, judge, as_path("registry", registry), options, report)
    return verdicts


def grade_file(
    file: Path,
    verifier: VerifierChoice | None,
    env_id: str | None,
    response: str,
    judge: JudgeChoice | None,
    registry: Path | None,
    options: Mapping[str, Any],
    report: Callable[[Verdict, Origin, str | None], None],
) -> None:
    """Call `report` with each row's verdict and origin, and for a mixture with the part that graded the row."""
    if (verifier is None) == (env_id is None):
        raise InputError("name a verifier with --verifier, or an environment with --env")
    entry, env_id = None, str(env_id)
    if verifier is not None:
        entry = whole_verifier(verifier, judge, registry)
    elif not (entries := Registry(registry)).mixture(env_id):
        entry, options = _as_registered(entries, env_id, judge, options)
    layout = SchemaSettings.parse(options, "--set")
    table = open_tasks(file, layout, response)
    origins = map(functools.partial(Origins(table, layout.columns).of, table), range(len(table)))
    if entry is not None:
        return _grade(table, entry, options, response, lambda verdict: report(verdict, next(origins), None))
    graded: dict[int, tuple[Verdict, str]] = {}
    for part, rows in _rows_of_parts(entries, env_id, table).items():
        verdicts: list[Verdict] = []
        _grade(PartOf(table, rows), *_as_registered(entries, part, judge, options), response, verdicts.append)
        graded |= {row: (verdict, part) for row, verdict in zip(rows.tolist(), verdicts, strict=True)}
    for row in sorted(graded):
        report(graded[row][0], next(origins), graded[row][1])
    return None


def _grade(
    source: Table, entry: Any, options: Mapping[str, Any], response: str, report: Callable[[Verdict], None]
) -> None:
    layout = SchemaSettings.parse(options, "--set")

    def vet(tasks: Sequence[Task]) -> None:
        refuse_if_seen_executing(str(source.path), "verifier", entry, lambda: tasks)

    async def run() -> None:
        with closing(build_verifier(entry)) as grader:
            async for verdict in score_file(source, grader, layout, response, vet):
                report(verdict)

    asyncio.run(run())


def _as_registered(
    entries: Registry, env_id: str, judge: JudgeChoice | None, options: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """Return the environment's verifier and its way of reading answers, but not its own file's format."""
    spec = with_flags(entries.spec(env_id))
    entry = judged_by(spec.verifier, judge) if lacks_judge(spec.verifier) else spec.verifier
    return with_named_judges(entry, entries.judges), {**gold_options(spec), **options}


def gold_options(spec: EnvSpec) -> dict[str, Any]:
    return {key: spec.tasks[key] for key in _OF_THE_GOLDS if key in spec.tasks and "generator" not in spec.tasks}


def _rows_of_parts(entries: Registry, env_id: str, table: Table) -> dict[str, np.ndarray]:
    found, owners = {}, np.zeros(len(table), int)
    for part in entries.apart([env_id]):
        with suppress(NoRowKept):
            found[part] = rows_where(table, entries.spec(part).tasks.get("where") or {})
            owners[found[part]] += 1
    if (owners != 1).any():
        raise InputError(
            f"{table.locate(int(np.argmax(owners != 1)))}: the `where` of {env_id}'s parts must give each row to "
            "exactly one of them. Keep the column that they go by, or name one part with --env."
        )
    return found
