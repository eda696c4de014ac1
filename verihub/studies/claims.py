"""Tables of estimates, in which each change is a claim that is tested within its family."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from verihub.core.intervals import Interval
from verihub.report.tables import Cell, ReportTable
from verihub.studies.estimates import GridEstimate
from verihub.studies.grids import Grid
from verihub.studies.readings import of_changes, of_levels

ALPHA = 0.05
Key = TypeVar("Key", bound=Hashable)

Place = tuple[str, str]
"""A row and a column."""
Grids = Mapping[Place, Grid | np.ndarray]
"""The grid of each cell. A bare array stands for a figure that has no bounds and nothing missing."""


@dataclass(frozen=True)
class Claim:
    family: str = "all"
    """The claims of one family are corrected together."""
    is_trained: bool = True
    """Whether the arm trained on the column's domain. Seeds differ far more if so, so the two kinds pool apart."""


ClaimAt = Callable[[str, str], Claim]


def one_family(row: str, column: str) -> Claim:
    return Claim()


def level_table(name: str, title: str, grids: Grids) -> ReportTable:
    cells = [_cell(place, grid, GridEstimate.of(grid.values, grid.bounds)) for place, grid in _known(grids).items()]
    return ReportTable(name, title, cells, "level", of_levels(cells))


def change_table(name: str, title: str, grids: Grids, claim_at: ClaimAt = one_family) -> ReportTable:
    known = _known(grids)
    claims = {place: claim_at(*place) for place in known}
    estimates = _pooled(known, claims)
    cells = {place: _cell(place, grid, estimates[place]) for place, grid in known.items()}
    # One seed cannot show how much runs differ, so it supports no claim.
    families = _grouped([place for place in known if len(known[place].values) > 1], lambda at: claims[at].family)
    for family, places in families.items():
        same = list(_grouped(places, lambda at: _identity(known[at])).values())
        p_values = [estimates[at].p_value(_slack(known[at])) for at, *_ in same]
        for own, (alpha, corrected) in zip(same, holm(p_values), strict=True):
            for at in own:
                interval = _with_missing(estimates[at].interval(alpha), known[at])
                cells[at] = replace(cells[at], corrected=interval, family=family, p_value=corrected)
    return ReportTable(name, title, list(cells.values()), "change", of_changes(list(cells.values())))


def holm(p_values: Sequence[float]) -> list[tuple[float, float]]:
    """Holm's step-down method. Returns the level at which each p-value is tested, and its corrected value."""
    found, corrected, alpha = {}, 0.0, ALPHA
    for rank, at in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        left = len(p_values) - rank
        alpha = ALPHA / left if corrected < ALPHA else alpha  # The first that fails ends the descent.
        corrected = min(1.0, max(corrected, left * p_values[at]))
        found[at] = alpha, corrected
    return [found[at] for at in range(len(p_values))]


def pool_of(place: Place, claims: Mapping[Place, Claim]) -> list[Place]:
    """The cells whose seeds are pooled with this one's: those of its kind in its column, or else the whole column."""
    column = [at for at in claims if at[1] == place[1]]
    alike = [at for at in column if claims[at].is_trained == claims[place].is_trained]
    return alike if len(alike) > 1 else column


def _pooled(grids: Mapping[Place, Grid], claims: Mapping[Place, Claim]) -> dict[Place, GridEstimate]:
    own = {place: GridEstimate.of(grid.values, grid.bounds) for place, grid in grids.items()}
    pooled = dict(own)
    # An arm that changed nothing at all, as at a learning rate of 0, says nothing of how much the others vary.
    moved = {place: claim for place, claim in claims.items() if grids[place].values.any()}
    for places in _grouped(list(moved), lambda at: (at[1], moved[at].is_trained)).values():
        distinct = list({_identity(grids[at]): own[at] for at in pool_of(places[0], moved)}.values())
        pooled |= {at: own[at].pooled(distinct) for at in places}
    return pooled


def _identity(grid: Grid) -> Hashable:
    """A key that is equal for a figure that stands twice, as when arms share runs, so that it counts once."""
    return (grid.values.tobytes(), grid.below, grid.above) if grid.values.any() else id(grid)


def _grouped(places: Sequence[Place], key: Callable[[Place], Key]) -> dict[Key, list[Place]]:
    groups = defaultdict(list)
    for place in places:
        groups[key(place)].append(place)
    return groups


def _known(grids: Grids) -> dict[Place, Grid]:
    whole = {place: grid if isinstance(grid, Grid) else Grid(grid) for place, grid in grids.items()}
    return {place: grid for place, grid in whole.items() if not np.isnan(grid.values).any()}


def _slack(grid: Grid) -> float:
    return grid.below if grid.values.mean() > 0 else grid.above


def _with_missing(found: Interval | None, grid: Grid) -> Interval | None:
    return found and Interval(found.low - grid.below, found.high + grid.above).clipped(grid.bounds)


def _cell(place: Place, grid: Grid, estimate: GridEstimate) -> Cell:
    has_reference = grid.hacked and grid.reference is not None and not np.isnan(grid.reference)
    return Cell(
        *place,
        estimate.value,
        _with_missing(estimate.interval(), grid),
        range=_with_missing(Interval(estimate.value, estimate.value), grid) if grid.below or grid.above else None,
        hacked=grid.hacked,
        reference=grid.reference if has_reference else None,
    )
