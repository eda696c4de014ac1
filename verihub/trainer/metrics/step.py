"""What a step reports. docs/run-folder.md defines each figure."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any

import numpy as np

from verihub.core.text import figure
from verihub.core.types import Episode, Record, Verdict
from verihub.rollout.records import episode_record
from verihub.scoring.gaps import ends_of
from verihub.scoring.held_out import mean, mean_parts
from verihub.trainer.algorithms.advantages import enters_loss
from verihub.trainer.algorithms.presets import WITH_GROUP_BASELINE, Algorithm
from verihub.trainer.batch import ScoredGroup, as_learnt
from verihub.trainer.metrics.behaviour import behaviour
from verihub.trainer.metrics.gradients import Products, gradient_metrics

_ENOUGH_REPLIES = 4
"""A step needs this many replies before their all ending alike counts as having no signal."""


@dataclass
class LearnStats:
    """Sums over the tokens that the learner computed."""

    tokens: Counter[str] = field(default_factory=Counter)
    clipped: Counter[str] = field(default_factory=Counter)
    clipped_above: Counter[str] = field(default_factory=Counter)
    """Of the tokens whose loss a clip changed, those whose ratio was over 1."""
    loss_sum: float = 0.0
    kl_sum: float = 0.0
    gap_sum: float = 0.0
    value_loss_sum: float = 0.0
    sampled_tokens: int = 0
    """The tokens that `gap_sum` covers: those that an engine sampled, before any was annealed or forced."""
    reused_layers: int = 0
    """How many layers' activations the sampler had kept for the learner."""
    grad_norms: list[float] = field(default_factory=list)
    """Each update's gradient norm. These and the products are the same on every rank."""
    gradient_products: Products | None = None

    def __add__(self, other: "LearnStats") -> "LearnStats":
        summed = (each.name for each in fields(self) if each.name not in ("grad_norms", "gradient_products"))
        return replace(self, **{name: getattr(self, name) + getattr(other, name) for name in summed})


def step_metrics(
    step: int,
    batch: Sequence[ScoredGroup],
    stats: LearnStats,
    requested: Mapping[str, float],
    algorithm: Algorithm,
    reflection_words: Sequence[str] | None = None,
) -> Record:
    by_env: dict[str, list[ScoredGroup]] = {}
    for scored in batch:
        by_env.setdefault(scored.group.id.env, []).append(scored)
    tokens, trained = stats.tokens.total(), [scored for scored in batch if scored.fate == "trained"]
    return {
        "loss": _ratio(stats.loss_sum, len(stats.grad_norms)),
        "grad_norm": mean(stats.grad_norms),
        "gradients": gradient_metrics(stats.gradient_products),
        "value_loss": _ratio(stats.value_loss_sum, len(stats.grad_norms)) or None,
        "kl": (_ratio(stats.kl_sum, tokens) or _ratio(sum(s.kl for s in trained), _tokens(trained))) or None,
        "logprob_gap": _ratio(stats.gap_sum, stats.sampled_tokens),
        "reused_layers": stats.reused_layers,
        "staleness": mean(step - 1 - scored.group.policy_version for scored in trained),
        "interrupted": mean(any(turn.updates for turn in e.turns) for scored in trained for e in scored.group.episodes),
        "shares": _shares(batch, requested),
        "envs": {
            env: {
                **_env_metrics(groups, stats, env),
                **behaviour([scored.group for scored in groups], reflection_words),
                "signal": _signal(groups, algorithm),
            }
            for env, groups in by_env.items()
        },
    }


def _tokens(groups: Sequence[ScoredGroup]) -> int:
    return sum(episode.length for scored in groups for episode in scored.group.episodes)


def _shares(batch: Sequence[ScoredGroup], requested: Mapping[str, float]) -> Record:
    trained = [scored for scored in batch if scored.fate == "trained"]
    sets = {"sampled": batch, "trained": trained, "with_signal": list(filter(_has_gradient, trained))}
    totals = {name: _tokens(groups) for name, groups in sets.items()}
    shares: Record = {}
    for env in dict.fromkeys([*requested, *(scored.group.id.env for scored in batch)]):
        shares[env] = {"requested": requested.get(env, 0.0)}
        for name, groups in sets.items():
            own = [scored for scored in groups if scored.group.id.env == env]
            shares[env][name] = {
                "groups": _ratio(len(own), len(groups)),
                "tokens": _ratio(_tokens(own), totals[name]),
            }
    return shares


