"""Which tasks a model can solve at all: pass@k against the base model, and the tasks gained and lost."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from verihub.report.tables import Cell, ReportTable, inert
from verihub.studies.claims import ClaimAt, Place, change_table, level_table, one_family
from verihub.studies.grids import Grid
from verihub.studies.outcomes import Outcomes
from verihub.studies.readings import listed

BASE, _AGAIN = "base model", "base model, sampled again"
_LARGE_K = 16

Columns = Mapping[str, Sequence[str]]
"""The environments whose tasks each column pools."""


def coverage_tables(outcomes: Outcomes, columns: Columns, claim_at: ClaimAt = one_family) -> list[ReportTable]:
    """The tables of pass@k and of solved tasks. A column whose verifier does not say right or wrong is left out."""
    k = outcomes.samples
    changes = {(arm, n): outcomes.change(arm, envs, "pass") for arm in outcomes.runs for n, envs in columns.items()}
    table = change_table("pass", f"Change in pass@{k}", changes, claim_at)
    if k < _LARGE_K:
        table = replace(table, reading=f"{table.reading} For a large k, raise eval.samples from {k} to 64 or more.")
    decided = {name: envs for name, envs in columns.items() if all((a, name) in table.by_place for a in outcomes.runs)}
    curve = [_curve(outcomes, decided)] if k > 1 and outcomes.have_one_start else []
    return [table, *curve, *_gained_and_lost(outcomes, decided)] if decided else [table]


def _curve(outcomes: Outcomes, columns: Columns) -> ReportTable:
    most = outcomes.samples
    sizes = [*(4**power for power in range(most.bit_length()) if 4**power < most), most]
    grids: dict[Place, Grid] = {}
    for k in sizes:
        grids |= {(f"{BASE}, k = {k}", name): outcomes.base(envs, "pass", k) for name, envs in columns.items()}
        for arm in outcomes.runs:
            grids |= {(f"{arm}, k = {k}", n): outcomes.grid(arm, e, "after", "pass", k) for n, e in columns.items()}
    table = level_table("pass_curve", "pass@k as k grows", grids)

    def lead(arm: str, name: str, k: int) -> float:
        return table.by_place[f"{arm}, k = {k}", name].value - table.by_place[f"{BASE}, k = {k}", name].value

    overtaken = [
        f"'{arm}' on {name}"
        for arm in outcomes.runs
        for name in columns
        if round(lead(arm, name, 1), 2) > 0 > round(lead(arm, name, most), 2)
    ]
    whom = f"{listed(overtaken)}, which the table of the change in pass@{most} tests" if overtaken else "no arm"
    return replace(table, reading=f"Between k = 1 and k = {most}, the base model overtakes {whom}.")


def _gained_and_lost(outcomes: Outcomes, columns: Columns) -> Iterator[ReportTable]:
    """The tables of tasks gained and lost. A task counts only if no missing reply could change its outcome."""

    def newly_solved(unsolved: np.ndarray, solved: np.ndarray) -> float:
        return float(((unsolved[..., 1] == 0) & (solved[..., 0] == 1)).sum(1).mean())

    gained, lost, k = [], [], outcomes.samples
    for arm in outcomes.runs:
        for name, envs in columns.items():
            before, after = outcomes.solved(arm, envs, "before"), outcomes.solved(arm, envs, "after")
            gained.append(Cell(arm, name, newly_solved(before, after)))
            lost.append(Cell(arm, name, newly_solved(after, before)))
    starts = {name: outcomes.solved(next(iter(outcomes.runs)), envs, "before") for name, envs in columns.items()}
    by_chance = {
        name: newly_solved(own, np.roll(own, 1, axis=0))
        for name, own in starts.items()
        if len(own) > 1 and outcomes.have_one_start
    }
    for verb, cells, first, then in (("gained", gained, "none", "some"), ("lost", lost, "some", "none")):
        most = max(cells, key=lambda cell: cell.value - by_chance.get(cell.column, 0.0))
        chance = by_chance.get(most.column)
        if most.value > (chance or 0):
            reading = f"'{most.row}' {verb} most: {most.value:.1f} of the {starts[most.column].shape[1]} tasks of "
            reading += most.column + ("." if chance is None else f", against {chance:.1f} from sampling alone.")
        else:
            reading = f"Nothing: no arm {verb} {'more tasks than sampling alone does' if by_chance else 'a task'}."
        title = f"Tasks {verb}: {first} of {k} replies right before training, and {then} after. The mean over seeds"
        yield ReportTable(verb, title, [*cells, *(Cell(_AGAIN, *each) for each in by_chance.items())], "level", reading)


def by_task_csv(outcomes: Outcomes) -> str:
    """Every score that the tables rest on, for finding the tasks that moved."""
    file = io.StringIO()
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["env", "index", "row", "id", "arm", "seed", "before", "after", "solved_before", "solved_after"])
    for env in outcomes.envs:
        for arm, runs in outcomes.runs.items():
            scores = [outcomes.grid(arm, [env], when).values for when in ("before", "after")]
            solved = [outcomes.solved(arm, [env], when)[..., 0] for when in ("before", "after")]
            for run, seed in zip(runs, np.stack([*scores, *solved], -1).tolist(), strict=True):
                # Tasks that were too long to ask come last, and have no address.
                for address, figures in zip(outcomes.addresses(env), seed, strict=False):
                    names = [inert(each) if isinstance(each, str) else each for each in (env, *address, arm)]
                    writer.writerow([*names, run.recipe.seed, *("" if np.isnan(x) else f"{x:g}" for x in figures)])
    return file.getvalue()
