"""Sequences laid out as a prefix tree: a token that several share is computed once, and none is padding."""

import itertools
import operator
from collections.abc import Callable, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from verihub.core.types import Tokens
from verihub.models.kernels.tree_attention import best_attention

Attention = Callable[[Tensor, Tensor, Tensor, float], Tensor]
"""It takes queries, keys, values and the scores' scale."""


def shared_length(first: Tokens, second: Tokens) -> int:
    differences = itertools.compress(itertools.count(), map(operator.ne, first, second))
    return next(differences, min(len(first), len(second)))


class PrefixTree:
    """Nodes are numbered depth first, so a node's descendants are the run of nodes right after it."""

    def __init__(self, sequences: Sequence[Tokens], device: torch.device) -> None:
        lists = [np.asarray(sequence).tolist() for sequence in sequences]
        paths: dict[int, np.ndarray] = {}
        tokens: list[int] = []
        depths: list[int] = []
        self.branches: list[np.ndarray] = []
        previous: Tokens = ()
        path = np.empty(0, dtype=np.int64)
        for index in sorted(range(len(sequences)), key=lists.__getitem__):
            sequence = lists[index]
            shared = shared_length(previous, sequence)
            new = len(sequence) - shared
            path = paths[index] = np.concatenate([path[:shared], len(tokens) + np.arange(new)])
            tokens += sequence[shared:]
            depths += range(shared, len(sequence))
            self.branches += [path] if new else []
            previous = sequence

        self.paths = [paths[index] for index in range(len(sequences))]
        """For each sequence, the node of each of its tokens."""
        self.tokens = torch.tensor(tokens, device=device)
        self.positions = torch.tensor(depths, device=device)
        self._longest = max(map(len, self.paths))
        self._attentions: dict[Hashable, Attention] = {}

    def attend(
        self, layer: nn.Module, query: Tensor, key: Tensor, value: Tensor, scale: float, window: int | None
    ) -> Tensor:
        query, key = query.to(value.dtype), key.to(value.dtype)  # Under autocast, rotation leaves them fp32.
        window = window if window and window < self._longest else None
        kind = window, query.shape, value.shape  # Gemma 4's layers differ in the size of their heads.
        if kind not in self._attentions:
            self._attentions[kind] = self._attention_for(query, value, window)
        return self._attentions[kind](query, key, value, scale)

    def _attention_for(self, query: Tensor, value: Tensor, window: int | None) -> Attention:
        return best_attention(self.branches, query, value, window)
