"""From verdicts to advantages and loss weights. Pure functions, with no tensors."""

import math
import numbers
import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from verihub.core.containment import shown
from verihub.core.errors import VerihubError
from verihub.core.types import Episode, Verdict
from verihub.core.usercode import is_reference
from verihub.monitor.alerts import ErrorRates
from verihub.rollout.scales import Scale
from verihub.trainer.algorithms.pacs import balanced_advantages
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.config.own_parts import call_own, takes
from verihub.trainer.methods.terms.settings import Canon
from verihub.verifiers.own.attempt import MAX_REWARD

_EPSILON = 1e-6
_LEAST_SIGNAL = 0.1


def shaped_reward(
    episode: Episode, algorithm: Algorithm, max_tokens: int, scale: Scale | None = None, kl: float = 0.0
) -> float | None:
    reward = episode.verdict.reward
    if reward is None:
        return None
    if scale:
        reward = scale(reward)
    if algorithm.signed_rewards:
        reward = 2 * reward - 1
    if algorithm.length_bonus and earns_length_bonus(episode):
        reward += algorithm.length_bonus.reward
    if buffer := algorithm.overlong_buffer * max_tokens:
        reward += min(0.0, -(episode.length - (max_tokens - buffer)) / buffer)
    return reward - algorithm.kl_coef * kl


def earns_length_bonus(episode: Episode) -> bool:
    return episode.verdict.is_right and episode.length <= episode.notes.get("length_target", 0)


def advantages(rewards: Sequence[float | None], algorithm: Algorithm, episodes: Sequence[Episode] = ()) -> list[float]:
    """The advantages of one group. An episode with no reward stays out of the mean and the deviation, and gets 0."""
    known = [reward for reward in rewards if reward is not None]
    scored = [episode for episode in episodes if episode.verdict.reward is not None]
    found = iter(_advantages(known, algorithm, scored) if known else ())
    return [0.0 if reward is None else next(found) for reward in rewards]


def _advantages(rewards: list[float], algorithm: Algorithm, episodes: Sequence[Episode]) -> list[float]:
    if is_reference(algorithm.advantage):
        return _own_advantages(algorithm.advantage, rewards, episodes)
    if algorithm.advantage == "reward":
        return rewards
    if algorithm.advantage == "outcome":
        return [algorithm.positive_weight if right else -1.0 for right in verdicts_of(episodes, algorithm)]
    if algorithm.advantage == "balanced":
        return balanced_advantages(verdicts_of(episodes, algorithm))
    if algorithm.advantage == "canon":
        return _across_halves(rewards, episodes, algorithm.canon or Canon())
    if len(set(rewards)) < 2 or algorithm.has_critic:
        return [0.0] * len(rewards)
    scales = {"standardised": statistics.stdev(rewards) + _EPSILON, "leave_one_out": 1 - 1 / len(rewards)}
    mean, scale = statistics.fmean(rewards), scales.get(algorithm.advantage, 1.0)
    return [(reward - mean) / scale for reward in rewards]


