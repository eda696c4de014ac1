"""A sample of a log's episodes, in whole groups, without reading the whole of a large log."""

import bisect
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from verihub.core.hashing import digest
from verihub.core.runfolder import parse_line
from verihub.core.types import Record
from verihub.monitor.findings import Findings
from verihub.monitor.signs import Sign, signs_in
from verihub.report.conversations import conversation, flag_of, opening, shortened

MAX_BYTES = 6 << 20
_MAX_GROUP, _PLACES, _LOOKS_BETWEEN = 64, 4096, 64
_NEEDS = ("env", "index", "reply", "status")

TaskAddress = tuple[str, int]


class Sampled(NamedTuple):
    groups: list[Record]
    method: str = ""
    """How the groups were chosen, if they are a sample."""


def _address(episode: Record) -> tuple[Any, ...]:
    return episode.get("step"), episode.get("group"), episode["env"], episode["index"]


def _records(file: BinaryIO) -> Iterator[tuple[int, Record]]:
    """Each episode with its offset in the file. A line that is torn, or still being written, is skipped."""
    place = file.tell()
    for line in file:
        if record := parse_line(line, _NEEDS):
            yield place, record
        place += len(line)


def _groups(file: BinaryIO) -> Iterator[list[Record]]:
    records = (record for _, record in _records(file))
    return (list(itertools.islice(group, _MAX_GROUP)) for _, group in itertools.groupby(records, _address))


def _halving(count: int) -> list[int]:
    """An order of the numbers in which each halves a gap, so that a sample is even wherever it stops."""
    return sorted(range(count), key=lambda number: f"{number:012b}"[::-1])


def _cost(shown: Any) -> int:
    """A generous count of the bytes that this takes in the page, since escaping may lengthen a text."""
    return 2 * len(json.dumps(shown))


