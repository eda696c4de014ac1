"""The mean of a grid of seeds by tasks, with intervals that count both as drawn at random.

docs/statistics.md describes the method.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr, stdtr, stdtrit

from verihub.core.intervals import ANY, Interval, around, hidden_by_ties

# Arms share their seeds and often a baseline, and some are steadier than others, so each adds less than a full set of
# degrees of freedom. This is their allowance: the square of the correlation that is assumed between arms.
_ALIKE = 0.2


class Variances(NamedTuple):
    """The parts of the variance of a grid's mean. `by_seed` and `by_task` each include the noise.

    Each is a number, or an array with one for each simulated study.
    """

    by_seed: Any
    by_task: Any
    noise: Any
    seeds: int
    tasks: int
    arms: int = 1
    """How many arms `by_seed` rests on."""

    @classmethod
    def of(cls, grid: np.ndarray) -> "Variances":
        """A two-way analysis of variance. With one seed only tasks count, and with one column only seeds."""
        seeds, tasks = grid.shape
        of_seeds, of_tasks = grid.mean(1, keepdims=True), grid.mean(0, keepdims=True)
        by_seed, by_task = (each.var(ddof=1) / each.size if each.size > 1 else 0.0 for each in (of_seeds, of_tasks))
        residuals = grid - of_seeds - of_tasks + grid.mean()
        return cls(by_seed, by_task, (residuals**2).sum() / max(1, (seeds - 1) * (tasks - 1)) / grid.size, seeds, tasks)

    def pooled(self, by_seed: Any, arms: int) -> "Variances":
        """Use `by_seed`, the mean over several arms, unless this arm's own variance by seed is larger."""
        return self._replace(by_seed=np.maximum(self.by_seed, by_seed), arms=arms)

    @property
    def seed_freedom(self) -> float:
        return max(1, self.seeds - 1) * self.arms / (1 + (self.arms - 1) * _ALIKE)

    def error(self) -> tuple[Any, Any]:
        """The standard error, and Satterthwaite's degrees of freedom.

        Seeds that agree more closely than the noise allows have done so by chance. They count for no less than the
        noise, and bring no more degrees of freedom.
        """
        by_seed, by_task = np.maximum(self.by_seed, self.noise), np.maximum(self.by_task, self.noise)
        of_seeds, of_tasks = self.seed_freedom, max(1, self.tasks - 1)
        variance, doubt = by_seed + by_task - self.noise, by_seed**2 / of_seeds + by_task**2 / of_tasks
        freedom = variance**2 / np.maximum(doubt, 1e-100)
        return np.sqrt(variance), np.maximum(freedom, min(of_seeds, of_tasks))


def p_value(margin: Any, variances: Variances, hidden: float, count: int) -> Any:
    """The two-sided, uncorrected level at which `GridEstimate.interval` just reaches 0, which is `margin` away.

    `hidden` is what equal results among the `count` values could hide on that side.
    """
    error, freedom = variances.error()
    margin = np.maximum(margin, 0.0)
    by_spread = 2 * stdtr(freedom, -margin / np.maximum(error, 1e-12))
    by_ties = 2 * ndtr(-np.sqrt(count * margin / np.maximum(hidden - margin, 1e-100)))
    return np.maximum(by_spread, by_ties)


class GridEstimate(NamedTuple):
    value: float
    variances: Variances
    means: list[float]
    """The mean of each task, or of each seed if the grid has one column."""
    bounds: Interval

    @classmethod
    def of(cls, grid: np.ndarray, bounds: Interval = ANY) -> "GridEstimate":
        means = grid.mean(0 if grid.shape[1] > 1 else 1).tolist()
        return cls(float(grid.mean()), Variances.of(grid), means, bounds)

    def pooled(self, arms: Sequence["GridEstimate"]) -> "GridEstimate":
        """This estimate, with its variance by seed pooled over `arms`, which include it."""
        by_seed = fmean(each.variances.by_seed for each in arms)
        return self._replace(variances=self.variances.pooled(by_seed, len(arms)))

    def interval(self, alpha: float = 0.05) -> Interval | None:
        if self.variances.seeds * self.variances.tasks == 1:
            return None
        (error, freedom), level = self.variances.error(), 1 - alpha / 2
        return around(self.value, float(stdtrit(freedom, level) * error), self.means, self.bounds, level)

    def p_value(self, slack: float = 0.0) -> float:
        """The uncorrected p-value. `slack` is how far missing replies could move the estimate towards 0."""
        hidden = hidden_by_ties(self.value, self.means, self.bounds)[self.value < 0]
        return float(p_value(abs(self.value) - slack, self.variances, hidden, len(self.means)))


def format_part(answered: tuple[np.ndarray, np.ndarray], earned: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """The part of a change that comes from giving an answer more often, at the mean score of answered replies.

    Each pair is before and after: the share of replies with an answer, and the reward from those. The result is
    linearised, so that its mean is that part and its spread gives the interval.
    """
    (old, new), (old_earned, new_earned) = answered, earned
    worths = [
        (ratio := reward.mean() / share.mean()) + (reward - ratio * share) / share.mean()
        for share, reward in ((old, old_earned), (new, new_earned))
        if share.any()
    ]
    worth, rise = np.mean(worths or [0 * old], axis=0), new - old
    return np.asarray(rise * worth.mean() + rise.mean() * (worth - worth.mean()))
