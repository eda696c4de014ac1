"""Faster linear layers, with the same parameters and the same results.

torch gives fp32 products on CPU to MKL, which is slow on AMD processors and on few rows. oneDNN ships in the
same wheel and is not.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_HAS_ONEDNN = torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64")
_MIN_WIDTH = 64  # Below this, as in a LoRA adapter, the call costs more than it saves.


def _product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    result: Tensor = torch.ops.mkldnn._linear_pointwise(rows, weight, bias, "none", [], "")
    return result


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        return _product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        grad = grads[0].flatten(0, -2).contiguous()
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            _product(grads[0].contiguous(), weight.t()) if for_rows else None,
            _product(grad.t(), rows.flatten(0, -2).t()) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


class TunedLinear(nn.Linear):
    prepared: Tensor | None = None
    """The weight in the form that is fastest to read, while it cannot change."""

    def forward(self, input: Tensor) -> Tensor:
        prepared = None if torch.is_grad_enabled() else self.prepared
        if not _suits_onednn(self.weight) or torch.is_autocast_enabled("cpu"):
            return functional.linear(input, self.weight if prepared is None else prepared, self.bias)
        if torch.is_grad_enabled():
            result: Tensor = _OneDnnLinear.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
            return result
        return _product(input, self.weight if prepared is None else prepared, self.bias)


def _suits_onednn(weight: Tensor) -> bool:
    return _HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32


def tune_linears(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and min(module.in_features, module.out_features) >= _MIN_WIDTH:
            module.__class__ = TunedLinear


@contextmanager
def prepared_weights(model: nn.Module, compute_dtype: torch.dtype) -> Iterator[None]:
    """Pack or cast each weight once for a whole generation, instead of once for each token."""
    layers = [module for module in model.modules() if isinstance(module, TunedLinear)]
    try:
        for layer in layers:
            weight = layer.weight.detach().to(compute_dtype)
            packs = _suits_onednn(weight)
            layer.prepared = torch.ops.mkldnn._reorder_linear_weight(weight, 32) if packs else weight
        yield
    finally:
        for layer in layers:
            layer.prepared = None
