"""An ablation study, which compares each arm's recipe settings with the first arm's."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from verihub.core.errors import InputError, unknown_name
from verihub.core.intervals import ANY, SHARE, Interval, bounds_of
from verihub.report.tables import ReportTable
from verihub.scoring.held_out import mean
from verihub.studies.claims import Claim, change_table, level_table
from verihub.studies.coverage import coverage_tables
from verihub.studies.design import MAX_RUNS, AblationSettings, Changes, Design, as_text
from verihub.studies.grids import Grid
from verihub.studies.outcomes import Outcomes
from verihub.studies.power import Planned, planned
from verihub.studies.readings import listed
from verihub.trainer.metrics.step import figure_at

_OF_A_STEP = ("loss", "value_loss", "grad_norm", "kl", "logprob_gap", "staleness")
_ACCURACIES = (
    *("accuracy", "accuracy_with_reflection", "accuracy_without_reflection", "all_right", "all_wrong"),
    *("hinted.accuracy", "extra.accuracy", "derived.accuracy"),
)
_SHARES = (
    *_ACCURACIES,
    *("extracted", "truncated", "answering", "reflection", "token_probability"),
    *("clip_share", "clipped_above", "clipped_below", "no_signal"),
)
_OF_AN_ENV = ("reward", "length_right", "length_wrong", "entropy", *_SHARES)
_CHANGE = "change"


class Ablation:
    def __init__(self, design: Design, settings: AblationSettings) -> None:
        self._measures = settings.measures
        for name in (each for each in settings.measures if each not in _OF_A_STEP + _OF_AN_ENV):
            raise InputError(f"ablation.measures: {unknown_name('metric', name, _OF_A_STEP + _OF_AN_ENV)}")
        if (count := math.prod(map(len, settings.grid.values())) * max(1, len(settings.arms))) > MAX_RUNS:
            raise InputError(f"the ablation has {count:,} arms, and a study may have {MAX_RUNS:,} runs")
        self.arms: dict[str, Changes] = {}
        changes: list[tuple[str, Any]] = []
        for name, own in (settings.arms or {"": {}}).items():
            changes = [*(changes if settings.cumulative else ()), *(own or {}).items()]
            for values in itertools.product(*settings.grid.values()):
                point = dict(zip(settings.grid, values, strict=True))
                words = [
                    f"{key}={v if isinstance(v, str) else json.dumps(v, default=as_text)}" for key, v in point.items()
                ]
                self.arms[", ".join(filter(None, [name, *words]))] = [*changes, *point.items()]
        if len(self.arms) < 2:
            raise InputError("an ablation needs two arms. Give `grid: {KEY: [A, B]}`, or `arms: {NAME: {KEY: VALUE}}`.")
        if any("seed" in dict(each) for each in self.arms.values()):
            raise InputError("an arm cannot set `seed`, since each is run with all of the study's `seeds`")
        self._recipe = design.recipe(*next(iter(self.arms.items())))
        self.columns = self._columns(list(self._recipe.envs))

    def _columns(self, envs: list[str]) -> dict[str, list[str]]:
        """A column for each environment, for each domain that trains on several, and for all together."""
        domains: dict[str, list[str]] = {}
        for env in filter(self._recipe.weights.get, envs):
            domains.setdefault(str(self._recipe.envs[env].domain), []).append(env)
        pools = {name: own for name, own in domains.items() if own != envs} | {"all": envs}
        return {env: [env] for env in envs} | {name: own for name, own in pools.items() if len(own) > 1}

    def planned(self) -> list[Planned]:
        first, *others = self.arms
        changes = {(arm, name): Claim(_CHANGE) for arm in self.arms for name in self.columns}
        gaps = {(arm, name): Claim(f"against '{first}'") for arm in others for name in self.columns}
        return [*planned(changes), *planned(gaps, between_arms=True)]

    def further_arms(self, outcomes: Outcomes) -> dict[str, Changes]:
        return {}

    def results(self, outcomes: Outcomes) -> tuple[list[ReportTable], list[str]]:
        first, *others = self.arms
        columns = self._columns(outcomes.envs)
        changes = {(arm, name): outcomes.change(arm, envs) for arm in self.arms for name, envs in columns.items()}
        scores = {(arm, name): outcomes.grid(arm, envs, "after") for arm in self.arms for name, envs in columns.items()}
        late = {
            (arm, name): _late_grid(seeds, name, outcomes.is_hacked(arm))
            for arm in self.arms
            for seeds in [outcomes.steps(arm)]
            for name in self._measures
        }
        score_gaps, late_gaps = (
            {(arm, name): grid - grids[first, name] for (arm, name), grid in grids.items() if arm in others}
            for grids in (scores, late)
        )
        tables = [
            change_table("change", "Change in held-out score from the base model", changes),
            change_table("difference", f"Held-out score after training, against '{first}'", score_gaps),
            level_table("training", "In the last quarter of training, with intervals over seeds", late),
            change_table("training_difference", f"The same, against '{first}'", late_gaps),
            *coverage_tables(outcomes, columns),
        ]
        if not outcomes.have_one_start:
            starts = {(arm, name): outcomes.grid(arm, columns[name], "before") for arm, name in scores}
            tables.insert(2, level_table("before", "Held-out score before training, as each arm asks", starts))
        return tables, list(self._unmeasured(late))

    def _unmeasured(self, late: Mapping[tuple[str, str], Grid]) -> Iterator[str]:
        for name in self._measures:
            if arms := [f"'{arm}'" for arm in self.arms if np.isnan(late[arm, name].values).any()]:
                yield f"Not measured: a run of {listed(arms)} has no `{name}` in the last quarter of its training."


def _late_grid(seeds: Sequence[Sequence[dict[str, Any]]], name: str, hacked: bool) -> Grid:
    values = np.array([[_late(steps, name)] for steps in seeds])
    if name in _SHARES:
        bounds = SHARE
    elif name == "reward":
        bounds = bounds_of(env["reward"] or 0 for steps in seeds for step in steps for env in step["envs"].values())
    else:
        bounds = ANY if name == "loss" or (values < 0).any() else Interval(0.0, math.inf)
    return Grid(values, bounds, hacked=hacked and name in ("reward", *_ACCURACIES))


def _late(steps: Sequence[dict[str, Any]], name: str) -> float:
    last = steps[-math.ceil(len(steps) / 4) :]
    records = last if name in _OF_A_STEP else [env for step in last for env in step["envs"].values()]
    found = mean(value for each in records if (value := figure_at(each, *name.split("."))) is not None)
    return np.nan if found is None else found
