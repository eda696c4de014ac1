"""What a page shows of training runs, other than their charts."""

import functools
from collections.abc import Iterator, Sequence
from datetime import timedelta
from pathlib import Path

from verihub.core.runfolder import RunFolder, read_record
from verihub.core.types import Record
from verihub.core.yamlfile import read_yaml
from verihub.monitor.alerts import logged_alerts
from verihub.report.curves import Point
from verihub.report.differences import Scored, by_content, differing_settings, paired_differences, task_name
from verihub.report.sheets import NOTHING, Sheet, SheetCell, estimate, number
from verihub.scoring.held_out import change
from verihub.scoring.remarks import labels, left_out_remark, run_remarks
from verihub.trainer.metrics.comparison import comparable, worst_reward
from verihub.trainer.metrics.hacked import hacks
from verihub.trainer.metrics.step import spending


class ReportedRun:
    def __init__(self, path: Path, name: str) -> None:
        self.folder, self.name = RunFolder(path), name
        self.manifest, self.recipe = read_record(self.folder.manifest), read_yaml(self.folder.recipe)
        self.recipe_text = self.folder.recipe.read_text(encoding="utf-8")
        self.metrics, self.evals = list(self.folder.read("metrics")), list(self.folder.read("evals"))
        self.readings: dict[str, list[Record]] = {}
        for reading in self.folder.read("monitor"):
            self.readings.setdefault(reading["env"], []).append(reading)
        self.alerts = logged_alerts(each for own in self.readings.values() for each in own)
        self.envs = list(self.recipe["envs"])
        self.trained = [env for env in self.envs if any(env in step["envs"] for step in self.metrics)]
        spent = spending(self.metrics, self.recipe["rollout"]["group_size"])
        self.episodes, self.tokens = spent["episodes"], spent["tokens"]
        self.seconds = sum(step["seconds"]["step"] for step in self.metrics) + sum(e["seconds"] for e in self.evals)
        self.summary = read_record(self.folder.summary) if self.folder.summary.exists() else {}
        self.is_finished = self.summary.get("steps") == (self.metrics[-1]["step"] if self.metrics else 0)
        self.hacks = hacks(self.folder)

    def settings(self, envs: Sequence[str]) -> Record:
        """The settings to compare, with these environments' hashes, since a file may change under the same name."""
        beside = {name: self.manifest.get(name) for name in ("model_revision", "versions")}
        return {**self.recipe, **beside, "hashes": {env: self.manifest["envs"][env] for env in envs}}

    @property
    def duration(self) -> timedelta:
        return timedelta(seconds=round(self.seconds))

    @functools.cached_property
    def task_names(self) -> dict[str, dict[str, str]]:
        """The name of each held-out task, by environment and index. Every evaluation asks the tasks of the first."""
        names: dict[str, dict[str, str]] = {}
        for episode in self.folder.read("eval_episodes"):
            if episode["step"] != self.evals[0]["step"]:
                break
            names.setdefault(episode["env"], {})[str(episode["index"])] = task_name(episode)
        return names

    def scores(self) -> Iterator[Record]:
        """Each environment's first and latest scores. A hacked one is followed by its reference's scores."""
        first, last = (self.evals[0]["envs"], self.evals[-1]["envs"]) if self.evals else (Record(), Record())
        for env in first:
            moved = change(first[env], last[env]) if len(self.evals) > 1 else None
            row = {"run": self.name, "env": env, "before": first[env], "after": moved and last[env], "change": moved}
            yield row | {"hacked": self.hacks.get(env)}
            if self.is_finished and (reference := self.summary["details"].get(env, {}).get("reference")):
                yield row | reference | {"is_reference": True}

    def remarks(self) -> Iterator[str]:
        for row in self.scores():
            if not row.get("is_reference"):
                yield from (f"{row['env']}: {remark}" for remark in run_remarks(row))
        yield from (f"{env}: {left_out_remark(n)}" for env, n in self.summary.get("left_out", {}).items() if n)

    def held_out(self, env: str) -> list[Point]:
        found = ((record["step"], record["envs"].get(env, {})) for record in self.evals)
        return [Point(step, each["score"], each["interval"]) for step, each in found if each.get("score") is not None]


