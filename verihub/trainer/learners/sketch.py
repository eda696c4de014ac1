"""A short linear image of a gradient that keeps its inner products, so domains are compared with no copy of it."""

import random

import torch
from torch import Tensor

WIDTH = 2**19 - 1
"""A cosine's standard error is about 1 / sqrt(WIDTH). It is prime, so a matrix's columns spread over all buckets."""


class CountSketch:
    """Each entry is added to one bucket, with a random sign. Every rank has the same buckets and signs."""

    def __init__(self, device: torch.device, width: int = WIDTH) -> None:
        self._width = width
        bits = torch.randint(2, (2 * width,), generator=torch.Generator().manual_seed(0))
        self._signs = (2.0 * bits - 1).to(device)

    def zeros(self) -> Tensor:
        return self._signs.new_zeros(self._width)

    @torch.no_grad()
    def add(self, sketch: Tensor, name: str, gradient: Tensor) -> None:
        """Neighbours go to neighbouring buckets, and take their signs from one pool, so it is a single pass."""
        entries, draws = gradient.reshape(-1), random.Random(name)
        bucket = draws.randrange(self._width)
        while len(entries):
            count, first = min(len(entries), self._width - bucket), draws.randrange(self._width)
            sketch[bucket : bucket + count].addcmul_(entries[:count], self._signs[first : first + count])
            entries, bucket = entries[count:], 0
