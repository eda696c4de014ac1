"""A Llama-like model's forward pass on a CPU, with small steps folded into products.

Each large product empties the processor's caches, so every call of torch between two of them is slow.
"""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from verihub.models.kernels.activations import Activations, Narrow, Recording
from verihub.models.kernels.attention import TokenLayout
from verihub.models.kernels.linear import packed, product, runs_on_onednn

_MODEL_TYPES = ("llama", "mistral", "qwen2", "qwen3")
_MOST_PACKED = 2 * 10**9
"""Past this many parameters, the sampler's packed copy would take more memory than its speed is worth."""

Angles = tuple[Tensor, Tensor]
"""The rotary embedding's cosines and signed sines."""


def can_fuse(model: PreTrainedModel) -> bool:
    """Whether the model's layers can be fused. They cannot with an adapter, or with a repository's own code."""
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


def rotation(base: Any, hidden: Tensor, positions: Tensor) -> Angles:
    cos, sin = (each[0, :, None] for each in base.rotary_emb(hidden, positions[None]))
    sin[..., : sin.shape[-1] // 2] *= -1
    return cos, sin


def _apply_rotary(heads: Tensor, cos: Tensor, signed_sin: Tensor) -> Tensor:
    return (heads * cos).addcmul_(heads.roll(cos.shape[-1] // 2, -1), signed_sin)


def projections(attention: Any) -> tuple[nn.Linear, ...]:
    return attention.q_proj, attention.k_proj, attention.v_proj


def _window_of(attention: Any) -> int | None:
    """Mistral has one window for all layers, a Qwen layer has its own, and Llama has none."""
    owner = attention.config if attention.config.model_type == "mistral" else attention
    return getattr(owner, "sliding_window", None)


def activations_for(model: PreTrainedModel, budget_bytes: int) -> Activations:
    blocks: Any = model.base_model.layers
    projected, width = sum(each.out_features for each in projections(blocks[0].self_attn)), model.config.hidden_size
    return Activations(len(blocks), (projected, width, width), budget_bytes)


class _Linear:
    """Layers that read the same rows, as one product."""

    def __init__(self, *layers: Any, packs: bool) -> None:
        weight, self._bias = layers[0].weight, layers[0].bias
        if len(layers) > 1:
            weight = torch.cat([layer.weight for layer in layers])
            self._bias = None if self._bias is None else torch.cat([layer.bias for layer in layers])
        self._weight = packed(weight) if packs else weight

    def __call__(self, rows: Tensor) -> Tensor:
        return product(rows, self._weight, self._bias)

    def activated(self, rows: Tensor) -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise.default(rows, self._weight, self._bias, "swish", [], "")
        return result

    def combined(self, rows: Tensor, operation: str, other: Tensor) -> Tensor:
        result: Tensor = torch.ops.mkldnn._linear_pointwise.binary(rows, other, self._weight, self._bias, operation)
        return result


class FusedAttention:
    """Turns a layer's projections into its attention's output."""

    def __init__(self, attention: Any, *, for_gradients: bool = False) -> None:
        self._attention, self._window = attention, _window_of(attention)
        self._heads = [part.out_features // attention.head_dim for part in projections(attention)]
        norms = [attention.q_norm, attention.k_norm] if hasattr(attention, "q_norm") else []
        self._norms = norms if for_gradients else list(map(Norm, norms))

    def __call__(self, projected: Tensor, angles: Angles, layout: TokenLayout) -> Tensor:
        queries, keys, values = self._heads
        turning, value = projected.view(len(projected), sum(self._heads), -1).split_with_sizes(
            [queries + keys, values], 1
        )
        if self._norms:
            parts = zip(self._norms, turning.split_with_sizes([queries, keys], 1), strict=True)
            turning = torch.cat([norm(part) for norm, part in parts], 1)
        query, key = _apply_rotary(turning, *angles).split_with_sizes([queries, keys], 1)
        return layout.attend(self._attention, query, key, value, self._attention.scaling, self._window).flatten(1)


class FusedLayer:
    """One layer, with the weights as they are now. Call it with no gradient."""

    def __init__(self, block: Any, *, packs: bool = False) -> None:
        attention, mlp = block.self_attn, block.mlp
        self._attend, self._project = FusedAttention(attention), _Linear(*projections(attention), packs=packs)
        self._first_norm, self._second_norm = Norm(block.input_layernorm), Norm(block.post_attention_layernorm)
        self._out, self._gate, self._up, self._down = (
            _Linear(each, packs=packs) for each in (attention.o_proj, mlp.gate_proj, mlp.up_proj, mlp.down_proj)
        )

    def __call__(self, hidden: Tensor, angles: Angles, layout: TokenLayout) -> Narrow:
        projected = self._project(self._first_norm(hidden))
        middle = self._out.combined(self._attend(projected, angles, layout), "add", hidden)
        normed = self._second_norm(middle)
        gated = self._up.combined(normed, "mul", self._gate.activated(normed))
        return Narrow(projected, middle, self._down.combined(gated, "add", middle))


class FusedLayers:
    """The sampler's layers, with the weights as they are now."""

    @torch.no_grad()
    def __init__(self, model: PreTrainedModel) -> None:
        base: Any = model.base_model
        packs = model.num_parameters() <= _MOST_PACKED
        self._base, self._last_norm = base, Norm(base.norm)
        self._head = _Linear(model.get_output_embeddings(), packs=packs)
        self._layers = [FusedLayer(block, packs=packs) for block in base.layers]

    @torch.inference_mode()
    def hidden(self, tokens: Tensor, positions: Tensor, layout: TokenLayout, recording: Recording | None) -> Tensor:
        hidden: Tensor = self._base.embed_tokens(tokens)
        angles = rotation(self._base, hidden, positions)
        for number, layer in enumerate(self._layers):
            hidden = (narrow := layer(hidden, angles, layout)).output
            if recording:
                recording.write(number, narrow)
        return self._last_norm(hidden)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._head(hidden)
