"""A figure for each seed and task, with what has to be said beside its mean."""

from dataclasses import dataclass, replace

import numpy as np

from verihub.core.intervals import ANY, Interval


@dataclass(frozen=True)
class Grid:
    values: np.ndarray
    bounds: Interval = ANY
    """The least and the most that its mean can be."""
    below: float = 0.0
    above: float = 0.0
    """How far missing replies could move its mean, down and up."""
    hacked: bool = False
    reference: float | None = None
    """Its mean, with references in place of the verifiers that were hacked."""

    def __sub__(self, other: "Grid") -> "Grid":
        """The paired difference.

        Two changes start from the same model, so their difference has the bounds of a change.
        """
        bounds = Interval(min(self.bounds.low, other.bounds.low), max(self.bounds.high, other.bounds.high))
        return Grid(
            self.values - other.values,
            bounds if bounds.low == -bounds.high else bounds.of_differences,
            self.below + other.above,
            self.above + other.below,
            self.hacked or other.hacked,
            None if self.reference is None or other.reference is None else self.reference - other.reference,
        )

    def part(self, values: np.ndarray) -> "Grid":
        """A part of this change. A missing reply could move it either way."""
        slack = self.below + self.above
        return replace(self, values=values, below=slack, above=slack, reference=None)


def side_by_side(weighted: list[tuple[float, Grid]]) -> Grid:
    """A weighted mean of grids of different tasks. Each is moved so that the whole grid's mean weighs them as asked."""
    tasks = sum(grid.values.shape[1] for _, grid in weighted)
    mean = sum(weight * grid.values.mean() for weight, grid in weighted)
    spread = [(each.values - each.values.mean()) * weight * tasks / each.values.shape[1] for weight, each in weighted]
    return _weighted(weighted, mean + np.hstack(spread))


def mixed(weighted: list[tuple[float, Grid]]) -> Grid:
    """A weighted mean of grids of the same tasks."""
    return _weighted(weighted, np.sum([weight * grid.values for weight, grid in weighted], axis=0))


def _weighted(weighted: list[tuple[float, Grid]], values: np.ndarray) -> Grid:
    grids = [grid for _, grid in weighted]
    references = [weight * grid.reference for weight, grid in weighted if grid.reference is not None]
    return Grid(
        values,
        Interval(min(grid.bounds.low for grid in grids), max(grid.bounds.high for grid in grids)),
        sum(weight * grid.below for weight, grid in weighted),
        sum(weight * grid.above for weight, grid in weighted),
        any(grid.hacked for weight, grid in weighted if weight),
        sum(references) if len(references) == len(grids) else None,
    )
