"""What `verihub add` checks of tasks that are graded in a workspace."""

import asyncio
import logging
from collections.abc import Callable, Sequence

from verihub.cli.console import err, out, progress_bar
from verihub.core.errors import InputError, VerifierError
from verihub.core.types import Task
from verihub.data.task_file import kind_of_reason
from verihub.envs.environment import Environment
from verihub.envs.interactions.workspace.interaction import GradedWorkspace
from verihub.envs.registry.trials import Trial, try_tasks

logger = logging.getLogger(__name__)

Skip = Callable[[list[Task]], Environment]
"""A function that returns the environment without these tasks."""

_ALL_ARE_TRIED, _TRIED_OF_MORE, _NAMED = 200, 20, 10


def without_unplayable(env: Environment, skip: Skip) -> Environment:
    """Leave out the tasks that the entry's sandbox cannot run."""
    if not isinstance(interaction := env.interaction, GradedWorkspace):
        return env
    tasks = env.source.split("all")
    failed = [Trial(task, problem) for task in tasks if (problem := interaction.task_problem(task))]
    if len(failed) == len(tasks):
        raise InputError("\n".join([f"{env.id}: no task can be played.", *_summary(failed)]))
    return _without(env, failed, len(tasks), skip)


def without_unsound(env: Environment, count: int | None, skip: Skip | None) -> Environment:
    """Try `count` tasks, and leave out those that fail. A published benchmark has no `skip`, and stays whole."""
    assert isinstance(env.interaction, GradedWorkspace)
    tasks = env.tasks("all")
    if count is None:
        count = len(tasks) if skip and len(tasks) <= _ALL_ARE_TRIED else _TRIED_OF_MORE
    if not count:
        return env
    trials = _tried(env.interaction, tasks[:: max(1, len(tasks) // count)][:count])
    failed = [trial for trial in trials if trial.problem]
    if 2 * len(failed) > len(trials):
        heading = f"{env.id}: {len(failed)} of {len(trials)} tasks fail their check, so the rewards would be wrong."
        raise InputError("\n".join([heading, *_summary(failed), "Mend them, or add only the others."]))
    sound = [trial for trial in trials if not trial.problem]
    if solved := sum(trial.has_reference for trial in sound):
        out.print(f"In {solved} of {len(trials)} tasks tried, the reference solution is paid and doing nothing is not.")
    if unsolved := len(sound) - solved:
        logger.warning("%d tasks have no reference solution, so nothing shows that they can be paid.", unsolved)
    if len(trials) < len(tasks):
        logger.warning("%d tasks were not tried. To try all, pass --golds %d.", len(tasks) - len(trials), len(tasks))
    return _without(env, failed, len(tasks), skip)


def _tried(interaction: GradedWorkspace, tasks: Sequence[Task]) -> list[Trial]:
    is_slow = interaction.settings.sandbox.name != "local"  # An image may have to be built.
    with progress_bar("trying tasks") as show:

        def on_begin(task: Task, begun: int) -> None:
            show(begun, len(tasks))
            if is_slow or (begun % 20 == 19 and not err.is_terminal):
                err.print(f"Trying {_name(task)} ({begun + 1} of {len(tasks)})...", soft_wrap=True)

        try:
            return asyncio.run(try_tasks(interaction, tasks, on_begin))
        except VerifierError as error:
            raise InputError(f"the tasks cannot be tried: {error} To add them untried, pass --golds 0.") from None


def _without(env: Environment, failed: list[Trial], total: int, skip: Skip | None) -> Environment:
    if not failed:
        return env
    fate = "leaving %d of %d tasks out (tasks.skip).\n%s" if skip else "%d of %d tasks fail their check.\n%s"
    logger.warning(fate, len(failed), total, "\n".join(_summary(failed)))
    return skip([trial.task for trial in failed]) if skip else env


def _summary(failed: list[Trial]) -> list[str]:
    """A line for each kind of problem, with the first task's details and the names of the others."""
    alike: dict[str, list[Trial]] = {}
    for trial in failed:
        alike.setdefault(kind_of_reason(str(trial.problem)), []).append(trial)
    lines = []
    for first, *others in alike.values():
        names = ", ".join(_name(each.task) for each in others[:_NAMED]) + ", ..." * (len(others) > _NAMED)
        likewise = f". So too with {len(others)} more: {names}" if others else ""
        lines.append(f"  {_name(first.task)}: {str(first.problem).rstrip('.')}{likewise}")
    return lines


def _name(task: Task) -> str:
    return str(task.info.get("id") or task.info.get("instance_id") or f"{task.prompt!r:.60}")
