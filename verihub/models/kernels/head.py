"""A causal language model in two parts: its body gives hidden states, and its head turns them into logits.

The head is all that the model's forward pass does after the body, such as to scale or cap the logits. So logits can be
computed for some tokens alone, with no knowledge of the model's family.
"""

import copy
from typing import Any, cast

import torch
from torch import Tensor
from transformers import PreTrainedModel

from verihub.core.errors import InputError


def body_of(model: PreTrainedModel) -> PreTrainedModel:
    """A model that has no head is its own body."""
    if model.base_model is model and model.get_output_embeddings() is not None:  # Llama 4 misnames its base model.
        return next(child for child in model.children() if isinstance(child, PreTrainedModel))
    return cast(PreTrainedModel, model.base_model)


def head_logits(model: PreTrainedModel, hidden: Tensor) -> Tensor:
    """[tokens, vocabulary] for [tokens, width], by the model's own forward pass over a body that returns `hidden`."""
    body, shell = body_of(model), copy.copy(model)
    stand_in = _BodyStandIn(body, _BodyOutput(hidden[None]))
    vars(shell)["_modules"] = {name: stand_in if child is body else child for name, child in model.named_children()}
    unread = hidden.new_empty(1, len(hidden), dtype=torch.long)
    # A library may have put a forward pass on the model itself, and that one is bound to the real body.
    logits: Tensor = type(model).forward(shell, input_ids=unread, use_cache=False).logits.squeeze(0)
    return logits


@torch.no_grad()
def head_is_linear(model: PreTrainedModel) -> bool:
    """Whether the logits are just what the output embedding gives."""
    layer = model.get_output_embeddings()
    probe = torch.linspace(-100, 100, layer.weight.shape[1]).to(layer.weight)[None]
    width = model.config.get_text_config().hidden_size
    return probe.shape[1] == width and torch.equal(head_logits(model, probe), layer(probe))


class _BodyOutput:
    """Has the hidden states, by name and by place, and None for whatever else a model passes on."""

    def __init__(self, hidden: Tensor) -> None:
        self.last_hidden_state = hidden

    def __getitem__(self, place: int) -> Tensor:
        if place != 0:
            raise InputError("this model's logits need more than its last layer's output, so verihub cannot run it")
        return self.last_hidden_state

    def __getattr__(self, name: str) -> None:
        return None


class _BodyStandIn:
    """Has the body's attributes. It also stands in for a model inside the body, which OPT calls directly."""

    def __init__(self, body: PreTrainedModel, output: _BodyOutput) -> None:
        self._body, self._output = body, output

    def __call__(self, *args: Any, **kwargs: Any) -> _BodyOutput:
        return self._output

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._body, name)
        return self if isinstance(found, PreTrainedModel) else found
