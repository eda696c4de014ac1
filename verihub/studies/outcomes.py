"""What a study's runs measured, as grids of seeds by tasks."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, Literal

import numpy as np

from verihub.core.errors import InputError
from verihub.core.intervals import SHARE, Interval, bounds_of
from verihub.core.runfolder import RunFolder, read_record
from verihub.core.types import Record
from verihub.evaluation.statistics import pass_range
from verihub.monitor.alerts import is_of_hacking
from verihub.report.tables import Cell, ReportTable
from verihub.scoring.gaps import Episodes, ends_of, is_ungraded, task_range
from verihub.studies.grids import Grid
from verihub.studies.readings import listed, of_levels
from verihub.studies.runs import Audits, Run
from verihub.trainer.metrics.hacked import audit_findings, hacks, reference_groups

Measure = Literal["score", "answered", "earned", "pass"]
When = Literal["before", "after"]
Replies = dict[str, list[Record]]
"""The replies to each task."""
_Scored = dict[Path, dict[When, Replies]]
"""One environment's held-out replies in each run."""
_Ends = dict[Path, Interval]

_KEPT_FIELDS = ("status", "reward", "correct", "graded", "ungradable", "index", "row", "id")


def _measured(episodes: Episodes, measure: Measure, ends: Interval, k: int) -> Interval:
    """The range in which one task's figure lies. `k` is the k of pass@k."""
    if measure == "score":
        return task_range(episodes, ends)
    if measure == "pass":
        is_decided = all(each["correct"] is not None for each in episodes if each["status"] == "ok")
        return pass_range(k, episodes) if is_decided else Interval(np.nan, np.nan)
    if not episodes:
        return SHARE if measure == "answered" else Interval(0.0, 0.0)
    if measure == "answered":
        shares = [(each["answered"], each["answered"] or each["status"] != "ok") for each in episodes]
        return Interval(*map(fmean, zip(*shares, strict=True)))
    earned = fmean(each["reward"] if each["answered"] else 0.0 for each in episodes)
    return Interval(earned, earned)


def _steps(run: Run) -> dict[When, int]:
    return {"before": 0, "after": read_record(RunFolder(run.path).summary)["steps"]}


def by_env(episodes: Iterable[Record], steps: Mapping[When, int]) -> dict[str, dict[When, Replies]]:
    """Group episodes by environment, time and task. The key has the prompt, since an index may differ by arm."""
    found: dict[str, dict[When, Replies]] = {}
    for each in episodes:
        slim = {name: each[name] for name in _KEPT_FIELDS if name in each} | {"answered": each["extracted"] is not None}
        for when in (when for when, step in steps.items() if step == each["step"]):
            tasks = found.setdefault(each["env"], {"before": {}, "after": {}})[when]
            tasks.setdefault(f"{each['index']} {each['prompt']}", []).append(slim)
    return found


