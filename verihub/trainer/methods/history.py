"""How the policy did on each task, each time that a run drew it."""

import itertools
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder, read_log
from verihub.core.types import Record, TaskId, Verdict
from verihub.rollout.curriculum import success_of

_NEEDED = ("step", "group", "env", "split", "index", "status", "correct", "reward")


class Visit(NamedTuple):
    """One group of replies to a task."""

    step: int
    accuracy: float
    """The share of the replies that were right. A bare score counts as its value, clipped to between 0 and 1."""
    reward: float
    """The mean reward, before any shaping."""


History = dict[TaskId, list[Visit]]
"""Each task's visits, the earliest first."""


def read_history(folder: RunFolder) -> History:
    """Read the history from a run's whole episode log. A resume rewinds that log, so this needs no checkpoint."""
    path = folder.log_path("episodes")
    try:
        return history_of(read_log(path, needs=_NEEDED))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except (TypeError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def history_of(lines: Iterable[Record]) -> History:
    """The visits in an episode log. Lines with a `source` and verifier errors do not measure the policy."""
    history: History = {}
    measured = (line for line in lines if "source" not in line and line["status"] == "ok")
    for (step, _, task), own in itertools.groupby(measured, _group_of):
        verdicts = [Verdict(reward=line["reward"], correct=line["correct"]) for line in own]
        accuracy, reward = fmean(map(success_of, verdicts)), fmean(each.reward or 0 for each in verdicts)
        history.setdefault(task, []).append(Visit(step, accuracy, reward))
    return history


def _group_of(line: Record) -> tuple[int, int, TaskId]:
    task = TaskId(str(line["env"]), line["split"], int(line["index"]), line.get("difficulty"))
    return int(line["step"]), line["group"], task