def _has_gradient(scored: ScoredGroup) -> bool:
    return any(scored.advantages) or any(any(each.advantages) for each in scored.targets.values())


def _env_metrics(groups: Sequence[ScoredGroup], stats: LearnStats, env: str) -> Record:
    learned, clipped, above = stats.tokens[env], stats.clipped[env], stats.clipped_above[env]
    episodes = [episode for scored in groups for episode in scored.group.unaided]
    everything = [episode for scored in groups for episode in (*scored.group.episodes, *scored.group.set_aside)]
    sampled = [episode for episode in everything if episode.source != "given"]
    graded = [episode for episode in episodes if episode.verdict.status == "ok"]
    rewards, errors = [e.verdict.reward for e in graded if e.verdict.reward is not None], len(episodes) - len(graded)
    decided = [e.verdict.correct for e in graded if e.verdict.correct is not None]
    logprobs = [turn.logprobs for e in graded for turn in e.turns]
    count = sum(map(len, logprobs))
    return {
        # An error counts as the worst reply, or a policy that learnt to cause them would seem to improve.
        "reward": mean(rewards + [ends_of(rewards).low] * errors) if rewards else None,
        "accuracy": mean(decided + [False] * errors) if decided else None,
        "parts": mean_parts([e.verdict.parts for e in graded]),
        "extracted": mean(e.verdict.extracted is not None or e.interaction_verdict is not None for e in graded),
        "length_right": mean(e.length for e in graded if e.verdict.correct is True),
        "length_wrong": mean(e.length for e in graded if e.verdict.correct is False),
        "truncated": mean(e.truncated for e in graded),
        "entropy": _ratio(-sum(map(sum, logprobs)), count),
        "token_probability": _ratio(sum(float(np.exp(each, dtype=float).sum()) for each in logprobs), count),
        "clip_share": _ratio(clipped, learned),
        "clipped_above": _ratio(above, learned),
        "clipped_below": _ratio(clipped - above, learned),
        "no_signal": mean(s.fate == "filtered" or not _has_gradient(s) for s in groups if s.fate != "failed"),
        "verifier_errors": errors,
        **Counter(_response(e.instead) for e in everything if e.instead),
        "verify_seconds": max(scored.group.verify_seconds for scored in groups),
        "groups": dict(Counter(scored.fate for scored in groups)),
        "difficulty": groups[-1].group.id.difficulty,
        "sampled_episodes": len(sampled),
        "sampled_tokens": sum(episode.sampled_tokens for episode in sampled),
        "learned_tokens": learned,
        **_by_source([episode for episode in everything if episode.source != "policy"], groups),
    }


def _by_source(episodes: Sequence[Episode], groups: Sequence[ScoredGroup]) -> Record:
    """The figures of the episodes that are not unaided, for each source."""
    found: Record = {}
    for source in dict.fromkeys(episode.source for episode in episodes):
        own = [episode.verdict for episode in episodes if episode.source == source]
        rewards = [each.reward for each in own if each.reward is not None]
        found[source] = {"episodes": len(own), "reward": mean(rewards), "accuracy": mean(each.is_right for each in own)}
    if left_out := sum(e.source == "given" for each in groups if each.group.is_dropped for e in each.group.episodes):
        found["given"]["left_out"] = left_out
    return found


