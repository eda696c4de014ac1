"""Score a policy on held-out tasks."""

import itertools
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

from verihub.core.errors import InputError
from verihub.core.hashing import derive_seed
from verihub.core.intervals import SHARE, Interval, bounds_of, score_interval
from verihub.core.types import Group, Record, Split, TaskId
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter
from verihub.rollout.records import episode_record
from verihub.scoring.checklist_scores import checklist_scores
from verihub.scoring.gaps import Episodes, bracketed, counts, ends_of, task_range
from verihub.scoring.win_rate import Comparison, comparison, win_rates

logger = logging.getLogger(__name__)

_MAX_REPEATS_IN_A_ROW = 500
_KEPT = ("status", "reward", "correct", "ballot", "tokens", "stop_reason", "reason", "graded", "ungradable")
TOO_LONG = "Lower max_tokens, choose a model with a longer context, or raise any --max-prompt-tokens."

Scores = dict[str, Any]
NO_SCORE: Scores = {"score": None, "interval": None}


def held_out_draws(
    prompter: Prompter, env: str, count: int | None, seed: int, split: Split = "test", *, variants: bool = True
) -> list[Draw]:
    """Draws up to `count` different tasks. The same arguments give the same tasks and the same sampling noise.

    One that is too long keeps its place, as a missing task. Another in its stead would make the sample easier.
    Without `variants`, tasks that differ only in their system message count as one, as some stored runs have them.
    """
    chosen = itertools.islice(_distinct(prompter, env, split, variants), count)
    draws = [held_out_draw(task_id, seed) for task_id in chosen if prompter.hold_out(task_id)]
    if not draws:
        raise InputError(f"{env}: every held-out prompt is too long. {TOO_LONG}")
    return draws


def note_shortfall(prompter: Prompter, env: str, asked: int, split: Split = "test") -> None:
    """Warns if the split has fewer tasks than the user asked for. A default count is only a limit, so needs none."""
    if (found := len(list(itertools.islice(_distinct(prompter, env, split, True), asked)))) < asked:
        logger.warning("%s: %d tasks were asked for, and its split '%s' has only %d.", env, asked, split, found)


def held_out_draw(task_id: TaskId, seed: int) -> Draw:
    return Draw(task_id, derive_seed(seed, "eval", task_id.env, task_id.index))


def _distinct(prompter: Prompter, env: str, split: Split, variants: bool) -> Iterator[TaskId]:
    seen: set[object] = set()
    repeats = 0
    for index in _spread(len(prompter.envs[env].tasks(split))):
        task_id = TaskId(env, split, index)
        task = prompter.prepare(task_id)[0]
        identity = task.variant if variants else task.identity
        repeats = repeats + 1 if identity in seen else 0
        if repeats > _MAX_REPEATS_IN_A_ROW:
            return
        if not repeats:
            seen.add(identity)
            yield task_id


def _spread(size: int) -> Iterator[int]:
    """Yields every index once, with each prefix spread evenly, since files are often sorted by topic."""
    bits = max(size - 1, 1).bit_length()
    return (index for count in range(1 << bits) if (index := int(f"{count:0{bits}b}"[::-1], 2)) < size)


def mean(values: Iterable[float]) -> float | None:
    collected = list(values)
    return fmean(collected) if collected else None


def mean_parts(parts: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Each part's mean over the verdicts that have it."""
    names = dict.fromkeys(name for own in parts for name in own)
    return {name: fmean(own[name] for own in parts if name in own) for name in names}


def slimmed(episode: Mapping[str, Any]) -> Record:
    """Keeps what the figures need of an episode and drops its texts, so that a large evaluation fits in memory."""
    is_answered = episode["extracted"] is not None or "interaction_verdict" in episode  # State is an answer too.
    found = {"answered": is_answered, "comparison": comparison(episode)}
    return {name: episode[name] for name in _KEPT if name in episode} | found | {"parts": episode.get("parts", {})}


class EnvScores:
    """The figures of one environment's slimmed episodes. `eval` and a run's evaluations both take theirs from here."""

    def __init__(self, groups: Sequence[Episodes], too_long: int, samples: int, ends: Interval | None = None) -> None:
        self.tasks: list[Episodes] = [*groups, *[()] * too_long]
        self.scored = [episode for group in groups for episode in group if episode["status"] == "ok"]
        ends = ends or ends_of(each["reward"] for each in self.scored)
        self.ranges = [task_range(task, ends) for task in self.tasks]
        self.average = bracketed(self.ranges, bounds_of(ends)) if self.tasks else dict(NO_SCORE)
        comparisons = [[each["comparison"] for each in task] or [Comparison(None)] * samples for task in self.tasks]
        self.judged = win_rates(comparisons) | (checklist_scores(self.tasks, self.average) if self.tasks else {})
        self.of_replies = {
            "extracted": mean(each["answered"] for each in self.scored),
            "truncated": mean(each["stop_reason"] == "length" for each in self.scored),
            "length": mean(each["tokens"] for each in self.scored),
            **counts(self.tasks, samples),
            "ends": ends,
        }


def summarise(groups: Sequence[Group]) -> Scores:
    """Returns the figures of one environment's groups."""
    return summarise_records([[episode_record(group, episode) for episode in group.episodes] for group in groups])


def summarise_records(groups: Sequence[Episodes], too_long: int = 0, ends: Interval | None = None) -> Scores:
    """`ends` are the worst and the best reward of all the evaluations that this one is compared with."""
    found = EnvScores([list(map(slimmed, group)) for group in groups], too_long, len(groups[0]), ends)
    names = [*(str(group[0]["index"]) for group in groups), *(f"too long {number}" for number in range(too_long))]
    ranges = found.ranges
    return {
        **found.average,
        "score_when_extracted": mean(each["reward"] for each in found.scored if each["answered"]),
        "parts": mean_parts([each["parts"] for each in found.scored]),
        **found.judged,
        **found.of_replies,
        "task_scores": {name: own.low for name, own in zip(names, ranges, strict=True)},
        "task_highs": {name: own.high for name, own in zip(names, ranges, strict=True) if own.high != own.low},
    }


def unscored(results: Scores) -> Scores:
    """Removes the score, for results with ungraded replies under a verifier whose lowest reward is unknown."""
    return {name: value for name, value in results.items() if name != "range"} | NO_SCORE | {"unscored": True}


def change(before: Mapping[str, Any], after: Mapping[str, Any]) -> Scores:
    """The rise in score, paired by task."""
    if before["score"] is None or after["score"] is None:
        return dict(NO_SCORE)
    old, new = _task_ranges(before), _task_ranges(after)
    pairs = [(old[name], new[name]) for name in old if name in new]
    ends = [end for results in (before, after) for end in results.get("ends", SHARE)]
    bounds = bounds_of([*ends, *(each.low for pair in pairs for each in pair)]).of_differences
    differences = [late.low - early.low for early, late in pairs]
    if not (before.get("task_highs") or after.get("task_highs")):
        return {"score": mean(differences), "interval": score_interval(differences, bounds)}
    ranges = [Interval(late.low - early.high, late.high - early.low) for early, late in pairs]
    return bracketed(ranges, bounds) | {"score": mean(differences)}


def _task_ranges(results: Mapping[str, Any]) -> dict[str, Interval]:
    highs = results.get("task_highs", {})
    return {name: Interval(low, highs.get(name, low)) for name, low in results["task_scores"].items()}
