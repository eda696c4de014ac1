"""Turn drawn tasks into scored groups."""

import asyncio
import functools
import itertools
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace

from verihub.core.aio import to_the_end
from verihub.core.errors import MAX_ERROR_RATE, VerifierError
from verihub.core.protocols import Engine, KeepsEpisodes
from verihub.core.types import EpisodeKey, Group, Request, Sampling, Turn, Verdict
from verihub.rollout.agents.batch import MAX_RUNNING, AgentBatch
from verihub.rollout.agents.failures import AgentHistory
from verihub.rollout.agents.rollout import AgentRollout
from verihub.rollout.group_rollout import BaselineReplies, GroupRollout, Move
from verihub.rollout.mixture import Draw
from verihub.rollout.per_env import PerEnv, for_env
from verihub.rollout.prompter import Prompter

_ERROR_WINDOW, _ERROR_MIN_EPISODES = 512, 32
_batches = itertools.count()


class ErrorBudget:
    """Stops a run when too many of an environment's latest verdicts are errors."""

    def __init__(self, max_rate: float = MAX_ERROR_RATE) -> None:
        self._max_rate = max_rate
        self._recent: dict[str, deque[Verdict]] = defaultdict(lambda: deque(maxlen=_ERROR_WINDOW))

    def charge(self, groups: Sequence[Group]) -> None:
        for env in dict.fromkeys(group.id.env for group in groups):
            self.charge_verdicts(env, [e.verdict for group in groups if group.id.env == env for e in group.episodes])

    def charge_verdicts(self, env: str, latest: Sequence[Verdict]) -> None:
        verdicts = self._recent[env]
        verdicts.extend(latest)
        errors = [verdict for verdict in verdicts if verdict.status == "error"]
        if len(verdicts) >= _ERROR_MIN_EPISODES and len(errors) > self._max_rate * len(verdicts):
            raise VerifierError(
                f"{env}: the verifier failed on {len(errors)} of the last {len(verdicts)} replies, which is "
                f"over max_error_rate={self._max_rate}. The latest: {errors[-1].reason}"
            )


class Collector:
    def __init__(self, engine: Engine, prompter: Prompter, *, grade_truncated: bool = False, steps: int = 1) -> None:
        self.prompter, self._steps = prompter, max(1, steps)
        self._engine, self._grade_truncated = engine, grade_truncated
        self._agent_histories: dict[str, AgentHistory] = defaultdict(AgentHistory)
        self._agent_slots = asyncio.Semaphore(MAX_RUNNING)
        self._sampling_calls = 0
        self.last_sampled = 0.0
        """When the engine last finished a call."""

    @property
    def is_sampling(self) -> bool:
        return self._sampling_calls > 0

    async def collect(
        self, draws: Sequence[Draw], n: int, sampling: PerEnv[Sampling], rivals: BaselineReplies | None = None
    ) -> list[Group]:
        """Sample and score one group for each draw, and return them in order."""
        groups: list[asyncio.Future[Group]] = [asyncio.get_running_loop().create_future() for _ in draws]
        await self.deliver(draws, n, sampling, groups, urgent=True, rivals=rivals)
        return await asyncio.gather(*groups)

    async def deliver(
        self,
        draws: Sequence[Draw],
        n: int,
        sampling: PerEnv[Sampling],
        groups: Sequence[asyncio.Future[Group]],
        *,
        urgent: bool = False,
        ranked: bool = False,
        rivals: BaselineReplies | None = None,
    ) -> None:
        """Settle each draw's future. A group is scored as soon as its last episode ends.

        `n` and `sampling` are for the draws that have none of their own. All first turns go to the engine in one
        call. After that, each episode goes at its own pace.
        """

        async def play(position: int, number: int, move: Move, turn: Turn) -> None:
            rollout = rollouts[position]
            while following := await rollout.step(number, move.prompt, turn):
                move = following
                [(_, [turn])] = [each async for each in sample([move.request])]
            if move.request.episodes:
                await self._forget([keys[position][number]])
            await finish(position)

        async def run_agent(position: int, number: int, rollout: AgentRollout) -> None:
            await rollout.play(number)
            await self._forget([keys[position][number]])
            await finish(position)

        async def finish(position: int) -> None:
            unfinished[position] -= 1
            if not unfinished[position]:
                group = await rollouts[position].scored(ranked, rivals, self._steps)
                if not groups[position].done():
                    groups[position].set_result(group)

        rollouts: list[GroupRollout] = []
        batch, places, unfinished = next(_batches), itertools.count(), [draw.size or n for draw in draws]
        keys = [[EpisodeKey(batch, next(places)) for _ in range(size)] for size in unfinished]
        sample = functools.partial(self._sample, urgent=urgent)
        agents = AgentBatch(sample, self._agent_histories, self._agent_slots)
        failure: Exception | None = None
        try:
            for draw, own in zip(draws, keys, strict=True):
                settings = draw.sampling or for_env(sampling, draw.id.env)
                arguments = draw, len(own), settings, self.prompter, self._grade_truncated, own
                has_agent = (draw.env or self.prompter.envs[draw.id.env]).agent
                rollouts.append(AgentRollout(*arguments, agents) if has_agent else GroupRollout(*arguments))
            async with agents.serving(), asyncio.TaskGroup() as tasks:
                openings = {}
                for position, rollout in enumerate(rollouts):
                    if isinstance(rollout, AgentRollout):
                        for number in range(len(keys[position])):
                            tasks.create_task(run_agent(position, number, rollout))
                    else:
                        openings[position] = tasks.create_task(rollout.open())
                moves = [(position, move) for position, own in openings.items() for move in await own]
                async for index, turns in sample([move.request for _, move in moves]):
                    position, move = moves[index]
                    for number, turn in zip(move.episodes, turns, strict=True):
                        tasks.create_task(play(position, number, move, turn))
        except Exception as error:
            failure = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
        finally:
            try:
                # Before any group fails, since whoever waits for it may then stop the event loop.
                if left := [position for position in range(len(rollouts)) if unfinished[position]]:
                    await to_the_end(
                        self._leave([rollouts[at] for at in left], [key for at in left for key in keys[at]])
                    )
            finally:
                for group in groups:
                    if not group.done():
                        group.set_exception(failure) if failure else group.cancel()

    async def _leave(self, rollouts: Sequence[GroupRollout], episodes: Sequence[EpisodeKey]) -> None:
        await asyncio.gather(*(rollout.close() for rollout in rollouts))
        await self._forget(episodes)

    async def _forget(self, episodes: Sequence[EpisodeKey]) -> None:
        if isinstance(self._engine, KeepsEpisodes):
            await self._engine.forget(episodes)

    async def _sample(self, requests: Sequence[Request], urgent: bool) -> AsyncIterator[tuple[int, list[Turn]]]:
        if not requests:
            return
        self._sampling_calls += 1
        try:
            async for group in self._engine.generate([replace(request, urgent=urgent) for request in requests]):
                yield group
        finally:
            self._sampling_calls -= 1
            self.last_sampled = time.perf_counter()
