"""A step's groups: collect them, score each by itself, and decide which are trained on."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from verihub.core.errors import VerihubError
from verihub.core.hashing import derive_seed
from verihub.core.types import Episode, Group, Verdict
from verihub.core.ungraded import Floor
from verihub.monitor.alerts import ErrorRates
from verihub.rollout.collector import ErrorBudget
from verihub.rollout.scales import Scale
from verihub.rollout.sources import GroupSource
from verihub.scoring.gaps import ends_of
from verihub.trainer.algorithms.advantages import advantages, corrected_advantages, is_lopsided, shaped_reward
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.samples import Objective, Sample, Targets

logger = logging.getLogger(__name__)

Fate = Literal["trained", "filtered", "surplus", "stale", "failed"]


@dataclass(frozen=True, slots=True)
class ScoredGroup:
    group: Group
    fate: Fate
    rewards: list[float | None]
    """Each episode's reward after shaping."""
    advantages: list[float]
    targets: dict[int, Targets] = field(default_factory=dict)
    """The targets of each episode whose tokens differ in their advantage, by its index in the group."""
    kl: float = 0.0
    """The group's KL summed over its tokens, if the KL is a part of the reward."""
    kl_share: float = 1.0
    """The share of the algorithm's KL coefficient that applies to this group's loss."""
    objectives: dict[int, Objective] = field(default_factory=dict)
    """The loss of each episode that does not use the algorithm's own, by its index in the group."""
    added: list[Sample] = field(default_factory=list)
    """Further samples for the update that the group is in, with their weights settled."""


class Shortfall(VerihubError):
    """Dynamic sampling could not fill a step. It has the groups that were tried, which show why."""

    def __init__(self, message: str, groups: list[ScoredGroup]) -> None:
        super().__init__(message)
        self.groups = groups


def as_learnt(group: Group) -> list[Episode]:
    """The episodes with the verdicts that are learnt from.

    A reply that causes an error gets the worst reward, since leaving it out would spare it the penalty.
    """
    worst = ends_of(episode.verdict.reward for episode in group.episodes).low
    blamed = Verdict(reward=worst, correct=False, graded=False)
    instead = [blamed if e.verdict.status == "error" and not e.verdict.graded else e.instead for e in group.episodes]
    learnt = [new or each.self_reward for each, new in zip(group.episodes, instead, strict=True)]
    return [replace(each, verdict=new) if new else each for each, new in zip(group.episodes, learnt, strict=True)]


def score_group(
    group: Group,
    fate: Fate,
    algorithm: Algorithm,
    max_tokens: int,
    rates: ErrorRates | None = None,
    scale: Scale | None = None,
    kls: Sequence[float] = (),
) -> ScoredGroup:
    episodes = as_learnt(group)
    rewards = [
        shaped_reward(episode, algorithm, max_tokens, scale, kls[own] if kls else 0.0)
        for own, episode in enumerate(episodes)
    ]
    if algorithm.correction:
        found = corrected_advantages(rewards, algorithm.correction, rates or ErrorRates())
    else:
        try:
            found = advantages(rewards, algorithm, episodes)
        except VerihubError as error:
            error.args = (f"{group.id.env}: {error}",)
            raise
    return ScoredGroup(group, fate, rewards, found, kl=sum(kls))


async def collect_batch(recipe: Recipe, step: int, source: GroupSource, errors: ErrorBudget) -> list[ScoredGroup]:
    """Every group that was taken for one step, each with its fate."""
    batch, algorithm, wanted = _Batch(recipe, step, source, errors), recipe.algorithm, recipe.rollout.groups
    quotas = source.mixture.quotas(wanted) if algorithm.dynamic_sampling else None
    await batch.take(wanted * (algorithm.oversample if quotas else 1))
    if quotas:
        await _refill(batch, quotas, source.mixture.shares, algorithm)
    else:
        batch.keep(wanted)
    if step == recipe.stage_end(step) and source.outstanding:
        await batch.take(source.outstanding)
    return _floored(batch.groups, source.worst_rewards, recipe)


def _floored(batch: list[ScoredGroup], worst: dict[str, float], recipe: Recipe) -> list[ScoredGroup]:
    """An ungraded reply gets its environment's worst reward of the step, or of the last step that had any."""
    seen: dict[str, list[float]] = {}
    for env, verdict in ((each.group.id.env, e.verdict) for each in batch for e in each.group.episodes):
        if verdict.graded and verdict.reward is not None:
            seen.setdefault(env, []).append(verdict.reward)
    worst |= {env: min(rewards) for env, rewards in seen.items()}

    def lowered(scored: ScoredGroup) -> ScoredGroup:
        group = scored.group
        verdicts = Floor(worst.get(group.id.env, 0.0)).lowered([episode.verdict for episode in group.episodes])
        episodes = tuple(replace(each, verdict=new) for each, new in zip(group.episodes, verdicts, strict=True))
        if episodes == group.episodes:
            return scored
        max_tokens = recipe.sampling_of(group.id.env).max_tokens
        return score_group(replace(group, episodes=episodes), scored.fate, recipe.algorithm, max_tokens)

    return list(map(lowered, batch))


