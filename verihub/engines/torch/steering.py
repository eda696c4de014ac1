"""What a method may ask of the sampler beside tokens: a temperature for each position, and each token's statistics."""

from collections.abc import Sequence

import torch
from torch import Tensor

from verihub.core.types import Sampling, TokenStats
from verihub.engines.replies import GrowingReply


def is_steered(sampling: Sampling) -> bool:
    return sampling.with_stats or sampling.annealing is not None


class Steering:
    """Steers one stretch of a batch. It works on the logits that a step gives, so it is outside any CUDA graph."""

    def __init__(self, replies: Sequence[GrowingReply], length: int, device: torch.device) -> None:
        self._sampling, self._rows = replies[0].request.sampling, len(replies)
        factors = [[_factor(reply, ahead) for reply in replies] for ahead in range(length)]
        self._factors = iter(torch.tensor(factors, device=device))
        self._stats: list[Tensor] = []

    def apply(self, logits: Tensor) -> Tensor:
        """The next token's logits, [rows, vocabulary], as they are to be sampled. It does not wait for the device."""
        logits = logits.float() / next(self._factors)[:, None]
        if self._sampling.with_stats:
            probs = (logits / (self._sampling.temperature or 1.0)).softmax(-1)
            top, tokens = probs.topk(2)
            # A token's id is exact in fp32, up to 16 million.
            self._stats.append(torch.cat([torch.special.entr(probs).sum(-1, keepdim=True), tokens.float(), top], -1))
        return logits

    def stats(self) -> list[list[TokenStats]]:
        """The statistics of each row's tokens."""
        rows = torch.stack(self._stats, 1).tolist() if self._stats else [[]] * self._rows
        return [[TokenStats(h, int(first), int(second), p, q) for h, first, second, p, q in row] for row in rows]


def _factor(reply: GrowingReply, ahead: int) -> float:
    annealing = reply.request.sampling.annealing
    return annealing.factor(reply.length + ahead) if annealing else 1.0
