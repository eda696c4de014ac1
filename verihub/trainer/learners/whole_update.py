"""The losses that are no sum over tokens: PACS's, of a whole group, and SIREN's, of a mean over the update.

Their slopes are found before the update, from all ranks' samples. A micro-batch then adds a term that is linear in its
own tokens, so the gradient is exact however the samples are divided.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from verihub.models.kernels.statistics import Statistic
from verihub.trainer.algorithms.pacs import balanced_advantages, cross_entropy
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.learners.model_optimizer import ModelOptimizer
from verihub.trainer.learners.packing import MicroBatch
from verihub.trainer.methods.terms.settings import EntropyAnchor
from verihub.trainer.samples import Member, Sample


class Slopes(NamedTuple):
    loss: float
    """The value of these losses, for the log."""
    advantages: Mapping[tuple[int, int], float]
    """What PACS adds to a reply's, by its group and its place there."""
    entropies: Mapping[str, float]
    """The slope of SIREN's loss for the entropy of one peak token of each environment."""

    def advantage_of(self, sample: Sample) -> float:
        return self.advantages[sample.member.group, sample.member.reply] if sample.member else 0.0

    def anchoring(self, batch: MicroBatch, entropies: Tensor, settings: EntropyAnchor) -> Tensor:
        """A zero, with the gradient of this micro-batch's part of SIREN's loss."""
        total = entropies.new_zeros(())
        for sample, own in zip(batch.samples, entropies.split(batch.lengths), strict=True):
            if sample.anchor is not None:
                total = total + self.entropies[sample.env] * own.topk(settings.peak_count(len(own))).values.sum()
        return total - total.detach()


NO_SLOPES = Slopes(0.0, {}, {})


class _Part(NamedTuple):
    """What the other ranks need to know of a sample."""

    env: str
    weight: float
    member: Member | None
    log_ratio: float
    anchor: float | None
    peaks: tuple[float, int]
    """The sum of its peak tokens' entropies, and their count."""


def slopes_of(
    share: Sequence[MicroBatch],
    olds: Sequence[Tensor | None],
    actor: ModelOptimizer,
    algorithm: Algorithm,
    nucleus_entropy: Statistic | None,
) -> Slopes:
    """All ranks must ask together. `olds` are None in a step's first update, which needs no pass."""
    settings = algorithm.entropy_anchor
    if algorithm.loss != "pacs" and not settings:
        return NO_SLOPES
    own = []
    for batch, old in zip(share, olds, strict=True):
        for sample, log_ratio, entropies in _now(batch, old, actor, nucleus_entropy):
            peaks = settings.peaks(entropies) if settings else []
            own.append(
                _Part(sample.env, sample.weight, sample.member, log_ratio, sample.anchor, (sum(peaks), len(peaks)))
            )
    parts = actor.from_all_ranks(own)
    of_groups, advantages = _of_groups(parts)
    of_anchors, entropy_slopes = _of_anchors(parts, settings.coef) if settings else (0.0, {})
    return Slopes(of_groups + of_anchors, advantages, entropy_slopes)


def _now(
    batch: MicroBatch, old: Tensor | None, actor: ModelOptimizer, statistic: Statistic | None
) -> Iterator[tuple[Sample, float, Sequence[float]]]:
    """Each sample, with the sum of its log-ratios and its entropies under the weights as they are."""
    if old is None:
        yield from ((each, 0.0, each.targets.nucleus_entropies if each.targets else ()) for each in batch.samples)
        return
    scores = actor.evaluate(batch, statistic=statistic)
    logprobs, entropies = scores.T if statistic else (scores, torch.zeros_like(scores))
    rows = (row.cpu().split(batch.lengths) for row in (logprobs - old, entropies))
    for sample, log_ratios, own in zip(batch.samples, *rows, strict=True):
        yield sample, log_ratios.sum().item(), own.tolist()


def _of_groups(parts: Sequence[_Part]) -> tuple[float, dict[tuple[int, int], float]]:
    """A graded reply that is not in the update, such as a masked one, keeps the score 0."""
    groups: dict[int, tuple[list[float], tuple[bool, ...], float]] = {}
    for part in parts:
        if member := part.member:
            if member.group not in groups:
                groups[member.group] = [0.0] * len(member.verdicts), member.verdicts, part.weight
            groups[member.group][0][member.reply] += part.log_ratio
    total, advantages = 0.0, dict[tuple[int, int], float]()
    for group, (scores, verdicts, weight) in groups.items():
        loss, slopes = cross_entropy(scores, verdicts)
        total += weight * loss
        advantages |= {
            (group, reply): float(each) for reply, each in enumerate(-slopes - balanced_advantages(verdicts))
        }
    return total, advantages


def _of_anchors(parts: Sequence[_Part], coef: float) -> tuple[float, dict[str, float]]:
    """Each environment's squared distance from its anchor counts by its share of the peak tokens."""
    distances, counts = defaultdict[str, float](float), defaultdict[str, int](int)
    for part in parts:
        if part.anchor is not None:
            total, count = part.peaks
            distances[part.env] += total - count * part.anchor
            counts[part.env] += count
    gaps, every = {env: distances[env] / count for env, count in counts.items()}, sum(counts.values())
    loss = coef * math.fsum(counts[env] / every * gap**2 for env, gap in gaps.items())
    return loss, {env: 2 * coef * gap / every for env, gap in gaps.items()}