def put_on_one_scale(runs: Sequence[ReportedRun]) -> None:
    """Give runs that share a verifier one worst reward, so that no ungraded reply outranks a graded one."""
    worst: dict[tuple[str, str], float] = {}
    for run in runs:
        for env, results in (pair for record in run.evals for pair in record["envs"].items()):
            key = env, run.manifest["envs"][env]["verifier"]
            worst[key] = min(worst.get(key, 0.0), worst_reward(results))
    for run in runs:
        floors = {env: worst.get((env, hashes["verifier"]), 0.0) for env, hashes in run.manifest["envs"].items()}
        run.evals = comparable(run.folder, run.evals, floors)


def paired(first: ReportedRun, other: ReportedRun, env: str, *steps: float) -> list[Record]:
    """Each run's results at its step, with the same key for the same task."""
    runs = first, other
    found = [next(e["envs"][env] for e in run.evals if e["step"] == at) for run, at in zip(runs, steps, strict=True)]
    if first.manifest["envs"][env]["tasks"] == other.manifest["envs"][env]["tasks"]:
        return found
    return [by_content(results, run.task_names.get(env, {})) for run, results in zip(runs, found, strict=True)]


def compared(runs: Sequence[ReportedRun]) -> list[Sheet]:
    """The tables that compare each run with the first, at their latest evaluations."""
    first, *others = runs
    pairs = []
    for env in first.evals[-1]["envs"] if first.evals else ():
        for other in (run for run in others if run.evals and env in run.evals[-1]["envs"]):
            steps = first.evals[-1]["step"], other.evals[-1]["step"]
            ours, theirs = (
                Scored(
                    run.name + f" at step {step}" * (steps[0] != steps[1]),
                    results,
                    run.manifest["envs"][env]["verifier"],
                    bool(run.hacks.get(env)),
                )
                for run, step, results in zip((first, other), steps, paired(first, other, env, *steps), strict=True)
            )
            pairs.append((env, ours, theirs))
    shared = [env for env in first.manifest["envs"] if all(env in run.manifest["envs"] for run in others)]
    settings = {run.name: run.settings(shared) for run in runs}
    return [differing_settings("run", settings), paired_differences("run", first.name, pairs)]


def spending_sheet(runs: Sequence[ReportedRun]) -> Sheet:
    rows = [
        [
            SheetCell(run.name, labels=["not finished"] * (not run.is_finished)),
            *map(number, (len(run.metrics), run.episodes, run.tokens, run.seconds)),
            number(len(run.alerts), tone="bad" * bool(run.alerts)),
        ]
        for run in runs
    ]
    return Sheet("runs", "What each run spent", ["Run", "Steps", "Episodes", "Tokens", "Seconds", "Alerts"], rows)


def score_sheet(runs: Sequence[ReportedRun]) -> Sheet:
    several = len(runs) > 1
    rows: list[list[SheetCell | str]] = []
    for row in sorted((row for run in runs for row in run.scores()), key=lambda row: row["env"]):
        before, after, moved, hacked = row["before"], row["after"], row["change"], {"hacked": row.get("hacked")}
        scores = [estimate(before, labels=labels(before if moved else before | hacked)), NOTHING, NOTHING]
        if moved:
            low, high = moved["interval"] or (0, 0)
            tone = "good" if low > 0 and not row.get("hacked") else "bad" * (high < 0)
            scores[1:] = estimate(after, labels=labels(after | hacked)), estimate(moved, "+.2f", tone=tone)
        answered = (number(each.get("extracted"), ".2f") if each else NOTHING for each in (before, moved and after))
        name = row["env"] + ", by its reference" * bool(row.get("is_reference"))
        rows.append([name, *[row["run"]] * several, *scores, *answered])
    header = ["Environment", *["Run"] * several, "Before", "After", "Change", "Answered before", "Answered after"]
    return Sheet("held-out-scores", "Held-out score", header, rows)
