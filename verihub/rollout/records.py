"""Episodes as the run folder holds them."""

from typing import Any

from verihub.core.types import Episode, Group


def episode_record(group: Group, episode: Episode) -> dict[str, Any]:
    verdict, last = episode.verdict, episode.turns[-1]
    return {
        "env": group.id.env,
        "split": group.id.split,
        "index": group.id.index,
        "prompt": group.task.prompt,
        "answer": None if group.task.answer is None else str(group.task.answer),
        "reply": last.text,
        "tokens": episode.length,
        "stop_reason": last.stop_reason,
        "policy_version": episode.turns[0].policy_version,
        "status": verdict.status,
        "correct": verdict.correct,
        "reward": verdict.reward,
        "extracted": verdict.extracted,
        "reason": str(verdict.reason),
    }
