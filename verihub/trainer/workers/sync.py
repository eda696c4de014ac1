"""Carry the learner's weights to the engines that have a copy of their own."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from verihub.trainer.workers.handles import Handle, LearnerRank, Replica, WorkerLost, all_of
from verihub.trainer.workers.plan import Plan

if TYPE_CHECKING:
    from verihub.engines.transfer import Payload

Replicas = Mapping[int, Handle[Replica]]
"""The replicas, by their slots in the pool."""


class WeightSync:
    """Sends weights to the replicas. It raises WorkerLost if a rank is lost, or an engine that the sync needs."""

    def __init__(self, plan: Plan, ranks: Sequence[Handle[LearnerRank]]) -> None:
        self._transport, self._width, self._ranks = plan.transport, plan.recipe.engine.tensor_parallel, ranks

    async def connect(self, replicas: Replicas) -> None:
        """Form the group that weights are broadcast in."""
        if self._transport == "nccl":
            address, size = await self._ranks[0].free_address(), 1 + self._width * len(replicas)
            joins = [
                each.call(Replica.join_broadcast, address, 1 + self._width * n, size) for n, each in replicas.items()
            ]
            await all_of([self._ranks[0].call(LearnerRank.join_broadcast, address, size), *joins])

    async def put_to_sleep(self, replicas: Replicas) -> None:
        await self._on(replicas, lambda _, replica: replica.call(Replica.sleep), needs_all=False)

    async def push(self, replicas: Replicas, *, needs_all: bool) -> None:
        """Pause, gather and load each bucket, then reset caches, raise the version and resume."""
        version, *_ = await all_of(rank.call(LearnerRank.begin_sync) for rank in self._ranks)
        replicas = await self._on(replicas, lambda _, replica: replica.call(Replica.begin_update), needs_all)
        while (payloads := await self._next_payloads(replicas)) is not None:
            replicas = await self._load(replicas, payloads, needs_all)
        await self._on(replicas, lambda _, replica: replica.call(Replica.finish_update, version), needs_all)

    def _senders(self, slot: int) -> range:
        """The ranks whose copy of a bucket an engine gets: those on its own GPUs, or the first."""
        return range(slot * self._width, (slot + 1) * self._width) if self._transport == "ipc" else range(1)

    async def _next_payloads(self, replicas: Replicas) -> "list[Payload] | None":
        # CUDA never frees memory that was lent and not read, so only a rank with a reader may lend.
        senders = {number for slot in replicas for number in self._senders(slot)}
        found = await all_of(rank.call(LearnerRank.next_payload, n in senders) for n, rank in enumerate(self._ranks))
        return [payload for payload in found if payload is not None] or None

    async def _load(self, replicas: Replicas, payloads: "Sequence[Payload]", needs_all: bool) -> Replicas:
        def load(slot: int, replica: Handle[Replica]) -> Awaitable[None]:
            own = [payloads[number] for number in self._senders(slot)]
            lent = [part for payload in own if isinstance(payload, list) for part in payload]
            return replica.call(Replica.load, lent or own[0])

        loading = asyncio.ensure_future(self._on(replicas, load, needs_all))
        sending: Iterable[Awaitable[object]] = (
            [self._ranks[0].call(LearnerRank.broadcast)] if self._transport == "nccl" else []
        )
        await all_of([loading, *sending])
        return loading.result()

    async def _on(
        self, replicas: Replicas, call: Callable[[int, Handle[Replica]], Awaitable[None]], needs_all: bool
    ) -> Replicas:
        """Call every replica and return the survivors. A lost one is reported and replaced at its next request."""
        left = dict(replicas)

        async def wait(slot: int) -> None:
            try:
                await call(slot, replicas[slot])
            except WorkerLost:
                if needs_all or self._transport == "nccl":  # A broadcast cannot go on without a member.
                    raise
                del left[slot]

        await all_of(map(wait, replicas))
        return left
