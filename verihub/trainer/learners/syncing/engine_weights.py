"""The policy's weights as an engine loads them: whole, with any adapter merged in, and under the names it knows."""

import itertools
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedModel
from transformers.core_model_loading import revert_weight_conversion

from verihub.core.errors import InputError
from verihub.models.policy import Policy, is_quantized
from verihub.models.rounding import round_stochastically
from verihub.models.weights import text_weights
from verihub.trainer.learners.model_optimizer import ModelOptimizer

Weights = Iterator[tuple[str, Tensor]]


@torch.no_grad()
def merged_weights(policy: Policy, actor: ModelOptimizer) -> Weights:
    """The weights, under the names that the plain model has in memory. Every rank must go through them all."""
    # The draws are the same on every rank and at every sync, so all engines get the same weights.
    adapters, draws = _adapters(policy.model), torch.Generator(policy.device).manual_seed(0)
    for name, weight in text_weights(policy.model):
        layers = adapters.get(id(weight), [])
        factors = [factor for layer in layers for factor in layer.parameters() if factor.requires_grad]
        own = [weight] if isinstance(weight, nn.Parameter) else []
        with actor.gathered(list(dict.fromkeys([*own, *factors]))):
            merged = sum((layer.get_delta_weight("default").float() for layer in layers), weight.detach())
            # Vectors and buffers, such as a router's bias, are small, and engines keep some of them in fp32.
            dtype = policy.compute_dtype if own and merged.ndim > 1 else weight.dtype
            if layers and dtype == torch.bfloat16:
                whole = round_stochastically(merged, draws)
            else:
                whole = merged.to(dtype, copy=actor.gathering_is_brief)
        yield name, whole


def _adapters(model: nn.Module) -> dict[int, list[Any]]:
    """The LoRA layers that adapt each weight, by its id. Those of fused experts wrap a parameter, not a layer."""
    found: dict[int, list[Any]] = {}
    layers: list[Any] = [module for module in model.modules() if hasattr(module, "lora_A")]
    for layer in layers:
        weight = getattr(layer.get_base_layer(), getattr(layer, "parameter_name", "weight"))
        found.setdefault(id(weight), []).append(layer)
    return found


def as_stored(model: PreTrainedModel, weights: Weights) -> Weights:
    """Named and laid out as in the model's files, which is what vLLM's loader is written for.

    transformers renames and fuses tensors as it loads them. A conversion never spans two blocks of a layer.
    """
    if is_quantized(model.config):
        raise InputError(
            f"the learner keeps {model.name_or_path} quantised, and vLLM cannot take such weights from it. "
            "Train the model's unquantised release, or set engine=torch."
        )
    for _, block in itertools.groupby(weights, key=lambda pair: pair[0].split(".")[:-2]):
        yield from revert_weight_conversion(model, dict(block)).items()