def _across_halves(rewards: list[float], episodes: Sequence[Episode], settings: Canon) -> list[float]:
    """CANON's advantages. Ties stay in the order of sampling, and the upper half takes the odd reply."""
    if len(rewards) < 2 or (len(set(rewards)) < 2 and settings.upper_weight == 1):
        return [0.0] * len(rewards)
    measures = [_mean_entropy(each) if settings.by == "entropy" else each.length for each in episodes]
    order = np.argsort(measures, kind="stable")
    lower, upper = order[: len(order) // 2], order[len(order) // 2 :]
    plain, weighted, found = np.array(rewards), np.array(rewards), np.zeros(len(rewards))
    weighted[upper] *= settings.upper_weight
    for own, other in ((lower, upper), (upper, lower)):
        across, within = weighted[own] - weighted[other].mean(), plain[own] - plain[own].mean()
        found[own] = settings.across * across + (1 - settings.across) * within
    return list(map(float, found))


def reads_entropies(algorithm: Algorithm) -> bool:
    if is_reference(algorithm.advantage):
        return takes(algorithm.advantage, "entropies")
    return algorithm.advantage == "canon" and (algorithm.canon or Canon()).by == "entropy"


def _mean_entropy(episode: Episode) -> float:
    """Until the learner has measured it, the sampled tokens' log-probabilities give an unbiased estimate."""
    if "entropy" in episode.notes:
        return float(episode.notes["entropy"])
    return -sum(sum(turn.logprobs) for turn in episode.turns) / max(episode.length, 1)


def verdicts_of(episodes: Sequence[Episode], algorithm: Algorithm) -> tuple[bool, ...]:
    """Whether each episode is right, for an advantage that reads nothing else."""
    return tuple(_is_right(episode.verdict, algorithm.advantage) for episode in episodes)


def _is_right(verdict: Verdict, advantage: str) -> bool:
    if verdict.correct is None and verdict.reward not in (0, 1):
        raise VerihubError(
            f"the advantage `{advantage}` needs to know whether a reply is right, and a verifier gave only the score "
            f"{verdict.reward:.3g}. Choose another algorithm, or have the verifier return a bool or a Verdict."
        )
    return verdict.reward == 1 if verdict.correct is None else verdict.correct


def _own_advantages(reference: str, rewards: list[float], episodes: Sequence[Episode]) -> list[float]:
    lengths, correct = [e.length for e in episodes], [e.verdict.correct for e in episodes]
    entropies = list(map(_mean_entropy, episodes)) if takes(reference, "entropies") else None
    result = call_own(reference, list(rewards), lengths=lengths, correct=correct, entropies=entropies)
    values = result.tolist() if hasattr(result, "tolist") else result
    fits = isinstance(values, list | tuple) and len(values) == len(rewards)
    if not (fits and all(isinstance(value, numbers.Real) and _is_modest(value) for value in values)):
        raise VerihubError(
            f"'{reference}' must return a finite number for each of {rewards}, "
            f"of at most {MAX_REWARD:g} in size, not {shown(result)}"
        )
    return list(map(float, values))


def _is_modest(value: Any) -> bool:
    return bool(abs(value) <= MAX_REWARD)


def generalised_advantages(rewards: ArrayLike, values: Sequence[float], gamma: float, decay: float) -> np.ndarray:
    """GAE over an episode's sampled tokens. Nothing follows the last, even in a reply that was cut off."""
    found = np.asarray(rewards) + gamma * np.append(values[1:], 0.0) - np.asarray(values)
    for at in reversed(range(len(found) - 1)):
        found[at] += gamma * decay * found[at + 1]
    return np.asarray(found)


def whitening(values: np.ndarray) -> tuple[float, float]:
    """The mean to subtract from the values, and the deviation to divide them by."""
    return float(values.mean()), math.sqrt((values.var(ddof=1) if len(values) > 1 else 0.0) + 1e-8)


def corrected_advantages(rewards: Sequence[float | None], correction: str, rates: ErrorRates) -> list[float]:
    """Advantages that allow for a verifier's error rates. Standardising them would undo the correction."""
    if correction == "forward":
        return [0.0 if reward is None else reward - (1 - rates.false_reject) for reward in rewards]
    known = [reward for reward in rewards if reward is not None]
    signal = 1 - rates.false_accept - rates.false_reject
    if len(set(known)) < 2 or signal <= 0:  # Such a verifier says nothing of what is right.
        return [0.0] * len(rewards)
    scale = len(known) / (len(known) - 1) / max(signal, _LEAST_SIGNAL)
    return [0.0 if reward is None else scale * (reward - statistics.fmean(known)) for reward in rewards]


def is_lopsided(advantages: Sequence[float], algorithm: Algorithm) -> bool:
    """BRPO's test: nearly all replies beat the reference, or nearly all lose to it."""
    return algorithm.max_skew is not None and abs(statistics.fmean(advantages)) > algorithm.max_skew + _EPSILON


def enters_loss(episode: Episode, algorithm: Algorithm) -> bool:
    return episode.verdict.status == "ok" and not (algorithm.mask_truncated and episode.truncated)


def token_weights(lengths: Sequence[int], algorithm: Algorithm, max_tokens: int | Sequence[int]) -> list[float]:
    """What each token of each episode counts for in one update's loss. Each may have its own limit.

    Fixing these first makes the loss a plain sum. It is then the same however the episodes are divided among
    micro-batches, and whichever of them are skipped for having no gradient.
    """
    match algorithm.normaliser:
        case "sequence":
            return [1 / (len(lengths) * length) for length in lengths]
        case "token":
            return [1 / max(sum(lengths), 1)] * len(lengths)
        case "sum":
            return [1 / len(lengths) for _ in lengths]
        case "constant":
            return [1 / (len(lengths) * int(limit)) for limit in np.broadcast_to(max_tokens, len(lengths))]
