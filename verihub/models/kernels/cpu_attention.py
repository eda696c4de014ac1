"""A prefix tree's attention as oneDNN's products, forward and backward."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from verihub.models.kernels.linear import product
from verihub.models.kernels.tree import Attention, PrefixTree
from verihub.models.kernels.tree_attention import blocks_of

_BLOCK = 192
"""One key head's scores for this many nodes stay in the processor's cache."""
_MOST_KEPT = 128 << 20
"""Past this many bytes of probabilities, the backward pass computes them again."""

_Tile = tuple[int, slice, Tensor, Tensor, Tensor, Tensor]
"""A key head, a block's nodes, those that it reads, their keys and values, and the probabilities."""


class CpuTree(PrefixTree):
    """A tree for fused layers. It keeps the probabilities, which is cheap only for one layer's gradient at a time."""

    def _attention_for(self, query: Tensor, value: Tensor, window: int | None) -> Attention:
        return _InProducts(self.branches, window)


class _InProducts:
    def __init__(self, branches: Sequence[np.ndarray], window: int | None) -> None:
        self._blocks: list[tuple[Tensor, Tensor]] = []
        for seen, visible in blocks_of(branches, window, (_BLOCK, _BLOCK)):
            # oneDNN compiles a kernel for each shape, so there are four lengths to an octave.
            lacking = -len(seen) % max(64, 1 << max(0, len(seen).bit_length() - 3))
            padded = np.pad(visible, ((0, 0), (0, lacking)))
            bias = torch.where(torch.from_numpy(padded), 0.0, -torch.inf)
            self._blocks.append((torch.from_numpy(np.pad(seen, (0, lacking))), bias))

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        # Each key head has its own queries, as rows of [nodes, its query heads].
        grouped = (query * scale).unflatten(1, (key.shape[1], -1))
        by_head = (each.transpose(0, 1).contiguous() for each in (grouped, key, value))
        output: Tensor = _Attention.apply(*by_head, self._blocks)  # type: ignore[no-untyped-call]
        return output.transpose(0, 1).flatten(1, 2)


def _tiles(query: Tensor, key: Tensor, value: Tensor, blocks: list[tuple[Tensor, Tensor]]) -> Iterator[_Tile]:
    for head in range(len(key)):
        for number, (seen, bias) in enumerate(blocks):
            nodes, keys = slice(number * _BLOCK, (number + 1) * _BLOCK), key[head].index_select(0, seen)
            scores = product(query[head, nodes].flatten(0, 1), keys)
            scores.view(len(bias), -1, len(seen)).add_(bias[:, None])
            yield head, nodes, seen, keys, value[head].index_select(0, seen), scores.softmax(-1)


def _turned(wide: Tensor, narrow: Tensor) -> Tensor:
    """`wide.T @ narrow`."""
    return product(narrow.t(), wide.t()).t().contiguous()


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, query: Tensor, key: Tensor, value: Tensor, blocks: list[tuple[Tensor, Tensor]]) -> Tensor:
        ctx.save_for_backward(query, key, value)
        ctx.blocks, output = blocks, value.new_empty(*query.shape[:3], value.shape[2])
        is_small = query.shape[0] * query.shape[2] * sum(bias.nbytes for _, bias in blocks) <= _MOST_KEPT
        tiles: Iterable[_Tile] = _tiles(query, key, value, blocks)
        ctx.tiles = list(tiles) if is_small and any(ctx.needs_input_grad) else None
        for head, nodes, _, _, values, probs in ctx.tiles or tiles:
            output[head, nodes].flatten(0, 1).copy_(product(probs, values.t()))
        return output

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (query, key, value), grad = ctx.saved_tensors, grads[0].contiguous()
        for_query, for_key, for_value = torch.empty_like(query), torch.zeros_like(key), torch.zeros_like(value)
        for head, nodes, seen, keys, values, probs in ctx.tiles or _tiles(query, key, value, ctx.blocks):
            own = grad[head, nodes].flatten(0, 1)
            for_scores = torch._softmax_backward_data(product(own, values), probs, -1, probs.dtype)
            for_query[head, nodes].flatten(0, 1).copy_(product(for_scores, keys.t()))
            for_key[head].index_add_(0, seen, _turned(for_scores, query[head, nodes].flatten(0, 1)))
            for_value[head].index_add_(0, seen, _turned(probs, own))
        return for_query, for_key, for_value, None