class _Batch:
    """The groups of one step while they are collected. A good group is `surplus` until it is kept."""

    def __init__(self, recipe: Recipe, step: int, source: GroupSource, errors: ErrorBudget) -> None:
        self._recipe, self._step, self._source, self._errors = recipe, step, source, errors
        self.groups: list[ScoredGroup] = []
        self.kept: Counter[str] = Counter()
        # Admission: a group starts only if, in its turn, it will be at most `max_staleness` versions old.
        each_step = recipe.rollout.groups * (recipe.algorithm.oversample if recipe.algorithm.dynamic_sampling else 1)
        self._ahead = min(recipe.max_staleness, recipe.stage_end(step) - step) * each_step

    async def take(self, count: int) -> None:
        while count:
            count = self._add(await self._source.take(count, self._ahead)).total()

    async def take_from(self, counts: Mapping[str, int]) -> None:
        while counts:
            counts = self._add(await self._source.take_from(counts, self._ahead))

    def _add(self, groups: Sequence[Group]) -> Counter[str]:
        """Score and add the groups. Returns how many of each environment's were too stale to train on."""
        self._errors.charge(groups)
        recipe = self._recipe
        for group in groups:
            group = _with_random_rewards(group, recipe.seed) if recipe.rollout.random_rewards else group
            scored = score_group(group, "stale", recipe.algorithm, recipe.sampling_of(group.id.env).max_tokens)
            too_old = self._step - 1 - group.policy_version > recipe.max_staleness
            self.groups.append(scored if too_old else replace(scored, fate=_fate(scored, recipe.algorithm)))
        return Counter(each.group.id.env for each in self.groups[-len(groups) :] if each.fate == "stale")

    def keep(self, total: int, quotas: Mapping[str, int] | None = None) -> None:
        for at, scored in enumerate(self.groups):
            env = scored.group.id.env
            has_room = self.kept.total() < total and (quotas is None or self.kept[env] < quotas.get(env, 0))
            if scored.fate == "surplus" and has_room:
                self.groups[at] = replace(scored, fate="trained")
                self.kept[env] += 1


async def _refill(batch: _Batch, quotas: Counter[str], shares: Mapping[str, float], algorithm: Algorithm) -> None:
    """Each environment fills its own places. Only those that it cannot fill go to the others."""
    wanted = quotas.total()
    batch.keep(wanted, quotas)
    for _ in range(algorithm.max_rounds - 1):
        await batch.take_from({env: algorithm.oversample * quotas[env] for env in quotas - batch.kept})
        batch.keep(wanted, quotas)
    short = quotas - batch.kept
    others = [env for env in shares if env not in short]
    batch.keep(wanted)
    for _ in range(algorithm.max_rounds):
        if missing := wanted - batch.kept.total():
            await batch.take_from(dict.fromkeys(others, algorithm.oversample * missing))
            batch.keep(wanted)
    if batch.kept.total() < wanted:
        _report_shortfall(algorithm, batch.kept.total(), batch.groups, wanted)
    elif short:
        places = ", ".join(f"{count} of {env}" for env, count in short.items())
        logger.warning("Dynamic sampling found too few mixed groups, so other environments took places: %s.", places)


def _report_shortfall(algorithm: Algorithm, kept: int, sampled: list[ScoredGroup], wanted: int) -> None:
    shortfall = (
        f"dynamic sampling found both right and wrong replies for only {kept} of {len(sampled)} tasks in "
        f"{algorithm.max_rounds} rounds, and a step needs {wanted}"
    )
    if algorithm.on_shortfall == "stop":
        raise Shortfall(
            f"{shortfall}. The tasks are too hard or too easy, or the replies are cut off or in another format. "
            "To train on the groups that were found, set algorithm.on_shortfall=continue.",
            sampled,
        )
    logger.warning("%s. Training on those.", shortfall)


def _fate(scored: ScoredGroup, algorithm: Algorithm) -> Fate:
    group = replace(scored.group, episodes=tuple(as_learnt(scored.group)))
    if all(episode.verdict.status == "error" for episode in group.episodes):
        return "failed"
    is_alike = algorithm.dynamic_sampling and not group.has_mixed_outcomes
    if group.is_dropped or is_alike or is_lopsided(scored.advantages, algorithm):
        return "filtered"
    return "surplus"


def _with_random_rewards(group: Group, seed: int) -> Group:
    """Replace each verdict with a coin toss, so that no filter or mixture can pass on what the verifier found."""
    episodes = []
    for own, episode in enumerate(group.episodes):
        toss = Verdict.right if derive_seed(seed, "toss", group.draw, own) % 2 else Verdict.wrong
        episodes.append(replace(episode, verdict=toss(episode.verdict.extracted, "a random reward, as a control")))
    return replace(group, episodes=tuple(episodes))
