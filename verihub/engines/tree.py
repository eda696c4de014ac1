"""Sequences laid out as a prefix tree: a token that several share is computed once, and none is padding."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from verihub.core.types import Tokens

_MIN_BLOCK, _MAX_BLOCK = 128, 2048


def shared_length(first: Tokens, second: Tokens) -> int:
    for index, (a, b) in enumerate(zip(first, second, strict=False)):
        if a != b:
            return index
    return min(len(first), len(second))


class PrefixTree:
    """Nodes are numbered depth first, so a node's descendants are the run of nodes right after it.

    Attention goes block by block. A block of consecutive nodes can see only itself and the ancestors of its
    first node, so the work between one reply and another is mostly skipped, not masked.
    """

    def __init__(self, sequences: Sequence[Tokens], device: torch.device) -> None:
        paths: dict[int, np.ndarray] = {}
        tokens: list[int] = []
        depths: list[int] = []
        owners: list[int] = []
        previous: Tokens = ()
        path = np.empty(0, dtype=np.int64)
        for index in sorted(range(len(sequences)), key=sequences.__getitem__):
            sequence = sequences[index]
            shared = shared_length(previous, sequence)
            new = len(sequence) - shared
            path = paths[index] = np.concatenate([path[:shared], len(tokens) + np.arange(new)])
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            owners += [index] * new
            previous = sequence

        self.paths = [paths[index] for index in range(len(sequences))]
        """For each sequence, the node of each of its tokens."""
        self.tokens = torch.tensor(tokens, device=device)
        self.positions = torch.tensor(depths, device=device)
        self._plan_blocks(depths, owners, device)

    def _plan_blocks(self, depths: list[int], owners: list[int], device: torch.device) -> None:
        last_descendant = np.zeros(len(depths), dtype=np.int64)
        for path in self.paths:
            last_descendant[path] = np.maximum(last_descendant[path], path[-1])
        self._visible: list[Tensor] = []
        keys, start = [], 0
        while start < len(depths):
            # Deeper blocks are longer, which bounds how often an ancestor's key is copied.
            size = min(max(_MIN_BLOCK, depths[start] // 2), _MAX_BLOCK)
            block = np.arange(start, min(start + size, len(depths)))
            seen = np.concatenate([self.paths[owners[start]][: depths[start]], block])
            visible = (seen <= block[:, None]) & (block[:, None] <= last_descendant[seen])
            self._visible.append(torch.from_numpy(visible).to(device))
            keys.append(seen)
            start += size
        self._keys = torch.from_numpy(np.concatenate(keys)).to(device)
        self._biases: list[Tensor] = []

    def attend(self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
        query, key = query.to(value.dtype), key.to(value.dtype)  # Under autocast, rotation leaves them fp32.
        if not self._biases:  # Made once, or every layer would keep its own copy for the backward pass.
            self._biases = [torch.where(seen, 0.0, -torch.inf).to(value.dtype) for seen in self._visible]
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
