"""A Llama-like model's layers for learning on a CPU, with the backward pass written out.

A layer keeps only its narrow tensors, and recomputes the rest. It adds to each weight's gradient in place, past any
hook, so those must exist.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from verihub.models.kernels.fused_layers import Norm, apply_rotary, feed_forward, projections, rotation, window_of
from verihub.models.kernels.linear import product
from verihub.models.kernels.tree import PrefixTree


def fused_hidden_states(model: PreTrainedModel, tree: PrefixTree) -> Tensor:
    base: Any = model.base_model
    hidden = base.embed_tokens(tree.tokens)
    angles = rotation(base, hidden, tree.positions)
    for block in base.layers:
        attend = functools.partial(_attend, block.self_attn, tree, angles)
        hidden = _Block.apply(hidden, block, attend)  # type: ignore[no-untyped-call]
    result: Tensor = base.norm(hidden)
    return result


def _attend(attention: Any, tree: PrefixTree, angles: tuple[Tensor, Tensor], *projected: Tensor) -> Tensor:
    query, key, value = (each.unflatten(1, (-1, attention.head_dim)) for each in projected)
    if hasattr(attention, "q_norm"):
        query, key = attention.q_norm(query), attention.k_norm(key)
    query, key = apply_rotary(query, *angles), apply_rotary(key, *angles)
    return tree.attend(attention, query, key, value, attention.scaling, window_of(attention)).flatten(1)


class _Block(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, hidden: Tensor, block: Any, attend: Callable[..., Tensor]) -> Tensor:
        normed = Norm(block.input_layernorm)(hidden)
        projected = [layer(normed) for layer in projections(block.self_attn)]
        middle: Tensor = block.self_attn.o_proj(attend(*projected)).add_(hidden)
        ctx.block, ctx.attend = block, attend
        ctx.save_for_backward(hidden, middle, *projected)
        return middle + feed_forward(block.mlp, Norm(block.post_attention_layernorm)(middle))

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None]:
        (hidden, middle, *projected), block, grad = ctx.saved_tensors, ctx.block, grads[0].contiguous()
        second, mlp = _Normed(block.post_attention_layernorm, middle), block.mlp
        gate, up = mlp.gate_proj(second.result), mlp.up_proj(second.result)
        opened = functional.silu(gate)
        for_gated = _through(mlp.down_proj, opened * up, grad)
        for_normed = _through(mlp.up_proj, second.result, opened.mul_(for_gated))
        for_normed += _through(mlp.gate_proj, second.result, torch.ops.aten.silu_backward(for_gated.mul_(up), gate))
        for_middle = second.backward(for_normed).add_(grad)

        projected = [each.detach().requires_grad_() for each in projected]
        with torch.enable_grad():
            attended = ctx.attend(*projected)
        attended.backward(_through(block.self_attn.o_proj, attended, for_middle))
        first = _Normed(block.input_layernorm, hidden)
        parts = (
            _through(layer, first.result, own.grad)
            for layer, own in zip(projections(block.self_attn), projected, strict=True)
        )
        return first.backward(functools.reduce(Tensor.add_, parts)).add_(for_middle), None, None


def _through(layer: Any, rows: Tensor, grad: Tensor) -> Tensor:
    """Add to a linear layer's gradients, and return that of its input."""
    layer.weight.grad.addmm_(grad.t(), rows)
    if layer.bias is not None:
        layer.bias.grad += grad.sum(0)
    return product(grad, layer.weight.t())


class _Normed:
    def __init__(self, norm: Any, states: Tensor) -> None:
        self._weight, self._scale = norm.weight, states.square().mean(1, True).add_(norm.variance_epsilon).rsqrt_()
        self._unit = states * self._scale
        self.result: Tensor = self._unit * norm.weight

    def backward(self, grad: Tensor) -> Tensor:
        along = grad * self._unit
        self._weight.grad += along.sum(0)
        shared = (along @ self._weight)[:, None]
        return grad.mul_(self._weight).addcmul_(self._unit, shared, value=-1 / grad.shape[1]).mul_(self._scale)
