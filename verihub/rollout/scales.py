"""Put environments' rewards on one scale, so that a reward model's range cannot drown a domain of 0 and 1."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

_DECAY = 0.9
_WIDE = 2.0
"""Rewards that stay this near to 0 are a rule's, perhaps with some shaping."""


class Scale(NamedTuple):
    mean: float
    deviation: float

    def __call__(self, reward: float) -> float:
        """Rescale a reward to the mean and the deviation of a fair coin."""
        return 0.5 + 0.5 * (reward - self.mean) / (self.deviation + 1e-6)


@dataclass
class Moments:
    """The running mean and variance of one environment's rewards, with older steps counting for less."""

    count: float = 0.0
    mean: float = 0.0
    squares: float = 0.0
    """The sum of the squared distances from the mean."""
    is_wide: bool = False

    def add(self, rewards: Sequence[float]) -> None:
        self.count, self.squares = _DECAY * self.count, _DECAY * self.squares
        for reward in rewards:
            self.count += 1
            distance = reward - self.mean
            self.mean += distance / self.count
            self.squares += distance * (reward - self.mean)
            self.is_wide |= abs(reward) > _WIDE

    @property
    def scale(self) -> Scale:
        return Scale(self.mean, math.sqrt(max(0.0, self.squares) / self.count))


def scales_of(moments: Mapping[str, Moments], which: str) -> dict[str, Scale]:
    """Return the scale of each environment that needs one. Under `wide`, one that trains alone needs none."""
    reconciles_wide = which == "wide" and len(moments) > 1
    return {
        env: m.scale for env, m in moments.items() if m.count and (which == "all" or (reconciles_wide and m.is_wide))
    }
