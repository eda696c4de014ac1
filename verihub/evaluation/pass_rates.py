"""How often each task of an evaluation was passed. See docs/difficulty.md."""

import math
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from statistics import fmean
from typing import Any, NamedTuple, Self

from verihub.core.errors import InputError
from verihub.core.types import Record, Split
from verihub.data.files import FileTasks
from verihub.data.generated import GeneratedTasks
from verihub.data.train_list import INDEX, NAME, task_name
from verihub.envs.environment import Environment
from verihub.rollout.records import origin_record
from verihub.scoring.gaps import Episodes, is_ungraded

_RATE = re.compile(r"\d{0,9}\.?\d{1,20}|\d{1,9}/[1-9]\d{0,9}")
_FULL_REWARD = 1.0
_ROUNDING = 1e-9
"""Weights that add up to 1 may miss it by this much."""


class Band(NamedTuple):
    """The pass rates to keep, with both ends."""

    low: float
    high: float

    @classmethod
    def parse(cls, given: object) -> Self:
        ends = given.split(":") if isinstance(given, str) else given
        if isinstance(ends, list | tuple) and len(ends) == 2:
            low, high = (_rate(end, default) for end, default in zip(ends, (0, 1), strict=True))
            if 0 <= low <= high <= 1:
                return cls(low, high)
        raise InputError(
            f"--keep takes the lowest and the highest pass rate, from 0 to 1, as in 0.1:0.9, and not {given!r:.60}"
        )

    @classmethod
    def sometimes(cls, samples: int) -> Self:
        """The band of tasks that are sometimes passed. Only those give a group's replies different rewards."""
        return cls(1 / samples, (samples - 1) / samples)

    def __str__(self) -> str:
        return f"{self.low:.3g} to {self.high:.3g}"

    def holds(self, passes: int, samples: int, missing: int = 0) -> bool:
        """Whether a task lies in the band, whatever its replies without a verdict would have got."""
        return self.low <= passes / samples and (passes + missing) / samples <= self.high

    def require_reachable(self, samples: int) -> None:
        if not any(self.holds(passes, samples) for passes in range(samples + 1)):
            raise InputError(
                f"with -k {samples}, a pass rate is a multiple of 1/{samples}, and none lies in the band. "
                "Measure with a larger -k, or give a wider --keep."
            )


def _rate(given: object, default: float) -> float:
    if given is None or (isinstance(given, str) and not given.strip()):
        return default
    if isinstance(given, str):
        return float(Fraction(given)) if _RATE.fullmatch(given.strip()) else math.nan
    return float(given) if isinstance(given, int | float | Fraction) else math.nan


def is_pass(episode: Mapping[str, Any], pass_reward: float | None) -> bool:
    """Whether a reply is right, or has the full reward if the verifier has no right and wrong."""
    if episode["status"] != "ok" or is_ungraded(episode):
        return False
    if pass_reward is None and episode["correct"] is not None:
        return bool(episode["correct"])
    return bool(episode["reward"] >= (_FULL_REWARD if pass_reward is None else pass_reward) - _ROUNDING)


class PassRates:
    """The pass rates of one environment. Each task's episodes are added in turn, and are not kept."""

    def __init__(self, env: Environment, split: Split, samples: int, pass_reward: float | None, band: Band | None):
        self.env, self.band, self._split, self._samples, self._pass_reward = env, band, split, samples, pass_reward
        self._is_trained = _trained_on(env, split)
        self._tasks: dict[int, Record] = {}
        self._replies: Counter[str] = Counter()

    def add(self, episodes: Episodes) -> None:
        first, source = episodes[0], self.env.source
        if not (is_trained := self._is_trained(index := first["index"])) and self._split == "train":
            return
        scored = [each for each in episodes if each["status"] == "ok"]
        failed = [each for each in scored if not is_pass(each, self._pass_reward)]
        passes, missing = len(scored) - len(failed), len(episodes) - len(scored)
        # With --grade-truncated, a reply that was cut off is judged like any other.
        is_cut = [each["stop_reason"] == "length" and is_ungraded(each) for each in failed]
        self._replies["scored_without_right"] += sum(each["correct"] is None for each in scored)
        self._replies["partial_credit"] += sum(not is_ungraded(each) and each["reward"] > 0 for each in failed)
        task = self.env.task_of(first)
        self._tasks[index] = {
            "env": self.env.id,
            "file": None,
            **origin_record(self.env.origin(self._split, index)),
            "passes": passes,
            "samples": len(episodes),
            "rate": None if missing else passes / len(episodes),
            "missing": missing,
            "cut_off": sum(is_cut),
            "no_answer": sum(each["extracted"] is None for each, cut in zip(failed, is_cut, strict=True) if not cut),
            "mean_reward": None if missing else fmean(each["reward"] for each in scored),
            "trained": is_trained,
            "kept": is_trained and self.band.holds(passes, len(episodes), missing) if self.band else None,
            NAME: task_name(task),
            INDEX: source.unlisted_index(index) if is_trained and isinstance(source, GeneratedTasks) else index,
            "prompt": task.prompt,
        }

    @property
    def tasks(self) -> list[Record]:
        """The tasks' records, in the order of the file."""
        return [self._tasks[index] for index in sorted(self._tasks)]

    def summary(self, too_long: int) -> Record:
        tasks, samples = self.tasks, self._samples
        known = [task for task in tasks if not task["missing"]]
        histogram = Counter(task["passes"] for task in known)
        replies = sum(task["samples"] - task["missing"] for task in tasks)
        return {
            "split": self._split,
            "tasks": len(tasks),
            "of": self.env.trainable if self._split == "train" else self.env.size(self._split),
            "too_long": too_long,
            "never": histogram[0],
            "sometimes": len(known) - histogram[0] - histogram[samples],
            "always": histogram[samples],
            "unknown": len(tasks) - len(known),
            "histogram": [histogram[passes] for passes in range(samples + 1)],
            **{name: _total(tasks, name) / replies if replies else None for name in ("cut_off", "no_answer")},
            "never_answered": sum(task["cut_off"] + task["no_answer"] == samples for task in known),
            "by_reward": self._pass_reward is not None or bool(self._replies["scored_without_right"]),
            "partial_credit": self._replies["partial_credit"],
            "kept": _total(tasks, "kept") if self.band else None,
            "held_out": self.env.size("test"),
        }


def _total(tasks: Sequence[Record], name: str) -> int:
    return sum(task[name] for task in tasks)


def _trained_on(env: Environment, split: Split) -> Callable[[int], bool]:
    """Whether training can draw the task at an index of this split."""
    if not isinstance(source := env.source, FileTasks):
        return lambda index: split == "train"
    trained, places = set(source.places("train")[~source.not_drawn].tolist()), source.places(split)
    return lambda index: int(places[index]) in trained
