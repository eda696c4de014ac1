"""Show that two models are the same policy, by their logits on a few random tokens."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

from verihub.core.errors import VerihubError

_SHAPE = 5, 16
_TOLERANCE = 2e-4
"""The gap allowed, as a share of the largest logit. Merging an adapter in fp32 rounds by far less."""
_NOISE_MARGIN = 4


class LogitProbe:
    def __init__(self, vocabulary: int) -> None:
        self._tokens = torch.randint(vocabulary, _SHAPE, generator=torch.Generator().manual_seed(0))

    def logits(self, model: Any) -> Tensor:
        """The logits in fp32, whatever the weights are held in, since bf16's own noise would hide a fault."""
        with _InFloat32():
            return self._own_logits(model)

    def _own_logits(self, model: Any) -> Tensor:
        mask = torch.ones_like(self._tokens)
        logits: Tensor = model.eval()(input_ids=self._tokens, attention_mask=mask, use_cache=False).logits
        return logits.float()

    def rounding_allowance(self, model: Any, logits: Tensor) -> float:
        """How far rounding its weights may move a model's logits: a few times what computing in their type does."""
        return _NOISE_MARGIN * _gap(self._own_logits(model), logits)


def require_same(what: str, found: Tensor, expected: Tensor, allowance: float = 0.0) -> None:
    if not (gap := _gap(found, expected)) <= allowance + _TOLERANCE * expected.abs().max().item():
        raise VerihubError(f"the {what} is not the trained policy, for their logits differ by {gap:.3g}.")


def _gap(first: Tensor, second: Tensor) -> float:
    """The largest difference in the median row, since rounding alone can send a token to another expert."""
    return (first - second).abs().flatten(1).amax(1).median().item()


class _InFloat32(TorchFunctionMode):
    """Widens each bf16 tensor for the one operation that uses it, so a model is never held in fp32."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        if func is not Tensor.__getitem__:  # Or picking one expert would widen them all.
            args, kwargs = tree_map_only(Tensor, _widened, (args, kwargs))
        return func(*args, **(kwargs or {}))


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype == torch.bfloat16 else tensor