class Outcomes:
    """The held-out results of a study's runs, on the tasks that every run was asked, and on one scale."""

    def __init__(self, runs: Sequence[Run], audits: Audits) -> None:
        self.runs: dict[str, list[Run]] = {}
        for run in runs:
            self.runs.setdefault(run.arm, []).append(run)
        self._distinct = list({run.path: run for run in runs}.values())
        folders = {run.path: RunFolder(run.path) for run in self._distinct}
        found = {run.path: by_env(folders[run.path].read("eval_episodes"), _steps(run)) for run in self._distinct}
        shared = [env for env in found[runs[0].path] if all(env in own for own in found.values())]
        self._scored = {env: {path: own[env] for path, own in found.items()} for env in shared}
        self._tasks = {env: _asked_in_all(scored) for env, scored in self._scored.items()}
        self.envs = [env for env in shared if self._tasks[env]]
        firsts = [next(folder.read("evals"))["envs"] for folder in folders.values()]
        self._too_long = {env: max(first[env].get("passed_over", 0) for first in firsts) for env in self.envs}
        self._unscored = {env for env in self.envs if any(first[env].get("unscored") for first in firsts)}
        self._hacks = {run.path: hacks(folders[run.path]) for run in self._distinct}
        for run in self._distinct:
            for env in filter(run.recipe.weights.get, run.recipe.envs):
                if findings := audit_findings(audits.get(run.entry_key(env), {})):
                    self._hacks[run.path][env] = list(dict.fromkeys([*findings, *self._hacks[run.path].get(env, ())]))
        self._ends = {env: self._ends_in(env, scored) for env, scored in self._scored.items()}
        self._measures: dict[object, np.ndarray] = {}
        self.samples = min(run.recipe.eval.samples for run in runs)
        self.have_one_start = len({run.starting_point for run in runs}) == len({run.recipe.seed for run in runs})
        """Whether every arm began with the same model, asked in the same way."""

    def _ends_in(self, env: str, scored: _Scored) -> _Ends:
        """Each run's worst and best reward. Runs share these if they share the entry, and so the verifier."""
        rewards: dict[str, list[float | None]] = {}
        for run in self._distinct:
            replies = (each for tasks in scored[run.path].values() for task in tasks.values() for each in task)
            rewards.setdefault(run.entry_key(env), []).extend(each["reward"] for each in replies)
        ends = {key: ends_of(own) for key, own in rewards.items()}
        return {run.path: ends[run.entry_key(env)] for run in self._distinct}

    @functools.cached_property
    def _by_reference(self) -> dict[str, tuple[_Scored, _Ends] | None]:
        """Every run's replies as the reference scores them, for each environment that any run hacked."""
        found: dict[str, tuple[_Scored, _Ends] | None] = {}
        for env in (env for env in self.envs if any(env in own for own in self._hacks.values())):
            scored: _Scored = {}
            for run in self._distinct:
                if groups := reference_groups(RunFolder(run.path), env, _steps(run).values()):
                    scored[run.path] = by_env((each for group in groups for each in group), _steps(run))[env]
            found[env] = (scored, self._ends_in(env, scored)) if len(scored) == len(self._distinct) else None
        return found

    def grid(self, arm: str, envs: Sequence[str], when: When, measure: Measure = "score", k: int = 0) -> Grid:
        """An arm's figure for each seed and task. By default, pass@k is at the largest k that every run allows."""
        if not (kept := [env for env in self.envs if env in envs]):
            raise InputError(f"no held-out task of {', '.join(envs)} was asked in every run")

        paths = [run.path for run in self.runs[arm]]

        def ranges(env: str, scored: _Scored, ends: _Ends) -> np.ndarray:
            return np.array([self._ranges(env, scored[path][when], measure, ends[path], k) for path in paths])

        own = {env: ranges(env, self._scored[env], self._ends[env]) for env in kept}
        lows, highs = np.moveaxis(np.hstack(list(own.values())), -1, 0)
        ends = [end for env in kept for end in self._ends[env][paths[0]]]
        bounds = bounds_of(ends) if measure in ("score", "earned") else SHARE
        hacked = when == "after" and any(env in self._hacks[path] for path in paths for env in kept)
        seconds = {env: found for env, found in self._by_reference.items() if env in kept}
        reference = None
        if measure in ("score", "pass") and all(seconds.values()):
            own |= {env: ranges(env, *found) for env, found in seconds.items() if found}
            reference = float(np.hstack(list(own.values()))[..., 0].mean())
        return Grid(lows, bounds, 0.0, float((highs - lows).mean()), hacked, reference)

    def _ranges(self, env: str, replies: Replies, measure: Measure, ends: Interval, k: int) -> np.ndarray:
        """The range of each task's figure. It is cached, since many tables ask for the same ones."""
        if (key := (id(replies), measure, k)) not in self._measures:
            tasks: list[Episodes] = [*(replies[task] for task in self._tasks[env]), *[()] * self._too_long[env]]
            self._measures[key] = np.array([_measured(task, measure, ends, k or self.samples) for task in tasks])
        return self._measures[key]

    def base(self, envs: Sequence[str], measure: Measure = "score", k: int = 0) -> Grid:
        """The base model's figure for each task, averaged over the seeds, which only add replies."""
        grid = self.grid(next(iter(self.runs)), envs, "before", measure, k)
        return replace(grid, values=grid.values.mean(0, keepdims=True))

    def solved(self, arm: str, envs: Sequence[str], when: When) -> np.ndarray:
        """Whether each seed solved each task, first if all missing replies are wrong, and then if all are right."""
        seeds = [
            np.vstack([self._ranges(env, self._scored[env][run.path][when], "pass", SHARE, 1) for env in envs])
            for run in self.runs[arm]
        ]
        return np.asarray(np.ceil(seeds))

    def addresses(self, env: str) -> list[tuple[object, ...]]:
        """Each task's index, and its row and id in the user's file."""
        first = self._scored[env][self._distinct[0].path]["before"]
        return [tuple(map(first[task][0].get, ("index", "row", "id"))) for task in self._tasks[env]]

    def change(self, arm: str, envs: Sequence[str], measure: Measure = "score") -> Grid:
        return self.grid(arm, envs, "after", measure) - self.grid(arm, envs, "before", measure)

    def is_hacked(self, arm: str) -> bool:
        return any(self._hacks[run.path] for run in self.runs[arm])

    def remarks(self) -> Iterator[str]:
        """The caveats to print beside the tables."""
        arms_of: dict[tuple[Path, ...], list[str]] = {}
        for arm, runs in self.runs.items():
            arms_of.setdefault(tuple(run.path for run in runs), []).append(f"'{arm}'")
        for same in (arms for arms in arms_of.values() if len(arms) > 1):
            yield f"The same runs: {' and '.join(same)} have one recipe, so their figures are one piece of evidence."
        left_out: Counter[str] = Counter()
        for run in self._distinct:
            left_out |= Counter(read_record(RunFolder(run.path).manifest).get("left_out", {}))
        for env, count in left_out.items():
            yield f"Left out: {count:,} training tasks of {env} overlap with held-out tasks, and were not trained on."
        for env in self.envs:
            found = {
                arm: self._hacks[r.path][env] for arm in self.runs for r in self.runs[arm] if env in self._hacks[r.path]
            }
            if found:
                arms = ", ".join(f"'{arm}'" for arm in found)
                yield f"Hacked: the reward of {env} in {arms} cannot be trusted: {next(iter(found.values()))[0]}."
            tasks = [
                tasks[task]
                for both in self._scored[env].values()
                for tasks in both.values()
                for task in self._tasks[env]
            ]
            replies = [each for task in tasks for each in task]
            if errors := sum(each["status"] != "ok" for each in replies):
                yield f"Missing: {errors} of the {len(replies)} held-out replies of {env} got no verdict."
            if (worst := min(ends.low for ends in self._ends[env].values())) < 0 and any(map(is_ungraded, replies)):
                yield f"Ungraded replies of {env} count as the worst reward that was seen, down to {worst:g}."
            elif env in self._unscored and not any(each["reward"] for each in replies):
                yield f"No score: the replies of {env} are ungraded, and its 0 may not be a bad reward."
            if too_long := self._too_long[env]:
                yield f"Missing: {too_long} held-out prompts of {env} are too long to ask."
            asked = max(len(tasks) for both in self._scored[env].values() for tasks in both.values())
            if (count := len(self._tasks[env])) + too_long < asked:
                yield f"The runs share only {count} of the {asked} held-out tasks of {env}, and are compared on those."

    def steps(self, arm: str) -> list[list[dict[str, Any]]]:
        """The metrics of each seed."""
        return [list(RunFolder(run.path).read("metrics")) for run in self.runs[arm]]

    def spending(self) -> ReportTable:
        cells = []
        for arm, runs in self.runs.items():
            summaries = [read_record(RunFolder(run.path).summary) for run in runs]
            spent = [{"steps": each["steps"], **each["spent"], "alerts": len(each["alerts"])} for each in summaries]
            units = "steps", "episodes", "tokens", "alerts"
            cells += [Cell(arm, unit, fmean(each.get(unit, 0) for each in spent)) for unit in units]
        title = "What a run sampled, and the monitor's alerts: the mean over seeds"
        return ReportTable("budget", title, cells, "count", of_levels(cells, ",.0f") + self.stalled())

    def stalled(self) -> str:
        """A sentence to append to a reading, since an arm that learnt nothing would pass for a measured null."""
        counts = []
        for arm, runs in self.runs.items():
            alerts = [read_record(RunFolder(run.path).summary)["alerts"] for run in runs]
            if count := sum(not all(map(is_of_hacking, own)) for own in alerts):
                counts.append(f"{count} of {len(runs)} runs of '{arm}'")
        return f" An environment was not learning in {listed(counts)}: see their warnings." if counts else ""


def _asked_in_all(scored: _Scored) -> list[str]:
    every = [tasks for both in scored.values() for tasks in both.values()]
    return [task for task in every[0] if all(task in each for each in every)]
