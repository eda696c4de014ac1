"""What a study's design can detect, found by simulating its test. docs/statistics.md gives the model."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import numpy as np

from verihub.core.intervals import SHARE, hidden_by_ties
from verihub.studies.claims import ALPHA, Claim, Place, pool_of
from verihub.studies.estimates import Variances, p_value

POWER = 0.8
SEED_SD, SEED_SHARE = 0.04, 0.2
"""Runs are taken to differ by this, or by this share of the effect if that is more."""
MOST_SEEDS, MOST_TASKS = 30, 20_000

_UNEVENNESS = 0.3  # At 0 every task closes the same share of its gap to 1, and at 1 each closes all or none.
_CHURN = 0.1  # Training moves tasks both ways, even where it gains nothing.
_POPULATION, _STUDIES, _MANY_TASKS = 2000, 2000, 1000
_EFFECTS = [step / 100 for step in (0.5, *range(1, 20), *range(20, 40, 2), *range(40, 100, 5))]
_SEEDS = (*range(2, 11), 12, 15, 20, MOST_SEEDS)
_TASKS = (6, 8, 12, 16, 24, 32, 50, 64, 100, 150, 200, 300, 400, 500, 750, 1000, 1500, 2000, 3000, 5000, 10_000)


@dataclass(frozen=True)
class KnownScores:
    """What is known of a column's scores, on a scale of 0 to 1."""

    score: float | None = None
    """The base model's score. If it is not known, the noisiest is assumed."""
    between: float = 0.0
    """The variance of the base model's true score between tasks."""
    by_seed: float | None = None
    by_task: float = 0.0
    noise: float = 0.0
    """The variances that a pilot measured: of one seed's change, of one task's, and of what is left in one cell."""
    seed_share: float = SEED_SHARE

    def seed_variance(self, effect: float) -> float:
        return max(SEED_SD**2 if self.by_seed is None else self.by_seed, (self.seed_share * effect) ** 2)


@dataclass(frozen=True)
class Planned:
    """The claims of one family in one column."""

    family: str
    column: str
    comparisons: int
    pool: tuple[str, ...]
    """The arms whose seeds are pooled."""
    between_arms: bool
    """Whether it is the difference of two trained models, each with its own luck."""


def planned(claims: Mapping[Place, Claim], *, between_arms: bool = False) -> list[Planned]:
    sizes = Counter(claim.family for claim in claims.values())
    order = list(sizes)
    firsts = {(claim.family, place[1]): place for place, claim in claims.items()}
    return [
        Planned(family, column, sizes[family], tuple(arm for arm, _ in pool_of(place, claims)), between_arms)
        for (family, column), place in sorted(firsts.items(), key=lambda each: order.index(each[0][0]))
    ]


@dataclass(frozen=True)
class SimulatedTest:
    """One claim, as the study would test it. It is taken to be the only true one of its family, which is hardest."""

    seeds: int
    tasks: int
    samples: int
    comparisons: int
    arms: int
    known: KnownScores

    def power(self, effect: float) -> float:
        """The chance of a star, for a rise of this size."""
        seeds, tasks, known = self.seeds, self.tasks, self.known
        if seeds < 2 or tasks < 2 or effect >= 1 - (known.score or 0.0):
            return 0.0
        by_task, noise, hidden = _population(known.score, known.between, effect, seeds, self.samples)
        noise = max(noise, known.noise) / seeds / tasks
        by_task = max(by_task, known.by_task) / tasks + noise
        by_seed = known.seed_variance(effect) / seeds + noise
        rng = np.random.default_rng(0)

        def seen(variance: float, freedom: int) -> np.ndarray:
            return variance * rng.gamma(freedom / 2, 2, _STUDIES) / max(1, freedom)

        value, own = rng.normal(effect, np.sqrt(by_seed + by_task - noise), _STUDIES), seen(by_seed, seeds - 1)
        others = (self.arms - 1) * seen(by_seed, (self.arms - 1) * (seeds - 1))
        found = Variances(own, seen(by_task, tasks - 1), seen(noise, (seeds - 1) * (tasks - 1)), seeds, tasks)
        p_values = p_value(value, found.pooled((own + others) / self.arms, self.arms), hidden, tasks)
        return float(np.mean(p_values < ALPHA / self.comparisons))

    def detectable(self) -> float | None:
        return _first((effect, self.power(effect)) for effect in _EFFECTS)

    def seeds_needed(self, effect: float) -> int | None:
        found = _first((seeds, replace(self, seeds=seeds).power(effect)) for seeds in _SEEDS)
        return None if found is None else int(found)

    def tasks_needed(self, effect: float) -> int | None:
        found = _first((tasks, replace(self, tasks=tasks).power(effect)) for tasks in (*_TASKS, MOST_TASKS))
        return None if found is None else int(found)

    def both_needed(self, effect: float) -> tuple[int, int] | None:
        """The fewest seeds that are enough with many tasks, and the fewest tasks that are enough with those seeds."""
        seeds = replace(self, tasks=_MANY_TASKS).seeds_needed(effect) or MOST_SEEDS
        tasks = replace(self, seeds=seeds).tasks_needed(effect)
        return None if tasks is None else (seeds, tasks)


def _first(powers: Iterable[tuple[float, float]]) -> float | None:
    return next((value for value, power in powers if power >= POWER), None)


@functools.lru_cache(maxsize=4096)
def _population(score: float | None, between: float, effect: float, seeds: int, samples: int) -> tuple[float, ...]:
    """Simulate right and wrong replies to many tasks. Returns the variance by task, the noise, and what ties hide."""
    rng = np.random.default_rng(0)

    def beta(mean: float, unevenness: float) -> np.ndarray:
        mean, size = min(max(mean, 1e-3), 1 - 1e-3), 1 / min(max(unevenness, 1e-3), 0.99) - 1
        return rng.beta(mean * size, (1 - mean) * size, _POPULATION)

    score = (1 - effect) / 2 if score is None else score
    before = beta(score, between / max(score * (1 - score), 1e-9))
    after = before + (1 - before) * beta(effect / (1 - score), _UNEVENNESS)
    new, old = (rng.binomial(samples, each, (seeds, _POPULATION)) / samples for each in (after, before))
    found = Variances.of(new - old)
    hidden = hidden_by_ties(effect, (new - old).mean(0).tolist(), SHARE.of_differences)[0]
    by_task = float((after - before).var())
    return by_task + _CHURN**2, found.noise * new.size + _CHURN**2, hidden
