"""One environment's curriculum: its current difficulty, and the tasks that are drawn less often."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from verihub.core.types import Group, Verdict
from verihub.rollout.shares import MixtureSettings

_LEAST_GROUPS, _LEAST_REPLIES = 4, 32


def success_of(verdict: Verdict) -> float:
    """Return 1 for a right reply and 0 for a wrong one. A bare score is clipped to that range."""
    return min(max(verdict.reward or 0.0, 0.0), 1.0) if verdict.correct is None else float(verdict.correct)


@dataclass
class Curriculum:
    difficulty: int | None = None
    """The current difficulty, or None if the entry's holds throughout."""
    hardest: int = 1
    groups: int = 0
    replies: int = 0
    successes: float = 0.0
    """Like `groups` and `replies`, it counts from when the difficulty was last considered."""
    settled: set[int] = field(default_factory=set)
    """Tasks whose latest group was all right or all wrong."""

    def observe(self, groups: Sequence[Group], settings: MixtureSettings) -> None:
        for group in groups:
            verdicts = [episode.verdict for episode in group.episodes if episode.verdict.status == "ok"]
            if group.id.difficulty != self.difficulty or not verdicts:
                continue
            if settings.revisit < 1 and len(verdicts) > 1:
                (self.settled.discard if group.has_mixed_outcomes else self.settled.add)(group.id.index)
            self.groups, self.replies = self.groups + 1, self.replies + len(verdicts)
            self.successes += sum(map(success_of, verdicts))
        if self.difficulty and self.groups >= _LEAST_GROUPS and self.replies >= _LEAST_REPLIES:
            rate = self.successes / self.replies
            moved = self.difficulty + (rate > settings.harder_above) - (rate < settings.easier_below)
            if moved != self.difficulty and 1 <= moved <= self.hardest:
                self.difficulty, self.settled = moved, set()
            self.groups, self.replies, self.successes = 0, 0, 0.0
