"""Log-probabilities on a CPU, a slice of the vocabulary at a time, so that no tensor is as large as the head."""

from collections import deque
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from verihub.models.kernels.linear import product, weight_gradient

_SLICE = 2048


def fused_logprobs(hidden: Tensor, weight: nn.Parameter, rows: Tensor, targets: Tensor, keeps_logits: bool) -> Tensor:
    """Each target's log-probability after its row of `hidden`. The backward pass adds to `weight.grad` in place."""
    logits = (hidden.index_select(0, rows) * functional.embedding(targets, weight, sparse=True)).sum(-1)
    normalisers: Tensor = _LogNormaliser.apply(hidden, weight, keeps_logits)  # type: ignore[no-untyped-call]
    return logits - normalisers.index_select(0, rows)


class _LogNormaliser(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, weight: Tensor, keeps_logits: bool) -> Tensor:
        ctx.weight, ctx.kept, masses = weight, deque(), []
        for part in weight.split(_SLICE):
            masses.append((logits := product(hidden, part)).logsumexp(1))
            if keeps_logits:
                ctx.kept.append(logits)
        result = torch.stack(masses).logsumexp(0)
        ctx.save_for_backward(hidden, result)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        (hidden, result), weight = ctx.saved_tensors, ctx.weight
        for_hidden = torch.zeros_like(hidden)
        for number, part in enumerate(weight.split(_SLICE)):
            logits = ctx.kept.popleft() if ctx.kept else product(hidden, part)
            for_logits = logits.sub_(result[:, None]).exp_().mul_(grads[0][:, None])
            for_hidden += product(for_logits, part.t())
            if weight.requires_grad:
                weight.grad[number * _SLICE :][:_SLICE].add_(weight_gradient(for_logits, hidden, part))
        return for_hidden, None, None
