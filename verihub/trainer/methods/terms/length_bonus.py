"""LASER: the target within which a right reply earns a bonus. `shaped_reward` pays it."""

import math
from collections.abc import Sequence
from dataclasses import replace

from verihub.core.types import Group, Record
from verihub.scoring.held_out import mean
from verihub.trainer.algorithms.advantages import earns_length_bonus
from verihub.trainer.algorithms.credit import Place, with_notes
from verihub.trainer.batch import ScoredGroup, as_learnt
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.terms.base import Term
from verihub.trainer.methods.terms.settings import LengthBonus
from verihub.trainer.setup import Setup

_LEVELS = ("hard", "medium", "easy")


def level_of(group: Group) -> int:
    """A group's level: 0 if up to a third of its replies are right, 1 if up to two thirds are, and 2 otherwise."""
    episodes = as_learnt(replace(group, episodes=group.unaided or group.episodes))
    verdicts = [each.verdict for each in episodes if each.verdict.status == "ok"]
    right = sum(each.is_right for each in verdicts)
    return sum(3 * right > thirds * len(verdicts) for thirds in (1, 2))


def adaptive_target(lengths: Sequence[int], level: int, group_size: int) -> int:
    """The shortest length that is expected to cover one right reply in every group of this level."""
    fewest = level * group_size // 3 + 1
    return sorted(lengths)[math.ceil(len(lengths) / fewest) - 1]


class SetLengthTargets(Term):
    def __init__(self, recipe: Recipe, setup: Setup, settings: LengthBonus) -> None:
        super().__init__(recipe, setup)
        self._settings = settings

    async def revise(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        self.note_scores(batch, "length_bonus")
        settings, stage = self._settings, self.stage
        alike: dict[tuple[str, int], dict[Place, int]] = {}
        for at, group in enumerate(scored.group for scored in batch):
            kind = group.id.env, level_of(group) if settings.adaptive else 0
            for own, episode in enumerate(group.episodes):
                if episode.source != "given":
                    alike.setdefault(kind, {})[at, own] = episode.length
        self.figures, notes = {}, dict[Place, Record]()
        for (env, level), lengths in alike.items():
            if settings.adaptive:
                found = adaptive_target(list(lengths.values()), level, stage.rollout.group_size)
                target = max(found, settings.target or 1)
            else:
                target = settings.target or math.ceil(stage.sampling_of(env).max_tokens / 4)
            self.figures.setdefault(env, {})[f"{_LEVELS[level]}_target" if settings.adaptive else "target"] = target
            notes |= {place: {"length_target": target} for place in lengths}
        return with_notes(batch, notes)

    def metrics(self, batch: Sequence[ScoredGroup]) -> Record:
        found = {}
        for env, targets in self.figures.items():
            episodes = (each for scored in batch if scored.group.id.env == env for each in as_learnt(scored.group))
            right = [each for each in episodes if each.verdict.is_right and each.source != "given"]
            found[env] = {**targets, "paid": mean(map(earns_length_bonus, right))}
        return found
