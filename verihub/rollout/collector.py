"""Turn drawn tasks into scored groups."""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Sequence
from dataclasses import replace

from verihub.core.errors import VerifierError
from verihub.core.protocols import Engine
from verihub.core.types import Episode, Group, Request, Sampling, TaskId, Turn, Verdict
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
        self.seconds = {"generate": 0.0, "verify": 0.0}
        """Running totals. `verify` is the wait for verdicts after the last reply."""

    async def collect(self, draws: Sequence[Draw], n: int, sampling: Sampling) -> list[Group]:
        """One group for each draw, in order. A group is scored as soon as the engine hands it over."""
        prompts = [self.prompter.prepare(draw.id)[1] for draw in draws]
        requests = [
            Request(prompt.tokens, n, replace(sampling, stop=prompt.stop), draw.seed)
            for prompt, draw in zip(prompts, draws, strict=True)
        ]
        scoring: dict[int, asyncio.Task[Group]] = {}
        started = time.perf_counter()
        try:
            async for position, turns in self._engine.generate(requests):
                scoring[position] = asyncio.create_task(self._score(draws[position].id, turns))
            generated = time.perf_counter()
            groups = await asyncio.gather(*(scoring[position] for position in range(len(draws))))
        finally:
            for task in scoring.values():
                task.cancel()
        self.seconds["generate"] += generated - started
        self.seconds["verify"] += time.perf_counter() - generated
        return groups

    async def _score(self, task_id: TaskId, turns: list[Turn]) -> Group:
        started = time.perf_counter()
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
        return Group(task_id, task, tuple(episodes), time.perf_counter() - started)

    def _fault(self, env: str, turn: Turn) -> str | None:
        if turn.stop_reason == "length" and not self._grade_truncated:
            return "the reply was cut off at the token limit"
        return self.prompter.templates[env].format_fault(turn.text)
