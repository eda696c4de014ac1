"""Whether the cosines between domains' gradients foretold the transfer that a study measured."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np
from scipy.stats import rankdata

from verihub.core.intervals import Interval
from verihub.core.types import Record
from verihub.report.tables import ReportTable
from verihub.studies.claims import ALPHA, level_table
from verihub.studies.grids import Grid, side_by_side

_PERMUTATIONS = 5040

Pair = tuple[str, str]


def gradient_table(seeds: Sequence[Sequence[Record]], transfer: Mapping[Pair, Grid]) -> ReportTable:
    """The table of cosines beside transfer.

    `seeds` has each seed's steps on mixtures, and `transfer` each pair's change.
    """
    grids: dict[tuple[str, str], Grid] = {}
    means: dict[Pair, tuple[float, float]] = {}
    for one, other in itertools.combinations(dict.fromkeys(name for name, _ in transfer), 2):
        logged = [[c for step in steps if (c := _cosine(step, one, other)) is not None] for steps in seeds]
        if any(logged):
            cosine = Grid(np.array([[fmean(own)] for own in logged if own]), Interval(-1.0, 1.0))
            both = side_by_side([(0.5, transfer[one, other]), (0.5, transfer[other, one])])
            grids |= {(f"{one} and {other}", "cosine"): cosine, (f"{one} and {other}", "transfer"): both}
            means[one, other] = float(cosine.values.mean()), float(both.values.mean())
    title = "The cosine between two domains' gradients in mixtures, and the mean of their transfer to each other"
    return replace(level_table("gradients", title, grids), reading=agreement(means))


def _cosine(step: Record, one: str, other: str) -> float | None:
    found: float | None = (step.get("gradients") or {}).get("cosines", {}).get(one, {}).get(other)
    return found


def agreement(means: Mapping[Pair, tuple[float, float]]) -> str:
    """Mantel's test of the rank correlation. Pairs share domains, so it is the domains that are permuted."""
    names = list(dict.fromkeys(name for pair in means for name in pair))
    ranks = rankdata(list(means.values()), axis=0) if means else np.zeros((1, 2))
    if len(names) < 4 or len(means) < math.comb(len(names), 2) or not ranks.std(0).all():
        return "Nothing can be checked: that takes four domains, with figures for every pair that are not all equal."
    cosines, transfers = ((ranks - ranks.mean(0)) / ranks.std(0)).T
    ones, others = np.array([list(map(names.index, pair)) for pair in means]).T
    square = np.zeros((len(names), len(names)))
    square[ones, others] = square[others, ones] = cosines
    if math.factorial(len(names)) <= _PERMUTATIONS:
        orders = np.array(list(itertools.permutations(range(len(names)))))
    else:
        orders = np.tile(np.arange(len(names)), (_PERMUTATIONS, 1))
        orders[1:] = np.random.default_rng(0).permuted(orders[1:], axis=1)
    correlations = square[orders[:, ones], orders[:, others]] @ transfers / len(means)
    p_value = float(np.mean(correlations >= correlations[0] - 1e-9))
    figures = f"their rank correlation over {len(means)} pairs is {correlations[0]:+.2f} (one-sided p = {p_value:.2f})"
    if p_value < ALPHA:
        return f"The cosines foretell the transfer: {figures}."
    return f"Nothing shows that the cosines foretell the transfer: {figures}."
