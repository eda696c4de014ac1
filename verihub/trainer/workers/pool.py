"""Workers that stand in for each other. One that is lost is replaced, and work that can be repeated is sent again."""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from dataclasses import replace
from typing import Generic

from verihub.core.errors import VerifierError, VerihubError
from verihub.core.types import EpisodeKey, Request, Turn
from verihub.trainer.workers.handles import Handle, Replica, T, W, WorkerLost

logger = logging.getLogger(__name__)

Finished = tuple[int, list[Turn]]


class WorkerPool(Generic[W]):
    def __init__(
        self,
        workers: Sequence[Handle[W] | None],
        start: Callable[[int], Awaitable[Handle[W]]],
        max_restarts: int,
        *,
        work: str,
        fails_with: type[VerihubError] = VerihubError,
    ) -> None:
        """`start` makes a worker for an empty slot. `work`, such as "scoring", names their job in the log."""
        self.workers = list(workers)
        self.loads = [0] * len(workers)
        """How much work each slot has. Callers add and remove their own."""
        self.losses = 0
        self._start, self._max_restarts, self._work, self._fails_with = start, max_restarts, work, fails_with
        self._starting = [asyncio.Lock() for _ in workers]
        self._failed_starts: list[WorkerLost | VerifierError | None] = [None] * len(workers)
        self._progress = [0] * len(workers)

    @property
    def idlest(self) -> int:
        return self.loads.index(min(self.loads))

    async def retrying(self, slot: int, work: Callable[[Handle[W]], Awaitable[T]]) -> T:
        """Do the work on a slot's worker, and again on its replacement if that is lost."""
        losses = 0
        while True:
            progress, worker = self._progress[slot], None
            try:
                return await work(worker := await self._worker(slot))
            except WorkerLost as loss:
                self.discard(slot, worker, loss)
                losses = losses + 1 if progress == self._progress[slot] else 1
                if losses > self._max_restarts:
                    raise self._fails_with(f"{loss}. It has been replaced {losses - 1} times to no avail.") from loss

    def note_progress(self, slot: int) -> None:
        """Work that finishes bit by bit calls this, so that only losses in a row count against it."""
        self._progress[slot] += 1

    def discard(self, slot: int, worker: Handle[W] | None, loss: WorkerLost) -> None:
        if worker is not None and self.workers[slot] is worker:  # Else another call saw the same loss first.
            logger.warning("%s. Replacing it, and %s its groups again.", loss, self._work)
            self.workers[slot] = None
            self.losses += 1

    async def _worker(self, slot: int) -> Handle[W]:
        earlier = self._failed_starts[slot]
        async with self._starting[slot]:
            if (worker := self.workers[slot]) is None:
                # All who waited for a start share its failure, or each would make a start of its own.
                if (failure := self._failed_starts[slot]) and failure is not earlier:
                    raise failure
                try:
                    worker = self.workers[slot] = await self._start(slot)
                except (WorkerLost, VerifierError) as error:
                    self._failed_starts[slot] = error
                    raise
            return worker


class EnginePool:
    """Several replicas as one engine."""

    def __init__(
        self, replicas: Sequence[Handle[Replica]], start: Callable[[int], Awaitable[Handle[Replica]]], max_restarts: int
    ) -> None:
        """`start` gives a replica with the current weights."""
        self._pool = WorkerPool(replicas, start, max_restarts, work="sampling")
        self._homes: dict[EpisodeKey, int] = {}
        """For each open episode, the replica that has its keys and values."""
        self._ids: dict[int, int] = {}

    @property
    def replicas(self) -> dict[int, Handle[Replica]]:
        return {slot: replica for slot, replica in enumerate(self._pool.workers) if replica}

    @property
    def restarts(self) -> int:
        return self._pool.losses

    async def generate(self, requests: Sequence[Request]) -> AsyncIterator[Finished]:
        shares: dict[int, dict[int, Request]] = {}
        for position, request in enumerate(requests):
            home = self._homes.get(request.episodes[0]) if request.is_later_turn else None
            slot = self._pool.idlest if home is None else home
            self._homes.update(dict.fromkeys(request.episodes, slot))
            self._pool.loads[slot] += request.n
            shares.setdefault(slot, {})[position] = request
        results: asyncio.Queue[Finished | Exception] = asyncio.Queue()
        jobs = [asyncio.create_task(self._serve(slot, share, results)) for slot, share in shares.items()]
        try:
            for _ in requests:
                if isinstance(result := await results.get(), Exception):
                    raise result
                yield result
        finally:
            for job in jobs:
                job.cancel()

    async def forget(self, episodes: Sequence[EpisodeKey]) -> None:
        homes = {episode: self._homes.pop(episode) for episode in episodes if episode in self._homes}
        for slot in set(homes.values()):
            if replica := self._pool.workers[slot]:
                with contextlib.suppress(WorkerLost):  # It has lost them anyway.
                    await replica.call(Replica.forget, [each for each, home in homes.items() if home == slot])

    def _compact(self, turn: Turn) -> Turn:
        """Unpickling makes an object of every token. With one for each id, a batch takes a fifth of the memory."""
        return replace(turn, tokens=tuple(map(self._ids.setdefault, turn.tokens, turn.tokens)))

    async def _serve(self, slot: int, share: dict[int, Request], results: asyncio.Queue[Finished | Exception]) -> None:
        async def sample_the_rest(replica: Handle[Replica]) -> None:
            if not (positions := list(share)):
                return
            async for index, turns in replica.stream(Replica.generate, list(share.values())):
                self._pool.loads[slot] -= share.pop(positions[index]).n
                self._pool.note_progress(slot)
                results.put_nowait((positions[index], [self._compact(turn) for turn in turns]))

        try:
            await self._pool.retrying(slot, sample_the_rest)
        except Exception as error:
            results.put_nowait(error)
        finally:
            self._pool.loads[slot] -= sum(request.n for request in share.values())
