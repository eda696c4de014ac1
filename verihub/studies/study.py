"""See a study through: plan its runs, finish them, and write its results."""

import functools
import json
import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol

from verihub.core.errors import InputError
from verihub.core.ownership import RECORD_MARK, require_absent, require_own
from verihub.core.runfolder import RunFolder, read_record, write_record, write_text
from verihub.data.files import FileTasks
from verihub.envs.environment import Environment
from verihub.report.heat_map import heat_map
from verihub.report.tables import ReportTable, as_csv, as_latex, as_markdown
from verihub.studies.ablation import Ablation
from verihub.studies.coverage import BASE, by_task_csv
from verihub.studies.design import KINDS, Changes, Design, as_text
from verihub.studies.forecast import forecast
from verihub.studies.known_runs import KnownRuns
from verihub.studies.outcomes import Outcomes
from verihub.studies.pilots import Pilot
from verihub.studies.power import Planned
from verihub.studies.running import OnRun, RayOptions, finish
from verihub.studies.runs import Audits, Run, check_runs, cost, plan_runs
from verihub.studies.search import MixtureSearch
from verihub.studies.transfer import Transfer
from verihub.trainer.config.recipe import Budget
from verihub.trainer.setup import set_up

logger = logging.getLogger(__name__)

_HEAT_MAPS = ("heat_map.svg", "heat_map.pdf")
_OTHER_RESULTS = ("results.csv", "results_by_task.csv", "results.md", "results.tex", *_HEAT_MAPS)
_IN_FORMAT_1 = ("results.csv", "results.md", "results.tex", "heat_map.svg")


class StudyKind(Protocol):
    arms: dict[str, Changes]
    columns: dict[str, list[str]]
    """The environments whose held-out tasks each column pools."""

    def planned(self) -> list[Planned]:
        """The claims of the main table, for the forecast."""

    def further_arms(self, outcomes: Outcomes) -> Mapping[str, Changes]:
        """Any arms that depend on the results of the first runs."""

    def results(self, outcomes: Outcomes) -> tuple[list[ReportTable], list[str]]:
        """The tables, of which the first is the main one, and findings in words."""


def question_of(design: Design) -> StudyKind:
    settings = design.settings
    if settings.transfer:
        return Transfer(design, settings.transfer)
    if settings.ablation:
        return Ablation(design, settings.ablation)
    assert settings.search
    return MixtureSearch(design, settings.search)


