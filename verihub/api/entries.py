"""Turn the arguments of a call into the parts of a registry entry."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from verihub.core.errors import InputError
from verihub.data.given_rows import Rows, is_rows
from verihub.envs.flags import verifier_with_flags
from verihub.envs.registry.registry import Registry
from verihub.envs.spec import anchored
from verihub.verifiers.entries import with_judge, with_named_judges, with_parts

VerifierChoice = str | Mapping[str, Any] | Callable[..., Any] | list[Any]
"""A built-in's name, `module:function`, a function, a dict with one of those as its `name`, or a list to sum."""
JudgeChoice = str | Mapping[str, Any]
Tasks = str | os.PathLike[str] | Rows | Mapping[str, Any] | Callable[..., Any]
"""A task file, rows in memory, a generator, or an entry's whole `tasks`."""

UNNAMED = "my/tasks-v0"


def chosen(
    envs: str | Sequence[str] | Rows | None, tasks: Tasks | None, verifier: VerifierChoice | None
) -> tuple[list[str], dict[str, Any]]:
    """Return the ids to use, and the changes to their entries. With a verifier, rows or a file may replace an id."""
    is_ids = isinstance(envs, list | tuple) and all(isinstance(each, str) for each in envs)
    is_file = isinstance(envs, str | os.PathLike) and verifier is not None and Path(envs).is_file()
    if not is_ids and (is_file or is_rows(envs)) and tasks is None:
        envs, tasks = None, envs
    elif not (is_ids or isinstance(envs, str | None)):
        raise InputError(f"name an environment by its id, or several in a list, and not as {envs!r:.60}")
    env_ids = [envs] if isinstance(envs, str) else list(envs or ())
    changes: dict[str, Any] = {} if verifier is None else {"verifier": verifier}
    if tasks is not None:
        changes["tasks"] = tasks if isinstance(tasks, Mapping) or callable(tasks) else tasks_alone(tasks)
    if not env_ids:
        if len(changes) < 2:
            raise InputError("name an environment, or give both `tasks` and `verifier`")
        env_ids, changes = [UNNAMED], {"domain": "own", **changes}
    return env_ids, anchored(changes, Path.cwd())


def tasks_alone(source: str | os.PathLike[str] | Rows) -> dict[str, Any]:
    """Build a `tasks` section that reads only `source`, and not the entry's test file."""
    return {"path": source, "test_path": None}


def judged_by(entry: Any, judge: JudgeChoice | None) -> Any:
    if judge is None:
        return entry
    return with_judge(dict(entry) if isinstance(entry, Mapping) else {"name": entry}, judge)


def whole_verifier(verifier: VerifierChoice, judge: JudgeChoice | None, registry: Path | None) -> Any:
    """Return a verifier's full entry, with its module tied to the current folder and its judges looked up."""
    if not (isinstance(verifier, str | Mapping | list) or callable(verifier)):
        raise InputError(f"a verifier is a name, a function or a dict of options, not {verifier!r:.60}")
    entry = verifier_with_flags(anchored({"verifier": judged_by(verifier, judge)}, Path.cwd())["verifier"])
    has_judge = any("judge" in each for each in with_parts(entry))
    return with_named_judges(entry, Registry(registry).judges) if has_judge else entry
