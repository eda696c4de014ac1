"""A Llama-like model's layers for learning on a CPU, with the backward pass written out.

Only a layer's narrow tensors are kept, by the sampler or here, and the rest is recomputed. The backward pass adds to
each weight's gradient in place, past any hook, so those must exist.
"""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from transformers import PreTrainedModel

from verihub.models.kernels.activations import Narrow, Places
from verihub.models.kernels.fused_layers import FusedAttention, FusedLayer, projections, rotation
from verihub.models.kernels.linear import product, weight_gradient
from verihub.models.kernels.tree import PrefixTree


def fused_hidden_states(model: PreTrainedModel, tree: PrefixTree, kept: Places | None) -> Tensor:
    """The layers that the sampler has `kept` make no forward pass."""
    base: Any = model.base_model
    hidden = _Blocks.apply(base.embed_tokens(tree.tokens), base, tree, kept)  # type: ignore[no-untyped-call]
    result: Tensor = base.norm(hidden)
    return result


class _Blocks(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, embedded: Tensor, base: Any, tree: PrefixTree, kept: Places | None) -> Tensor:
        angles, depth = rotation(base, embedded, tree.positions), kept.depth if kept else 0
        hidden = kept.read(depth - 1, "output") if kept and depth else embedded
        computed: dict[int, Narrow] = {}
        for number, block in enumerate(base.layers[depth:], depth):
            hidden = (narrow := FusedLayer(block)(hidden, angles, tree)).output
            if ctx.needs_input_grad[0]:
                computed[number] = narrow
        ctx.save_for_backward(embedded)
        ctx.others = base.layers, tree, angles, kept, computed
        return hidden.detach()  # Or `computed` would hold the result, which holds `ctx`.

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, None, None, None]:
        (embedded,), (blocks, tree, angles, kept, computed) = ctx.saved_tensors, ctx.others

        def read(number: int, part: str) -> Tensor:
            found: Tensor = getattr(computed[number], part) if number in computed else kept.read(number, part)
            return found

        grad = grads[0].contiguous()
        for number, block in reversed(list(enumerate(blocks))):
            grad = _through_mlp(block, read(number, "middle"), grad)
            attend = functools.partial(FusedAttention(block.self_attn, for_gradients=True), angles=angles, layout=tree)
            hidden = read(number - 1, "output") if number else embedded
            grad = _through_attention(block, attend, hidden, read(number, "projected"), grad)
            computed.pop(number, None)
        return grad, None, None, None


def _through_mlp(block: Any, middle: Tensor, grad: Tensor) -> Tensor:
    normed, mlp = _Normed(block.post_attention_layernorm, middle), block.mlp
    gate, up = mlp.gate_proj(normed.result), mlp.up_proj(normed.result)
    opened = functional.silu(gate)
    for_gated = _through(mlp.down_proj, opened * up, grad)
    for_normed = _through(mlp.up_proj, normed.result, opened.mul_(for_gated))
    for_normed += _through(mlp.gate_proj, normed.result, torch.ops.aten.silu_backward(for_gated.mul_(up), gate))
    return normed.backward(for_normed).add_(grad)


def _through_attention(
    block: Any, attend: Callable[[Tensor], Tensor], hidden: Tensor, projected: Tensor, grad: Tensor
) -> Tensor:
    with torch.enable_grad():
        attended = attend(projected := projected.detach().requires_grad_())
    attended.backward(_through(block.self_attn.o_proj, attended.detach(), grad))
    assert projected.grad is not None
    normed, layers = _Normed(block.input_layernorm, hidden), projections(block.self_attn)
    parts = zip(layers, projected.grad.split_with_sizes([layer.out_features for layer in layers], 1), strict=True)
    for_normed = functools.reduce(
        Tensor.add_, (_through(layer, normed.result, own.contiguous()) for layer, own in parts)
    )
    return normed.backward(for_normed).add_(grad)


def _through(layer: Any, rows: Tensor, grad: Tensor) -> Tensor:
    """Add to a linear layer's gradients, and return that of its input."""
    layer.weight.grad += weight_gradient(grad, rows, layer.weight)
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
