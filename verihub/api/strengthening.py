"""`verihub.strengthen`."""

import asyncio
import os
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from pydantic import Field

from verihub.api.calling import PathName, as_path, blocking_call
from verihub.api.entries import Tasks, VerifierChoice, chosen, tasks_alone
from verihub.api.progress import progress_line
from verihub.auditing.strengthening.rows import check_out, entries_of, write_rows
from verihub.auditing.strengthening.strengthen import strengthen_all, summary_of
from verihub.core.errors import InputError
from verihub.core.settings import Settings
from verihub.core.types import Record
from verihub.data.given_rows import Rows, is_rows
from verihub.envs.environment import Environment
from verihub.envs.registry.registry import Registry
from verihub.verifiers.code.verifier import CodeSettings, CodeVerifier
from verihub.verifiers.entries import with_parts


class _Effort(Settings):
    n: int | None = Field(ge=1)
    mutants: int = Field(ge=1, le=10_000)
    seed: int


def strengthen(
    source: str | PathName | Rows,
    *,
    out: PathName,
    tasks: Tasks | None = None,
    options: Mapping[str, Any] | None = None,
    verifier: VerifierChoice | None = None,
    n: int | None = None,
    mutants: int = 40,
    seed: int = 0,
    registry: PathName | None = None,
    progress: bool = True,
) -> Record:
    """Add tests to programming tasks, so that fewer wrong programs pass.

    Each task's solution is changed in small ways, and tests are added until the wrong ones among these mutants fail.
    See docs/strengthening.md.

    Args:
        source: An environment's id, a task file, or rows in memory.
        out: The `.jsonl` file to write. It has every row, with the added tests in the column `verihub_tests`.
        tasks: With an id, a task file or rows in memory to use instead of the environment's own tasks.
        options: Other keys of a registry entry's `tasks`, such as `{"columns": {"tests": "cases"}}`.
        verifier: The `code` verifier with its options, such as `{"name": "code", "timeout": 2}`.
        n: The number of tasks to strengthen, from the first on. The default is all of a file's, or 100 generated ones.
        mutants: The largest number of mutants of each solution, besides constant and look-up programs.
        seed: The seed that chooses the mutants and the inputs.
        registry: A registry file to read instead of `./registry.yaml`.
        progress: Whether to show a line of progress on stderr.

    Returns:
        The counts of tests and mutants, as `verihub strengthen --json` prints them.

    Raises:
        InputError: An argument is wrong, `out` would overwrite the input or a file that verihub did not write, or no
            task can be strengthened.

    Example:
        >>> tests = ["assert f(2) == 4", "assert f(9) == 18"]
        >>> rows = [{"prompt": "Write f(n), n doubled.", "solution": "f = lambda n: 2 * n", "tests": tests}]
        >>> verihub.strengthen(rows, out="strong.jsonl")["survived_after"]
        0
    """
    effort = _Effort.parse({"n": n, "mutants": mutants, "seed": seed}, "strengthen")
    if (file := as_path("out", out)) is None:
        raise InputError("out must be the path of the file to write")
    with blocking_call(), progress_line("task", progress) as show:
        entries = Registry(as_path("registry", registry))
        with closing(_environment(entries, source, tasks, options, verifier)) as env, closing(_code_of(env)) as code:
            check_out(file, env)
            rows = entries_of(env, effort.n)
            work = strengthen_all(code, rows, effort.n, effort.mutants, effort.seed, show)
            outcomes = asyncio.run(work)
    if all(each.passed_over for each in outcomes):
        raise InputError(f"no task can be strengthened. {outcomes[0].place}: {outcomes[0].passed_over}")
    write_rows(file, [each.row for each in outcomes])
    return {"out": str(file), **summary_of(outcomes)}


def _environment(
    entries: Registry,
    source: Any,
    tasks: Tasks | None,
    options: Mapping[str, Any] | None,
    verifier: VerifierChoice | None,
) -> Environment:
    if not (isinstance(source, str | os.PathLike) or is_rows(source)):
        raise InputError(f"name an environment, a task file or rows, and not {source!r:.60}")
    if not isinstance(options, Mapping | None):
        raise InputError(f"options must be a dict, not {options!r:.60}")
    if not isinstance(source, str) or (source not in set(entries) and (Path(source).exists() or Path(source).suffix)):
        if tasks is not None:
            raise InputError("the tasks are given twice. Name a file alone, or an environment and its --tasks.")
        source, tasks, verifier = None, source, verifier or "code"
    if options:
        given = {} if tasks is None else {"generator": tasks} if callable(tasks) else tasks
        tasks = {**(given if isinstance(given, Mapping) else tasks_alone(given)), **options}
    [env_id], changes = chosen(source, tasks, verifier)
    return entries.environment(env_id, changes)


def _code_of(env: Environment) -> CodeVerifier:
    """Build the environment's `code` verifier, which may be one part of a composed verifier."""
    for part in with_parts(env.spec.verifier):
        if part["name"] in ("code", "held_back"):
            settings = {key: value for key, value in part.items() if key in CodeSettings.model_fields}
            return CodeVerifier(CodeSettings.parse(settings | {"reward": "all"}, env.id))
    raise InputError(
        f"{env.id} is graded by '{env.spec.verifier['name']}'. Only the `code` verifier has tests to add to."
    )
