"""Step credit in a run: score the steps of the groups that are trained on, then select by them or penalise by them."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from verihub.core.types import Group, Record, Verdict
from verihub.rollout.mixture import Draw
from verihub.scoring.held_out import mean
from verihub.trainer.batch import ScoredGroup, as_learnt, score_group
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.base import Method, Sampler
from verihub.trainer.methods.step_credit.formulas import consistent, normalised, token_penalties
from verihub.trainer.methods.step_credit.scoring import ERROR, UNSCORED, Scorer, scores_of
from verihub.trainer.methods.step_credit.settings import StepCredit
from verihub.trainer.methods.step_credit.steps import Splitter
from verihub.trainer.samples import Targets
from verihub.trainer.setup import Setup


class StepScores(Method):
    def __init__(self, recipe: Recipe, setup: Setup, settings: StepCredit) -> None:
        super().__init__(recipe, setup)
        self._settings, self._splitter = settings, Splitter(setup.tokenizer, settings.separator)
        self._scorer = Scorer(settings, self._splitter, recipe.rollout.max_error_rate)
        self.judges = [self._scorer.judge.model] if self._scorer.judge else []

    def fingerprint(self) -> str | None:
        return self._scorer.source_hash

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        groups = iter(await self._scorer.scored([each.group for each in batch if each.fate == "trained"]))
        return [replace(each, group=next(groups)) if each.fate == "trained" else each for each in batch]

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        return [self._penalised(each) if each.fate == "trained" and self._settings.penalty else each for each in batch]

    def _penalised(self, scored: ScoredGroup) -> ScoredGroup:
        settings, episodes = self._settings, scored.group.episodes
        rewards = {own: reward for own, reward in enumerate(scored.rewards) if reward is not None}
        known = {
            own: token_penalties(scores, self._splitter.split(episodes[own].turns).of_tokens, settings.threshold)
            for own in rewards
            if (scores := scores_of(episodes[own])) is not None
        }
        if not (known or any(ERROR in each.notes for each in episodes)) or not rewards:
            return scored
        # A reply whose steps got no scores neither gains nor loses by that, beside the rest of its group.
        usual = float(np.concatenate(list(known.values())).mean()) if known else 0.0
        stand_ins = {own: np.full(each.length, usual * (ERROR in each.notes)) for own, each in enumerate(episodes)}
        penalties = {own: settings.penalty * known.get(own, stand_ins[own]) for own in rewards}
        advantages, targets = list(scored.advantages), dict(scored.targets)
        if settings.outcome_weight:
            by_token = [settings.outcome_weight * reward + penalties[own] for own, reward in rewards.items()]
            found = normalised(by_token, standardise=self.recipe.algorithm.advantage == "standardised")
        else:
            found = [
                penalties[own] + (targets[own].advantages if own in targets else advantages[own]) for own in rewards
            ]
        for own, values in zip(rewards, found, strict=True):
            advantages[own] = float(values.mean())
            if own in targets or values.any():
                targets[own] = replace(targets.get(own, Targets(())), advantages=tuple(values.tolist()))
        return replace(scored, advantages=advantages, targets=targets)

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        episodes = [e for each in batch for e in (*each.group.episodes, *each.group.set_aside)]
        judged = [(e.verdict.is_right, scores) for e in episodes if (scores := scores_of(e)) is not None]
        return {
            "replies": len(judged),
            "errors": sum(ERROR in e.notes for e in episodes),
            "steps": mean(len(scores) for _, scores in judged),
            "score_right": mean(score for right, scores in judged if right for score in scores),
            "score_wrong": mean(score for right, scores in judged if not right for score in scores),
        }

    def close(self) -> None:
        for judge in self.judges:
            judge.close()


class FilteredByStepScores(StepScores):
    """PROF's oversampling. It is a subclass because overriding `sample` makes a step's groups wait for each other."""

    async def sample(self, draws: Sequence[Draw], inner: Sampler) -> list[Group]:
        return await inner([draw._replace(size=self._size(draw)) for draw in draws])

    def _size(self, draw: Draw) -> int | None:
        """Another method's own tasks and greedy trials keep their size."""
        is_trial = draw.task or (draw.sampling and not draw.sampling.temperature)
        return draw.size if is_trial else draw.size and draw.size * self._settings.oversample

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        return [self._filtered(each) if each.fate == "trained" else each for each in await super().revise(batch)]

    def _filtered(self, scored: ScoredGroup) -> ScoredGroup:
        group, learnt = scored.group, as_learnt(scored.group)
        sampled = [own for own, each in enumerate(learnt) if each.source not in UNSCORED]
        graded = [own for own in sampled if learnt[own].verdict.status == "ok"]
        right, scores = _are_right([learnt[own].verdict for own in graded]), [scores_of(learnt[own]) for own in graded]
        kept = consistent(right, scores, math.ceil(len(sampled) / self._settings.oversample))
        dropped = set(sampled) - {graded[at] for at in kept}
        episodes = tuple(each for own, each in enumerate(group.episodes) if own not in dropped)
        set_aside = (*group.set_aside, *(group.episodes[own] for own in sorted(dropped)))
        recipe = self.stage
        group, max_tokens = (
            replace(group, episodes=episodes, set_aside=set_aside),
            recipe.sampling_of(group.id.env).max_tokens,
        )
        return score_group(group, scored.fate, recipe.algorithm, max_tokens) if episodes else scored


def _are_right(verdicts: Sequence[Verdict]) -> list[bool]:
    """Where a verifier gives only a score, those at or above the group's mean count as right."""
    usual = mean(each.reward or 0.0 for each in verdicts) or 0.0
    return [(each.reward or 0.0) >= usual if each.correct is None else each.correct for each in verdicts]
