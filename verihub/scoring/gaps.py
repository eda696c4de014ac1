"""Figures over replies of which some have no reward of their own. None of those replies is left out.

An ungraded reply, which was cut off or broke its checker, counts as the worst. A missing one could be anything, so a
figure counts it as the worst too, and has a `range` that goes up to where it is the best.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from verihub.core.errors import VerifierError
from verihub.core.intervals import SHARE, Interval, score_interval
from verihub.core.protocols import Verifier
from verihub.core.types import Record, Task
from verihub.core.usercode import is_reference
from verihub.verifiers.entries import with_parts

Episodes = Sequence[Mapping[str, Any]]

_KINDS_SHOWN = 4
_FAR_OFF = ("0", "-987654321")


def is_ungraded(episode: Mapping[str, Any]) -> bool:
    return episode["status"] == "ok" and (not episode.get("graded", True) or episode.get("ungradable", False))


def ends_of(rewards: Iterable[float | None]) -> Interval:
    """The worst and the best that a reply is taken to be able to get: 0 and 1, or else what has been seen."""
    seen = [0.0, *(reward for reward in rewards if reward is not None)]
    return Interval(min(seen), 0.0 if min(seen) < 0 == max(seen) else max(1.0, *seen))


def floored(episode: Record, worst: float) -> Record:
    return {**episode, "reward": worst} if is_ungraded(episode) else episode


def rewards_of(episodes: Episodes, ends: Interval) -> list[float | None]:
    """Returns each episode's reward: the worst for an ungraded reply, and None for a missing one."""
    return [None if each["status"] != "ok" else ends.low if is_ungraded(each) else each["reward"] for each in episodes]


def task_range(episodes: Episodes, ends: Interval) -> Interval:
    """Returns the range in which a task's mean reward lies. A task that was never asked has no episodes."""
    rewards = rewards_of(episodes, ends) or [None]
    return Interval(*(fmean(end if reward is None else reward for reward in rewards) for end in ends))


def bracketed(ranges: Sequence[Interval], bounds: Interval = SHARE) -> Record:
    """Returns the mean over tasks, with an interval that holds whatever the missing replies would have got."""
    lows, highs = zip(*ranges, strict=True)
    if lows == highs:
        return {"score": fmean(lows), "interval": score_interval(lows, bounds)}
    lower, upper = score_interval(lows, bounds), score_interval(highs, bounds)
    interval = lower and upper and Interval(min(lower.low, upper.low), max(lower.high, upper.high))
    return {"score": fmean(lows), "interval": interval, "range": Interval(fmean(lows), fmean(highs))}


def counts(tasks: Sequence[Episodes], samples: int) -> Record:
    errors = [each["reason"] for task in tasks for each in task if each["status"] != "ok"]
    too_long = sum(not task for task in tasks)
    return {
        "tasks": len(tasks),
        "replies": sum(len(task) or samples for task in tasks),
        "missing_tasks": sum(all(each["status"] != "ok" for each in task) for task in tasks),
        "missing_replies": len(errors) + too_long * samples,
        "passed_over": too_long,
        "verifier_errors": len(errors),
        "first_error": next(iter(errors), None),
        **({"error_kinds": kinds} if len(kinds := _kinds(errors)) > 1 else {}),
        "ungraded": sum(is_ungraded(each) for task in tasks for each in task),
    }


def _kinds(errors: Iterable[str]) -> list[tuple[str, int]]:
    """Returns the first error of each kind, with its count. Errors that differ only in numbers are of one kind."""
    alike: dict[str, list[str]] = {}
    for error in errors:
        alike.setdefault(re.sub(r"\d+", "", error), []).append(error)
    return sorted(((own[0], len(own)) for own in alike.values()), key=lambda kind: -kind[1])[:_KINDS_SHOWN]


def describe_missing(results: Mapping[str, Any]) -> str:
    errors, too_long = results["verifier_errors"], results["passed_over"]
    kinds = results.get("error_kinds") or [(results["first_error"], errors)] * bool(errors)
    causes = [f"{count} got no verdict ({' '.join(str(first).split()):.200})" for first, count in kinds]
    if others := errors - sum(count for _, count in kinds):
        causes.append(f"{others} got none for other causes")
    causes += [f"{too_long} of the {results['tasks']} prompts are too long to ask"] * bool(too_long)
    return f"{results['missing_replies']} of {results['replies']} replies are missing: {', and '.join(causes)}"


def require_enough(name: str, results: Mapping[str, Any], max_rate: float, way_on: str) -> None:
    if results["missing_replies"] > max_rate * results["replies"]:
        raise VerifierError(f"{name}: {describe_missing(results)}. That is over max_error_rate={max_rate}. {way_on}")


def may_lack_floor(episodes: Episodes) -> bool:
    """Whether ungraded replies got 0 where nothing shows that 0 is a bad reward."""
    return any(map(is_ungraded, episodes)) and not any(each["reward"] for each in episodes)


async def zero_is_worst(entry: Mapping[str, Any], verifier: Verifier, task: Task) -> bool:
    """A built-in verifier states its lowest reward. A user's is tried on the gold, and on answers that are far off."""
    if not any(is_reference(part.get("name")) for part in with_parts(entry)):
        return True
    verdicts = await verifier.verdicts(task, [str(verifier.solution(task) or ""), *_FAR_OFF])
    graded = [(each.reward, each.correct) for each in verdicts if each.graded and each.reward is not None]
    return all(reward >= 0 for reward, _ in graded) and any(reward > 0 or right is False for reward, right in graded)
