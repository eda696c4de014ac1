"""Turn drawn tasks into scored groups."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import AsyncIterator, Sequence
from dataclasses import replace
from typing import Any

from verihub.core.errors import VerifierError
from verihub.core.protocols import Engine
from verihub.core.types import Episode, Group, Request, Sampling, Turn, Verdict
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter

_ERROR_WINDOW, _ERROR_MIN_EPISODES = 512, 32


class ErrorBudget:
    """Stops a run when too many of an environment's latest verdicts are errors."""

    def __init__(self, max_rate: float) -> None:
        self._max_rate = max_rate
        self._recent: dict[str, deque[Verdict]] = defaultdict(lambda: deque(maxlen=_ERROR_WINDOW))

    def charge(self, groups: Sequence[Group]) -> None:
        for group in groups:
            self._recent[group.id.env].extend(episode.verdict for episode in group.episodes)
        for env, verdicts in self._recent.items():
            errors = [verdict for verdict in verdicts if verdict.status == "error"]
            if len(verdicts) >= _ERROR_MIN_EPISODES and len(errors) > self._max_rate * len(verdicts):
                raise VerifierError(
                    f"{env}: the verifier failed on {len(errors)} of the last {len(verdicts)} replies, which is "
                    f"over rollout.max_error_rate={self._max_rate}. The latest: {errors[-1].reason}"
                )


class Collector:
    def __init__(self, engine: Engine, prompter: Prompter, *, grade_truncated: bool = False) -> None:
        self.prompter = prompter
        self._engine, self._grade_truncated = engine, grade_truncated
        self._sampling_calls = 0
        self.last_sampled = 0.0
        """When the engine last finished a call."""

    @property
    def is_sampling(self) -> bool:
        return self._sampling_calls > 0

    async def collect(self, draws: Sequence[Draw], n: int, sampling: Sampling) -> list[Group]:
        """One group for each draw, in order."""
        groups: list[asyncio.Future[Group]] = [asyncio.get_running_loop().create_future() for _ in draws]
        await self.deliver(draws, n, sampling, groups, urgent=True)
        return await asyncio.gather(*groups)

    async def deliver(
        self,
        draws: Sequence[Draw],
        n: int,
        sampling: Sampling,
        groups: Sequence[asyncio.Future[Group]],
        *,
        urgent: bool = False,
    ) -> None:
        """Settle each draw's future. A group is scored as soon as the engine hands it over."""

        async def score(position: int, turns: list[Turn]) -> None:
            group = await self._score(draws[position], turns)
            if not groups[position].done():
                groups[position].set_result(group)

        scoring: list[asyncio.Future[Any]] = []
        try:
            async for position, turns in self._sample(draws, n, sampling, urgent):
                scoring.append(asyncio.create_task(score(position, turns)))
            await asyncio.gather(*scoring)
        except Exception as error:
            for group in groups:
                if not group.done():
                    group.set_exception(error)
        finally:
            for pending in [*scoring, *groups]:
                pending.cancel()

    async def _sample(
        self, draws: Sequence[Draw], n: int, sampling: Sampling, urgent: bool
    ) -> AsyncIterator[tuple[int, list[Turn]]]:
        prompts = [self.prompter.prepare(draw.id)[1] for draw in draws]
        requests = [
            Request(prompt.tokens, n, replace(sampling, stop=prompt.stop), draw.seed, urgent)
            for prompt, draw in zip(prompts, draws, strict=True)
        ]
        self._sampling_calls += 1
        try:
            async for group in self._engine.generate(requests):
                yield group
        finally:
            self._sampling_calls -= 1
            self.last_sampled = time.perf_counter()

    async def _score(self, draw: Draw, turns: list[Turn]) -> Group:
        started, task_id = time.perf_counter(), draw.id
        task, prompt = self.prompter.prepare(task_id)
        turns = [replace(turn, text=prompt.reply(turn.text)) for turn in turns]
        faults = [self._fault(task_id.env, turn) for turn in turns]
        replies = [turn.text for turn, fault in zip(turns, faults, strict=True) if fault is None]
        scored = await self.prompter.envs[task_id.env].score(task, replies)
        # Where rewards can be negative, a flat 0 would pay a policy for never finishing.
        floor = min([0.0, *(verdict.reward for verdict in scored if verdict.reward is not None)])
        verdicts = iter(scored)
        episodes = [
            Episode((turn,), Verdict(reward=floor, correct=False, reason=fault) if fault else next(verdicts))
            for turn, fault in zip(turns, faults, strict=True)
        ]
        return Group(task_id, task, tuple(episodes), time.perf_counter() - started, draw.number)

    def _fault(self, env: str, turn: Turn) -> str | None:
        if turn.stop_reason == "length" and not self._grade_truncated:
            return "the reply was cut off at the token limit"
        return self.prompter.templates[env].format_fault(turn.text)
