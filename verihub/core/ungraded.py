"""A reply that was cut off, or broke its checker, never outranks one that was graded, whatever the reward's sign."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from verihub.core.types import Verdict


@dataclass
class Floor:
    """The worst reward that one environment has given so far."""

    reward: float = math.inf

    def lowered(self, verdicts: Sequence[Verdict], lowest: float = math.inf) -> list[Verdict]:
        """Give each ungraded verdict the worst reward so far. `lowest` is the verifier's own `lowest_reward`."""
        self.reward = min([self.reward, lowest, *(each.reward for each in verdicts if each.reward is not None)])
        return [each if each.graded or each.reward is None else replace(each, reward=self.reward) for each in verdicts]


def lowered(verdicts: Sequence[Verdict], lowest: float) -> list[Verdict]:
    """Give each ungraded verdict the worst reward among these verdicts, or `lowest` if that is lower."""
    return Floor().lowered(verdicts, lowest)
