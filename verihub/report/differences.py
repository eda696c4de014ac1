"""What differs between runs, or between evaluations: their settings, and their results on the tasks that they share."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from verihub.core.hashing import digest
from verihub.core.types import Record
from verihub.report.sheets import NOTHING, Sheet, SheetCell, estimate, number
from verihub.scoring.held_out import change, mean

_MAX_SETTING, _MAX_CLAIMS = 160, 8
_PAIRED = (
    "Each difference is paired by task. Its 95% interval covers the choice of tasks and replies, but not the seed of "
    "training, and is not corrected for the number of rows."
)


@dataclass(frozen=True)
class Scored:
    """One run's or evaluation's results in one environment."""

    name: str
    results: Record
    """The results, whose `task_scores` have the same key for the same task."""
    verifier: str
    is_hacked: bool = False


def differing_settings(kind: str, settings: Mapping[str, Record]) -> Sheet:
    rows: list[list[SheetCell | str]] = [
        [key, *map(_written, values)] for key, values in _differing(list(settings.values()))
    ]
    reading = "Every other setting is the same." if rows else "No setting differs."
    return Sheet(f"{kind}-settings", "Settings that differ", ["Setting", *settings], rows, reading)


def _differing(values: Sequence[Any], key: str = "") -> Iterator[tuple[str, Sequence[Any]]]:
    """Each key whose values differ. A section that some lack, and that the rest agree on, is one row."""
    if all(value == values[0] for value in values):
        return
    sections = [value for value in values if isinstance(value, dict)]
    if any(each != sections[0] for each in sections) and all(v is None or isinstance(v, dict) for v in values):
        for name in dict.fromkeys(name for section in sections for name in section):
            yield from _differing([(value or {}).get(name) for value in values], f"{key}.{name}" if key else name)
    else:
        yield key, values


def _written(value: Any) -> SheetCell:
    """A setting's value as a cell. A long one is cut and gains a hash, so that different values never look alike."""
    if value is None:
        return SheetCell("not set")
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, int | float) and not isinstance(value, bool):
        return SheetCell(text, value)
    return SheetCell(text if len(text) <= _MAX_SETTING else f"{text[:_MAX_SETTING]}… (hash {digest(value)[:6]})")


def task_name(episode: Record) -> str:
    return digest(episode["prompt"], episode.get("answer"))


def by_content(results: Record, names: Mapping[str, str]) -> Record:
    """The results with each task under its `task_name`, since its index may mean another task elsewhere.

    Tasks that ask the same, as under several system messages, are told apart by their order.
    """
    seen: Counter[str] = Counter()
    unique = {}
    for index, name in names.items():
        seen[name] += 1
        unique[index] = f"{name} {seen[name]}"
    renamed = {
        kind: {unique[index]: score for index, score in results.get(kind, {}).items() if index in unique}
        for kind in ("task_scores", "task_highs")
    }
    return results | renamed


def shared_tasks(first: Record, other: Record) -> list[str]:
    return [task for task in first["task_scores"] if task in other["task_scores"]]


def paired_differences(kind: str, baseline: str, pairs: Iterable[tuple[str, Scored, Scored]]) -> Sheet:
    """The table of differences. Each of `pairs` has an environment, the baseline's results and another's."""
    rows: list[list[SheetCell | str]] = []
    found: dict[str, list[str]] = {}
    for env, first, other in pairs:
        if not (shared := shared_tasks(first.results, other.results)):
            rows.append([env, other.name, number(0), *[NOTHING] * 5])
            continue
        ours, theirs = ([each.results["task_scores"][task] for task in shared] for each in (first, other))
        difference = change(first.results, other.results)
        low, high = difference["interval"] or (0, 0)
        doubts = ["hacked"] * (first.is_hacked or other.is_hacked)
        doubts += ["verifiers differ"] * (first.verifier != other.verifier)
        tone = "" if doubts else "good" if low > 0 else "bad" if high < 0 else ""
        if tone:
            found.setdefault(f"{other.name} is {'above' if low > 0 else 'below'} {first.name}", []).append(env)
        moves = [late - early for early, late in zip(ours, theirs, strict=True)]
        means = [NOTHING if difference["score"] is None else number(mean(each), ".2f") for each in (ours, theirs)]
        counts = number(sum(move > 0 for move in moves)), number(sum(move < 0 for move in moves))
        rows.append(
            [env, other.name, number(len(shared)), *means, estimate(difference, "+z.2f", doubts, tone), *counts]
        )
    if not rows:
        reading = f"No other has a score in an environment of {baseline}'s, so there is nothing to pair."
    else:
        said = "; ".join(f"{claim} on {', '.join(envs)}" for claim, envs in found.items())
        if (count := sum(map(len, found.values()))) > _MAX_CLAIMS:
            said = f"{count} of the {len(rows)} intervals exclude 0"
        reading = f"{said or 'These tasks show no difference that can be trusted'}. {_PAIRED}"
    header = ["Environment", kind.capitalize(), "Shared tasks", "Baseline", "Score", "Difference"]
    title = f"Results against the baseline, {baseline}"
    return Sheet(f"{kind}-differences", title, [*header, "Tasks better", "Tasks worse"], rows, reading)
