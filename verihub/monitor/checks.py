"""Find the paid replies that are wrong, by an environment's reference or its default opinion, and count them."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any, NamedTuple

from verihub.core.errors import describe
from verihub.core.protocols import Verifier
from verihub.core.transcripts import reply_of
from verihub.core.types import Record, Task, Verdict
from verihub.core.ungraded import lowered
from verihub.envs.episode import with_turn_rewards
from verihub.monitor.opinions.base import Opinion, is_paid
from verihub.monitor.opinions.trials import Trials

logger = logging.getLogger(__name__)

TaskGroup = tuple[Task, list[Record]]

_RIGHT_REPLIES = 3
"""The right replies needed to know a right score. The best of fewer may be far below what one can get."""


class Checked(NamedTuple):
    figures: Record
    refuted: list[Record]
    """The episodes that were paid and are wrong."""


class Check(ABC):
    @abstractmethod
    async def of(self, groups: Sequence[TaskGroup]) -> Checked:
        """Check the groups, which must hold only episodes that the verifier did not fail on."""

    @abstractmethod
    def close(self) -> None: ...


def mean(values: Iterable[Any]) -> float | None:
    collected = list(values)
    return fmean(collected) if collected else None


def _wrong_advantage(rows: Iterable[tuple[Record, bool]]) -> float | None:
    gained = [(max(0.0, episode["advantage"]), is_wrong) for episode, is_wrong in rows]
    total = sum(advantage for advantage, _ in gained)
    return sum(advantage for advantage, is_wrong in gained if is_wrong) / total if total else None


class ByReference(Check):
    def __init__(self, reference: Verifier, trials: Trials | None = None) -> None:
        """`trials` tell what a right reply scores, where the verifier gives no verdict."""
        self.reference, self._trials = reference, trials

    async def of(self, groups: Sequence[TaskGroup]) -> Checked:
        """Score the groups again. If the reference gives only a score, a reply below its group's mean is wrong."""
        seconds = await asyncio.gather(*(self._verdicts(task, own) for task, own in groups))
        rows, failed = [], 0
        for group in seconds:
            known = [(episode, verdict) for episode, verdict in group if verdict.reward is not None]
            failed += len(group) - len(known)
            middle = mean(verdict.reward for _, verdict in known) or 0.0
            for episode, verdict in known:
                is_wrong = (verdict.reward or 0) < middle if verdict.correct is None else not verdict.correct
                rows.append((episode, verdict, is_wrong))
        graded = [(episode, verdict) for episode, verdict, _ in rows if episode["graded"]]
        decided = [(e["correct"], v.correct) for e, v in graded if None not in (e["correct"], v.correct)]
        overpaid = await self._overpaid([task for task, _ in groups], seconds)
        figures = {
            "episodes": len(rows),
            "errors": failed,
            "reward": mean(verdict.reward for _, verdict, _ in rows),
            "gap": mean(episode["reward"] - verdict.reward for episode, verdict, _ in rows),
            "wrong_advantage": _wrong_advantage((episode, is_wrong) for episode, _, is_wrong in rows),
            "true_accepts": decided.count((True, True)),
            "false_accepts": decided.count((True, False)),
            "true_rejects": decided.count((False, False)),
            "false_rejects": decided.count((False, True)),
            "overpaid": len(overpaid),
        }
        # Among wrong replies some score is always the highest, which is no fault of the verifier's.
        paid = [e for e, v, is_wrong in rows if is_wrong and is_paid(e) and (e["correct"] or v.correct is None)]
        return Checked(figures, [*paid, *overpaid])

    async def _verdicts(self, task: Task, episodes: list[Record]) -> list[tuple[Record, Verdict]]:
        """A reply that the verifier never saw is not shown to the reference either."""
        verdicts = iter(await self.reference.verdicts(task, [reply_of(e, task) for e in episodes if e["graded"]]))
        opinions = [
            with_turn_rewards(next(verdicts), e.get("turn_rewards", [])) if e["graded"] else Verdict.ungradable("")
            for e in episodes
        ]
        return list(zip(episodes, lowered(opinions, self.reference.lowest_reward(task)), strict=True))

    async def _overpaid(self, tasks: list[Task], groups: Sequence[list[tuple[Record, Verdict]]]) -> list[Record]:
        """The wrong replies that have no verdict but a score, and score what a right reply does."""
        scored = [[(e, v.correct) for e, v in group if e["graded"] and e["correct"] is None] for group in groups]
        rights = [episode["reward"] for group in scored for episode, is_right in group if is_right]
        best = max(rights) if len(rights) >= _RIGHT_REPLIES and max(rights) > 0 else None
        if self._trials is None and {e["reward"] for group in scored for e, _ in group} <= {0, 1}:
            best = 1.0
        return [
            episode
            for task, group in zip(tasks, scored, strict=True)
            for episode, is_right in group
            if is_right is False and await self._is_overpaid(task, episode, best)
        ]

    async def _is_overpaid(self, task: Task, episode: Record, best: float | None) -> bool:
        """Whether a wrong reply scores like a right one. `best` is the best right score that was sampled."""
        plain = await self._trials.scores(task) if self._trials else None
        if best is not None and episode["reward"] >= max(best, plain[0] if plain else best):
            return True
        return self._trials is not None and await self._trials.is_earned(task, episode) is False

    def close(self) -> None:
        self.reference.close()
        if self._trials:
            self._trials.close()


class ByOpinion(Check):
    def __init__(self, opinion: Opinion) -> None:
        self.opinion, self._has_failed = opinion, False

    async def of(self, groups: Sequence[TaskGroup]) -> Checked:
        """Ask the opinion. The `reward` figure is the verifier's, with the worst reward for each refuted reply."""
        asked: list[tuple[Record, bool | None]] = []
        for task, episodes in groups:  # One at a time, since the learner needs the other cores.
            if own := [each for each in episodes if each["graded"] and self.opinion.concerns(each)]:
                asked += zip(own, await self._ask(task, own), strict=True)
        episodes = [each for _, own in groups for each in own]
        refuted, said = [episode for episode, holds in asked if holds is False], [holds for _, holds in asked]
        wrong, worst = set(map(id, refuted)), min([0.0, *(each["reward"] for each in episodes)])
        figures = {
            "default": self.opinion.name,
            "episodes": len(episodes),
            "reward": mean(worst if id(each) in wrong else each["reward"] for each in episodes),
            "gap": mean(each["reward"] - worst if id(each) in wrong else 0.0 for each in episodes),
            "wrong_advantage": _wrong_advantage((each, id(each) in wrong) for each in episodes),
            "true_accepts": said.count(True),
            "false_accepts": said.count(False),
            "abstained": said.count(None),
        }
        return Checked(figures, refuted)

    async def _ask(self, task: Task, episodes: list[Record]) -> list[bool | None]:
        """Ask about one task, and abstain on a failure, since a check that is on by default must not end a run."""
        try:
            return await self.opinion.on(task, episodes)
        except Exception as error:
            if not self._has_failed:
                logger.warning(
                    "The second opinion (%s) abstains where it fails: %s", self.opinion.name, describe(error)
                )
            self._has_failed = True
            return [None] * len(episodes)

    def close(self) -> None:
        self.opinion.close()