class Study:
    def __init__(self, design: Design, out: Path) -> None:
        self._design, self.out, self._settings = design, out.absolute(), design.settings
        self._manifest = self.out / "study.json"
        if out.exists() and not self._manifest.exists() and (not out.is_dir() or any(out.iterdir())):
            raise InputError(f"{out} holds something other than a study. Choose another --out.")
        require_own(self._manifest, RECORD_MARK)
        require_own(results := self.out / "results.json", RECORD_MARK)
        own = read_record(results).get("files", _IN_FORMAT_1) if results.exists() else ()
        require_absent(*(self.out / name for name in _OTHER_RESULTS if name not in own))
        self._question = question_of(design)
        self._runs = plan_runs(design, self._question.arms, self.out)

    def cost(self) -> dict[str, Any]:
        further = len(self._settings.seeds) if self._settings.search else 0
        return {"arms": list(self._question.arms), **cost(self._runs, self._settings.keep), "further_runs": further}

    def check(self) -> Audits:
        return self._audits

    @functools.cached_property
    def _audits(self) -> Audits:
        return check_runs(self._runs, self._design.base.monitor.audit)

    def power(self, ray: RayOptions | None = None) -> dict[str, Any]:
        """Forecast what the study can detect. Without a `pilot`, any runs that it already has serve as one."""
        settings, first = self._settings, self._runs[0]
        if settings.pilot == "base":
            with self._opened():
                finish([self._base_run], "logs", ray, lambda *_: None)
        if settings.pilot in (None, "base"):
            pilot = Pilot((run.arm, run.path) for run in (*self._runs, self._base_run))
        else:
            pilot = Pilot.read(path := self._design.folder / Path(str(settings.pilot)).expanduser())
            if pilot.envs.isdisjoint(first.recipe.envs):
                raise InputError(f"pilot: {path} has no scores on {', '.join(first.recipe.envs)}")
        with set_up(first.recipe, RunFolder(first.path), first.revisions) as setup:
            tasks = Counter(draw.id.env for draw in setup.held_out)
            self._warn_of_idle_tasks(setup.envs)
        question = self._question
        return forecast(question.planned(), question.columns, tasks, first.recipe.eval, settings, pilot)

    def _warn_of_idle_tasks(self, envs: Mapping[str, Environment]) -> None:
        """Warn of a benchmark whose file was split, since most of its tasks then go unused."""
        for name, env in envs.items():
            is_trained = any(run.recipe.weights.get(name) for run in self._runs)
            if not is_trained and isinstance(env.source, FileTasks) and (idle := env.size("train")):
                logger.warning(
                    "%s is only scored, and %d of its tasks are not held out, so they are neither scored nor kept out "
                    "of training. If the whole file is a benchmark, set envs.%s.tasks.test_fraction=1.",
                    *(name, idle, name),
                )

    @functools.cached_property
    def _base_run(self) -> Run:
        """A run of no steps, whose evaluation the first seed's runs take as their first."""
        first = self._runs[0]
        recipe = first.recipe.model_copy(update={"steps": 0, "budget": Budget()})
        name = f"base-model-seed{recipe.seed}"
        path = self.out / "runs" / f"{name}-{first.starting_point[-12:]}"
        moved = None if path.exists() else KnownRuns(path.parent.glob(f"{name}-*")).find(recipe, name)
        return Run(BASE, recipe, moved or path, first.revisions)

    @contextmanager
    def _opened(self) -> Iterator[None]:
        with RunFolder(self.out).locked():
            write_record(self._manifest, json.loads(json.dumps(self._settings.model_dump(), default=as_text)))
            (self.out / "runs").mkdir(exist_ok=True)
            yield

    def run(
        self, ray: RayOptions | None = None, on_run: OnRun = lambda *_: None
    ) -> tuple[list[ReportTable], dict[str, Any]]:
        settings, runs, audits = self._settings, self._runs, self.check()

        def noting_audits(ended: int, total: int, finished: Run | None) -> None:
            if finished:
                finished.note_audits(audits)
            on_run(ended, total, finished)

        with self._opened():
            finish([*runs, *[self._base_run] * self._base_run.is_finished], settings.keep, ray, noting_audits)
            if further := self._question.further_arms(outcomes := Outcomes(runs, audits)):
                runs = [*runs, *plan_runs(self._design, further, self.out)]
                finish(runs, settings.keep, ray, noting_audits)
                outcomes = Outcomes(runs, audits)
            tables, findings = self._question.results(outcomes)
            findings = [*outcomes.remarks(), *findings]
            tables = [table for table in (*tables, outcomes.spending()) if table.cells]
            self._design.save(self.out)
            results = {
                "kind": next(kind for kind in KINDS if getattr(settings, kind)),
                "model": self._design.base.model,
                "seeds": settings.seeds,
                "findings": findings,
                "files": _OTHER_RESULTS,
                "tables": [table.record() for table in tables],
                "runs": [{"arm": run.arm, "seed": run.recipe.seed, "path": str(run.path)} for run in runs],
            }
            write_record(self.out / "results.json", results)
            write_text(self.out / "results.csv", as_csv(tables))
            write_text(self.out / "results_by_task.csv", by_task_csv(outcomes))
            write_text(self.out / "results.md", as_markdown(tables, findings))
            write_text(self.out / "results.tex", as_latex(tables))
            for name in _HEAT_MAPS:
                heat_map(self.out / name, tables[0])
        return tables, results
