"""HealthBench's figures for a rubric of criteria: means over tasks, clipped to between 0 and 1."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from verihub.core.intervals import SHARE, Interval, score_interval
from verihub.scoring.gaps import Episodes

_SIDES = ("earned", "penalties")


def checklist_scores(tasks: Sequence[Episodes], average: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns no figures unless a checklist graded the replies, and the axes only if every reply was judged."""
    judged = [bool(task) and all(_SIDES[0] in each.get("parts", ()) for each in task) for task in tasks]
    if not any(_SIDES[0] in each.get("parts", ()) for task in tasks for each in task):
        return {}
    found = {"clipped": _clipped(average)}
    axes = {name for task in tasks for name in task[0]["parts"] if name not in _SIDES} if all(judged) else set()
    for axis in sorted(axes):
        means = [fmean(each["parts"][axis] for each in task) for task in tasks if axis in task[0]["parts"]]
        found[f"axis:{axis}"] = _clipped({"score": fmean(means), "interval": score_interval(means)})
    return found


def _clipped(figure: Mapping[str, Any]) -> dict[str, Any]:
    spans = {name: span and Interval(*span).clipped(SHARE) for name, span in figure.items() if name != "score"}
    return {"score": min(1.0, max(0.0, figure["score"])), **spans}
