"""Figures of each position's whole distribution, for one chunk of the logits."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Statistic = Callable[[Tensor, Tensor, Tensor], Tensor]
"""A figure for each target, from the chunk's log-probabilities, each target's row, and its own log-probability."""

_LARGEST_NUCLEUS = 10_000
"""The most tokens in a nucleus. Sorting a whole vocabulary would take several times the memory of its logits."""


def entropy(logprobs: Tensor, rows: Tensor, picked: Tensor) -> Tensor:
    return -(logprobs.exp() * logprobs).sum(-1).index_select(0, rows)


def nucleus_entropy(top_p: float, logprobs: Tensor, rows: Tensor, picked: Tensor) -> Tensor:
    """The entropy among the fewest tokens that have `top_p` of the probability, renormalised."""
    top = logprobs.topk(min(_LARGEST_NUCLEUS, logprobs.shape[-1])).values
    likelier = top.detach().exp().cumsum(-1) - top.detach().exp()
    kept = top.exp() * (likelier < top_p)
    mass = kept.sum(-1)
    return (mass.log() - (kept * top).sum(-1) / mass).index_select(0, rows)


def min_p_logprob(min_p: float, logprobs: Tensor, rows: Tensor, picked: Tensor) -> Tensor:
    """The target's, once the tokens under `min_p` times the largest probability are removed."""
    least = logprobs.amax(-1) + math.log(min_p)
    mass = logprobs.masked_fill(logprobs < least[:, None], -math.inf).logsumexp(-1)
    return torch.where(picked >= least[rows], picked - mass[rows], -math.inf)
