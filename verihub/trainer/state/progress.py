"""How far a run has come, in its records and its checkpoints. However it stops, its last whole step is kept."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

from verihub.core.errors import VerihubError
from verihub.core.runfolder import RunFolder
from verihub.core.types import Record
from verihub.rollout.sources import GroupSource
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.callback import Callback
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.chain import Methods
from verihub.trainer.metrics.step import episode_records, spending
from verihub.trainer.metrics.stopwatch import Stopwatch
from verihub.trainer.monitor_hook import MonitorHook
from verihub.trainer.state.checkpoints import Checkpoints
from verihub.trainer.state.interrupts import uninterrupted
from verihub.trainer.workers.group import BroadcastBroken, LearnerLost, WorkerGroup


@dataclass
class Progress:
    recipe: Recipe
    folder: RunFolder
    source: GroupSource
    methods: Methods
    workers: WorkerGroup
    monitor_hook: MonitorHook
    callback: Callback
    meters: Mapping[str, Counter[str]]
    """What each judge has been asked, by its name."""
    step: int = 0
    """The last step that was completed."""

    @asynccontextmanager
    async def resumed(self) -> AsyncIterator[None]:
        self._checkpoints = Checkpoints(self.folder, self.recipe.checkpoint.keep)
        if (latest := self._checkpoints.latest_step) is not None:
            self.step = latest
            self.source.restore(state := await self._checkpoints.restore(self.workers, latest))
            self.methods.restore(state)
        self.monitor_hook.restore()
        self._spent = spending(self.folder.read("metrics"), self.recipe.rollout.group_size)
        self._source_state, self._is_safe = self.source.state() | self.methods.state(), True
        try:
            yield
            await self.monitor_hook.collect(everything=True)
            await self._checkpoints.finish()
        except (asyncio.CancelledError, VerihubError) as stop:
            await self.source.close()
            if isinstance(stop, LearnerLost) and not isinstance(stop, BroadcastBroken):
                await self._checkpoints.abandon()
            elif self._is_safe:
                await self.save()
            raise
        finally:
            self.monitor_hook.abandon()
            await self.source.close()
            await uninterrupted(self._checkpoints.finish())  # A checkpoint in flight is whole, whatever came after it.

    @property
    def is_over(self) -> bool:
        return self.recipe.is_over(self.step, self._spent)

    def ends_with(self, learnt: Record) -> bool:
        """Whether the step that is about to be counted is the last."""
        return self.recipe.is_over(self.step + 1, self._spent + spending([learnt], self.recipe.rollout.group_size))

    def is_multiple_of(self, every: int) -> bool:
        return every > 0 and self.step % every == 0

    def lr_share(self, staged: Recipe) -> float:
        before, last = self.recipe.schedule_span(self.step + 1)
        return staged.optimizer.lr_share(self.step + 1 - before, last - before, staged.budget.share_left(self._spent))

    @contextmanager
    def unsafe_to_save(self) -> Iterator[None]:
        """Mark the run's state as unsafe to save during the block, and afterwards too if the block fails."""
        self._is_safe = False
        yield
        self._is_safe = True

    def advance(self, batch: list[ScoredGroup], learnt: Record, clock: Stopwatch) -> Record:
        """Count a step and write it down. Returns its metrics."""
        self.step, self._source_state = self.step + 1, self.source.state() | self.methods.state()
        metrics = {
            "step": self.step,
            **learnt,
            **self.methods.metrics(batch),
            "engine_restarts": self.workers.engine_restarts,
            "judges": {name: dict(meter) for name, meter in self.meters.items()},
            "mixture": {**self.source.mixture.counts(), "pending": self.source.outstanding},
            "seconds": {**self.source.pop_seconds(), **clock.seconds()},
        }
        self._spent += spending([metrics], self.recipe.rollout.group_size)
        self.folder.append("episodes", episode_records(self.step, batch, with_set_aside=True))
        self.folder.append("metrics", [metrics])
        return metrics

    async def save_if_due(self) -> None:
        """Start a checkpoint if one is due. The run goes on meanwhile, and a failed write is raised by a later call."""
        self._checkpoints.check()
        if self.is_multiple_of(self.recipe.checkpoint.every) and not self.is_over:
            await self._begin_save()

    async def save(self) -> None:
        """Save, and return when the last whole step is on the disk."""
        await self._begin_save()
        await uninterrupted(self._checkpoints.finish())

    async def _begin_save(self) -> None:
        self.callback.phase("saving")
        await self.monitor_hook.collect(everything=True)  # So that the checkpoint holds the readings of its steps.
        with self.unsafe_to_save():  # After a failed save, some ranks may still be inside it.
            await uninterrupted(self._checkpoints.begin(self.step, self.workers, self._source_state))
