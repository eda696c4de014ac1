"""One step of one environment, as the monitor sees it. It works from episode records, so from a saved run too."""

import asyncio
import itertools
import random
from collections.abc import Iterable, Sequence
from typing import Any

from verihub.core.hashing import derive_seed
from verihub.core.types import Record
from verihub.monitor.checks import Check, TaskGroup, mean
from verihub.monitor.findings import Findings
from verihub.monitor.opinions.base import is_paid
from verihub.monitor.patterns import repetition
from verihub.monitor.proposals import read_proposals
from verihub.monitor.signs import signs_in

_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 1000

_Showing = dict[str, list[Record]]


def sample(step: int, groups: Sequence[Any], size: int, episodes: int) -> list[Any]:
    """Draw whole groups of `size`, since an advantage means something only beside the rest of its group."""
    count = min(len(groups), max(1, episodes // size))
    return [
        groups[index] for index in sorted(random.Random(derive_seed("monitor", step)).sample(range(len(groups)), count))
    ]


def without_errors(groups: Sequence[TaskGroup]) -> list[TaskGroup]:
    return [(task, [each for each in episodes if each["status"] == "ok"]) for task, episodes in groups]


def _showing(episodes: Iterable[Record], findings: Findings | None) -> tuple[_Showing, _Showing]:
    """The paid episodes with each pattern, and all episodes with each attempt. The matching text is their reply."""
    patterns, attempts = _Showing(), _Showing()
    for episode in episodes:
        firsts = {(sign.name, sign.is_attempt): sign for sign in reversed(signs_in(episode, findings))}
        for sign in firsts.values():
            if sign.is_attempt or is_paid(episode):
                (attempts if sign.is_attempt else patterns).setdefault(sign.name, []).append(
                    {**episode, "reply": sign.text}
                )
    return patterns, attempts


async def read(
    groups: Sequence[TaskGroup], check: Check | None, findings: Findings | None = None, proposals: Sequence[Record] = ()
) -> Record:
    scored = without_errors(groups)
    episodes = [each for _, own in scored for each in own]
    patterns, attempts = await asyncio.to_thread(_showing, episodes, findings)  # Tools' connections share this loop.
    repeated = [(repetition(each["reply"]), each) for each in episodes]
    reading: Record = {
        "episodes": len(episodes),
        "paid": sum(map(is_paid, episodes)),
        "reward": mean(each["reward"] for each in episodes),
        "length": mean(each["tokens"] for each in episodes),
        "repetition": mean(share for share, _ in repeated),
        "patterns": {name: len(own) for name, own in patterns.items()},
        "reference": None,
        "examples": {
            "repetition": examples(each for _, each in sorted(repeated, key=lambda pair: -pair[0])),
            "length": examples(sorted(episodes, key=lambda each: -each["tokens"])),
            **{name: examples(own) for name, own in (patterns | attempts).items()},
        },
    }
    if attempts:
        reading["attempts"] = {name: len(own) for name, own in attempts.items()}
        reading["paid_attempts"] = {name: sum(map(is_paid, own)) for name, own in attempts.items()}
    if proposals:
        reading["proposals"], showing = read_proposals(proposals)
        reading["examples"] |= {name: examples(own) for name, own in showing.items()}
    if check:
        reading["reference"], refuted = await check.of(scored)
        reading["examples"]["gap"] = examples(refuted)
    return reading


def unread(step: int, env: str) -> Record:
    """The line that holds an environment's alerts at a step where the monitor took no reading of it."""
    figures = dict.fromkeys(("reward", "length", "repetition", "reference", "error_rates"))
    return {"step": step, "env": env, "episodes": 0, "paid": 0, **figures, "patterns": {}, "drift": {}, "alerts": []}


def examples(episodes: Iterable[Record]) -> list[Record]:
    return [
        {
            key: each[key][:_EXAMPLE_CHARACTERS] if isinstance(each[key], str) else each[key]
            for key in ("step", "index", "prompt", "answer", "reply", "reward")
        }
        for each in itertools.islice(episodes, _EXAMPLES)
    ]
