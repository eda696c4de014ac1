"""Where a step's groups come from: sampled on demand, or ahead of the learner."""

import asyncio
import itertools
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from typing import Any, Protocol

from verihub.core.types import Group, Sampling, TaskId
from verihub.rollout.mixture import Draw, Mixture
from verihub.rollout.per_env import PerEnv

SourceState = dict[str, Any]


class Deliverer(Protocol):
    """A `Collector`, or what stands in for one."""

    @property
    def is_sampling(self) -> bool: ...

    @property
    def last_sampled(self) -> float: ...

    async def deliver(
        self,
        draws: Sequence[Draw],
        n: int,
        sampling: PerEnv[Sampling],
        groups: Sequence[asyncio.Future[Group]],
        *,
        ranked: bool,
    ) -> None: ...


class GroupSource:
    """Draws tasks and has them sampled. A drawn task stays in `state` until it is handed out, so none is lost."""

    def __init__(self, mixture: Mixture, collector: Deliverer, group_size: int, sampling: PerEnv[Sampling]) -> None:
        self.mixture, self._collector, self.group_size, self.sampling = mixture, collector, group_size, sampling
        self._unstarted: list[Draw] = []
        self._started: dict[Draw, asyncio.Future[Group]] = {}
        self._jobs: set[asyncio.Task[None]] = set()
        self._seconds = {"generate": 0.0, "verify": 0.0}
        self.worst_rewards: dict[str, float] = {}
        """Each environment's lowest reward for a graded reply, in the last step that had any."""

    def pop_seconds(self) -> dict[str, float]:
        """How long `take` has waited since the last call: while replies were being sampled, and after."""
        seconds, self._seconds = self._seconds, dict.fromkeys(self._seconds, 0.0)
        return seconds

    @property
    def outstanding(self) -> int:
        return len(self._unstarted) + len(self._started)

    async def take(self, count: int, ahead: int = 0) -> list[Group]:
        """Return the `count` earliest drawn groups that are done. Up to `ahead` more go on being sampled."""
        return await self._take(count, ahead, lambda done: done[:count])

    async def take_from(self, counts: Mapping[str, int], ahead: int = 0) -> list[Group]:
        """Do as `take` does, with a given number of groups from each environment, whatever its share."""
        missing = Counter(counts) - Counter(draw.id.env for draw in (*self._started, *self._unstarted))
        self._unstarted += map(self.mixture.draw_from, missing.elements())

        def pick(done: list[Draw]) -> list[Draw]:
            return [each for env, count in counts.items() for each in [d for d in done if d.id.env == env][:count]]

        return await self._take(sum(counts.values()), ahead, pick)

    async def _take(self, count: int, ahead: int, pick: Callable[[list[Draw]], list[Draw]]) -> list[Group]:
        self._admit(count + ahead)
        started = time.perf_counter()
        while len(done := pick([draw for draw, group in self._started.items() if group.done()])) < count:
            waiting = [group for group in self._started.values() if not group.done()]
            await asyncio.wait(waiting, return_when=asyncio.FIRST_COMPLETED)
            for group in waiting:
                if group.done():
                    group.result()  # Raise now, without waiting for the others.
        ended = time.perf_counter()
        sampled = ended if self._collector.is_sampling else min(max(self._collector.last_sampled, started), ended)
        self._seconds["generate"] += sampled - started
        self._seconds["verify"] += ended - sampled
        return [self._started.pop(draw).result() for draw in done]

    def _admit(self, total: int) -> None:
        while self.outstanding < total:
            self._unstarted.append(self.mixture.draw())
        draws, self._unstarted = self._unstarted, []
        groups = [asyncio.get_running_loop().create_future() for _ in draws]
        self._started.update(zip(draws, groups, strict=True))
        if draws:
            job = asyncio.create_task(
                self._collector.deliver(draws, self.group_size, self.sampling, groups, ranked=True)
            )
            self._jobs.add(job)
            job.add_done_callback(self._jobs.discard)

    def state(self) -> SourceState:
        draws = itertools.chain(self._started, self._unstarted)
        pending = [{**asdict(draw.id), "seed": draw.seed, "number": draw.number} for draw in draws]
        return {**self.mixture.state(), "pending": pending, "worst_rewards": dict(self.worst_rewards)}

    def restore(self, state: SourceState) -> None:
        self.mixture.restore(state)
        self.worst_rewards = dict(state.get("worst_rewards", {}))
        self._unstarted = [
            Draw(
                TaskId(draw["env"], draw["split"], draw["index"], draw.get("difficulty")), draw["seed"], draw["number"]
            )
            for draw in state["pending"]
        ]

    async def close(self) -> None:
        unfinished: list[asyncio.Future[Any]] = [*self._jobs, *self._started.values()]
        for each in unfinished:
            each.cancel()
        await asyncio.gather(*unfinished, return_exceptions=True)
