"""The training loop. It is the same for every engine, learner and placement."""

from dataclasses import dataclass

from verihub.core.errors import VerihubError
from verihub.rollout.collector import ErrorBudget
from verihub.rollout.sources import GroupSource
from verihub.trainer.algorithms.credit import assign_credit, plan_updates
from verihub.trainer.batch import ScoredGroup, Shortfall, collect_batch
from verihub.trainer.callback import Callback
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.freshness import Freshness
from verihub.trainer.held_out import HeldOut
from verihub.trainer.methods.chain import Methods
from verihub.trainer.metrics.causes import describe_shortfall
from verihub.trainer.metrics.step import LearnStats, step_metrics
from verihub.trainer.metrics.stopwatch import Stopwatch
from verihub.trainer.monitor_hook import MonitorHook
from verihub.trainer.state.interrupts import uninterrupted
from verihub.trainer.state.progress import Progress
from verihub.trainer.workers.group import WorkerGroup


@dataclass
class Loop:
    recipe: Recipe
    source: GroupSource
    methods: Methods
    workers: WorkerGroup
    freshness: Freshness
    monitor_hook: MonitorHook
    held_out: HeldOut
    progress: Progress
    callback: Callback

    async def run(self) -> None:
        errors = ErrorBudget(self.recipe.rollout.max_error_rate)
        async with self.progress.resumed():
            await self.freshness.prove()
            await self._evaluate_if_due()
            while not self.progress.is_over:
                await self._step(self.progress.step + 1, errors)
                await self._evaluate_if_due()
                await self.progress.save_if_due()

    async def _step(self, step: int, errors: ErrorBudget) -> None:
        weights, recipe = self.recipe.at(step)
        self.source.mixture.reweigh(weights)
        self.source.sampling, self.source.group_size = recipe.samplings, recipe.rollout.group_size
        self.monitor_hook.check()
        await self.methods.begin(step)
        clock = Stopwatch()
        self.callback.phase("sampling")
        with clock.running("sync"):
            early = await self.freshness.early_probes(step - 1)
        await self.workers.begin_step()
        try:
            batch = await self.methods.revise(await collect_batch(recipe, step, self.source, errors))
        except Shortfall as stop:
            tried = step_metrics(step, stop.groups, LearnStats(), {}, recipe.algorithm)
            raise VerihubError("\n".join([str(stop), *describe_shortfall(self.recipe, step, tried)])) from None
        self.callback.phase("learning")
        with clock.running("sync"):
            fresh = await self.freshness.probes(batch, step - 1, early)
            await self.workers.free_devices()
            sync_gap = await self.freshness.check(fresh, step - 1)
        await uninterrupted(self._learn(step, recipe, batch, sync_gap, clock))

    async def _learn(
        self, step: int, recipe: Recipe, batch: list[ScoredGroup], sync_gap: float | None, clock: Stopwatch
    ) -> None:
        algorithm, mixture = recipe.algorithm, self.source.mixture
        max_tokens = {env: sampling.max_tokens for env, sampling in recipe.samplings.items()}
        requested, lr_share = mixture.shares, self.progress.lr_share(recipe)
        lr, critic_lr = lr_share * recipe.optimizer.lr, lr_share * algorithm.critic_lr
        with clock.running("monitor"):
            batch = await self.monitor_hook.respond(step, batch)
        with clock.running("learn"):
            mixture.observe([scored.group for scored in batch])
            rates = self.monitor_hook.error_rates()
            batch = await assign_credit(batch, algorithm, max_tokens, self.workers.estimate, mixture.scales, rates)
            batch = await self.methods.credit(batch)
        with self.progress.unsafe_to_save():
            with clock.running("monitor"):
                self.monitor_hook.begin(step, batch)
            with clock.running("learn"):
                updates = self.methods.updates(plan_updates(batch, algorithm, max_tokens))
                stats = await self.workers.learn(updates, lr, critic_lr)
            with clock.running("sync"):
                await self.workers.sync()
            figures = step_metrics(step, batch, stats, requested, algorithm, recipe.log.reflection_words)
            learnt = {"lr": lr, **figures, "sync_gap": sync_gap}
            with clock.running("monitor"):
                self.monitor_hook.diagnose(step, batch, learnt, is_last=self.progress.ends_with(learnt))
                await self.monitor_hook.collect()
            metrics = self.progress.advance(batch, learnt, clock)
        self.callback.stepped(metrics)

    async def _evaluate_if_due(self) -> None:
        step = self.progress.step
        due = step == 0 or self.progress.is_over or self.progress.is_multiple_of(self.recipe.eval.every)
        if due and self.held_out.lacks(step):
            self.callback.phase("evaluating")
            self.callback.evaluated(await self.held_out.evaluate(step))
