"""The training loop."""

import asyncio
import time
from dataclasses import dataclass

from verihub.core.errors import VerihubError
from verihub.core.runfolder import RunFolder
from verihub.rollout.collector import Collector, ErrorBudget
from verihub.rollout.mixture import Mixture
from verihub.trainer.batch import collect_batch, plan_updates
from verihub.trainer.checkpoints import Checkpoints
from verihub.trainer.held_out import HeldOut
from verihub.trainer.metrics import episode_records, step_metrics
from verihub.trainer.protocols import Learner, Watcher
from verihub.trainer.recipe import Recipe


@dataclass
class Loop:
    recipe: Recipe
    folder: RunFolder
    mixture: Mixture
    collector: Collector
    held_out: HeldOut
    learner: Learner
    watcher: Watcher

    def __post_init__(self) -> None:
        self._checkpoints = Checkpoints(self.folder, self.recipe.checkpoint.keep)
        self._errors = ErrorBudget(self.recipe.rollout.max_error_rate)
        self.step, mixture_state = self._checkpoints.restore(self.learner)
        if mixture_state:
            self.mixture.restore(mixture_state)
        self._boundary = self.mixture.state()
        """The mixture as the last whole step left it."""
        self._updating = False

    async def run(self) -> None:
        try:
            await self._evaluate_if_due()
            while self.step < self.recipe.steps:
                await self._train_step()
                await self._evaluate_if_due()
                if self._due(self.recipe.checkpoint.every) and self.step < self.recipe.steps:
                    self._save()
        except (asyncio.CancelledError, VerihubError):
            if not self._updating:  # Otherwise the weights are between two steps.
                self._save()
            raise
        self._save()

    async def _train_step(self) -> None:
        """Nothing is awaited once the weights start to move, so Ctrl-C always finds a whole step."""
        recipe, step = self.recipe, self.step + 1
        started, spent = time.perf_counter(), dict(self.collector.seconds)
        self.watcher.phase("sampling")
        batch = await collect_batch(recipe, self.mixture, self.collector, self._errors)

        self.watcher.phase("learning")
        sampled, lr = time.perf_counter(), recipe.optimizer.lr_at(step, recipe.steps)
        self._updating = True
        stats = self.learner.learn(plan_updates(batch, recipe.algorithm, recipe.rollout.max_tokens), lr)
        learned = time.perf_counter()

        seconds = {phase: total - spent[phase] for phase, total in self.collector.seconds.items()}
        seconds |= {"learn": learned - sampled, "step": learned - started}
        self.step, self._boundary = step, self.mixture.state()
        metrics = {
            "step": step,
            "lr": lr,
            **step_metrics(batch, stats),
            "seconds": seconds,
            "mixture": self._boundary,
        }
        self.folder.append("episodes", episode_records(step, batch))
        self.folder.append("metrics", [metrics])
        self._updating = False
        self.watcher.stepped(metrics)

    async def _evaluate_if_due(self) -> None:
        due = self.step in (0, self.recipe.steps) or self._due(self.recipe.eval.every)
        if due and self.held_out.lacks(self.step):
            self.watcher.phase("evaluating")
            self.watcher.evaluated(await self.held_out.evaluate(self.step))

    def _due(self, every: int) -> bool:
        return every > 0 and self.step % every == 0

    def _save(self) -> None:
        self.watcher.phase("saving")
        self._checkpoints.save(self.step, self.learner, self._boundary)
