"""A shuffled order that visits every item before it repeats any."""

import numpy as np

from verihub.core.hashing import derive_seed


class ShuffledEpochs:
    """Each epoch's order follows from the seed and the epoch's number, so a resumed run needs only its count."""

    def __init__(self, *seed: int | str) -> None:
        self._seed, self._epoch, self._order = seed, -1, np.arange(0)

    def index(self, count: int, size: int) -> int:
        """Which of `size` items comes next, after `count` have been taken."""
        epoch, position = divmod(count, size)
        if (epoch, size) != (self._epoch, len(self._order)):
            self._epoch, self._order = epoch, np.random.default_rng(derive_seed(*self._seed, epoch)).permutation(size)
        return int(self._order[position])
