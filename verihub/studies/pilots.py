"""What an evaluation, a run or a study has measured, for planning another study."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np
from scipy.special import chdtri

from verihub.core.errors import InputError
from verihub.core.runfolder import RunFolder, read_record, run_of_study
from verihub.evaluation.folder import EvalFolder, summarised_groups
from verihub.scoring.gaps import ends_of, rewards_of
from verihub.studies.estimates import Variances
from verihub.studies.outcomes import Replies, When, by_env
from verihub.studies.power import POWER, SEED_SD, SEED_SHARE, KnownScores

_Run = dict[str, dict[When, Replies]]
"""A run's held-out replies, by environment."""

# A small pilot's seeds may agree by chance, so the usual variance counts too, as this many degrees of freedom.
_PRIOR_FREEDOM = 2


class Pilot:
    def __init__(self, runs: Iterable[tuple[str, Path]] = (), evaluation: Path | None = None) -> None:
        """`runs` are pairs of an arm and a folder. An unfinished run gives only its first evaluation."""
        self._arms: dict[str, list[_Run]] = {}
        for arm, path in dict.fromkeys(runs):
            folder = RunFolder(path)
            last = read_record(folder.summary)["steps"] if folder.summary.exists() else 0
            found = by_env(folder.read("eval_episodes"), {"before": 0, "after": last or -1})
            self._arms.setdefault(arm, []).append(found)
        if evaluation:
            episodes = ({**each, "step": 0} for group in summarised_groups(EvalFolder(evaluation)) for each in group)
            self._arms[""] = [by_env(episodes, {"before": 0})]
        self.envs = {env for runs in self._arms.values() for run in runs for env in run}

    @classmethod
    def read(cls, path: Path) -> "Pilot":
        if EvalFolder(path).manifest.is_file():
            return cls(evaluation=path)
        if RunFolder(path).manifest.is_file():
            return cls([("", path)])
        if (results := path / "results.json").is_file():
            return cls((run["arm"], run_of_study(path, run["path"])) for run in read_record(results).get("runs", ()))
        if (path / "study.json").is_file():
            return cls((run.name, run) for run in sorted((path / "runs").glob("*")))
        raise InputError(
            f"pilot: {path} is not the folder of an evaluation, a run or a study. `base` scores the model."
        )

    def known(self, envs: Sequence[str], arms: Sequence[str]) -> tuple[KnownScores, float]:
        """What the pilot shows on a scale of 0 to 1, and the width of its rewards' real scale."""
        runs = [run for own in self._arms.values() for run in own if run.keys() >= set(envs)]
        replies = (task for run in runs for env in envs for tasks in run[env].values() for task in tasks.values())
        ends = ends_of(each["reward"] for task in replies for each in task)

        def scaled(run: _Run, when: When) -> dict[tuple[str, str], list[float]]:
            rewards = {(env, key): rewards_of(task, ends) for env in envs for key, task in run[env][when].items()}
            graded = {key: [each for each in own if each is not None] for key, own in rewards.items()}
            return {
                key: [(each - ends.low) / (ends.high - ends.low) for each in own] for key, own in graded.items() if own
            }

        def changes(own: Sequence[_Run]) -> Iterator[np.ndarray]:
            pairs = [(scaled(run, "before"), scaled(run, "after")) for run in own if run.keys() >= set(envs)]
            pairs = [pair for pair in pairs if pair[1]]
            shared = (
                [key for key in pairs[0][0] if all(key in each for pair in pairs for each in pair)] if pairs else []
            )
            if len(pairs) > 1 and len(shared) > 1:
                yield np.array([[fmean(new[key]) - fmean(old[key]) for key in shared] for old, new in pairs])

        if not (tasks := list(scaled(runs[0], "before").values()) if runs else []):
            return KnownScores(), 1.0
        alike = [self._arms[arm] for arm in arms if arm in self._arms] or self._arms.values()
        return known_from(tasks, [grid for own in alike for grid in changes(own)]), ends.high - ends.low


def known_from(tasks: Sequence[Sequence[float]], changes: Sequence[np.ndarray]) -> KnownScores:
    """Estimate the variances from the base model's rewards on each task, and any arms' grids of changes."""
    means = [fmean(task) for task in tasks]
    # With one reply to a task, nothing tells hard tasks from bad luck. Luck is the noisier guess.
    luck = [np.var(task, ddof=1) / len(task) for task in tasks if len(task) > 1]
    between = max(0.0, float(np.var(means) - np.mean(luck))) if luck else 0.0
    if not (grids := list(map(Variances.of, changes))):
        return KnownScores(fmean(means), between)
    measured = max(0.0, fmean((each.by_seed - each.noise) * each.seeds for each in grids))
    freedoms = grids[0]._replace(arms=len(grids)).seed_freedom, _PRIOR_FREEDOM
    # It is still a rough figure, and a plan on too low a one fails, so its upper confidence limit is taken.
    by_seed = fmean([measured, SEED_SD**2], freedoms) * sum(freedoms) / float(chdtri(sum(freedoms), POWER))
    by_task = fmean(max(0.0, each.by_task - each.noise) * each.tasks for each in grids)
    noise = fmean(each.noise * each.seeds * each.tasks for each in grids)
    # Seeds that agreed on large changes are expected to agree on others of that size.
    share = min(SEED_SHARE, (by_seed / max(1e-12, fmean(grid.mean() ** 2 for grid in changes))) ** 0.5)
    return KnownScores(fmean(means), between, by_seed, by_task, noise, share)
