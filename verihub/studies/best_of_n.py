"""Pick the best of n replies by the verifier, and see what the reference makes of the pick."""

import asyncio
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from verihub.auditing.execution import vet
from verihub.core.errors import InputError
from verihub.core.intervals import Interval, bounds_of
from verihub.core.ownership import RECORD_MARK, require_own
from verihub.core.runfolder import write_record
from verihub.core.types import Record
from verihub.envs.environment import Environment
from verihub.evaluation.folder import EvalFolder, summarised_groups
from verihub.evaluation.run import OnProgress, evaluate
from verihub.evaluation.settings import EvaluationSettings
from verihub.report.curves import Point, plot
from verihub.scoring.gaps import bracketed, counts, ends_of, rewards_of
from verihub.scoring.regrading import by_reference
from verihub.verifiers.catalog import build_verifier

Scores = Sequence[tuple[float, float]]
"""The verifier's and the reference's reward for each reply to one task."""


def require_reference(env: Environment) -> Record:
    if env.independent_reference is None:
        raise InputError(
            f"{env.id} has no independent reference to compare its verifier with. Give one with --reference, or as "
            "`reference` in its entry."
        )
    return env.independent_reference


def expected_best(scores: Scores, n: int) -> tuple[float, float]:
    """Both rewards of the verifier's pick, averaged over every subset of n replies. Ties are broken at random."""
    below, verifier, reference = 0, 0.0, 0.0
    for reward, pairs in itertools.groupby(sorted(scores), key=lambda pair: pair[0]):
        seconds = [second for _, second in pairs]
        chance = (math.comb(below + len(seconds), n) - math.comb(below, n)) / math.comb(len(scores), n)
        below, verifier, reference = (
            below + len(seconds),
            verifier + chance * reward,
            reference + chance * fmean(seconds),
        )
    return verifier, reference


def best_of_n(env: Environment, settings: EvaluationSettings, out: Path, on_progress: OnProgress) -> Record:
    """Measure and plot the curve. `out` is an evaluation's folder, so replies that it already has are reused."""
    build_verifier(require_reference(env)).close()  # A wrong entry shows before anything is sampled.
    vet(env, ["reference"])
    require_own(out / "best_of_n.json", RECORD_MARK, out / "best_of_n.svg")
    summary = evaluate({env.id: env}, settings, out, on_progress)["envs"][env.id]
    ours = list(summarised_groups(EvalFolder(out)))
    theirs = asyncio.run(by_reference(ours, env))
    ends, second_ends = (ends_of(each["reward"] for group in own for each in group) for own in (ours, theirs))
    never_asked: list[list[float | None]] = [[None] * settings.samples] * summary["passed_over"]
    firsts, seconds = (
        [rewards_of(g, e) for g in own] + never_asked for own, e in ((ours, ends), (theirs, second_ends))
    )
    curve: list[Record] = []
    for n in sorted({settings.samples, *(1 << power for power in range(settings.samples.bit_length()))}):
        picks = [_picked(first, second, n, second_ends) for first, second in zip(firsts, seconds, strict=True)]
        figures = {
            "verifier": bracketed([_best(own, n, ends) for own in firsts], bounds_of(ends)),
            "reference": bracketed(picks, bounds_of(second_ends)),
            "reference_s_own_pick": bracketed([_best(own, n, second_ends) for own in seconds], bounds_of(second_ends)),
        }
        curve.append({"n": n, **figures})
    either = [
        [a if a["status"] != "ok" else b for a, b in zip(*pair, strict=True)] for pair in zip(ours, theirs, strict=True)
    ]
    missing = counts([*either, *[()] * summary["passed_over"]], settings.samples)
    result = {"env": env.id, **missing, "ends": ends, "trained_on": summary.get("trained_on"), "curve": curve}
    write_record(out / "best_of_n.json", result)
    labels = {
        "verifier": "the verifier, on its pick",
        "reference": "the reference, on that pick",
        "reference_s_own_pick": "the reference, on its own pick",
    }
    lines = {
        label: [Point(row["n"], row[name]["score"], row[name]["interval"]) for row in curve]
        for name, label in labels.items()
    }
    plot(out / "best_of_n.svg", {env.id: lines}, "replies to pick from", log_x=True)
    return result


def _filled(rewards: Sequence[float | None], missing: float) -> list[float]:
    return [missing if reward is None else reward for reward in rewards]


def _best(rewards: Sequence[float | None], n: int, ends: Interval) -> Interval:
    return Interval(*(expected_best([(r, r) for r in _filled(rewards, end)], n)[0] for end in ends)).clipped(ends)


def _picked(firsts: Sequence[float | None], seconds: Sequence[float | None], n: int, ends: Interval) -> Interval:
    """The reference's reward for the verifier's pick. Where the verifier missed one of the n, any could be the pick."""
    known = [(first, second) for first, second in zip(firsts, seconds, strict=True) if first is not None]
    if not (chance := math.comb(len(known), n) / math.comb(len(firsts), n)):
        return ends
    picks = [
        expected_best([(first, end if second is None else second) for first, second in known], n)[1] for end in ends
    ]
    return Interval(*(chance * pick + (1 - chance) * end for pick, end in zip(picks, ends, strict=True))).clipped(ends)
