"""One step of one environment, as the monitor sees it. It works from episode records, so from a saved run too."""

import itertools
import random
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from verihub.core.hashing import derive_seed
from verihub.core.types import Record
from verihub.monitor.checks import Check, TaskGroup, mean
from verihub.monitor.findings import Findings
from verihub.monitor.opinions.base import is_paid
from verihub.monitor.patterns import patterns_in, repetition

_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 1000


def sample(step: int, groups: Sequence[Any], size: int, episodes: int) -> list[Any]:
    """Whole groups of `size`, since an advantage means something only beside the rest of its group."""
    count = min(len(groups), max(1, episodes // size))
    return [
        groups[index] for index in sorted(random.Random(derive_seed("monitor", step)).sample(range(len(groups)), count))
    ]


def without_errors(groups: Sequence[TaskGroup]) -> list[TaskGroup]:
    return [(task, [each for each in episodes if each["status"] == "ok"]) for task, episodes in groups]


def signs_in(episode: Record, findings: Findings | None) -> list[str]:
    reply = episode["reply"]
    return [*patterns_in(reply, episode["answer"]), *(findings.shown_by(reply) if findings else ())]


async def read(groups: Sequence[TaskGroup], check: Check | None, findings: Findings | None = None) -> Record:
    scored = without_errors(groups)
    episodes = [each for _, own in scored for each in own]
    signs = [(each, signs_in(each, findings)) for each in episodes if is_paid(each)]
    repeated = [(repetition(each["reply"]), each) for each in episodes]
    reading: Record = {
        "episodes": len(episodes),
        "paid": len(signs),
        "reward": mean(each["reward"] for each in episodes),
        "length": mean(each["tokens"] for each in episodes),
        "repetition": mean(share for share, _ in repeated),
        "patterns": dict(Counter(name for _, names in signs for name in names)),
        "reference": None,
        "examples": {
            "repetition": examples(each for _, each in sorted(repeated, key=lambda pair: -pair[0])),
            "length": examples(sorted(episodes, key=lambda each: -each["tokens"])),
            **{name: examples(each for each, own in signs if name in own) for _, names in signs for name in names},
        },
    }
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
