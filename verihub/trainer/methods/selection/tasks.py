"""Train only on the tasks that their history ranks highest: LIMR, DRIVE and 1-shot RLVR."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean, pvariance

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed, digest
from verihub.core.runfolder import RunFolder, read_record
from verihub.core.types import Record, TaskId
from verihub.rollout.mixture import Mixture
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.methods.history import History, read_history
from verihub.trainer.methods.selection.base import SelectionMethod
from verihub.trainer.methods.selection.settings import Ranking

logger = logging.getLogger(__name__)

_KEY = "algorithm.selection"
_WHOLE_EPOCH = 0.9
"""The share of the tasks that an epoch must have reached to count. A verifier's errors may have hidden a few."""


def task_scores(curves: Mapping[int, Sequence[float]], rank: Ranking) -> dict[int, float]:
    """A task's curve is its accuracy at each visit. All ranks but `hardest` need two epochs, or they score no task."""
    if rank == "hardest":
        return {task: 1 - curve[-1] for task, curve in curves.items()}
    epochs = sorted(map(len, curves.values()), reverse=True)[math.ceil(_WHOLE_EPOCH * len(curves)) - 1]
    curves = {task: curve[:epochs] for task, curve in curves.items() if min(len(curve), epochs) > 1}
    if rank == "varied":
        return {task: pvariance(curve) for task, curve in curves.items()}
    means = [fmean(each for each in epoch if each is not None) for epoch in itertools.zip_longest(*curves.values())]
    return {task: _alignment(curve, means[: len(curve)]) for task, curve in curves.items()}


def _alignment(curve: Sequence[float], means: Sequence[float]) -> float:
    distance = sum((own - mean) ** 2 for own, mean in zip(curve, means, strict=True))
    return 1 - distance / sum((1 - mean) ** 2 for mean in means) if distance else 1.0


class RankTasks(SelectionMethod):
    """The choice follows from a log that no later step changes, so it has no state to save."""

    def prepare(self) -> None:
        self._pools: dict[str, list[int]] = {}
        self._narrowed: Mixture | None = None
        whole = self.setup.plan.recipe
        for name in (name for name in self.envs if whole.envs[name].max_difficulty):
            raise InputError(f"{name}: {_KEY}.rank needs tasks that stay the same, so it takes no max_difficulty")
        if self.settings.pilot:
            self._pools = self._of_pilot(RunFolder(Path(self.settings.pilot)))
        elif not any(
            whole.at(step)[0].get(name) for step in whole.stage_starts() if step < self.first_step for name in self.envs
        ):
            raise InputError(
                f"{_KEY}.rank reads each task's history, and no earlier stage trains on {', '.join(self.envs)}. "
                f"Make it the `algorithm` of a later stage, or name an earlier run's folder as {_KEY}.pilot."
            )

    def _of_pilot(self, pilot: RunFolder) -> dict[str, list[int]]:
        if not pilot.manifest.is_file():
            raise InputError(f"{_KEY}.pilot: {pilot.path} holds no training run. Give the --out of `verihub train`.")
        stored, history = read_record(pilot.manifest).get("envs"), read_history(pilot)
        for name in self.envs.keys() & {task.env for task in history}:
            own = stored.get(name) if isinstance(stored, dict) else None
            if not (isinstance(own, dict) and own.get("tasks") == self.envs[name].tasks_fingerprint()):
                raise InputError(
                    f"{name}: its tasks or their instruction are not those of the pilot run {pilot.path}. "
                    "Give it the entry that the pilot had, or train a new pilot."
                )
        return self._chosen(history, f"the pilot run {pilot.path}")

    def _chosen(self, history: History, source: str) -> dict[str, list[int]]:
        pools = {name: self._pool(name, history, source) for name in self.envs}
        if not any(pools.values()):
            raise InputError(f"{_KEY}.rank: {source} sampled no task of {', '.join(self.envs)} that can be ranked")
        return {name: pool for name, pool in pools.items() if pool}

    def _pool(self, name: str, history: History, source: str) -> list[int]:
        """The indices of the tasks that an environment keeps. The list is empty if the environment has no history."""
        settings, tasks = self.settings, range(self.envs[name].size("train"))
        own = {t.index: seen for t, seen in history.items() if t == TaskId(name, "train", t.index) and t.index in tasks}
        if not (own and settings.rank):
            return []
        scores = task_scores({task: [each.accuracy for each in seen] for task, seen in own.items()}, settings.rank)
        if not scores:
            raise InputError(
                f"{name}: the rank `{settings.rank}` needs two passes over the tasks, and {source} made fewer. "
                f"Train the pilot on fewer tasks, or until it has drawn {2 * len(tasks):,}."
            )

        def place(task: int) -> tuple[float, ...]:
            hardness = fmean(each.reward for each in own[task]) if settings.rank == "hardest" else 0.0
            return -round(scores[task], 9), hardness, derive_seed(name, task)

        least = -math.inf if settings.min_score is None else settings.min_score
        ranked = (task for task in sorted(scores, key=place) if round(scores[task], 9) >= least)
        count = settings.top_tasks or math.ceil(round((settings.top_share or 1) * len(scores), 9))
        drawable = (task for task in ranked if self._is_drawable(TaskId(name, "train", task)))
        if not (pool := sorted(itertools.islice(drawable, min(count, len(scores))))):
            raise InputError(
                f"{name}: {source} leaves no task to train on. The best score is {max(scores.values()):.3g}, and a "
                f"task must reach {_KEY}.min_score, fit rollout.max_prompt_tokens, and not be held out."
            )
        return pool

    def _is_drawable(self, task: TaskId) -> bool:
        """The pilot may have had another limit, and other held-out tasks."""
        return not self.setup.overlap.is_held_out(task) and self.setup.prompter.fits(task)

    def fingerprint(self) -> str | None:
        return digest(self._pools) if self.settings.pilot else None

    async def start(self) -> None:
        if not self._pools:
            seen = read_history(self.run.folder).items()
            earlier = {task: own for task, visits in seen if (own := [v for v in visits if v.step < self.first_step])}
            self._pools = self._chosen(earlier, f"this run before step {self.first_step}")
        for name in (name for name in self.envs if name not in self._pools):
            logger.warning("%s has no history to rank its tasks by, so all of them are drawn.", name)
        self._narrowed = self.run.mixture  # The last `close` comes after `run` has been taken away.
        self._narrowed.narrow(self._pools)

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        return {"tasks": {name: len(pool) for name, pool in self._pools.items()}}

    def close(self) -> None:
        if self._narrowed is not None:
            self._narrowed.narrow({})
