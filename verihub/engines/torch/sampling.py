"""Turn logits into tokens. Each token is settled by one random number, whatever else is in the batch."""

import torch
from torch import Tensor
from torch.nn import functional

from verihub.core.types import Sampling

_BLOCK = 128


def sample(logits: Tensor, draws: Tensor, sampling: Sampling) -> tuple[Tensor, Tensor]:
    """Invert each row's distribution at its draw in (0, 1]. Returns tokens and their log-probabilities."""
    probs = (logits.float() if sampling.temperature in (0, 1) else logits.float() / sampling.temperature).softmax(-1)
    if sampling.temperature == 0:
        tokens = logits.argmax(-1, keepdim=True)
    elif sampling.top_p < 1:
        ordered, order = probs.sort(descending=True)
        ordered.masked_fill_(ordered.cumsum(-1) - ordered >= sampling.top_p, 0)
        tokens = order.gather(-1, _invert(ordered, draws[:, None]))
    else:
        tokens = _invert(probs, draws[:, None])
    return tokens.squeeze(-1), probs.gather(-1, tokens).log_().squeeze(-1)


def _invert(probs: Tensor, draws: Tensor) -> Tensor:
    """A block of the vocabulary and then a token in it, since a running sum over all of it is slow."""
    lacking = -probs.shape[1] % _BLOCK
    blocks = (functional.pad(probs, (0, lacking)) if lacking else probs).view(len(probs), -1, _BLOCK)
    block, rest = _choose(blocks.sum(-1), draws)
    token, _ = _choose(blocks.take_along_dim(block[:, :, None], 1).squeeze(1), rest)
    return token.add_(block, alpha=_BLOCK).clamp_(max=probs.shape[1] - 1)


def _choose(masses: Tensor, draws: Tensor) -> tuple[Tensor, Tensor]:
    """The part that a draw falls in, and how far into it. A part with no mass is never chosen."""
    # A GPU's running sum may rise by rounding where nothing is added.
    bounds = functional.pad(masses.cumsum(-1).masked_fill_(masses == 0, 0), (1, 0)).cummax(-1).values
    wanted = draws * bounds[:, -1:]
    after = torch.searchsorted(bounds, wanted).clamp_(1, masses.shape[1])
    low, high = bounds.gather(-1, after - 1), bounds.gather(-1, after)
    return after - 1, (wanted - low) / (high - low)
