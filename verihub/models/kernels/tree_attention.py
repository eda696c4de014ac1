"""Causal attention along each path of a prefix tree, in two ways that give the same result.

Both take the tree as its branches: in depth-first order, the nodes of each path that ends in nodes of its own.
Every tensor is [nodes, heads, head size]. With a `window`, a node sees only so many nodes, of which it is the last.
"""

import bisect
import functools
import inspect
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import varlen

from verihub.core.errors import describe

logger = logging.getLogger(__name__)

_BLOCK_SIZES = 128, 2048
# Before torch 2.12 the kernel takes grouped heads without being told.
_GROUPED: dict[str, Any] = dict.fromkeys({"enable_gqa"} & inspect.signature(varlen.varlen_attn).parameters.keys(), True)


def blocks_of(
    branches: Sequence[np.ndarray], window: int | None, sizes: tuple[int, int]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each block of consecutive nodes, those that it reads, and which of them each of its own sees.

    A block reads only itself and its first node's ancestors, so little work is masked. `sizes` bound its length.
    """
    ends = [int(branch[-1]) for branch in branches]
    last_descendant, depths = np.zeros((2, ends[-1] + 1), dtype=np.int64)
    for branch in branches:
        last_descendant[branch], depths[branch] = branch[-1], np.arange(len(branch))
    start = 0
    while start <= ends[-1]:
        branch = branches[bisect.bisect_left(ends, start)]
        ancestors = branch[branch < start]
        # Deeper blocks are longer, which bounds how often an ancestor's key is copied.
        size = min(max(sizes[0], min(len(ancestors), window or len(ancestors)) // 2), sizes[1])
        block = np.arange(start, min(start + size, ends[-1] + 1))
        seen = np.concatenate([ancestors, block])
        visible = (seen <= block[:, None]) & (block[:, None] <= last_descendant[seen])
        if window:
            visible &= depths[block, None] - window < depths[seen]
            is_read = visible.any(0)
            seen, visible = seen[is_read], np.ascontiguousarray(visible[:, is_read])
        yield seen, visible
        start += size


class Blockwise:
    """torch's own kernel, with a mask for each block."""

    def __init__(
        self, branches: Sequence[np.ndarray], device: torch.device, dtype: torch.dtype, window: int | None
    ) -> None:
        keys, self._biases = [], list[Tensor]()
        for seen, visible in blocks_of(branches, window, _BLOCK_SIZES):
            keys.append(seen)
            self._biases.append(torch.where(torch.from_numpy(visible).to(device), 0.0, -torch.inf).to(dtype))
        self._keys = torch.from_numpy(np.concatenate(keys)).to(device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        if not query.is_cpu:  # CUDA's fused kernels take a mask or grouped heads, but not both.
            key, value = (x.repeat_interleave(query.shape[1] // x.shape[1], dim=1) for x in (key, value))
        query_counts, key_counts = zip(*(bias.shape for bias in self._biases), strict=True)
        blocks = zip(
            query.split(query_counts),
            key.index_select(0, self._keys).split(key_counts),
            value.index_select(0, self._keys).split(key_counts),
            self._biases,
            strict=True,
        )
        outputs = [
            functional.scaled_dot_product_attention(
                _batch(q), _batch(k), _batch(v), bias, scale=scale, enable_gqa=q.shape[1] != k.shape[1]
            )
            for q, k, v, bias in blocks
        ]
        return torch.cat([output.squeeze(0).transpose(0, 1) for output in outputs])


def _batch(states: Tensor) -> Tensor:
    return states.transpose(0, 1).unsqueeze(0)


class VariableLength:
    """One call of flash attention, with no mask. A branch's own nodes are the last of the keys that they read."""

    def __init__(self, branches: Sequence[np.ndarray], device: torch.device, window: int | None) -> None:
        bounds = [0, *(branch[-1] + 1 for branch in branches)]
        if window:
            branches = [branch[-(own + window - 1) :] for branch, own in zip(branches, np.diff(bounds), strict=True)]
        self._window_size = (window - 1 if window else -1, 0)
        """How far a node sees to its left and right, where -1 has no limit."""
        starts = np.array([bounds, np.cumsum([0, *map(len, branches)])])
        self._longest = np.diff(starts).max(1).tolist()
        self._starts = [torch.tensor(each, dtype=torch.int32, device=device) for each in starts]
        self._keys = torch.from_numpy(np.concatenate(branches)).to(device)

    def __call__(self, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        key, value = key.index_select(0, self._keys), value.index_select(0, self._keys)
        arguments: list[Any] = [query.contiguous(), key, value, *self._starts, *self._longest]
        output = varlen.varlen_attn(*arguments, scale=scale, window_size=self._window_size, **_GROUPED)
        assert isinstance(output, Tensor)
        return output


def best_attention(
    branches: Sequence[np.ndarray], query: Tensor, value: Tensor, window: int | None
) -> Blockwise | VariableLength:
    trial = value.device, value.dtype, query.shape[1:], value.shape[1:], bool(window)
    if value.is_cuda and value.dtype != torch.float32 and variable_length_works(*trial):
        return VariableLength(branches, value.device, window)
    return Blockwise(branches, value.device, value.dtype, window)


@functools.cache
@torch.enable_grad()
def variable_length_works(
    device: torch.device, dtype: torch.dtype, query: torch.Size, value: torch.Size, sliding: bool = False
) -> bool:
    """Flash attention is missing for some GPUs and head sizes, so it is tried first, forward and backward."""
    branches, generator = [np.array([0, 1, 2, 3]), np.array([0, 1, 4])], torch.Generator().manual_seed(0)
    shapes, window = (query, (value[0], query[1]), value), 2 if sliding else None
    states = [torch.randn(5, *shape, generator=generator).to(device, dtype).requires_grad_() for shape in shapes]

    def results(attend: Blockwise | VariableLength) -> Tensor:
        output = attend(states[0], states[1], states[2], query[1] ** -0.5)
        return torch.cat([each.flatten() for each in (output, *torch.autograd.grad(output.square().sum(), states))])

    try:
        # Inside a checkpoint, its hooks would count the trial's tensors as the layer's.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, Tensor.detach):
            expected = results(Blockwise(branches, device, dtype, window)).float()
            if (results(VariableLength(branches, device, window)) - expected).norm() <= 0.05 * expected.norm():
                return True
        why = "it gave other results"
    except Exception as error:
        why = describe(error)
    logger.warning("attention goes block by block, which is slower, since flash attention failed a trial: %.200s", why)
    return False
