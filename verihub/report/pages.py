"""One self-contained page for runs, evaluations, audits and studies."""

import base64
import hashlib
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from verihub import __version__
from verihub.auditing.findings.wording import SEVERITIES, findings_of
from verihub.core.errors import InputError, describe
from verihub.core.ownership import require_own
from verihub.core.runfolder import RunFolder, json_values, read_record, write_text
from verihub.core.text import figure, plain
from verihub.core.types import Record
from verihub.evaluation.folder import EvalFolder
from verihub.report import runs as of_runs
from verihub.report.episodes import MAX_BYTES, MAX_CHARACTERS, sample_episodes
from verihub.report.evaluations import restate
from verihub.report.runs import ReportedRun
from verihub.report.tables import ReportTable, legend
from verihub.scoring.remarks import labels, remarks

MAX_PATHS = 50
_PAGE = Path(__file__).parent / "page"
_MARK = " · verihub</title>"
_MAX_AUDIT_BYTES = 256 << 20


@dataclass
class Subjects:
    runs: list[ReportedRun] = field(default_factory=list)
    evaluations: list[Record] = field(default_factory=list)
    audits: list[Record] = field(default_factory=list)
    studies: list[Record] = field(default_factory=list)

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
            if not (path / "results.json").exists():
                raise InputError(f"{path} is a study that has not finished. Its runs, under runs/, can be reported on.")
            results = read_record(path / "results.json")
            self.studies.append(
                {**results, "name": name, "tables": list(map(ReportTable.from_record, results["tables"]))}
            )
        elif (audits := path / "audit.jsonl" if path.is_dir() else path).is_file():
            self.audits += read_audits(audits)
        else:
            raise InputError(
                f"{path} " + ("holds no run, evaluation, audit or study" if path.exists() else "does not exist")
            )


def read_audits(path: Path) -> list[Record]:
    try:
        if path.stat().st_size > _MAX_AUDIT_BYTES:
            raise ValueError(f"it is over {_MAX_AUDIT_BYTES >> 20} MiB")
        found = list(json_values(path.read_text(encoding="utf-8-sig")))
        if not found or not all(isinstance(each, dict) and {"probes", "findings"} <= each.keys() for each in found):
            raise ValueError("it has no probes")
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not what `verihub audit --json` prints: {error}") from None
    return found


def _names(paths: Sequence[Path]) -> list[str]:
    """As much of each path as tells them apart."""
    whole = [path.resolve() for path in paths]
    if len({path.name for path in whole}) == len(whole):
        return [path.name for path in whole]
    return [str(path.relative_to(os.path.commonpath([each.parent for each in whole]))) for path in whole]


def write_report(paths: Sequence[Path], out: Path, reload_seconds: float = 0) -> bool:
    """Returns whether every run in it is finished. Until then, a page with `reload_seconds` reloads itself."""
    paths = list({path.resolve(): path for path in paths}.values())
    if len(paths) > MAX_PATHS:
        raise InputError(f"a report takes up to {MAX_PATHS} paths, and was given {len(paths)}")
    require_own(out, _MARK)
    subjects, names = Subjects(), _names(paths)
    try:
        for path, name in zip(paths, names, strict=True):
            subjects.add(path, name)
        of_runs.put_on_one_scale(subjects.runs)
        restate(subjects.evaluations)
        is_final = all(run.is_finished for run in subjects.runs) and all(e["envs"] for e in subjects.evaluations)
        page = _render(subjects, names, 0 if is_final else reload_seconds)
    except InputError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError, jinja2.UndefinedError) as error:
        raise InputError(f"a file of {', '.join(map(str, paths))} is damaged ({describe(error):.200})") from None
    out.parent.mkdir(parents=True, exist_ok=True)
    write_text(out, page)
    return is_final


def _logs(subjects: Subjects) -> Iterator[tuple[str, Path, int | None]]:
    """Each log of episodes: its label, its file, and how many it has, if that is known without reading it."""
    for run in subjects.runs:
        prefix = f"{run.name}: " * (len(subjects.runs) + len(subjects.evaluations) > 1)
        yield f"{prefix}training", run.folder.log_path("episodes"), run.episodes
        yield f"{prefix}held out", run.folder.log_path("eval_episodes"), None
    for each in subjects.evaluations:
        total = sum(env["tasks"] - env.get("passed_over", 0) for env in each["envs"].values()) * each.get("samples", 0)
        yield each["name"], RunFolder(each["path"]).log_path("episodes"), total or None


def _episodes(subjects: Subjects) -> tuple[list[Record], list[str]]:
    logs, groups, notes = [each for each in _logs(subjects) if each[1].exists()], [], []
    for label, path, total in logs:
        sampled = sample_episodes(path, MAX_BYTES // len(logs), source=label)
        count = sum(len(group["episodes"]) for group in sampled.groups)
        part = (
            f"a sample of {count:,}{f' of {total:,}' if total else ''}, in whole groups spread evenly through the log"
        )
        notes.append(f"{label}: {f'all {count:,}' if sampled.is_whole else part}")
        groups += sampled.groups
    return groups, notes


def _render(subjects: Subjects, names: Sequence[str], reload_seconds: float) -> str:
    runs, (groups, notes) = subjects.runs, _episodes(subjects)
    prefixes = [(run, f"{run.name}: " * (len(runs) > 1)) for run in runs]
    times = [chart for pair in prefixes[: of_runs.MAX_ENVS] for chart in of_runs.time_charts(*pair)]
    script, style = ((_PAGE / name).read_text(encoding="utf-8") for name in ("page.js", "page.css"))
    data = json.dumps({"groups": groups, "reloadSeconds": reload_seconds}, separators=(",", ":"), allow_nan=False)
    return _TEMPLATES.get_template("page.html").render(
        **vars(subjects),
        title=", ".join(names) if len(names) < 4 else f"{names[0]} and {len(names) - 1} more",
        version=__version__,
        is_live=bool(reload_seconds),
        scores=[row for run in runs for row in run.scores()],
        rewards=of_runs.reward_charts(runs) if runs else [],
        dynamics=[*of_runs.dynamics_charts(runs), *times] if runs else [],
        mixtures=[chart for pair in prefixes[: of_runs.MAX_ENVS] for chart in of_runs.mixture_charts(*pair)],
        hacking=[chart for pair in prefixes for chart in of_runs.hacking_charts(*pair)][: 4 * of_runs.MAX_ENVS],
        has_episodes=bool(groups),
        sampling_notes=notes,
        max_characters=MAX_CHARACTERS,
        headings=SEVERITIES,
        findings_of=findings_of,
        legend=legend,
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        data=Markup(re.sub("[<>&]", lambda mark: f"\\u{ord(mark[0]):04x}", data)),
    )


def _shade(value: float, table: ReportTable) -> str:
    """Blue for a rise and red for a fall, on the scale of the table's largest."""
    share = abs(value) / max(0.1, *(abs(cell.value) for cell in table.cells))
    return f"background: rgb({'37 99 235' if value > 0 else '220 38 38'} / {0.85 * share:.2f})" + "; color: white" * (
        share > 0.8
    )


def _as_text(value: Any) -> Any:
    return plain(value) if isinstance(value, str) and not isinstance(value, Markup) else value


_TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_PAGE), autoescape=True, finalize=_as_text, trim_blocks=True, lstrip_blocks=True
)
_TEMPLATES.filters |= {
    "figure": figure,
    "shade": _shade,
    "labels": labels,
    "remarks": remarks,
    "duration": lambda seconds: str(timedelta(seconds=round(seconds))),
}
