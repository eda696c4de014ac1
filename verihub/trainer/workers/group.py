"""A run's learner ranks and engines, as the loop sees them: learn, sync, save and load."""

import asyncio
import functools
import operator
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate

from verihub.core.errors import VerihubError
from verihub.core.protocols import Engine
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.samples import Measured, Sample, StatisticName, TokenEstimates
from verihub.trainer.workers.handles import Handle, LearnerRank, P, Replica, T, WorkerLost, all_of
from verihub.trainer.workers.plan import Plan
from verihub.trainer.workers.pool import EnginePool
from verihub.trainer.workers.sync import WeightSync

if TYPE_CHECKING:
    from verihub.trainer.learners.packing import Packer
    from verihub.trainer.learners.share import Share

_POLL_SECONDS = 0.02


class LearnerLost(VerihubError):
    """A learner rank was lost. The ranks share one state, so all must start again from a checkpoint."""


class BroadcastBroken(LearnerLost):
    """An engine has gone, and the ranks can still save before they start again."""


@contextmanager
def _ending_all() -> Iterator[None]:
    try:
        yield
    except WorkerLost as loss:
        raise LearnerLost(str(loss)) from None


class WorkerGroup:
    def __init__(
        self,
        plan: Plan,
        ranks: Sequence[Handle[LearnerRank]],
        engine: Engine | Sequence[Handle[Replica]],
        respawn: Callable[[int], Awaitable[Handle[Replica]]] | None = None,
    ) -> None:
        """`engine` is the replicas that need the weights sent to them, or an engine that reads the learner's own."""
        self._plan, self._ranks, self._respawn, self._sync = plan, ranks, respawn, WeightSync(plan, ranks)
        self.shares_weights = not isinstance(engine, Sequence)
        replicas = engine if isinstance(engine, Sequence) else []
        self._pool = EnginePool(replicas, self._replacement, plan.recipe.max_restarts)
        self.engine: Engine = self._pool if isinstance(engine, Sequence) else engine
        # The ranks must all get their calls in one order, and no update may land between two buckets.
        self._turn = asyncio.Lock()
        self._packer: Packer | None = None

    @property
    def engine_restarts(self) -> int:
        return self._pool.restarts

    async def start(self) -> None:
        """Give the engines their first weights. What fails here would fail again, so nothing is restarted."""
        if not self.shares_weights:
            await self._sync.connect(self._pool.replicas)
            await self.free_devices()
            await self._sync.push(self._pool.replicas, needs_all=True)

    async def begin_step(self) -> None:
        """What is sampled from here on is for the next update."""
        if self.shares_weights:
            await self._on_ranks(LearnerRank.keep_activations)

    async def free_devices(self) -> None:
        """Put colocated engines to sleep. The next sync wakes them."""
        if self._plan.recipe.engine.colocate:
            with _ending_all():
                await self._sync.put_to_sleep(self._pool.replicas)

    async def gap(self, samples: Sequence[Sample]) -> float:
        async with self._turn:
            return (await self._on_ranks(LearnerRank.gap, samples))[0]

    async def likelihoods(self, samples: Sequence[Sample]) -> list[float]:
        return await self._of_each(samples, LearnerRank.likelihoods)

    async def estimate(self, samples: Sequence[Sample]) -> list[TokenEstimates]:
        return await self._of_each(samples, LearnerRank.estimate)

    async def measure(self, samples: Sequence[Sample], statistic: StatisticName | None = None) -> list[Measured]:
        return await self._of_each(samples, LearnerRank.measure, statistic) if samples else []

    async def learn(self, updates: Sequence[Sequence[Sample]], lr: float, critic_lr: float) -> LearnStats:
        envs = {sample.env for samples in updates for sample in samples}
        async with self._turn:
            dealt = zip(self._ranks, await self._deal(updates), strict=True)
            stats = await self._all(rank.call(LearnerRank.learn, own, envs, lr, critic_lr) for rank, own in dealt)
        return functools.reduce(operator.add, stats)

    async def sync(self) -> None:
        if not self.shares_weights:
            async with self._turn:
                with _ending_all():
                    await self._sync.push(self._pool.replicas, needs_all=False)

    async def save(self, folder: Path) -> None:
        try:
            async with self._turn:
                await self._on_ranks(LearnerRank.save, folder.absolute())
        except LearnerLost:
            raise
        except Exception:
            await self._writes()
            raise

    async def written(self) -> dict[str, str]:
        """Wait until the last save is on the disk, and give its files' checksums. The ranks may learn meanwhile."""
        files: dict[str, str] = {}
        for own in await self._writes():
            if isinstance(own, VerihubError):
                raise own
            files |= own
        return files

    async def _writes(self) -> list[dict[str, str] | VerihubError]:
        """Wait for every rank's write, even after a failure, or one could go on writing into a removed folder."""

        async def of(rank: Handle[LearnerRank]) -> dict[str, str] | VerihubError:
            try:
                while (own := await rank.call(LearnerRank.written)) is None:
                    await asyncio.sleep(_POLL_SECONDS)
            except WorkerLost:
                raise
            except VerihubError as error:
                return error
            return own

        with _ending_all():
            return [await of(rank) for rank in self._ranks]

    async def load(self, folder: Path, step: int) -> None:
        await self.free_devices()
        async with self._turn:
            await self._on_ranks(LearnerRank.load, folder.absolute(), step)
        await self.sync()

    async def _deal(self, updates: Sequence[Sequence[Sample]]) -> "list[list[Share]]":
        """For each rank, its share of each update."""
        from verihub.trainer.learners.share import Share

        self._packer = self._packer or (await self._all([self._ranks[0].call(LearnerRank.packer)]))[0]
        packed = [self._packer.shares(samples, len(self._ranks)) for samples in updates]
        return [[Share(shares[rank]) for shares in packed] for rank in range(len(self._ranks))]

    async def _of_each(
        self,
        samples: Sequence[Sample],
        method: "Callable[Concatenate[LearnerRank, Share, P], dict[int, T]]",
        /,
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> list[T]:
        async with self._turn:
            dealt = zip(self._ranks, await self._deal([samples]), strict=True)
            found = await self._all(rank.call(method, share, *args, **kwargs) for rank, [share] in dealt)
        by_place = {place: each for own in found for place, each in own.items()}
        return [by_place[place] for place in range(len(samples))]

    async def _replacement(self, slot: int) -> Handle[Replica]:
        assert self._respawn is not None
        if self._plan.transport == "nccl":
            raise BroadcastBroken("an engine left the broadcast group, which cannot take a new member")
        replica = await self._respawn(slot)
        async with self._turn:
            try:
                await self._sync.push({slot: replica}, needs_all=True)
            except WorkerLost:
                await self._on_ranks(LearnerRank.warning)  # If it was a rank that went, another engine is no use.
                raise
        return replica  # The pool takes it before anything else runs, so it misses no sync.

    async def _on_ranks(
        self, method: Callable[Concatenate[LearnerRank, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        return await self._all(rank.call(method, *args, **kwargs) for rank in self._ranks)

    async def _all(self, calls: Iterable[Awaitable[T]]) -> list[T]:
        with _ending_all():
            return await all_of(calls)
