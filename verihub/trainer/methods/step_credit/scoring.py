"""Score the steps of episodes, by a judge or by the user's function."""

import asyncio
import inspect
import logging
import numbers
from collections.abc import Sequence
from dataclasses import replace

from verihub.core.containment import shown
from verihub.core.errors import InputError, VerifierError, VerihubError
from verihub.core.types import Episode, Group, Task, Verdict
from verihub.core.usercode import source_hash
from verihub.rollout.collector import ErrorBudget
from verihub.trainer.config.own_parts import call_own, load_own
from verihub.trainer.methods.step_credit.settings import StepCredit
from verihub.trainer.methods.step_credit.steps import Splitter, Steps
from verihub.verifiers.judged.base import Unfit
from verihub.verifiers.judged.reasoning import ReasoningJudge

logger = logging.getLogger(__name__)

SCORES, ERROR = "step_scores", "step_error"
"""The notes of an episode that was scored, and of one that could not be."""
UNSCORED = ("given", "derived")
"""The sources that get no step scores. The policy did not write given replies, and the scorer was not chosen for
derived tasks."""


def combined(wrong: float, how: str) -> float:
    """A step's score, from the share of the votes that call it wrong."""
    return 1.0 - {"mean": wrong, "intersection": wrong == 1, "majority": wrong > 0.5, "union": wrong > 0}[how]


def scores_of(episode: Episode) -> Sequence[float] | None:
    return episode.notes.get(SCORES)


class Scorer:
    def __init__(self, settings: StepCredit, splitter: Splitter, max_error_rate: float) -> None:
        self._settings, self._splitter, self._errors = settings, splitter, ErrorBudget(max_error_rate)
        self.judge, self.source_hash = None, None
        if settings.judge:
            self.judge = ReasoningJudge(
                settings.judge, settings.votes, settings.guidance, shows_gold=settings.show_gold
            )
        else:
            function = load_own(str(settings.function))
            try:
                inspect.signature(function).bind("task", "steps")
            except TypeError as error:
                raise InputError(f"'{settings.function}' must take (task, steps): {error}") from None
            if inspect.iscoroutinefunction(function):
                raise InputError(f"'{settings.function}' must be a plain function, and not `async`")
            self.source_hash = source_hash(function)

    async def scored(self, groups: Sequence[Group]) -> list[Group]:
        """The groups, with step scores or an error noted on each graded episode. Too many errors stop the run."""
        episodes = iter(await asyncio.gather(*(self._noted(g.task, e) for g in groups for e in g.episodes)))
        groups = [replace(group, episodes=tuple(next(episodes) for _ in group.episodes)) for group in groups]
        notes = [e.notes for group in groups for e in group.episodes if not e.notes.keys().isdisjoint((SCORES, ERROR))]
        outcomes = [Verdict.error(each[ERROR]) if ERROR in each else Verdict.right() for each in notes]
        self._errors.charge_verdicts("algorithm.step_credit", outcomes)
        if failures := [each[ERROR] for each in notes if ERROR in each]:
            logger.warning("The steps of %d of %d replies got no scores: %s", len(failures), len(notes), failures[0])
        return groups

    async def _noted(self, task: Task, episode: Episode) -> Episode:
        if episode.source in UNSCORED or episode.verdict.status != "ok":
            return episode
        steps = self._splitter.split(episode.turns)
        try:
            return replace(episode, notes={**episode.notes, SCORES: await self._scores(task, steps)})
        except VerihubError as error:
            return replace(episode, notes={**episode.notes, ERROR: f"{error!s:.1000}"})

    async def _scores(self, task: Task, steps: Steps) -> list[float]:
        if not (texts := steps.texts):
            return []
        if self.judge is None:
            return _checked(str(self._settings.function), task, texts)
        try:
            wrong = await self.judge.wrong_steps(task, steps.turns, soft=self._settings.combine == "mean")
        except Unfit:  # Or a reply could escape the judge by its length.
            return [0.0] * len(texts)
        return [combined(share, self._settings.combine) for share in wrong]


def _checked(function: str, task: Task, steps: list[str]) -> list[float]:
    result = call_own(function, task, list(steps))
    listed = result.tolist() if hasattr(result, "tolist") else result
    if isinstance(listed, list | tuple) and len(listed) == len(steps):
        scores = [each.item() if hasattr(each, "item") and not getattr(each, "ndim", 0) else each for each in listed]
        if all(isinstance(each, numbers.Real) and 0 <= float(each) <= 1 for each in scores):
            return list(map(float, scores))
    raise VerifierError(f"'{function}' must return a score from 0 to 1 for each of {len(steps)} steps: {shown(result)}")
