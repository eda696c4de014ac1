"""Put a run's evaluations on one scale.

A reply with no reward of its own counts as the worst, and the worst may come in a later evaluation, or in another run.
"""

import itertools
from collections.abc import Mapping, Sequence

from verihub.core.intervals import SHARE, Interval, bounds_of
from verihub.core.runfolder import RunFolder
from verihub.core.types import Record
from verihub.scoring.gaps import ends_of
from verihub.scoring.held_out import summarise_records, unscored
from verihub.trainer.metrics.hacked import held_out_groups


def comparable(folder: RunFolder, evals: Sequence[Record], worst: Mapping[str, float] | None = None) -> list[Record]:
    """The records of evals.jsonl, worked out again from their episodes where they need it.

    `worst` has each environment's worst reward in whatever else the run is compared with.
    """
    restated = [{**record, "envs": dict(record["envs"])} for record in evals]
    for env in evals[0]["envs"] if evals else ():
        logged, elsewhere = {record["step"]: record["envs"][env] for record in evals}, (worst or {}).get(env, 0.0)
        if not (any(map(has_gaps, logged.values())) and (elsewhere < 0 or not all(map(_is_share, logged.values())))):
            continue
        groups = held_out_groups(folder, env, logged)
        has_floor = elsewhere < 0 or any(each["reward"] for group in groups for each in group)
        by_step = results_at_steps(groups, evals[0]["envs"][env].get("passed_over", 0), elsewhere)
        for record in restated:
            results = by_step.get(record["step"], logged[record["step"]])
            record["envs"][env] = (
                results if has_floor or logged[record["step"]]["score"] is not None else unscored(results)
            )
    return restated


def results_at_steps(groups: Sequence[list[Record]], too_long: int, worst: float = 0.0) -> dict[int, Record]:
    ends = ends_of([worst, *(each["reward"] for group in groups for each in group)])
    by_step = itertools.groupby(groups, lambda group: group[0]["step"])
    return {step: summarise_records(list(own), too_long, ends) for step, own in by_step}


def worst_reward(results: Record) -> float:
    return float(min([results.get("ends", SHARE)[0], *results["task_scores"].values()]))


def has_gaps(results: Record) -> bool:
    """Whether any reply lacks a reward of its own."""
    return any(results.get(name) for name in ("verifier_errors", "passed_over", "ungraded", "truncated"))


def _is_share(results: Record) -> bool:
    """Whether it is known to count its gaps from 0 to 1. A record without `ends` has left its errors out."""
    if "ends" not in results:
        return not results["verifier_errors"] and bounds_of(results["task_scores"].values()) == SHARE
    return results["score"] is not None and Interval(*results["ends"]) == SHARE
