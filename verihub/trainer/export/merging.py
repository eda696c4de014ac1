"""Merge an adapter into its base, in fp32, one layer at a time."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from verihub.models.policy import tied_adapted_layers
from verihub.models.rounding import round_stochastically


def merge(adapted: Any) -> Any:
    """Merge the adapter. A weight that two layers share is copied first, since the adapter changed only one of them."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    model, generator = adapted.get_base_model(), torch.Generator().manual_seed(0)
    for layer in tied_adapted_layers(model):
        layer.weight = nn.Parameter(layer.weight.clone(), requires_grad=False)
        model.config.tie_word_embeddings = model.config.get_text_config().tie_word_embeddings = False
    tuned: list[Any] = [module for module in model.modules() if isinstance(module, BaseTunerLayer)]
    for each in tuned:
        each.merge = functools.partial(_merge_in_float32, each.merge, each.get_base_layer(), generator)
    return adapted.merge_and_unload()


def _merge_in_float32(
    own_merge: Callable[..., None], base: nn.Module, generator: torch.Generator, **options: Any
) -> None:
    narrow = [weight for weight in base.parameters() if weight.dtype == torch.bfloat16]
    for weight in narrow:
        weight.data = weight.data.float()
    own_merge(**options)
    for weight in narrow:
        weight.data = round_stochastically(weight.data, generator)
