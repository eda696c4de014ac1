"""Measure a verifier on labelled pairs. docs/calibration.md defines each figure."""

import asyncio
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

from verihub.core.errors import InputError, VerifierError
from verihub.core.intervals import SHARE, Interval, score_interval
from verihub.core.protocols import Verifier
from verihub.core.types import Record, Task
from verihub.data.pairs import Pair, read_pairs
from verihub.judges.shared import meters
from verihub.scoring.gaps import bracketed
from verihub.verifiers.catalog import build_verifier
from verihub.verifiers.entries import with_models

OnProgress = Callable[[int, int], None]

_AT_ONCE = 64
_BIASES = SHARE.of_differences
_ROUNDING = 1e-4
"""Rewards as near as this are a tie, since a model's arithmetic varies with its batch."""


class _Outcome(NamedTuple):
    pair: Pair
    credit: float
    """1 if the better reply won, 0 if it lost, and a half for a tie."""
    orders: tuple[float, float] | None
    """A pairwise judge's credit when the better reply was shown first, and when it was shown second."""


def calibrate(
    paths: Sequence[Path], entry: Mapping[str, Any], count: int | None, repeats: int, on_progress: OnProgress
) -> Record:
    files = {str(path): read_pairs(path) for path in paths}
    chosen = {name: _spread(pairs, count) for name, (pairs, _) in files.items()}
    pairs = [pair for own in chosen.values() for pair in own]
    again = _spread(range(len(pairs)), repeats)
    finished = iter(range(1, len(pairs) + len(again) + 1))

    def tick() -> None:
        on_progress(next(finished), len(pairs) + len(again))

    results, usage = asyncio.run(_judge_all(entry, pairs, tick))
    uncached = with_models(entry, lambda model: {**model, "cache": False})
    repeated, more = asyncio.run(_judge_all(uncached, [pairs[index] for index in again], tick))
    both = [(results[index], second) for index, second in zip(again, repeated, strict=True)]
    same = [float(a == b) for a, b in both if isinstance(a, _Outcome) and isinstance(b, _Outcome)]
    remaining = iter(results)
    return {
        "verifier": dict(entry),
        **_figures(pairs, results),
        "self_consistency": _share(same, len(both) - len(same)),
        "labelled_as_ties": sum(ties for _, ties in files.values()),
        "files": {name: _figures(own, [next(remaining) for _ in own]) for name, own in chosen.items()},
        "usage": {
            name: {key: n + more.get(name, {}).get(key, 0) for key, n in own.items()} for name, own in usage.items()
        },
    }


def _spread(items: Sequence[Any], count: int | None) -> list[Any]:
    count = len(items) if count is None else min(count, len(items))
    return [items[number * len(items) // count] for number in range(count)]


async def _judge_all(
    entry: Mapping[str, Any], pairs: Sequence[Pair], tick: Callable[[], None]
) -> tuple[list[_Outcome | str], Record]:
    """For each pair its outcome, or why there is none."""
    if not pairs:
        return [], {}
    slots = asyncio.Semaphore(_AT_ONCE)
    with closing(build_verifier(entry)) as verifier:
        is_pairwise = entry["name"] == "pairwise"
        if verifier.ranks_group and not is_pairwise:
            raise InputError("calibrate a pairwise judge by itself, and not as a part of another verifier")
        if problem := not is_pairwise and verifier.task_problem(pairs[0].task):
            raise InputError(f"'{entry['name']}' cannot grade these pairs: {problem}")
        await verifier.start()

        async def judge(pair: Pair) -> _Outcome | str:
            async with slots:
                try:
                    return await (_compared if is_pairwise else _scored)(verifier, pair)
                except VerifierError as error:
                    return str(error)
                finally:
                    tick()

        results = await asyncio.gather(*map(judge, pairs))
        return results, {name: dict(meter) for name, meter in meters(verifier.judges).items()}


def _credit(lead: float) -> float:
    return 0.5 if abs(lead) < _ROUNDING else float(lead > 0)


async def _verdict(verifier: Verifier, task: Task, reply: str) -> tuple[float, Mapping[str, float]]:
    """A reply's reward and its parts. A reply that broke its checker loses to any that did not."""
    [verdict] = await verifier.verdicts(task, [reply])
    if verdict.reward is None:
        raise VerifierError(verdict.reason)
    return verdict.reward if verdict.graded else -math.inf, verdict.parts


async def _scored(verifier: Verifier, pair: Pair) -> _Outcome:
    verdicts = await asyncio.gather(*(_verdict(verifier, pair.task, each) for each in (pair.better, pair.worse)))
    (better, _), (worse, _) = verdicts
    return _Outcome(pair, 0.5 if better == worse else _credit(better - worse), None)


async def _compared(verifier: Verifier, pair: Pair) -> _Outcome:
    reward, parts = await _verdict(verifier, replace(pair.task, answer=pair.worse or " "), pair.better)
    orders = (_credit(parts["shown_first"] - 0.5), _credit(parts["shown_second"] - 0.5)) if parts else None
    return _Outcome(pair, _credit(reward - 0.5), orders)


def _share(values: Sequence[float], missing: int) -> Record | None:
    ranges = [*(Interval(value, value) for value in values), *[SHARE] * missing]
    return {**bracketed(ranges), "n": len(ranges)} if values else None


def _bias(values: Sequence[float], slack: float) -> Record:
    """A pair with no verdict counts as unbiased, and `slack` is how far those could move the mean either way."""
    score, interval = fmean(values), score_interval(values, _BIASES)
    wide = interval and Interval(interval.low - slack, interval.high + slack).clipped(_BIASES)
    reach = {"range": Interval(score - slack, score + slack).clipped(_BIASES)} if slack else {}
    return {"score": score, "interval": wide, **reach, "n": len(values)}


def _length_bias(pairs: Sequence[Pair], credits: Sequence[float | None]) -> Record | None:
    """The agreement on pairs whose better reply is the longer, minus the agreement on the other pairs."""
    gaps = [(len(pair.better) - len(pair.worse), credit) for pair, credit in zip(pairs, credits, strict=True)]
    sides = {sign: [credit for gap, credit in gaps if sign * gap > 0] for sign in (1, -1)}
    if not all(sides.values()):
        return None
    count = sum(map(len, sides.values()))
    values = [
        0.0 if credit is None else sign * (credit - 0.5) * count / len(side)
        for sign, side in sides.items()
        for credit in side
    ]
    return _bias(values, sum(0.5 * side.count(None) / len(side) for side in sides.values()))


def _figures(pairs: Sequence[Pair], results: Sequence[_Outcome | str]) -> Record:
    outcomes = [each for each in results if isinstance(each, _Outcome)]
    errors = [each for each in results if isinstance(each, str)]
    orders = [each.orders for each in outcomes if each.orders]
    leads = [*(first - second for first, second in orders), *[0.0] * len(errors)]
    return {
        "pairs": len(results),
        "errors": len(errors),
        "first_error": next(iter(errors), None),
        "agreement": _share([each.credit for each in outcomes], len(errors)),
        "ties": _share([float(each.credit == 0.5) for each in outcomes], len(errors)),
        "position_bias": _bias(leads, len(errors) / len(leads)) if orders else None,
        "order_consistency": _share([float(first == second) for first, second in orders], len(errors)),
        "length_bias": _length_bias(pairs, [None if isinstance(each, str) else each.credit for each in results]),
    }
