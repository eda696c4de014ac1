"""Search for a mixture: pilot runs, a surrogate fitted to them, and a run of what it proposes."""

import itertools

import numpy as np

from verihub.report.tables import Cell, ReportTable
from verihub.studies.claims import Claim, change_table
from verihub.studies.design import Changes, Design, MixtureSearchSettings
from verihub.studies.domains import Domains
from verihub.studies.grids import Grid, side_by_side
from verihub.studies.outcomes import Outcomes
from verihub.studies.power import Planned, planned
from verihub.studies.surrogate import Surrogate

_UNIFORM, _PROPOSED, _TARGET = "uniform mixture", "proposed mixture", "target"


class MixtureSearch:
    def __init__(self, design: Design, settings: MixtureSearchSettings) -> None:
        domains = self._domains = Domains(design.base, settings.domains)
        self._target = domains.shares(settings.target or list(domains.envs), list(domains.columns))
        self.columns = domains.columns
        names = domains.trained
        pilots = {name: [name] for name in names} | {_UNIFORM: names}
        pilots |= {f"all but {name}": domains.all_but(name) for name in names if len(names) > 2}
        pilots |= {
            " + ".join(p): list(p) for p in itertools.combinations(names, 2) if settings.pairs and len(names) > 3
        }
        self._weights = {arm: np.array([(name in mix) / len(mix) for name in names]) for arm, mix in pilots.items()}
        self.arms: dict[str, Changes] = {arm: domains.mixed(mix) for arm, mix in pilots.items()}

    def _claim(self, arm: str, column: str) -> Claim:
        """The proposal's weights are not known in advance, so it counts as trained on everything."""
        weights = self._weights.get(arm, np.ones(len(self._domains.trained)))
        trained = itertools.compress(self._domains.trained, weights)
        return Claim("change", column == _TARGET or not self._domains.of_column(column).isdisjoint(trained))

    def planned(self) -> list[Planned]:
        places = itertools.product([*self.arms, _PROPOSED], [*self.columns, _TARGET])
        return [each for each in planned({at: self._claim(*at) for at in places}) if each.column != _TARGET]

    def _score(self, outcomes: Outcomes, arm: str) -> Grid:
        return side_by_side([(share, outcomes.change(arm, self.columns[n])) for n, share in self._target.items()])

    def _surrogate(self, outcomes: Outcomes) -> Surrogate:
        scores = np.array([self._score(outcomes, arm).values.mean(1) for arm in self.arms]).T
        return Surrogate.fit(np.array(list(self._weights.values())), scores)

    def further_arms(self, outcomes: Outcomes) -> dict[str, Changes]:
        best = self._surrogate(outcomes).best().tolist()
        return {_PROPOSED: self._domains.mixed(dict(zip(self._domains.trained, best, strict=True)))}

    def results(self, outcomes: Outcomes) -> tuple[list[ReportTable], list[str]]:
        surrogate, domains = self._surrogate(outcomes), self._domains
        best = surrogate.best()
        best /= best.sum()
        weights = self._weights | {_PROPOSED: best}
        scores = {arm: self._score(outcomes, arm) for arm in weights}
        changes = {
            (arm, name): scores[arm] if envs is None else outcomes.change(arm, envs)
            for arm in weights
            for name, envs in [*domains.scored(outcomes.envs).items(), (_TARGET, None)]
        }
        rivals = _UNIFORM, max(self.arms, key=lambda arm: scores[arm].values.mean())
        gaps = {(_PROPOSED, f"against {arm}"): scores[_PROPOSED] - scores[arm] for arm in rivals}
        cells = [
            Cell(arm, name, float(value))
            for arm, own in weights.items()
            for name, value in [*zip(domains.trained, own, strict=True), ("predicted", surrogate(own))]
        ]
        proposal = ", ".join(f"{name} {weight:.2f}" for name, weight in zip(domains.trained, best, strict=True))
        reading = f"The surrogate is highest, at {surrogate(best):+.2f}, for {proposal}."
        tables = [
            change_table("change", "Change in held-out score from the base model", changes, self._claim),
            ReportTable(
                "weights", "The weights, and the surrogate's prediction of the target", cells, "level", reading
            ),
            change_table("confirmation", "The proposal's runs, against the uniform mixture and the best pilot", gaps),
        ]
        measured = scores[_PROPOSED].values.mean()
        return tables, [
            f"Proposed: {proposal}. Predicted {surrogate(best):+.3f}, and measured {measured:+.3f}.",
            f"The surrogate misses runs that it has not seen by {surrogate.error:.3f}, as a root mean square.",
        ]
