"""Log-probabilities from hidden states, with only one chunk of the logits in memory, forward and backward."""

import copy
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from verihub.models.kernels.head import body_of, head_logits
from verihub.models.kernels.statistics import Statistic
from verihub.models.policy import Policy

_Logits = Callable[[Tensor], Tensor]


class ChunkedHead(nn.Module):
    """To ZeRO-3 this is one call of one layer, whatever the number of chunks.

    ZeRO-3 gathers a layer's own weights at each call, and prefetches only while the calls keep their order. So this
    module has the head's weights as its own, and the chunks go through a copy of the head's layers that has no hooks.
    """

    def __init__(self, model: PreTrainedModel, policy: Policy, chunk_tokens: int) -> None:
        super().__init__()
        self._chunk_tokens = chunk_tokens
        self._logits_with = functools.partial(_logits_with, model, policy)
        for number, weight in enumerate(dict.fromkeys(_weights_outside(model, body_of(model)))):
            self.register_parameter(f"weight_{number}", weight)

    def forward(
        self, hidden: Tensor, *, rows: np.ndarray, targets: np.ndarray, temperature: float, statistic: Statistic | None
    ) -> Tensor:
        """Each target's log-probability after its row of `hidden`. A `statistic` of the row is a second column."""
        order, size = np.argsort(rows, kind="stable"), self._chunk_tokens
        counts = np.bincount(rows // size).tolist()
        indices = torch.from_numpy(np.stack([rows[order] % size, targets[order], np.argsort(order)])).to(hidden.device)
        picks = [
            functools.partial(_pick, own_rows, own_targets, temperature, statistic)
            for own_rows, own_targets in indices[:2].split_with_sizes(counts, 1)
        ]
        arguments = hidden, size, picks, counts, self._logits_with, *self.parameters()
        scores: Tensor = _InChunks.apply(*arguments)  # type: ignore[no-untyped-call]
        return scores.index_select(0, indices[2])


def _pick(rows: Tensor, targets: Tensor, temperature: float, statistic: Statistic | None, logits: Tensor) -> Tensor:
    logprobs = (logits.float() if temperature == 1 else logits.float() / temperature).log_softmax(-1)
    # index_select, whose backward pass adds repeated indices in a fixed order on CPU.
    picked = logprobs.flatten().index_select(0, rows * logits.shape[-1] + targets)
    return picked if statistic is None else torch.stack([picked, statistic(logprobs, rows, picked)], dim=1)


class _InChunks(torch.autograd.Function):
    """The backward pass computes each chunk's logits again, and sums the weights' gradients in fp32."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        size: int,
        picks: Sequence[Callable[[Tensor], Tensor]],
        counts: list[int],
        logits_with: Callable[[Sequence[Tensor]], tuple[_Logits, list[Tensor]]],
        *weights: Tensor,
    ) -> Tensor:
        ctx.save_for_backward(hidden)
        ctx.others = size, picks, counts, logits_with, weights
        logits, _ = logits_with(weights)
        return torch.cat([pick(logits(chunk)) for pick, chunk in zip(picks, hidden.split(size), strict=True)])

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        (hidden,), (size, picks, counts, logits_with, weights) = ctx.saved_tensors, ctx.others
        logits, copies = logits_with(weights)
        needed = ctx.needs_input_grad[-len(weights) :]
        trained = [each.requires_grad_() for each in itertools.compress(copies, needed)]
        totals = [torch.zeros_like(each, dtype=torch.float32) for each in trained]

        def through(pick: Callable[[Tensor], Tensor], chunk: Tensor, grad: Tensor) -> Tensor:
            with torch.enable_grad():
                scores = pick(logits(chunk := chunk.detach().requires_grad_()))
            for_chunk, *for_weights = torch.autograd.grad(scores, [chunk, *trained], grad, materialize_grads=True)
            for total, part in zip(totals, for_weights, strict=True):
                total.add_(part)
            return for_chunk

        for_hidden = torch.cat(list(map(through, picks, hidden.split(size), grads[0].split_with_sizes(counts))))
        return for_hidden, None, None, None, None, *(totals.pop(0) if is_needed else None for is_needed in needed)


def _logits_with(model: PreTrainedModel, policy: Policy, weights: Sequence[Tensor]) -> tuple[_Logits, list[Tensor]]:
    """The head as a function of hidden states, and the detached weights that it reads.

    Autocast would cast a matrix again for each chunk, so that is done here.
    """
    copies = {each: each.detach().to(policy.compute_dtype if each.ndim > 1 else each.dtype) for each in weights}
    unhooked = _unhooked(model, body_of(model), copies)

    def logits(hidden: Tensor) -> Tensor:
        with policy.autocast():
            return head_logits(unhooked, hidden)

    return logits, list(copies.values())


def _weights_outside(module: nn.Module, body: nn.Module) -> Iterator[nn.Parameter]:
    if module is not body:
        yield from module.parameters(recurse=False)
        for child in module.children():
            yield from _weights_outside(child, body)


def _unhooked(module: Any, body: nn.Module, copies: Mapping[Tensor, Tensor]) -> Any:
    if module is body or module is None:
        return module
    bare = copy.copy(module)
    vars(bare).update(
        _forward_pre_hooks={},
        _forward_hooks={},
        _parameters={name: copies.get(weight) for name, weight in module._parameters.items()},
        _modules={name: _unhooked(child, body, copies) for name, child in module._modules.items()},
    )
    return bare
