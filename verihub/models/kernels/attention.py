"""A hook into transformers' attention, so that a model's own layers can run over tokens that we lay out."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from transformers import AttentionInterface, AttentionMaskInterface, PreTrainedModel

from verihub.models.kernels.head import body_of

_NAME = "verihub_layout"
# A model that passes one of these computes more than softmax(QK)V.
_UNSUPPORTED_ARGUMENTS = ("s_aux", "position_bias")


class TokenLayout(Protocol):
    """Knows which tokens of a flat batch may see which."""

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """Every tensor, the result too, is [tokens, heads, head size].

        With a sliding window, a token sees only the last `window` tokens, of which it is one.
        """


def _window(*, local_size: int | None = None, **others: Any) -> int | None:
    """Stands in for a mask. Only its mask tells every family's window: some pass the attention none, or a wrong one."""
    return local_size


def _attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | int | None,
    *,
    token_layout: TokenLayout,
    scaling: float | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    if isinstance(attention_mask, Tensor) or any(others.get(name) is not None for name in _UNSUPPORTED_ARGUMENTS):
        raise NotImplementedError("its attention has a mask, sink or bias of its own")
    scale = query.shape[-1] ** -0.5 if scaling is None else scaling
    query, key, value = (states.squeeze(0).transpose(0, 1) for states in (query, key, value))
    return token_layout.attend(module, query, key, value, scale, attention_mask).unsqueeze(0), None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _window)


@contextmanager
def layout_attention(model: PreTrainedModel) -> Iterator[None]:
    """Inside, the model takes `token_layout=` instead of a mask. Outside, it is an ordinary model."""
    original = model.config._attn_implementation
    model.config._attn_implementation = _NAME
    try:
        yield
    finally:
        model.config._attn_implementation = original


def hidden_states(model: PreTrainedModel, tokens: Tensor, positions: Tensor, layout: TokenLayout) -> Tensor:
    """The last layer's output, [tokens, width]. Call it inside `layout_attention`."""
    # Without this mask, transformers would search the positions for packed sequences, which makes a GPU wait.
    unpadded = torch.ones_like(tokens, dtype=torch.bool)[None]
    output = body_of(model)(
        input_ids=tokens[None],
        attention_mask=unpadded,
        position_ids=positions[None],
        use_cache=False,
        token_layout=layout,
    )
    hidden: Tensor = output.last_hidden_state.squeeze(0)
    return hidden