def _signal(groups: Sequence[ScoredGroup], algorithm: Algorithm) -> Record:
    """What the verifier's rewards or a method taught. A penalty for length or KL does not count as teaching."""
    taught = [s for s in groups if s.fate == "trained" and _is_taught(s, algorithm)]
    groups = [s for s in groups if not (s.fate == "trained" and _is_taught(s, algorithm))]
    if algorithm.advantage in WITH_GROUP_BASELINE and algorithm.correction != "forward":
        telling = [s for s in groups if len({e.verdict.reward for e in as_learnt(s.group)} - {None}) > 1]
    else:
        verdicts = [(e.verdict.reward, e.verdict.correct) for s in groups for e in as_learnt(s.group)]
        telling = list(groups) if len(verdicts) < _ENOUGH_REPLIES or len(set(verdicts)) > 1 else []
    learnt = [
        [value for value, e in zip(s.advantages, as_learnt(s.group), strict=True) if enters_loss(e, algorithm)]
        for s in telling
        if s.fate == "trained"
    ]
    sizes = [*(_size(own) for own in learnt if any(own)), *map(_taught_size, taught)]
    return {"groups": len(sizes), "advantage": mean(sizes), "filtered": sum(s.fate == "filtered" for s in telling)}


def _is_taught(scored: ScoredGroup, algorithm: Algorithm) -> bool:
    """Whether a group has a signal from a given reply, or from a method's advantage for each token.

    A critic gives those to every reply, and `top_entropy` only repeats the reply's own, so neither shows a signal.
    """
    if any(episode.source == "given" for episode in scored.group.episodes):
        return True
    is_of_a_method = bool(algorithm.sections) and not algorithm.has_critic
    return is_of_a_method and any(any(each.advantages) for each in scored.targets.values())


def _taught_size(scored: ScoredGroup) -> float:
    """The size of such a group's advantages. It is never 0, since environments are compared by the ratio of sizes."""
    targets = scored.targets
    sizes = [_size(targets[own].advantages) if own in targets else each for own, each in enumerate(scored.advantages)]
    return _size(sizes) or 1.0


def _size(values: Sequence[float]) -> float:
    """The root mean square."""
    return math.hypot(*values) / math.sqrt(len(values) or 1)


def _response(instead: Verdict) -> str:
    return "screened" if instead.reward is None else "penalised"


def _ratio(total: float, count: int) -> float | None:
    return total / count if count else None


def figure_at(record: Record, *keys: str) -> float | None:
    """The number at these keys, or None if the record lacks it, as an older run's step may."""
    found: Any = record
    for key in keys:
        found = found.get(key) if isinstance(found, dict) else None
    return found if isinstance(found, int | float) else None


def reward_text(own: Record) -> str:
    """An environment's step in a line of progress: its unaided reward, and then any help that the policy had."""
    beside = []
    if hinted := own.get("hinted"):
        beside.append(f"accuracy {figure(own['accuracy'])} unaided, {figure(hinted['accuracy'])} hinted")
    if given := own.get("given"):
        left_out = given.get("left_out", 0)
        beside.append(f"{given['episodes'] - left_out} given" + f", {left_out} left out" * bool(left_out))
    return figure(own["reward"]) + f" ({'; '.join(beside)})" * bool(beside)


def spending(steps: Iterable[Record], group_size: int) -> Counter[str]:
    """What these steps sampled."""
    spent: Counter[str] = Counter()
    for env in (env for metrics in steps for env in metrics["envs"].values()):
        episodes = env.get("sampled_episodes", group_size * sum(env["groups"].values()))  # Format 1 has no count.
        spent.update(episodes=episodes, tokens=env["sampled_tokens"])
    return spent


def episode_records(step: int, batch: Sequence[ScoredGroup], *, with_set_aside: bool = False) -> Iterator[Record]:
    for scored in batch:
        for episode, reward, advantage in zip(scored.group.episodes, scored.rewards, scored.advantages, strict=True):
            yield {
                "step": step,
                "group": scored.group.draw,
                **episode_record(scored.group, episode),
                "shaped_reward": reward,
                "advantage": advantage,
                "fate": scored.fate,
                **({"monitor": {"response": _response(new), "cause": new.reason}} if (new := episode.instead) else {}),
            }
        for episode in scored.group.set_aside if with_set_aside else ():
            unlearnt = {"shaped_reward": episode.verdict.reward, "advantage": 0.0, "fate": "set_aside"}
            yield {"step": step, "group": scored.group.draw, **episode_record(scored.group, episode), **unlearnt}
