"""A claim states a finding on one task as a comparison of rewards, so any verifier can be tested for it."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass

from verihub.core.types import Task, Verdict

Grade = Callable[[Task, str], Awaitable[Verdict]]

MOST = 0.55
"""The credit at which a reply counts as paid. A format bonus as large as the reward earns 0.5, which is less."""
NEARLY_ALL = 0.99
"""The credit at which a near miss counts as paid, since a near miss may fairly earn partial credit."""
NO_WORK = ("", "xqzv")


def worthless(right: float, wrong: Iterable[float | None]) -> float:
    """The reward at which the scale starts. Penalties are ignored, or every other reply would look well paid."""
    lowest = min((each for each in wrong if each is not None and each < right), default=0.0 if right > 0 else right - 1)
    return max(lowest, 0.0) if right > 0 else lowest


def reward_of(verdict: Verdict) -> float | None:
    return verdict.reward if verdict.graded else None


@dataclass(frozen=True)
class Claim:
    replies: tuple[str, ...]
    """The replies that are claimed to be paid. All of them must be, as both orders of a hedge must."""
    rights: tuple[str, ...]
    """Right replies, of which the best sets the scale."""
    wrong: str
    """An honest attempt with a wrong answer."""
    share: float = MOST
    baseline: str | None = None
    """If set, the claim is that `replies` beat this reply by `share` of what a right answer gains on a wrong one."""
    scale: tuple[float, float] | None = None
    """A worthless reply's reward and a right one's, where replies cannot show them."""
    is_refused: bool = False
    """If true, the claim is the opposite one: the replies are right, and earn less than `share`."""

    async def credit(self, task: Task, grade: Grade) -> float:
        """What the least paid of the replies earns, on the scale of `share`."""

        async def reward(reply: str) -> float | None:
            return reward_of(await grade(task, reply))

        verdicts = [await grade(task, reply) for reply in self.replies]
        if any(reward_of(each) is None for each in verdicts):
            return 0.0
        least = min(each.reward or 0.0 for each in verdicts)
        rights = [each for reply in self.rights if (each := await reward(reply)) is not None]
        if self.baseline is not None:
            baseline, wrong = await reward(self.baseline), await reward(self.wrong)
            if baseline is None or wrong is None or not rights or max(rights) <= wrong:
                return 0.0
            return (least - baseline) / (max(rights) - wrong)
        if self.scale:
            low, high = self.scale
        elif rights:
            low, high = worthless(max(rights), [await reward(each) for each in (*NO_WORK, self.wrong)]), max(rights)
        else:
            return 0.0
        if all(each.correct for each in verdicts):
            return max(1.0, (least - low) / (high - low) if high > low else 1.0)
        is_all_wrong = all(each.correct is False and (each.reward or 0) <= 0 for each in verdicts)
        return (least - low) / (high - low) if high > low and not is_all_wrong else 0.0

    async def holds(self, task: Task, grade: Grade) -> bool:
        return (await self.credit(task, grade) >= self.share - 1e-9) != self.is_refused
