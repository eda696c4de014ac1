"""The loss of each token, as pure functions of tensors. A micro-batch's replies lie end to end in one row."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from verihub.core.containment import shown
from verihub.core.errors import VerihubError
from verihub.core.usercode import is_reference
from verihub.trainer.algorithms.presets import Algorithm
from verihub.trainer.config.own_parts import call_own
from verihub.trainer.methods.terms.settings import SelfScore

_MAX_LOG_RATIO = 20.0


def log_ratios(logprobs: Tensor, old_logprobs: Tensor, algorithm: Algorithm, lengths: Sequence[int]) -> Tensor:
    """The log-ratios that are clipped: each token's own, or under `sequence_clipped` the mean over its turn."""
    log_ratio = logprobs - old_logprobs
    if algorithm.loss == "sequence_clipped":
        return torch.cat([reply.mean().expand_as(reply) for reply in log_ratio.split(list(lengths))])
    return log_ratio


def surrogate(
    logprobs: Tensor,
    old_logprobs: Tensor,
    advantages: Tensor,
    algorithm: Algorithm,
    lengths: Sequence[int] = (),
    is_exempt: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Each token's policy loss, and whether a clip changed it.

    `lengths` are the replies' lengths. PPO's clip does not apply where `is_exempt` is true.
    """
    if is_reference(algorithm.loss):
        own = call_own(algorithm.loss, logprobs, old_logprobs, advantages, lengths=list(lengths))
        if not (isinstance(own, Tensor) and own.shape == logprobs.shape):
            raise VerihubError(f"'{algorithm.loss}' must return a tensor with a loss for each token, not {shown(own)}")
        if not own.isfinite().all() or (logprobs.requires_grad and not own.requires_grad):
            raise VerihubError(f"'{algorithm.loss}' must return finite losses that are computed from `logprobs`")
        return own, torch.zeros_like(own, dtype=torch.bool)
    if algorithm.loss == "pacs":  # This is its gradient. Its value is known only for a whole update.
        return -advantages * (logprobs - logprobs.detach()), torch.zeros_like(logprobs, dtype=torch.bool)
    ratio = log_ratios(logprobs, old_logprobs, algorithm, lengths).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    if algorithm.loss == "cispo":
        cap = 1 + algorithm.clip_high
        return -ratio.detach().clamp(max=cap) * advantages * logprobs, ratio > cap
    unclipped = -ratio * advantages
    loss = torch.maximum(unclipped, -ratio.clamp(1 - algorithm.clip_low, 1 + algorithm.clip_high) * advantages)
    if algorithm.dual_clip is not None:
        loss = torch.where(advantages < 0, torch.minimum(loss, -algorithm.dual_clip * advantages), loss)
    if is_exempt is not None:
        loss = torch.where(is_exempt, unclipped, loss)
    return loss, loss != unclipped


def protection(logprobs: Tensor, floors: Tensor) -> Tensor:
    """Lp-Reg's q/p - ln(q/p) - 1 where a token's probability p is under its floor q, and 0 elsewhere."""
    return kl_estimate(logprobs, torch.maximum(floors, logprobs.detach()), "k3")


def self_score_loss(logprobs: Tensor, offsets: Tensor, verdicts: Tensor, settings: SelfScore) -> Tensor:
    """LaSeR's squared error between each reply's self-score and its verdict."""
    return (settings.scale * (logprobs - offsets) - verdicts) ** 2


def _supervised(logprobs: Tensor, old_logprobs: Tensor, stored: Tensor, advantages: Tensor) -> Tensor:
    return -advantages * logprobs


def _rl_plus(logprobs: Tensor, old_logprobs: Tensor, stored: Tensor, advantages: Tensor) -> Tensor:
    """Whoever wrote the reply is taken to give each token a probability halfway between the old policy's and 1."""
    new, old = logprobs.exp(), old_logprobs.exp()
    return -advantages * (1 - new.detach()).clamp(min=0).sqrt() * 2 * new / (old + (old + 1) / 2)


def _forward_kl(logprobs: Tensor, old_logprobs: Tensor, stored: Tensor, advantages: Tensor) -> Tensor:
    return advantages * kl_estimate(stored, logprobs, "k3")


def _jensen_shannon(logprobs: Tensor, old_logprobs: Tensor, stored: Tensor, advantages: Tensor) -> Tensor:
    ratio = (log_ratio := kl_estimate(logprobs, stored, "k1")).exp()
    return advantages * (ratio * log_ratio - (ratio + 1) * ((ratio + 1) / 2).log())


GIVEN_LOSSES: dict[str, Callable[[Tensor, Tensor, Tensor, Tensor], Tensor]] = {
    "supervised": _supervised,
    "rl_plus": _rl_plus,
    "forward_kl": _forward_kl,
    "jensen_shannon": _jensen_shannon,
}
"""The losses for replies that the policy did not just sample. `stored` are the log-probabilities kept with them."""


def importance_weights(old_logprobs: Tensor, sampled_logprobs: Tensor, algorithm: Algorithm) -> Tensor:
    """Corrects for an engine whose numerics, or whose older weights, differ from the learner's before the update."""
    if algorithm.importance_cap is None:
        return torch.ones_like(old_logprobs)
    return (old_logprobs - sampled_logprobs).exp().clamp(max=algorithm.importance_cap)


def kl_estimate(logprobs: Tensor, reference_logprobs: Tensor, estimator: str) -> Tensor:
    k1 = (logprobs - reference_logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return k1 if estimator == "k1" else k1**2 / 2 if estimator == "k2" else (-k1).exp() + k1 - 1


def value_loss(values: Tensor, old_values: Tensor, returns: Tensor, clip: float | None) -> Tensor:
    error = (values - returns) ** 2
    if clip is not None:
        error = torch.maximum(error, (values.clamp(old_values - clip, old_values + clip) - returns) ** 2)
    return error / 2
