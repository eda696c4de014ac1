"""A Llama-like model's layers for sampling on a CPU, with small steps folded into products.

Each large product empties the processor's caches, so every call of torch between two of them is slow.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from verihub.models.kernels.attention import TokenLayout
from verihub.models.kernels.linear import product_of_few, runs_on_onednn

_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")


def can_fuse(model: PreTrainedModel) -> bool:
    """Not with an adapter, or with code from the model's own repository."""
    known = type(model).__module__.startswith("transformers.") and model.config.model_type in _MODEL_TYPES
    if not known or model.config.hidden_act != "silu":
        return False
    blocks: Any = model.base_model.layers
    parts = [part for block in blocks for name, part in block.named_modules() if name.endswith("_proj")]
    return all(map(runs_on_onednn, [*parts, model.get_output_embeddings()]))


class Norm:
    """RMS normalisation in four calls, where torch's own makes ten."""

    def __init__(self, norm: Any) -> None:
        width = len(norm.weight)
        self._weight, self._least = norm.weight * width**0.5, torch.tensor((norm.variance_epsilon * width) ** 0.5)

    def __call__(self, states: Tensor) -> Tensor:
        lengths = torch.linalg.vector_norm(states, dim=-1, keepdim=True)
        return torch.mul(states, self._weight).div_(lengths.hypot_(self._least))


def rotation(base: Any, hidden: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
    """The cosines and signed sines that `apply_rotary` takes."""
    cos, sin = (each[0, :, None] for each in base.rotary_emb(hidden, positions[None]))
    sin[..., : sin.shape[-1] // 2] *= -1
    return cos, sin


def apply_rotary(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return (heads * cos).addcmul_(heads.roll(cos.shape[-1] // 2, -1), signed_sin)


def feed_forward(mlp: Any, normed: Tensor) -> Tensor:
    """As a transposed view. Biases would keep oneDNN from folding in the activation."""
    if mlp.gate_proj.bias is not None:
        result: Tensor = mlp(normed)
        return result
    linear = torch.ops.mkldnn._linear_pointwise
    opened = linear.default(mlp.gate_proj.weight, normed, None, "swish", [], "")
    return product_of_few(linear.binary(mlp.up_proj.weight, opened, normed, None, "mul").t(), mlp.down_proj.weight)


def projections(attention: Any) -> tuple[nn.Linear, ...]:
    return attention.q_proj, attention.k_proj, attention.v_proj


def window_of(attention: Any) -> int | None:
    """Mistral has one window for all layers, a Qwen layer has its own, and Llama has none."""
    owner = attention.config if attention.config.model_type == "mistral" else attention
    return getattr(owner, "sliding_window", None)


class _FusedLayer:
    def __init__(self, block: Any) -> None:
        self._attention, self._mlp = attention, _ = block.self_attn, block.mlp
        self._window = window_of(attention)
        self._first_norm, self._second_norm = Norm(block.input_layernorm), Norm(block.post_attention_layernorm)
        self._head_norms = [Norm(getattr(attention, name)) for name in ("q_norm", "k_norm") if hasattr(attention, name)]
        self._heads = [part.out_features // attention.head_dim for part in (attention.q_proj, attention.k_proj)]
        *self._qkv, self._out = ((layer.weight, layer.bias) for layer in (*projections(attention), attention.o_proj))

    def __call__(self, hidden: Tensor, cos: Tensor, signed_sin: Tensor, layout: TokenLayout) -> None:
        normed = self._first_norm(hidden)
        heads = torch.cat([product_of_few(normed, *each) for each in self._qkv], 1).view(len(hidden), -1, cos.shape[-1])
        turning, value = heads.split_with_sizes([sum(self._heads), self._heads[1]], 1)
        if self._head_norms:
            parts = zip(self._head_norms, turning.split_with_sizes(self._heads, 1), strict=True)
            turning = torch.cat([norm(part) for norm, part in parts], 1)
        query, key = apply_rotary(turning, cos, signed_sin).split_with_sizes(self._heads, 1)
        attended = layout.attend(self._attention, query, key, value, self._attention.scaling, self._window)
        hidden += product_of_few(attended.flatten(1), *self._out)
        hidden += feed_forward(self._mlp, self._second_norm(hidden))


class FusedLayers:
    """For the weights as they are now."""

    @torch.no_grad()
    def __init__(self, model: PreTrainedModel) -> None:
        base: Any = model.base_model
        self._base, self._head, self._last_norm = base, model.get_output_embeddings(), Norm(base.norm)
        self._layers = [_FusedLayer(block) for block in base.layers]

    @torch.inference_mode()
    def hidden(self, tokens: Tensor, positions: Tensor, layout: TokenLayout) -> Tensor:
        hidden: Tensor = self._base.embed_tokens(tokens)
        cos, sin = rotation(self._base, hidden, positions)
        for layer in self._layers:
            layer(hidden, cos, sin, layout)
        return self._last_norm(hidden)

    def logits(self, hidden: Tensor) -> Tensor:
        logits: Tensor = self._head(hidden)
        return logits
