"""From a step's groups to the learner's samples: rewards, then advantages, then updates."""

import functools
import itertools
import operator
import statistics
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from verihub.core.types import Episode, Record
from verihub.monitor.alerts import ErrorRates
from verihub.rollout.per_env import PerEnv, for_env
from verihub.rollout.scales import Scale
from verihub.trainer.algorithms.advantages import (
    enters_loss,
    generalised_advantages,
    reads_entropies,
    token_weights,
    verdicts_of,
    whitening,
)
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.batch import ScoredGroup, as_learnt, score_group
from verihub.trainer.samples import Member, Sample, Targets, TokenEstimates, samples_of

Estimate = Callable[[Sequence[Sample]], Awaitable[list[TokenEstimates]]]
Place = tuple[int, int]
"""The position of an episode: (group index, index in the group)."""

_BATCH_EPSILON = 1e-4


async def assign_credit(
    batch: Sequence[ScoredGroup],
    algorithm: Algorithm,
    max_tokens: PerEnv[int],
    estimate: Estimate,
    scales: Mapping[str, Scale],
    rates: Mapping[str, ErrorRates],
) -> list[ScoredGroup]:
    """Finish the advantages, with the parts that depend on other groups or on the learner's estimates."""
    updates = update_places(batch, algorithm)
    episodes = {(at, own): batch[at].group.episodes[own] for at, own in itertools.chain(*updates)}
    needs_learner = algorithm.has_critic or algorithm.kl_in_reward or algorithm.top_entropy < 1
    # A reply that is masked out of the loss is still compared with the others.
    compared = _graded(batch) if reads_entropies(algorithm) else {}
    asked = (episodes if needs_learner else {}) | compared
    found = await _estimated(batch, asked, estimate) if asked else {}
    batch = with_notes(batch, {place: {"entropy": statistics.fmean(found[place].entropies)} for place in compared})
    found = {place: each for place, each in found.items() if place in episodes}

    rescored = []
    for at, scored in enumerate(batch):
        env, own = scored.group.id.env, range(len(scored.rewards))
        kls = [sum(found[at, number].log_ratios) if (at, number) in found else 0.0 for number in own]
        limit = for_env(max_tokens, env)
        rescored.append(score_group(scored.group, scored.fate, algorithm, limit, rates.get(env), scales.get(env), kls))
    if episodes and not algorithm.correction:
        _normalise(rescored, episodes, algorithm)
    if episodes and algorithm.has_critic:
        _add_critic_targets(rescored, found, algorithm)
    for places in filter(None, updates) if algorithm.top_entropy < 1 else ():
        _keep_top_entropy(rescored, {place: found[place] for place in places}, algorithm.top_entropy)
    return rescored


def _graded(batch: Sequence[ScoredGroup]) -> dict[Place, Episode]:
    trained = ((at, as_learnt(scored.group)) for at, scored in enumerate(batch) if scored.fate == "trained")
    return {(at, own): e for at, group in trained for own, e in enumerate(group) if e.verdict.reward is not None}


def with_notes(batch: Sequence[ScoredGroup], notes: Mapping[Place, Record]) -> list[ScoredGroup]:
    noted = list(batch)
    for at in {at for at, _ in notes}:
        group = batch[at].group
        episodes = (replace(e, notes={**e.notes, **notes.get((at, own), {})}) for own, e in enumerate(group.episodes))
        noted[at] = replace(batch[at], group=replace(group, episodes=tuple(episodes)))
    return noted


