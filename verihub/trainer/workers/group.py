"""A run's learner ranks and engines, as the loop sees them: learn, sync, save and load."""

import asyncio
import functools
import operator
from collections.abc import Awaitable, Callable, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Concatenate

from verihub.core.errors import VerihubError
from verihub.core.protocols import Engine
from verihub.trainer.metrics.step import LearnStats
from verihub.trainer.samples import Sample, TokenEstimates
from verihub.trainer.workers.handles import Handle, LearnerRank, P, Replica, T, WorkerLost, all_of
from verihub.trainer.workers.plan import Plan
from verihub.trainer.workers.pool import EnginePool

if TYPE_CHECKING:
    from verihub.engines.transfer import Payload

_POLL_SECONDS = 0.02


class LearnerLost(VerihubError):
    """The ranks hold one state between them, so all must start again from a checkpoint."""


class WorkerGroup:
    def __init__(
        self,
        plan: Plan,
        ranks: Sequence[Handle[LearnerRank]],
        engine: Engine | Sequence[Handle[Replica]],
        respawn: Callable[[int], Awaitable[Handle[Replica]]] | None = None,
    ) -> None:
        """`engine` is the replicas that need the weights sent to them, or an engine that reads the learner's own."""
        self._plan, self._ranks, self._respawn = plan, ranks, respawn
        self.shares_weights = not isinstance(engine, Sequence)
        replicas = engine if isinstance(engine, Sequence) else []
        self._pool = EnginePool(replicas, self._replacement, plan.recipe.max_restarts)
        self.engine: Engine = self._pool if isinstance(engine, Sequence) else engine
        # The ranks must all get their calls in one order, and no update may land between two buckets.
        self._turn = asyncio.Lock()

    @property
    def engine_restarts(self) -> int:
        return self._pool.restarts

    async def free_devices(self) -> None:
        """Put colocated engines to sleep. The next sync wakes them."""
        if self._plan.recipe.engine.colocate:
            await self._of_replicas(replica.call(Replica.sleep) for replica in self._pool.replicas)

    async def gap(self, samples: Sequence[Sample]) -> float:
        async with self._turn:
            return (await self._on_ranks(LearnerRank.gap, samples))[0]

    async def likelihoods(self, samples: Sequence[Sample]) -> list[float]:
        async with self._turn:
            return (await self._on_ranks(LearnerRank.likelihoods, samples))[0]

    async def estimate(self, samples: Sequence[Sample]) -> list[TokenEstimates]:
        async with self._turn:
            found = functools.reduce(operator.or_, await self._on_ranks(LearnerRank.estimate, samples))
        return [found[at] for at in range(len(samples))]

    async def learn(self, updates: Sequence[Sequence[Sample]], lr: float, critic_lr: float) -> LearnStats:
        async with self._turn:
            stats = await self._on_ranks(LearnerRank.learn, updates, lr, critic_lr)
        return functools.reduce(operator.add, stats)

    async def sync(self) -> None:
        if not self.shares_weights:
            async with self._turn:
                await self._push(self._pool.replicas)

    async def save(self, folder: Path) -> None:
        async with self._turn:
            await self._on_ranks(LearnerRank.save, folder.absolute())

    async def written(self) -> dict[str, str]:
        """Wait until the last save is on the disk, and give its files' checksums. The ranks may learn meanwhile."""
        files: dict[str, str] = {}
        for rank in self._ranks:
            try:
                while (own := await rank.call(LearnerRank.written)) is None:
                    await asyncio.sleep(_POLL_SECONDS)
            except WorkerLost as loss:
                raise LearnerLost(str(loss)) from None
            files |= own
        return files

    async def load(self, folder: Path, step: int) -> None:
        async with self._turn:
            await self._on_ranks(LearnerRank.load, folder.absolute(), step)
        await self.sync()

    async def connect(self) -> None:
        """Form the group that weights are broadcast in."""
        if self._plan.transport == "nccl":
            width, replicas = self._plan.recipe.engine.tensor_parallel, self._pool.replicas
            address, size = await self._ranks[0].free_address(), 1 + width * len(replicas)
            joins = [each.call(Replica.join_broadcast, address, 1 + width * n, size) for n, each in enumerate(replicas)]
            await all_of([self._ranks[0].call(LearnerRank.join_broadcast, address, size), *joins])

    async def _push(self, replicas: Sequence[Handle[Replica]]) -> None:
        """Pause, gather and load each bucket, then reset caches, raise the version and resume."""
        version, *_ = await self._on_ranks(LearnerRank.begin_sync)
        await self._of_replicas(replica.call(Replica.begin_update) for replica in replicas)
        while (payload := (await self._on_ranks(LearnerRank.next_payload))[0]) is not None:
            await self._load(replicas, payload)
        await self._of_replicas(replica.call(Replica.finish_update, version) for replica in replicas)

    async def _load(self, replicas: Sequence[Handle[Replica]], payload: "Payload") -> None:
        sending = [self._ranks[0].call(LearnerRank.broadcast)] if self._plan.transport == "nccl" else []
        await self._of_replicas([*(replica.call(Replica.load, payload) for replica in replicas), *sending])

    async def _replacement(self, slot: int) -> Handle[Replica]:
        assert self._respawn is not None
        if self._plan.transport == "nccl":
            raise LearnerLost("an engine left the broadcast group, which cannot take a new member")
        replica = await self._respawn(slot)
        async with self._turn:
            await self._push([replica])
        return replica  # The pool takes it before anything else runs, so it misses no sync.

    async def _on_ranks(
        self, method: Callable[Concatenate[LearnerRank, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> list[T]:
        try:
            return await all_of(rank.call(method, *args, **kwargs) for rank in self._ranks)
        except WorkerLost as loss:
            raise LearnerLost(str(loss)) from None

    async def _of_replicas(self, calls: Iterable[Awaitable[None]]) -> None:
        async def wait(call: Awaitable[None]) -> None:
            try:
                await call
            except WorkerLost as loss:
                # A lost replica is dead for good, so its next request replaces it. Only a broadcast cannot go on.
                if self._plan.transport == "nccl":
                    raise LearnerLost(str(loss)) from None

        await all_of(map(wait, calls))