def sample_episodes(path: Path, max_bytes: int, source: str = "", findings: Findings | None = None) -> Sampled:
    size = path.stat().st_size
    with path.open("rb") as file:
        if size <= max_bytes:
            return Sampled([_shown(group, source, findings) for group in _groups(file)])
        found: dict[tuple[Any, ...], tuple[int, Record]] = {}
        for place in _halving(_PLACES):
            file.seek(offset := size * place // _PLACES)
            group = next(itertools.islice(_groups(file), int(offset > 0), None), None)  # The first may be a part.
            if group and _address(group[0]) not in found:
                found[_address(group[0])] = offset, (shown := _shown(group, source, findings))
                if (max_bytes := max_bytes - _cost(shown)) <= 0:
                    break
    groups = [shown for _, shown in sorted(found.values(), key=lambda pair: pair[0])]
    return Sampled(groups, "in whole groups spread evenly through the log")


def sample_held_out(path: Path, max_bytes: int, source: str = "", findings: Findings | None = None) -> Sampled:
    """Sample whole tasks, each at the first and last evaluation. If all tasks fit, steps between those are added."""
    if (size := path.stat().st_size) <= max_bytes:
        return sample_episodes(path, max_bytes, source, findings)
    with path.open("rb") as file:
        log = _HeldOutLog(file, size, source, findings)
        if (start := log.step_after(0)) is None:
            return Sampled([])
        ends = {step: log.places(step) for step in sorted({start, log.last_step()})}
        tasks = _in_turn([task for task in ends[start] if all(task in places for places in ends.values())])
        kept: dict[int, Record] = {}
        for task in tasks:
            kept |= (own := {places[task]: log.group(places[task]) for places in ends.values()})
            if (max_bytes := max_bytes - _cost(own)) <= 0:
                break
        count, steps = len(kept) // len(ends), set(ends)
        for look in _halving(_LOOKS_BETWEEN) if max_bytes > 0 else ():
            if (step := log.step_after(size * look // _LOOKS_BETWEEN)) is not None and step not in steps:
                own = {place: log.group(place) for place in log.places(step).values()}
                if (max_bytes := max_bytes - _cost(own)) < 0:
                    break
                kept, steps = kept | own, steps | {step}
    when = (
        f"{len(steps)} evaluations, the first and the last among them" if len(steps) > 2 else "the first and the last"
    )
    method = f"{count:,} of {len(ends[start]):,} tasks, each at {when}{' evaluation' * (len(steps) <= 2)}"
    return Sampled([kept[place] for place in sorted(kept)], method)


def _in_turn(tasks: list[TaskAddress]) -> list[TaskAddress]:
    """The environments take turns, and their tasks are in an order that is the same for every run."""
    by_env: dict[str, list[TaskAddress]] = {}
    for task in sorted(tasks, key=digest):
        by_env.setdefault(task[0], []).append(task)
    return [task for turn in itertools.zip_longest(*by_env.values()) for task in turn if task]


class _HeldOutLog:
    """A log of held-out episodes. Its steps only rise, so one evaluation is found by bisection."""

    def __init__(self, file: BinaryIO, size: int, source: str, findings: Findings | None) -> None:
        self._file, self._offsets, self._source, self._findings = file, range(size), source, findings

    def step_after(self, offset: int) -> int | None:
        self._file.seek(offset)
        return next((record["step"] for _, record in _records(self._file)), None)

    def last_step(self) -> int:
        end = bisect.bisect_left(self._offsets, True, key=lambda offset: self.step_after(offset) is None)
        return self.step_after(end - 1) or 0

    def places(self, step: int) -> dict[TaskAddress, int]:
        """Where each task's group starts."""

        def is_reached(offset: int) -> bool:
            return (found := self.step_after(offset)) is None or found >= step

        self._file.seek(bisect.bisect_left(self._offsets, True, key=is_reached))
        places: dict[TaskAddress, int] = {}
        for place, record in itertools.takewhile(lambda pair: pair[1]["step"] == step, _records(self._file)):
            places.setdefault((record["env"], record["index"]), place)
        return places

    def group(self, place: int) -> Record:
        self._file.seek(place)
        return _shown(next(_groups(self._file)), self._source, self._findings)


def _shown(group: list[Record], source: str, findings: Findings | None) -> Record:
    first = group[0]
    return {
        "key": digest(source, *_address(first))[:10],
        "source": source,
        **{name: shortened(first.get(name)) for name in ("env", "step", "index", "row", "file", "fate", "answer")},
        "id": None if first.get("id") is None else shortened(str(first["id"])),  # A script would round a long number.
        "opening": opening(first),
        "tools": [tool["function"]["name"] for tool in first.get("tools", ())],
        "episodes": [_episode(each, signs_in(each, findings)) for each in group],
    }


def _episode(episode: Record, signs: list[Sign]) -> Record:
    return {
        **{name: shortened(episode.get(name)) for name in ("reward", "advantage", "tokens", "reason")},
        **({"detail": shortened(episode["detail"])} if episode.get("detail") else {}),
        **conversation(episode, signs),
        "verdict": _verdict(episode),
        "flags": _flags(episode, signs),
    }


def _verdict(episode: Record) -> str:
    if episode["status"] != "ok":
        return "error"
    return {True: "right", False: "wrong", None: "scored"}[episode.get("correct")]


def _flags(episode: Record, signs: list[Sign]) -> list[str]:
    cut_off = episode.get("stop_reason") == "length"
    has_no_answer = episode.get("extracted") is None and not episode.get("interaction_verdict")
    unanswered = episode["status"] == "ok" and has_no_answer and not cut_off
    found = list(dict.fromkeys(flag_of(sign.name) for sign in signs))
    found += [episode["monitor"]["response"]] if episode.get("monitor") else []
    found += [episode["source"]] if "source" in episode else []
    found += ["set aside"] * (episode.get("fate") == "set_aside")
    return ["cut off"] * cut_off + ["no answer"] * unanswered + found
