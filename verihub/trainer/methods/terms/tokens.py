"""Three guards against a collapse of entropy, each of which picks some of a step's tokens."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from verihub.core.types import Record
from verihub.trainer.batch import ScoredGroup
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.methods.terms.base import Term, joined, targets_of
from verihub.trainer.methods.terms.settings import EntropyAnchor, MasteredTokens, RareTokens
from verihub.trainer.samples import Sample
from verihub.trainer.setup import Setup


def least_probable(logprobs: np.ndarray, advantages: np.ndarray, share: float) -> np.ndarray:
    """The places of that share of the tokens with a negative advantage. As in Lp-Reg's code, one alone is too few."""
    negative = np.flatnonzero(advantages < 0)
    count = int(share * len(negative))
    return negative[np.argsort(logprobs[negative], kind="stable")[: count if count > 1 else 0]]


class ProtectRareTokens(Term):
    """Lp-Reg: the rarest tokens with a negative advantage get a floor under their probability."""

    def __init__(self, recipe: Recipe, setup: Setup, settings: RareTokens) -> None:
        super().__init__(recipe, setup)
        self._settings = settings

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        self.figures = counts = {"negative": 0, "chosen": 0, "protected": 0}
        for update in self.own_replies(batch):
            every = {(at, own): targets_of(batch[at], own) for at, own in update}
            if not (targets := {place: each for place, each in every.items() if min(each.advantages) < 0}):
                continue
            found = await self.measure(batch, {place: update[place] for place in targets}, "min_p_logprob")
            logprobs, proxies = np.array(joined([part for parts in found.values() for part in parts]))
            advantages = np.concatenate([each.advantages for each in targets.values()])
            chosen, floors = least_probable(logprobs, advantages, self._settings.share), np.full_like(proxies, -np.inf)
            floors[chosen] = proxies[chosen]
            ends = np.cumsum([len(each.advantages) for each in targets.values()])
            for (at, own), row in zip(targets, np.split(floors, ends[:-1]), strict=True):
                batch[at].targets[own] = replace(targets[at, own], floors=tuple(row.tolist()))
            counts["negative"] += int((advantages < 0).sum())
            counts["chosen"] += len(chosen)
            counts["protected"] += int(np.isfinite(floors).sum())
        if counts["negative"] and not counts["chosen"]:
            self.warn_once(
                f"algorithm.rare_tokens chooses no token in an update with under {2 / self._settings.share:.0f} "
                "tokens of negative advantage, as in this step. Raise its share, or rollout.groups."
            )
        return batch


class AnchorEntropy(Term):
    """SIREN. The learner computes the loss, and this keeps each environment's anchor."""

    def __init__(self, recipe: Recipe, setup: Setup, settings: EntropyAnchor) -> None:
        super().__init__(recipe, setup)
        self._settings = settings
        self._anchors: dict[str, float] = {}

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        peaks: dict[str, list[float]] = {}
        for (at, own), parts in (await self.measure(batch, self.all_own_replies(batch), "nucleus_entropy")).items():
            batch[at].targets[own] = replace(targets_of(batch[at], own), nucleus_entropies=joined(parts).statistics)
            for part in parts:
                peaks.setdefault(batch[at].group.id.env, []).extend(self._settings.peaks(part.statistics))
        now = {env: statistics.fmean(own) for env, own in peaks.items()}
        self._anchors = now | self._anchors
        self.figures = {env: {"entropy": entropy, "anchor": self._anchors[env]} for env, entropy in now.items()}
        return batch

    def updates(self, updates: list[list[Sample]]) -> list[list[Sample]]:
        return [list(map(self._anchored, samples)) for samples in updates]

    def _anchored(self, sample: Sample) -> Sample:
        was_measured = sample.targets and sample.targets.nucleus_entropies
        return replace(sample, anchor=self._anchors[sample.env]) if was_measured else sample

    def state(self) -> Record:
        return dict(self._anchors)

    def restore(self, state: Record) -> None:
        self._anchors = dict(state)


class MaskMasteredTokens(Term):
    """UloRL: a token of a right reply loses its advantage if the policy is already sure of it."""

    def __init__(self, recipe: Recipe, setup: Setup, settings: MasteredTokens) -> None:
        super().__init__(recipe, setup)
        self._settings = settings

    async def credit(self, batch: list[ScoredGroup]) -> list[ScoredGroup]:
        self.note_scores(batch, "mastered_tokens")
        right = {
            (at, own): episode
            for (at, own), episode in self.all_own_replies(batch).items()
            if episode.verdict.is_right and any(targets_of(batch[at], own).advantages)
        }
        self.figures = {"right": sum(episode.length for episode in right.values()), "masked": 0}
        for (at, own), parts in (await self.measure(batch, right, "entropy")).items():
            targets, is_masked = targets_of(batch[at], own), self._mastered(*joined(parts))
            kept = np.where(is_masked, 0.0, targets.advantages)
            batch[at].targets[own] = replace(targets, advantages=tuple(kept.tolist()))
            self.figures["masked"] += int(is_masked.sum())
        return batch

    def _mastered(self, logprobs: Sequence[float], entropies: Sequence[float]) -> np.ndarray:
        is_low = statistics.fmean(entropies) < (self._settings.below_entropy or math.inf)
        return np.asarray((np.exp(logprobs) >= self._settings.probability) & is_low)
