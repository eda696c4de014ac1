"""One self-contained page for runs, evaluations, audits and studies."""

import base64
import hashlib
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from verihub import __version__
from verihub.auditing.findings.wording import SEVERITIES, findings_of
from verihub.core.errors import InputError, describe
from verihub.core.hashing import digest
from verihub.core.ownership import require_own
from verihub.core.runfolder import RunFolder, read_record, write_text
from verihub.core.text import figure, plain
from verihub.core.types import Record
from verihub.evaluation.folder import EvalFolder
from verihub.monitor.findings import Findings
from verihub.report import evaluations as of_evaluations
from verihub.report import heat_map, run_charts, tables
from verihub.report import runs as of_runs
from verihub.report.audits import played_turns, probe_sheets, read_audits
from verihub.report.charts import Chart
from verihub.report.conversations import MAX_CHARACTERS
from verihub.report.episodes import MAX_BYTES, Sampled, sample_episodes, sample_held_out
from verihub.report.runs import ReportedRun
from verihub.report.studies import PAGE, ReportedStudy
from verihub.scoring.remarks import remarks

logger = logging.getLogger(__name__)

MAX_PATHS = 50
_PARTS = Path(__file__).parent / "page"
_SCRIPTS = ("elements", "address", "drawings", "marks", "charts", "tables", "turns", "episodes", "live", "start")
_MARK = " · verihub</title>"


@dataclass
class Subjects:
    runs: list[ReportedRun] = field(default_factory=list)
    evaluations: list[Record] = field(default_factory=list)
    audits: list[Record] = field(default_factory=list)
    studies: list[ReportedStudy] = field(default_factory=list)

    def add(self, path: Path, name: str) -> None:
        if RunFolder(path).manifest.is_file():
            self.runs.append(ReportedRun(path, name))
        elif (evaluation := EvalFolder(path)).manifest.is_file():
            summary = evaluation.summary
            described = {"model": read_record(evaluation.manifest)["settings"]["model"], "envs": {}}
            self.evaluations.append(
                {**described, **(read_record(summary) if summary.exists() else {}), "name": name, "path": path}
            )
        elif (path / "study.json").is_file():
            self.studies.append(ReportedStudy(path, name))
        elif (audits := path / "audit.jsonl" if path.is_dir() else path).is_file():
            self.audits += read_audits(audits)
        else:
            raise InputError(
                f"{path} " + ("holds no run, evaluation, audit or study" if path.exists() else "does not exist")
            )


def _names(paths: Sequence[Path]) -> list[str]:
    """A name for each path, with as much of the path as tells them apart."""
    whole = [path.resolve() for path in paths]
    if len({path.name for path in whole}) == len(whole):
        return [path.name for path in whole]
    return [str(path.relative_to(os.path.commonpath([each.parent for each in whole]))) for path in whole]


def write_report(paths: Sequence[Path], out: Path, reload_seconds: float = 0) -> bool:
    """Write the page, and return whether every run is finished. Until then, it reloads every `reload_seconds`."""
    paths = list({path.resolve(): path for path in paths}.values())
    if len(paths) > MAX_PATHS:
        raise InputError(f"a report takes up to {MAX_PATHS} paths, and was given {len(paths)}")
    require_own(out, _MARK)
    subjects, names = Subjects(), _names(paths)
    try:
        for path, name in zip(paths, names, strict=True):
            subjects.add(path, name)
        of_runs.put_on_one_scale(subjects.runs)
        of_evaluations.restate(subjects.evaluations)
        for study in (study for study in subjects.studies if study.holds(out)):
            _write_for_runs(study)
        is_final = all(run.is_finished for run in subjects.runs) and all(e["envs"] for e in subjects.evaluations)
        page = _render(subjects, names, out, 0 if is_final else reload_seconds)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, jinja2.UndefinedError) as error:
        raise InputError(f"a file of {', '.join(map(str, paths))} is damaged ({describe(error):.200})") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, page)
    return is_final


def _write_for_runs(study: ReportedStudy) -> None:
    """Write the pages that the study's links lead to. Where one cannot be written, its link leads to the folder."""
    for folder in study.runs_without_a_page():
        try:
            write_report([folder], folder / PAGE)
        except (InputError, OSError) as error:
            logger.warning("%s has no report: %s", folder, error)


