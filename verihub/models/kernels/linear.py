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
_FEW_ROWS = 64
_MAX_TRANSPOSED_WIDTH = 16_384  # A result as wide as a vocabulary is slow to turn around.


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`rows @ weight.T + bias`, with no gradient."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, weight, bias, "none", [], "")
    return result


def _product_of_few(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same, as a transposed view. oneDNN repacks its second operand on each call, so that should be the smaller."""
    result = product(weight, rows).t()
    return result if bias is None else result.add_(bias)


def packed(weight: Tensor) -> Tensor:
    """A copy in the layout that oneDNN reads fastest, which only `product` and its fused forms can take."""
    result: Tensor = torch.ops.mkldnn._reorder_linear_weight(weight, _FEW_ROWS)
    return result


def weight_gradient(grad: Tensor, rows: Tensor, weight: Tensor) -> Tensor:
    """`grad.T @ rows`, without turning either around."""
    return torch.mkldnn_linear_backward_weights(grad.to_mkldnn(), rows.to_mkldnn(), weight, False)[0]


class _OneDnnLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows if ctx.needs_input_grad[1] else None, weight)
        return product(rows, weight, bias)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        grad = grads[0].flatten(0, -2).contiguous()
        for_rows, for_weight, for_bias = ctx.needs_input_grad
        return (
            product(grads[0].contiguous(), weight.t()) if for_rows else None,
            weight_gradient(grad, rows.flatten(0, -2), weight) if for_weight else None,
            grad.sum(0) if for_bias else None,
        )


class TunedLinear(nn.Linear):
    cast: Tensor | None = None
    """The weight in the compute type, while it cannot change."""

    def forward(self, input: Tensor) -> Tensor:
        if not _suits_onednn(self.weight) or torch.is_autocast_enabled("cpu"):
            weight = self.weight if self.cast is None or torch.is_grad_enabled() else self.cast
            return functional.linear(input, weight, self.bias)
        if torch.is_grad_enabled():
            result: Tensor = _OneDnnLinear.apply(input, self.weight, self.bias)  # type: ignore[no-untyped-call]
            return result
        if not 0 < input.numel() <= _FEW_ROWS * self.in_features or self.out_features > _MAX_TRANSPOSED_WIDTH:
            return product(input, self.weight, self.bias)
        result = _product_of_few(input.reshape(-1, self.in_features), self.weight, self.bias)
        return result.contiguous().view(*input.shape[:-1], -1)


def _suits_onednn(weight: Tensor) -> bool:
    return _HAS_ONEDNN and weight.is_cpu and weight.dtype == torch.float32


def runs_on_onednn(module: nn.Module) -> bool:
    return isinstance(module, TunedLinear) and _suits_onednn(module.weight)


def tune_linears(model: nn.Module) -> None:
    for module in model.modules():
        if type(module) is nn.Linear and min(module.in_features, module.out_features) >= _MIN_WIDTH:
            module.__class__ = TunedLinear


@contextmanager
def cast_weights(model: nn.Module, compute_dtype: torch.dtype) -> Iterator[None]:
    """Cast each weight once for a whole generation, instead of once for each token."""
    layers = [module for module in model.modules() if isinstance(module, TunedLinear)]
    try:
        for layer in layers:
            layer.cast = layer.weight.detach().to(compute_dtype)
        yield
    finally:
        for layer in layers:
            layer.cast = None
