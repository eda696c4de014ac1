"""Studies with a known truth. Their model is a logistic one, and shares nothing with that of the power forecast."""

import functools
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from verihub.core.intervals import SHARE
from verihub.studies.claims import change_table
from verihub.studies.grids import Grid
from verihub.studies.pilots import known_from
from verihub.studies.power import SimulatedTest

NODES, WEIGHTS = np.polynomial.hermite_e.hermegauss(40)


def mean_score(centre, spread):
    return expit(centre + spread * NODES) @ WEIGHTS / WEIGHTS.sum()


@dataclass(frozen=True)
class World:
    """Spreads are standard deviations of log-odds. At a score of a half, 0.25 is about 0.04 in score."""

    seeds: int
    tasks: int
    samples: int = 4
    base: float = -1.5
    of_tasks: float = 1.5
    of_seeds: float = 0.2
    of_gains: float = 0.7
    arms: int = 3
    columns: int = 2
    seed_sd: float | None = None
    """As the study would be told it."""

    def table(self, rng, effect=0.0):
        """The base model's replies in the first column, and the grids. Only the first cell has the effect."""
        tasks, grids, first = self.tasks, {}, None
        for column in range(self.columns):
            difficulty = rng.normal(0, self.of_tasks, tasks)
            replies = rng.random((self.seeds, tasks, self.samples)) < expit(self.base + difficulty)[:, None]
            first, shared = replies[0] if first is None else first, rng.normal(size=(self.seeds, 1))
            for arm in range(self.arms):
                # Some arms are steadier than others, and a third of a seed's luck is the same in all of them.
                of_seeds = round(self.of_seeds * np.exp(rng.normal(0, 0.3)), 2)
                luck = of_seeds * (np.sqrt(1 / 3) * shared + np.sqrt(2 / 3) * rng.normal(size=(self.seeds, 1)))
                moves = rng.normal(0, self.of_gains, tasks) + rng.normal(0, 0.4, (self.seeds, tasks))
                centre = self._centre(effect * (arm == column == 0), of_seeds)
                after = rng.binomial(self.samples, expit(centre + difficulty + luck + moves)) / self.samples
                grids[str(arm), str(column)] = Grid(after - replies.mean(2), SHARE.of_differences)
        return first, grids

    @functools.cache  # noqa: B019  There are few worlds, and they are small.
    def _centre(self, effect, of_seeds):
        """Where the mean over all tasks and seeds is the base model's, plus the effect."""
        spread = np.linalg.norm([self.of_tasks, of_seeds, self.of_gains, 0.4])
        return brentq(lambda centre: mean_score(centre, spread) - self.score - effect, -40, 40, xtol=1e-4)

    @property
    def score(self):
        return mean_score(self.base, self.of_tasks)

    def false_stars(self, rng, studies):
        tables = (change_table("", "", self.table(rng)[1]) for _ in range(studies))
        return np.mean([any(cell.is_significant for cell in table.cells) for table in tables])

    def detectable(self, rng, *, pilot):
        """As a dry run states it: from the base model's replies, and from a pilot of the same design if asked."""
        replies, grids = self.table(rng)
        changes = [grid.values for (_, column), grid in grids.items() if pilot and column == "0"]
        known = known_from(replies.astype(float).tolist(), changes)
        known = known if self.seed_sd is None else replace(known, by_seed=self.seed_sd**2, seed_share=0.0)
        return SimulatedTest(
            self.seeds, self.tasks, self.samples, self.arms * self.columns, self.arms, known
        ).detectable()

    def found(self, rng, plans, studies, *, pilot=False):
        """The median stated effect and how often a stated effect gets a star, or None if most plans state none."""
        stated = [self.detectable(rng, pilot=pilot) for _ in range(plans)]
        if len(effects := [each for each in stated if each and each + self.score < 0.99]) <= plans / 2:
            return None
        tables = (change_table("", "", self.table(rng, effect)[1]) for effect in effects for _ in range(studies))
        return np.median(effects), np.mean([table.by_place["0", "0"].is_significant for table in tables])
