"""Register an environment from Python."""

import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from verihub.core.errors import InputError
from verihub.core.usercode import source_file
from verihub.envs.gym import tell_gymnasium
from verihub.envs.registry.locations import REGISTERED

Function = TypeVar("Function", bound=Callable[..., Any])


def register(env_id: str, **entry: Any) -> Callable[[Function], Function]:
    """Register an environment in this process, by a call or as a decorator.

    An entry that has both tasks and a way to score them is registered at once. Otherwise, decorate the part that it
    lacks: a generator `generate(rng)`, a checker `check(task, reply)`, or a class, which becomes the interaction.

    Args:
        env_id: The new id, such as `my/sums-v0`.
        **entry: The keys of a registry entry. A function may stand for `module:function`, and rows in memory may stand
            for a task file.

    Returns:
        A decorator, which registers the function or class and returns it unchanged.

    Example:
        >>> verihub.register("my/sums-v0", domain="math", tasks=[{"question": "1+1?", "answer": "2"}], verifier="math")
        <function ...>
        >>> @verihub.register("my/doubles-v0", domain="math", verifier="math")
        ... def doubles(rng):
        ...     n = rng.randrange(100)
        ...     return verihub.Task(f"What is twice {n}?", str(2 * n))
    """
    from verihub.data.given_rows import is_rows, rows_file
    from verihub.envs.spec import SCORERS, SOURCES, EnvSpec, anchored, check_id

    check_id(env_id, "verihub.register")

    def add(whole: dict[str, Any], folder: Path) -> None:
        REGISTERED[env_id] = EnvSpec.parse(anchored(whole, folder), env_id).model_dump(exclude_defaults=True)
        tell_gymnasium(env_id)

    if is_rows(tasks := entry.get("tasks", {})):  # Only once, since they may come from an iterator.
        tasks = entry["tasks"] = rows_file(tasks)
    has_tasks = not (isinstance(tasks, dict) and tasks.keys().isdisjoint((*SOURCES, "train")))
    if has_tasks and entry.keys() & SCORERS:
        caller = sys._getframe(1).f_globals.get("__file__")
        add(entry, Path(caller).absolute().parent if caller else Path.cwd())

    def decorate(function: Function) -> Function:
        if inspect.isclass(function):
            if "interaction" in entry:
                raise InputError(f"{env_id}: the class that verihub.register decorates is the `interaction`")
            whole = {**entry, "interaction": function}
        elif "verifier" not in entry and "tasks" in entry:
            whole = {**entry, "verifier": function}
        elif entry.keys() & SCORERS and not has_tasks:
            whole = {**entry, "tasks": {**tasks, "generator": function}}
        else:
            raise InputError(f"{env_id}: give verihub.register one of `tasks` and `verifier`, and decorate the other")
        file = source_file(function)
        add(whole, file.parent if file else Path.cwd())
        return function

    return decorate
