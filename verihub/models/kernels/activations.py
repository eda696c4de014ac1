"""What the sampler computed in each layer, kept so that the learner need not compute it again."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from verihub.core.types import Tokens


class Narrow(NamedTuple):
    """What a layer's backward pass needs beside its input. Each tensor is [tokens, width]."""

    projected: Tensor
    """Queries, keys and values, side by side and not yet rotated."""
    middle: Tensor
    """The hidden states after attention."""
    output: Tensor


class Places(NamedTuple):
    """Where some tokens' activations are held."""

    buffers: Sequence[np.ndarray]
    rows: np.ndarray
    """[kept layers, tokens]. The kept layers are the model's first."""

    @property
    def depth(self) -> int:
        return len(self.rows)

    def read(self, layer: int, part: str) -> Tensor:
        return torch.from_numpy(self.buffers[Narrow._fields.index(part)][self.rows[layer]])


class Recording(NamedTuple):
    """Where one forward pass writes. Each token has a slot, which is its number among all that were recorded."""

    slots: range
    places: Places
    among: Sequence[int] | None
    """The rows of the pass that are tokens, if some only fill a place."""

    def write(self, layer: int, narrow: Narrow) -> None:
        if layer < self.places.depth:
            for buffer, part in zip(self.places.buffers, narrow, strict=True):
                buffer[self.places.rows[layer]] = part.numpy() if self.among is None else part.numpy()[self.among]


class Activations:
    """Holds the activations of the tokens that one version of the weights has read, on a CPU.

    Past the budget it gives up the last layer, for all tokens. So what it keeps depends on how many tokens there were
    and not on their order. That matters because a pass that is repeated rounds differently.
    """

    def __init__(self, layers: int, widths: Sequence[int], budget_bytes: int) -> None:
        self._layers, self._capacity = layers, budget_bytes // (4 * sum(widths))
        # A page takes no memory until it is written, and rows are used from the first.
        self._buffers = [np.empty((self._capacity, width), np.float32) for width in widths]
        self.clear()

    def clear(self) -> None:
        self._count, self._depth = 0, self._layers
        self._rows = [np.empty((self._layers, 0), np.int64)]
        self._free = np.arange(self._capacity)
        self._sequences: dict[Tokens, tuple[int, np.ndarray]] = {}

    @property
    def depth(self) -> int:
        """How many of the first layers it holds."""
        return self._depth if self._sequences else 0

    def recording(self, count: int, among: Sequence[int] | None = None) -> Recording:
        slots = range(self._count, self._count + count)
        self._count = slots.stop
        if (depth := min(self._layers, self._capacity // self._count)) < self._depth:
            rows, self._depth = self._all_rows(), depth
            self._rows, self._free = [rows[:depth]], np.concatenate([self._free, rows[depth:].ravel()])
        taken, self._free = self._free[: depth * count], self._free[depth * count :]
        self._rows.append(taken.reshape(depth, count))
        return Recording(slots, Places(self._buffers, self._rows[-1]), among)

    def name(self, tokens: Tokens, slots: Sequence[int], rank: int) -> None:
        """Say which slots a sequence's tokens have. Of two equal sequences the lower rank stays, whichever is first."""
        is_first = tokens not in self._sequences or rank < self._sequences[tokens][0]
        if self._depth and len(slots) == len(tokens) and is_first:
            self._sequences[tokens] = rank, np.array(slots, np.int32)

    def find(self, sequences: Sequence[Tokens], paths: Sequence[np.ndarray]) -> Places | None:
        """The places of a prefix tree's nodes, if the sampler has read every one of its sequences."""
        slots = np.empty(1 + max(path[-1] for path in paths), np.int32)
        for sequence, path in zip(sequences, paths, strict=True):
            if not (named := self._sequences.get(sequence)):
                return None
            slots[path] = named[1]
        return Places(self._buffers, self._all_rows()[:, slots])

    def _all_rows(self) -> np.ndarray:
        if len(self._rows) > 1:
            self._rows = [np.concatenate(self._rows, 1)]
        return self._rows[0]
