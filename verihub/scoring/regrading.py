"""Grade saved replies with another verifier."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import closing

from verihub.core.protocols import Verifier
from verihub.core.transcripts import reply_of
from verihub.core.types import Record, Verdict
from verihub.envs.environment import Environment
from verihub.rollout.group_rollout import grade
from verihub.rollout.records import logged_verdict, origin_record, ungradable_mark
from verihub.verifiers.catalog import build_verifier

_GROUPS_AT_ONCE = 64
_OF_A_VERDICT = ("detail", "parts", "ungradable")


async def regraded(
    groups: Iterable[list[Record]], envs: Mapping[str, Environment], verifier: Verifier
) -> AsyncIterator[list[Record]]:
    """Yields each group with new verdicts. A reply that the first verifier never saw is not shown to this one."""
    await verifier.start()
    remaining = iter(groups)
    while batch := list(itertools.islice(remaining, _GROUPS_AT_ONCE)):
        for records in await asyncio.gather(*(_regraded(group, envs[group[0]["env"]], verifier) for group in batch)):
            yield records


async def by_reference(groups: Iterable[list[Record]], env: Environment) -> list[list[Record]]:
    """Grades the groups again with the environment's independent reference verifier, which it must have."""
    assert env.independent_reference
    with closing(build_verifier(env.independent_reference)) as reference:
        return [group async for group in regraded(groups, {env.id: env}, reference)]


async def _regraded(group: list[Record], env: Environment, verifier: Verifier) -> list[Record]:
    task = env.task_of(group[0])
    replies = [reply_of(episode, task) if episode["graded"] else _unseen(episode) for episode in group]
    verdicts = await grade(verifier, task, replies, turn_rewards=[each.get("turn_rewards", []) for each in group])
    origin = {} if "row" in group[0] else origin_record(env.origin_of(group[0]))
    return [
        {
            **{name: value for name, value in episode.items() if name not in _OF_A_VERDICT},
            **origin,
            **ungradable_mark(episode["graded"], verdict),
            **logged_verdict(verdict),
            "earlier_reward": episode["reward"],
        }
        for episode, verdict in zip(group, verdicts, strict=True)
    ]


def _unseen(episode: Record) -> Verdict:
    return (Verdict.ungradable if episode["status"] == "ok" else Verdict.error)(episode["reason"])
