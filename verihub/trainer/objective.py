"""The loss of each token, as pure functions of tensors."""

import torch
from torch import Tensor

from verihub.trainer.algorithm import Algorithm

_MAX_LOG_RATIO = 20.0


def surrogate(
    logprobs: Tensor, old_logprobs: Tensor, advantages: Tensor, algorithm: Algorithm
) -> tuple[Tensor, Tensor]:
    """The clipped loss, and where a clip took the gradient away."""
    ratio = (logprobs - old_logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO).exp()
    unclipped = -ratio * advantages
    loss = torch.maximum(unclipped, -ratio.clamp(1 - algorithm.clip_low, 1 + algorithm.clip_high) * advantages)
    if algorithm.dual_clip is not None:
        loss = torch.where(advantages < 0, torch.minimum(loss, -algorithm.dual_clip * advantages), loss)
    return loss, loss != unclipped


def importance_weights(old_logprobs: Tensor, sampled_logprobs: Tensor, algorithm: Algorithm) -> Tensor:
    """Corrects for an engine whose numerics, or whose older weights, differ from the learner's before the update."""
    if algorithm.importance_cap is None:
        return torch.ones_like(old_logprobs)
    return (old_logprobs - sampled_logprobs).exp().clamp(max=algorithm.importance_cap)


def kl_k3(logprobs: Tensor, reference_logprobs: Tensor) -> Tensor:
    log_ratio = (logprobs - reference_logprobs).clamp(-_MAX_LOG_RATIO, _MAX_LOG_RATIO)
    return (-log_ratio).exp() + log_ratio - 1
