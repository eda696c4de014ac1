"""Tasks that a caller brings. No verifier that could open a file on the caller's word is given one.

A verifier counts as such unless it is known not to be, so one that is added later is safe as it stands.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from verihub.core.errors import InputError
from verihub.core.hashing import digest
from verihub.core.types import Task
from verihub.core.usercode import is_reference
from verihub.core.wire import to_wire
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec
from verihub.verifiers.catalog import split_entry
from verihub.verifiers.entries import Entry, rewritten, with_parts
from verihub.verifiers.own.function import located, our_keys
from verihub.verifiers.sql import database_file

# These read a task as data, or run it only in a sandbox. `remote` is not here: its server may trust this one.
_OPEN_NO_FILE = (
    *("math", "choice", "exact", "strict", "puzzle", "code_reasoning", "instructions", "tool_calls"),
    *("bleu", "entailment", "format", "length"),
    *("embedding", "reward_model", "rubric", "pairwise", "equivalence", "probability"),
    *("code", "held_back", "reasoning_gym", "sum", "gate", "fallback"),
    *("weak_substring", "weak_format_only", "weak_exit_code", "math_verify"),
)
_IS_SAFE: dict[str, Callable[[Task], bool]] = {
    **dict.fromkeys(_OPEN_NO_FILE, lambda task: True),
    "sql": lambda task: not database_file(task),
}


def runs_unisolated(spec: EnvSpec) -> bool:
    """Whether replies run outside a sandbox, where they could read any file."""
    sandboxes = [
        each.get("sandbox") for each in (*with_parts(spec.verifier), spec.interaction or {}, *(spec.tools or ()))
    ]
    return any((each.get("name") if isinstance(each, Mapping) else each) == "unisolated" for each in sandboxes)


def has_own_code(spec: EnvSpec) -> bool:
    entries = (*with_parts(spec.verifier), spec.interaction or {})
    return bool(spec.tools) or any(is_reference(each.get("name")) for each in entries)


def doubted_parts(spec: EnvSpec, task: Task) -> list[str]:
    """The names of the verifier's parts that might read something in this task as a file's name."""
    names = (str(each["name"]) for each in with_parts(spec.verifier))
    return [name for name in names if not (name in _IS_SAFE and _IS_SAFE[name](task))]


def confined(spec: EnvSpec) -> Entry:
    """The verifier's entry, with each of the user's functions in a sandbox. It imports them."""

    def confine(entry: Entry) -> Entry:
        if not is_reference(entry["name"]):
            return entry
        entry = {**entry, "sandbox": entry.get("sandbox") or "local"}
        name, options, root = split_entry(entry)
        if "sandbox" not in our_keys(located(name, root)[0], options):
            raise InputError(f"'{name}' takes `sandbox` itself, so it cannot be put in one")
        return entry

    return rewritten(spec.verifier, confine)


class OwnTasks:
    """Finds a brought task among those of an environment's files. The server's copy names only the server's files."""

    def __init__(self, env: Environment) -> None:
        self._env = env

    @functools.cached_property
    def _places(self) -> dict[str, list[int]]:
        places = defaultdict(list)
        for index, task in enumerate(() if "generator" in self._env.spec.tasks else self._env.tasks("all")):
            places[_outline(task)].append(index)
        return places

    def find(self, brought: Task) -> Task | None:
        alike = [self._env.tasks("all")[index] for index in self._places.get(_outline(brought), ())]
        same = [task for task in alike if to_wire(task.info) == to_wire(brought.info)]
        is_clear = len({digest(to_wire(task.info)) for task in alike}) == 1
        return same[0] if same else alike[0] if is_clear else None


def _outline(task: Task) -> str:
    answer = None if task.answer is None else str(task.answer)
    return digest(task.prompt, answer, list(task.context), list(task.tools), _without_folders(to_wire(task.info)))


def _without_folders(value: Any) -> Any:
    """Strip the folders from absolute paths, since the caller's copy of a data set is in another folder."""
    if isinstance(value, dict):
        return {key: _without_folders(each) for key, each in value.items()}
    if isinstance(value, list):
        return list(map(_without_folders, value))
    return PurePath(value).name if isinstance(value, str) and value.startswith("/") else value
