"""Decide whether a model gives its own results when sequences share a prefix."""

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel

from verihub.core.errors import describe
from verihub.models.kernels.attention import hidden_states, layout_attention
from verihub.models.kernels.head import head_logits
from verihub.models.kernels.tree import PrefixTree


def sharing_obstacle(model: PreTrainedModel, max_length: int) -> str | None:
    """Why the tuned path would be wrong for sequences of up to `max_length` tokens, or None."""
    return _config_obstacle(model, max_length) or _measured_obstacle(model)


def _config_obstacle(model: PreTrainedModel, max_length: int) -> str | None:
    """What a short trial cannot show."""
    config = model.config.get_text_config()
    if not model._supports_attention_backend:
        return "its attention cannot be replaced"
    layer_types = set(getattr(config, "layer_types", None) or ())
    if others := layer_types - {"full_attention", "sliding_attention"}:
        return f"it has {', '.join(sorted(others))} layers"
    ropes = getattr(config, "rope_parameters", None) or {}
    for rope in [each for each in ropes.values() if isinstance(each, dict)] or [ropes]:
        if rope.get("rope_type") in ("dynamic", "longrope"):
            switch_at = rope.get("original_max_position_embeddings") or config.max_position_embeddings
            if switch_at < max_length:
                return "its rotary embedding depends on the length of the batch"
    # transformers' default attention, SDPA, leaves this cap out, as the tuned path does.
    if getattr(config, "attn_logit_softcapping", None) and config._attn_implementation != "sdpa":
        return "it caps its attention scores"
    return None


class _RecordingTree(PrefixTree):
    layers: tuple[nn.Module, ...] = ()

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        self.layers += (layer,)
        return super().attend(layer, query, key, value, scale, window)


@torch.no_grad()
def _measured_obstacle(model: PreTrainedModel) -> str | None:
    sequences = [(5, 6, 7, 8, 9, 10), (5, 6, 7, 11, 12), (13, 14, 15)]
    tree = _RecordingTree(sequences, model.device)
    try:
        with layout_attention(model):
            hidden = hidden_states(model, tree.tokens, tree.positions, tree)
        shared = head_logits(model, hidden).float()
    except Exception as error:
        return f"a trial failed ({describe(error)})"
    if len(set(tree.layers)) < len(tree.layers):  # The sampler holds one cache for each layer.
        return "it runs a layer more than once"
    if len(tree.layers) != model.config.get_text_config().num_hidden_layers:
        return "some of its layers mix tokens without attention"
    tolerance = 1e-3 if model.dtype == torch.float32 else 0.1
    for sequence, path in zip(sequences, tree.paths, strict=True):
        plain = model(torch.tensor([sequence], device=model.device), use_cache=False).logits[0].float()
        if not (shared[torch.from_numpy(path)] - plain).norm() <= tolerance * plain.norm():
            return "a trial gave other logits than the plain path"
    return None
