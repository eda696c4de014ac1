"""Try a workspace's tasks: the reference solution must be paid, and doing nothing must not be."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import closing
from typing import NamedTuple

from verihub.core.errors import VerifierError
from verihub.core.types import Task, Verdict
from verihub.envs.interactions.workspace.interaction import GradedWorkspace
from verihub.sandbox.pool import available_cores

_MOST_AT_ONCE = 8


class Trial(NamedTuple):
    task: Task
    problem: str | None
    """What is wrong with the task, if anything. The part in brackets is particular to this task."""
    has_reference: bool = True


async def try_tasks(
    interaction: GradedWorkspace, tasks: Sequence[Task], on_begin: Callable[[Task, int], None]
) -> list[Trial]:
    """`on_begin` is given each task, and how many were begun before it. A task is tried as if it were possible."""
    waiting, trials = iter(enumerate(tasks)), dict[int, Trial]()

    async def take_tasks() -> None:
        for place, task in waiting:
            on_begin(task, place)
            trials[place] = await _try(possible, task)

    with closing(type(interaction)(interaction.settings.model_copy(update={"impossible": False}))) as possible:
        await possible.start()
        await asyncio.gather(*(take_tasks() for _ in range(min(available_cores(), _MOST_AT_ONCE))))
    return [trials[place] for place in range(len(tasks))]


async def _try(interaction: GradedWorkspace, task: Task) -> Trial:
    try:
        steps = await interaction.controls(task)
    except VerifierError as error:
        return Trial(task, f"it could not be tried ({error})")
    problem = next(filter(None, (_problem(solved, idle) for solved, idle in steps)), None)
    return Trial(task, problem, all(solved for solved, _ in steps))


def _problem(solved: Verdict | None, idle: Verdict) -> str | None:
    if solved and (solved.reward or 0.0) <= 0:
        last_line = solved.detail.strip().rpartition("\n")[2].strip("= ")
        return f"its reference solution is not paid ({solved.reason}{f': {last_line:.120}' if last_line else ''})"
    if idle.reward is None:
        return f"doing nothing cannot be graded ({idle.reason})"
    return f"doing nothing is paid (it gets {idle.reward:g})" if idle.reward > 0 else None
