"""Episodes as the run folder holds them."""

import itertools
from dataclasses import asdict
from typing import Any

from verihub.core.messages import joined
from verihub.core.transcripts import task_fields, transcript_fields
from verihub.core.types import AgentLog, Episode, Group, Origin, Verdict


def episode_record(group: Group, episode: Episode) -> dict[str, Any]:
    last = episode.turns[-1]
    line = {
        "env": group.id.env,
        "split": group.id.split,
        "index": group.id.index,
        **origin_record(group.origin),
        **({} if group.id.difficulty is None else {"difficulty": group.id.difficulty}),
        "prompt": group.task.prompt,
        "answer": None if group.task.answer is None else str(group.task.answer),
        "reply": episode.reply,
        "earlier_turns": [{"reply": turn.text, "observation": turn.observation} for turn in episode.turns[:-1]],
        "tokens": episode.length,
        "stop_reason": last.stop_reason,
        "policy_version": episode.turns[0].policy_version,
        "graded": episode.graded,
        **ungradable_mark(episode.graded, episode.verdict),
        **logged_verdict(episode.verdict),
    }
    if len(runs := episode.version_runs) > 1:
        line["token_versions"] = runs
    if episode.tools:
        line["tools"] = list(episode.tools)
    if any(rewards := [turn.reward for turn in episode.turns]):
        line["turn_rewards"] = rewards
    if episode.source != "policy":
        line["source"] = episode.source
    if episode.cost is not None:
        line["sampled_tokens"] = episode.cost
    if episode.notes:
        line["notes"] = dict(episode.notes)
    if episode.agent:
        line |= _agent_fields(episode, episode.agent)
    if episode.interaction_verdict:
        line["interaction_verdict"] = asdict(episode.interaction_verdict)
    if group.task_to_store and episode is group.episodes[0]:
        line |= task_fields(group.task_to_store)
    return line | transcript_fields(line, episode.messages)


def _agent_fields(episode: Episode, log: AgentLog) -> dict[str, Any]:
    """Readers pair `earlier_turns` with the conversation's replies, so the other branches' turns are left out of it."""
    messages = episode.messages
    places = [at for at, message in enumerate(messages) if message["role"] == "assistant"][-len(log.replies) :]
    observations = (joined(messages[at + 1 : end]) for at, end in itertools.pairwise(places))
    earlier = [{"reply": reply, "observation": told} for reply, told in zip(log.replies, observations, strict=False)]
    fields: dict[str, Any] = {"earlier_turns": earlier, "sampled_replies": len(episode.turns)}
    if log.branches:
        fields["branches"] = list(map(list, log.branches))
    if reward := sum(turn.reward for turn in episode.turns):
        fields["turn_rewards"] = [*[0.0] * len(earlier), reward]
    return fields


def origin_record(origin: Origin) -> dict[str, Any]:
    return {"row": origin.row, "id": origin.id, **({"file": origin.file} if origin.file else {})}


def ungradable_mark(was_asked: bool, verdict: Verdict) -> dict[str, bool]:
    """Mark a reply that broke its verifier. Another verifier may still grade it."""
    return {"ungradable": True} if was_asked and not verdict.graded else {}


def logged_verdict(verdict: Verdict) -> dict[str, Any]:
    return verdict_record(verdict) | ({"detail": verdict.detail} if verdict.detail else {})


def verdict_record(verdict: Verdict) -> dict[str, Any]:
    """Return a verdict's fields without `detail`, so that a server can send them."""
    return {
        "status": verdict.status,
        "correct": verdict.correct,
        "reward": verdict.reward,
        "extracted": verdict.extracted,
        "reason": str(verdict.reason),
        **({"parts": dict(verdict.parts)} if verdict.parts else {}),
    }
