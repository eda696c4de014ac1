"""A model's forward pass as the sampler calls it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from transformers import PreTrainedModel

from verihub.models.kernels.activations import Recording
from verihub.models.kernels.attention import TokenLayout, hidden_states, layout_attention
from verihub.models.kernels.fused_layers import FusedLayers, can_fuse
from verihub.models.kernels.head import head_logits
from verihub.models.kernels.linear import cast_weights
from verihub.models.policy import Policy


class Layers(Protocol):
    def hidden(self, tokens: Tensor, positions: Tensor, layout: TokenLayout, recording: Recording | None) -> Tensor: ...

    def logits(self, hidden: Tensor) -> Tensor: ...


@dataclass(frozen=True)
class OwnLayers:
    model: PreTrainedModel

    def hidden(self, tokens: Tensor, positions: Tensor, layout: TokenLayout, recording: Recording | None) -> Tensor:
        assert recording is None, "only a learner with fused layers asks for activations"
        with layout_attention(self.model):
            return hidden_states(self.model, tokens, positions, layout)

    def logits(self, hidden: Tensor) -> Tensor:
        return head_logits(self.model, hidden)


def fused_layers(policy: Policy) -> Layers | None:
    """The sampler's fused layers, or None for a model that cannot have them."""
    suits = policy.shares_prefix and policy.compute_dtype == torch.float32 and can_fuse(policy.model)
    return FusedLayers(policy.model) if suits else None


@contextmanager
def own_layers(policy: Policy) -> Iterator[Layers]:
    with cast_weights(policy.model, policy.compute_dtype):
        yield OwnLayers(policy.model)