def _samples(subjects: Subjects) -> Iterator[tuple[str, Sampled, int | None]]:
    """Each log's label, its sample, and its number of episodes if that is known without reading it."""
    logs: list[tuple[str, Callable[[Path, int, str], Sampled], Path, int | None]] = []
    for run in subjects.runs:
        prefix = f"{run.name}: " * (len(subjects.runs) + len(subjects.evaluations) > 1)
        findings = Findings(own=run.recipe.get("monitor", {}).get("patterns"))
        training, held_out = (partial(sample, findings=findings) for sample in (sample_episodes, sample_held_out))
        logs.append((f"{prefix}training", training, run.folder.log_path("episodes"), run.episodes))
        logs.append((f"{prefix}held out", held_out, run.folder.log_path("eval_episodes"), None))
    for each in subjects.evaluations:
        total = sum(env["tasks"] - env.get("passed_over", 0) for env in each["envs"].values()) * each.get("samples", 0)
        logs.append((each["name"], sample_episodes, RunFolder(each["path"]).log_path("episodes"), total or None))
    logs = [each for each in logs if each[2].exists()]
    return ((label, sample(path, MAX_BYTES // len(logs), label), total) for label, sample, path, total in logs)


def _episodes(subjects: Subjects) -> tuple[list[Record], list[str]]:
    groups, notes = [], []
    for label, sampled, total in _samples(subjects):
        count = sum(len(group["episodes"]) for group in sampled.groups)
        part = f"a sample of {count:,}{f' of {total:,}' if total else ''} ({sampled.method})"
        notes.append(f"{label}: {part if sampled.method else f'all {count:,}'}")
        groups += sampled.groups
    return groups, notes


def _of_runs(runs: Sequence[ReportedRun]) -> Record:
    def of_each(charts: Callable[[ReportedRun, str], Any], count: int = run_charts.MAX_ENVS) -> list[Chart]:
        return [chart for run in runs[:count] for chart in charts(run, f"{run.name}: " * (len(runs) > 1))]

    return {
        "compared_runs": of_runs.compared(runs) if len(runs) > 1 else [],
        "differences": run_charts.difference_charts(runs),
        "spending": of_runs.spending_sheet(runs),
        "scores": of_runs.score_sheet(runs),
        "rewards": run_charts.reward_charts(runs),
        "dynamics": [*run_charts.dynamics_charts(runs), *of_each(run_charts.time_charts)],
        "gradients": of_each(run_charts.gradient_charts),
        "mixtures": of_each(run_charts.mixture_charts),
        "hacking": of_each(run_charts.hacking_charts, MAX_PATHS)[: 4 * run_charts.MAX_ENVS],
    }


def _script() -> str:
    """The page's script, with uPlot's code and the licence that must go with it."""
    own = [f"scripts/{name}.js" for name in _SCRIPTS]
    licence, *code = ((_PARTS / name).read_text("utf-8") for name in ("uplot/LICENSE", "uplot/uPlot.iife.js", *own))
    return "\n".join(['"use strict";', f"/* uPlot's licence:\n{licence}*/", *code])


def _render(subjects: Subjects, names: Sequence[str], out: Path, reload_seconds: float) -> str:
    (groups, notes), script, evaluations = _episodes(subjects), _script(), subjects.evaluations
    data = json.dumps({"groups": groups, "reloadSeconds": reload_seconds}, separators=(",", ":"), allow_nan=False)
    return _TEMPLATES.get_template("page.html").render(
        **vars(subjects),
        **(_of_runs(subjects.runs) if subjects.runs else {}),
        compared_evaluations=of_evaluations.compared(evaluations) if len(evaluations) > 1 else [],
        title=", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more",
        out=out,
        written=datetime.now().astimezone().strftime("%H:%M:%S %Z") if reload_seconds else None,
        has_episodes=bool(groups),
        sampling_notes=notes,
        style=Markup((_PARTS / "page.css").read_text("utf-8")),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(re.sub("[<>&]", lambda mark: f"\\u{ord(mark[0]):04x}", data)),
    )


def _as_text(value: Any) -> Any:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_PARTS), autoescape=True, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters |= {
    "figure": figure,
    "remarks": remarks,
    "json": lambda value: json.dumps(value, separators=(",", ":"), allow_nan=False),
}
_TEMPLATES.globals |= {
    "version": __version__,
    "max_characters": MAX_CHARACTERS,
    "headings": SEVERITIES,
    "findings_of": findings_of,
    "played_turns": played_turns,
    "probe_sheets": probe_sheets,
    "evaluation_sheet": of_evaluations.score_sheet,
    "tables": tables,
    "heat_map": heat_map,
    "key_of": lambda *parts: digest(*parts)[:8],
}
