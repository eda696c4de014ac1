"""What training on one domain does to the others."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from verihub.core.errors import InputError
from verihub.report.tables import Cell, ReportTable
from verihub.studies.claims import Claim, Grids, change_table, level_table
from verihub.studies.coverage import coverage_tables
from verihub.studies.design import Changes, Design, TransferSettings
from verihub.studies.domains import Domains
from verihub.studies.estimates import format_part
from verihub.studies.gradients import gradient_table
from verihub.studies.grids import Grid, mixed
from verihub.studies.outcomes import Measure, Outcomes
from verihub.studies.power import Planned, planned
from verihub.studies.readings import listed

_ALL, _CONTROL = "all", "random rewards"
_OWN, _TRANSFER, _MIXTURES = "own gain", "transfer", "mixtures"


class Transfer:
    def __init__(self, design: Design, settings: TransferSettings) -> None:
        domains = self._domains = Domains(design.base, settings.domains)
        self.columns = domains.columns
        self._without = {f"all but {name}": name for name in domains.trained if settings.leave_one_out}
        mixtures = [
            *([(_ALL, domains.trained)] if settings.all or settings.leave_one_out else []),
            *((arm, domains.all_but(name)) for arm, name in self._without.items()),
            *settings.mixtures.items(),
        ]
        arms = [(arm, domains.mixed(mix)) for arm, mix in [*((name, [name]) for name in domains.trained), *mixtures]]
        arms += [(_CONTROL, {**domains.mixed(domains.trained), "rollout.random_rewards": True})] * settings.control
        self.arms: dict[str, Changes] = dict(arms)
        if len(self.arms) < len(arms):
            raise InputError(f"two runs would be named '{Counter(arm for arm, _ in arms).most_common()[0][0]}'")
        self._trained_on = {name: {name} for name in domains.trained} | {_CONTROL: set(domains.trained)}
        self._trained_on |= {arm: set(domains.shares(mix, domains.trained)) for arm, mix in mixtures}
        self._mixtures = [arm for arm, _ in mixtures if len(self._trained_on[arm]) > 1]
        self._control = _CONTROL if settings.control else None

    def _claim(self, arm: str, column: str) -> Claim:
        """The families are the kinds of claim that a paper makes."""
        is_trained = not self._trained_on[arm].isdisjoint(self._domains.of_column(column))
        if arm == self._control:
            return Claim(_CONTROL, is_trained)
        return Claim(_MIXTURES if arm in self._mixtures else _OWN if is_trained else _TRANSFER, is_trained)

    def planned(self) -> list[Planned]:
        claims = {(arm, column): self._claim(arm, column) for arm in self.arms for column in self.columns}
        return [each for each in planned(claims) if each.family != _CONTROL]

    def further_arms(self, outcomes: Outcomes) -> dict[str, Changes]:
        return {}

    def results(self, outcomes: Outcomes) -> tuple[list[ReportTable], list[str]]:
        columns, k = self._domains.scored(outcomes.envs), outcomes.samples

        def table(name: str, title: str, arms: Iterable[str], of: Callable[[str, list[str]], Grid]) -> ReportTable:
            grids = {(arm, column): of(arm, envs) for arm in arms for column, envs in columns.items()}
            return change_table(name, title, grids, self._claim)

        def of_format(arm: str, envs: list[str]) -> Grid:
            def both(measure: Measure) -> tuple[np.ndarray, np.ndarray]:
                before, after = outcomes.grid(arm, envs, "before", measure), outcomes.grid(arm, envs, "after", measure)
                return before.values, after.values

            return outcomes.change(arm, envs).part(format_part(both("answered"), both("earned")))

        def of_answers(arm: str, envs: list[str]) -> Grid:
            whole = outcomes.change(arm, envs)
            return whole.part(whole.values - of_format(arm, envs).values)

        def beyond_its_parts(arm: str, envs: list[str]) -> Grid:
            parts = [(share, outcomes.change(name, envs)) for name, share in self._shares(outcomes, arm).items()]
            return outcomes.change(arm, envs) - mixed(parts)

        change = outcomes.change
        levels: dict[str, Measure] = {"score": "score", "answered": "answered", f"pass@{k}": "pass"}
        base = {(row, name): outcomes.base(envs, of) for row, of in levels.items() for name, envs in columns.items()}
        matrix = table("transfer", "Change in held-out score from the base model", self.arms, change)
        matrix = replace(matrix, reading=matrix.reading + outcomes.stalled())
        synergy = table(
            "synergy",
            "A mixture's change, less the share-weighted changes of its domains trained alone",
            self._mixtures,
            beyond_its_parts,
        )
        tables = [
            matrix,
            _base_table(base),
            table("format", "The part from giving an answer more often", self.arms, of_format),
            table("answers", "The part from answers being right more often", self.arms, of_answers),
            *coverage_tables(outcomes, columns, self._claim),
            table(
                "control",
                "Change beyond that from random rewards",
                [arm for arm in self.arms if self._control not in (None, arm)],
                lambda arm, envs: change(arm, envs) - change(_CONTROL, envs),
            ),
            synergy,
            table(
                "left_out",
                "Leaving a domain out, against training on all",
                self._without,
                lambda arm, envs: change(arm, envs) - change(_ALL, envs),
            ),
            self._gradients(outcomes, columns),
        ]
        return tables, list(self._findings(matrix, synergy))

    def _gradients(self, outcomes: Outcomes, columns: Mapping[str, list[str]]) -> ReportTable:
        runs = [outcomes.steps(arm) for arm in self._mixtures]
        seeds = [list(itertools.chain(*own)) for own in zip(*runs, strict=True)]
        pairs = itertools.permutations((name for name in self._domains.trained if name in columns), 2)
        return gradient_table(seeds, {(arm, name): outcomes.change(arm, columns[name]) for arm, name in pairs})

    def _shares(self, outcomes: Outcomes, arm: str) -> dict[str, float]:
        """Each domain's share of the groups that an arm really sampled, since an adaptive mixture moves the shares."""
        groups: Counter[str] = Counter()
        for step in (step for steps in outcomes.steps(arm) for step in steps):
            groups.update({env: sum(figures["groups"].values()) for env, figures in step["envs"].items()})
        counts = {name: sum(groups[env] for env in self._domains.envs[name]) for name in self._domains.trained}
        return {name: count / max(1, sum(counts.values())) for name, count in counts.items()}

    def _findings(self, matrix: ReportTable, synergy: ReportTable) -> Iterator[str]:
        for cell in (cell for cell in matrix.cells if cell.is_significant):
            if cell.row == self._control:
                yield _finding(cell, "Gain without a reward", "Loss without a reward")
            elif not self._claim(cell.row, cell.column).is_trained:
                yield _finding(cell, "Transfer", "Forgetting")
            elif cell.family == _OWN:
                yield _finding(cell, "Own gain", "Own loss")
        yield from (_finding(cell, "Synergy", "Conflict") for cell in synergy.cells if cell.is_significant)


def _base_table(grids: Grids) -> ReportTable:
    table = level_table("base", "The base model", grids)
    scores = [f"{cell.value:.2f} on {cell.column}" for cell in table.cells if cell.row == "score"]
    return replace(table, reading=f"Before training, the model scores {listed(scores)}.")


def _finding(cell: Cell, rise: str, fall: str) -> str:
    strength = "which holds after correction" + ", on a reward that was hacked" * cell.hacked
    return f"{rise if cell.value > 0 else fall}: '{cell.row}' on {cell.column}, {cell.value:+.2f}, {strength}."