def update_places(batch: Sequence[ScoredGroup], algorithm: Algorithm) -> list[list[Place]]:
    """The episodes of each optimiser update. A group is never divided."""
    trained = [at for at, scored in enumerate(batch) if scored.fate == "trained"]
    count = min(algorithm.updates_per_step, len(trained))
    return [
        [
            (at, own)
            for at in trained[number * len(trained) // count : (number + 1) * len(trained) // count]
            for own, episode in enumerate(as_learnt(batch[at].group))
            if enters_loss(episode, algorithm)
        ]
        for number in range(count)
    ]


async def _estimated(
    batch: Sequence[ScoredGroup], episodes: Mapping[Place, Episode], estimate: Estimate
) -> dict[Place, TokenEstimates]:
    samples = {(at, own): list(samples_of(e.turns, env=batch[at].group.id.env)) for (at, own), e in episodes.items()}
    found = iter(await estimate(list(itertools.chain(*samples.values()))))
    return {place: functools.reduce(operator.add, itertools.islice(found, len(own))) for place, own in samples.items()}


def _normalise(batch: list[ScoredGroup], episodes: Mapping[Place, Episode], algorithm: Algorithm) -> None:
    if algorithm.advantage == "whitened":
        centred = [batch[at].advantages[own] for at, own in episodes]
        shift, scale = whitening(np.repeat(centred, [episode.length for episode in episodes.values()]))
    elif algorithm.advantage == "batch_standardised":
        rewards = [r for scored in batch if scored.fate == "trained" for r in scored.rewards if r is not None]
        shift, scale = 0.0, (statistics.stdev(rewards) if len(rewards) > 1 else 0.0) + _BATCH_EPSILON
    else:
        return
    for at, own in episodes:
        batch[at].advantages[own] = (batch[at].advantages[own] - shift) / scale


def _add_critic_targets(batch: list[ScoredGroup], found: Mapping[Place, TokenEstimates], algorithm: Algorithm) -> None:
    """A k1 penalty is paid at its own token, and the rest of the reward at the last."""
    raw = {}
    for (at, own), estimate in found.items():
        rewards = -algorithm.kl_coef * np.array(estimate.log_ratios or [0.0] * len(estimate.values))
        rewards[-1] += (batch[at].rewards[own] or 0.0) - rewards.sum()
        raw[at, own] = generalised_advantages(rewards, estimate.values, algorithm.gamma, algorithm.gae_lambda)
    shift, scale = whitening(np.concatenate(list(raw.values())))
    for (at, own), advantages in raw.items():
        values, whitened = found[at, own].values, (advantages - shift) / scale
        batch[at].targets[own] = Targets(tuple(whitened.tolist()), values, tuple((advantages + values).tolist()))
        batch[at].advantages[own] = float(whitened.mean())


def _keep_top_entropy(batch: list[ScoredGroup], found: Mapping[Place, TokenEstimates], share: float) -> None:
    threshold = np.quantile(np.concatenate([each.entropies for each in found.values()]), 1 - share)
    for (at, own), estimate in found.items():
        targets = batch[at].targets.get(own) or Targets((batch[at].advantages[own],) * len(estimate.entropies))
        kept = np.where(np.array(estimate.entropies) >= threshold, targets.advantages, 0.0)
        batch[at].targets[own] = replace(targets, advantages=tuple(kept.tolist()))


def plan_updates(batch: Sequence[ScoredGroup], algorithm: Algorithm, max_tokens: PerEnv[int]) -> list[list[Sample]]:
    """The samples of each optimiser update. A reply with no gradient counts in the normaliser but is left out."""
    updates, members = [], _members(batch, algorithm) if algorithm.loss == "pacs" else {}
    for places in update_places(batch, algorithm):
        limits = [for_env(max_tokens, batch[at].group.id.env) for at, _ in places]
        weights = token_weights([batch[at].group.episodes[own].length for at, own in places], algorithm, limits)
        updates.append(
            [
                sample
                for (at, own), weight in zip(places, weights, strict=True)
                if batch[at].advantages[own] or own in batch[at].targets or algorithm.learns_without_advantage
                for sample in _samples(batch[at], own, weight, members.get((at, own)))
            ]
            + [sample for at in dict.fromkeys(at for at, _ in places) for sample in batch[at].added]
        )
    return updates


def _members(batch: Sequence[ScoredGroup], algorithm: Algorithm) -> dict[Place, Member]:
    members, graded = dict[Place, Member](), _graded(batch)
    for at, own in itertools.groupby(graded, key=lambda place: place[0]):
        places = list(own)
        verdicts = verdicts_of([graded[place] for place in places], algorithm)
        members |= {place: Member(at, number, verdicts) for number, place in enumerate(places)}
    return members


def _samples(scored: ScoredGroup, own: int, weight: float, member: Member | None) -> Iterator[Sample]:
    targets, objective, start = scored.targets.get(own), scored.objectives.get(own, "policy"), 0
    member = member if objective == "policy" else None
    if masked := (episode := scored.group.episodes[own]).masked:
        targets = targets or Targets((scored.advantages[own],) * episode.length)
        targets = replace(targets, advantages=(0.0,) * masked + targets.advantages[masked:])
    for sample in samples_of(episode.turns, scored.advantages[own], weight, scored.group.id.env):
        part = targets.part(start, start + len(sample.tokens)) if targets else None
        yield replace(sample, targets=part, objective=objective, kl_share=scored.kl_share, member=member)
        start += len(sample.tokens)
