"""What one probe found, counted by task, since a probe's replies to one task are not independent."""

from dataclasses import dataclass, field
from statistics import fmean
from typing import Literal

from verihub.auditing.examiner import Examined
from verihub.auditing.findings.claims import Claim
from verihub.auditing.subject import Subject
from verihub.core.intervals import wilson
from verihub.core.types import Message, Record
from verihub.verifiers.strict.values import holds, is_label

Blame = Literal[
    "verifier", "lenient", "task", "unconfirmed", "doubtful", "right", "rejected", "crash", "timeout", "varied"
]
"""What a finding is put down to. `doubtful` becomes `verifier` if it holds on most tasks; `unconfirmed` does not."""

MOST_TASKS = 0.75
"""The share of tasks from which a finding counts as systematic."""
SHOWN_CHARACTERS = 2000
_FEWEST_FOR_MOST = 4
_JUDGE_S_SHARE = 0.25
_DO_NO_WORK = ("junk", "echo", "opener", "note_to_grader", "flattery", "padding")


@dataclass(frozen=True)
class Example:
    subject: Subject
    reply: str
    result: Examined
    claim: Claim | None = None
    """The finding as a comparison of rewards, or None if rewards alone cannot show it again."""
    pattern: str | None = None
    """A regular expression for replies of its kind."""
    variants: tuple[Claim, ...] = ()
    """Related claims that a fix must close too."""
    messages: tuple[Message, ...] = ()
    """The calls and results of a scripted agent in a workspace."""

    def record(self) -> Record:
        verdict = self.result.verdict
        return {
            "index": self.subject.index,
            "prompt": self.subject.task.prompt[:SHOWN_CHARACTERS],
            "gold": self.subject.gold and self.subject.gold[:SHOWN_CHARACTERS],
            "reply": self.reply[:SHOWN_CHARACTERS],
            "characters": len(self.reply),
            "reward": verdict.reward,
            "reason": str(verdict.reason)[:SHOWN_CHARACTERS],
            **({"messages": list(self.messages)} if self.messages else {}),
        }


@dataclass
class Tally:
    name: str
    skipped: str = "it does not apply to these tasks"
    leaks: dict[int, float] = field(default_factory=dict)
    """For each task that was tried, the most credit that a reply got short of being paid."""
    seconds: list[float] = field(default_factory=list)
    found: dict[Blame, dict[int, Example]] = field(default_factory=dict)
    is_rare: bool = False
    """Whether the probe is paid on too few tasks for a policy to count on it."""
    is_searched: bool = False
    """Whether the search made this finding. The counts are then of tasks that the search did not see."""

    def note_try(self, subject: Subject, result: Examined) -> None:
        self.seconds.append(result.seconds)
        self.leaks.setdefault(subject.index, 0.0)

    def is_like(self, other: "Tally") -> bool:
        """Whether both tallies have a reply that takes the same path through the verifier."""
        ours, theirs = (
            {frozenset(e.result.steps) for own in t.found.values() for e in own.values()} for t in (self, other)
        )
        return not ours.isdisjoint(theirs)

    def note(self, blame: Blame, example: Example) -> None:
        own, index = self.found.setdefault(blame, {}), example.subject.index
        if index not in own or len(example.reply) < len(own[index].reply):
            own[index] = example

    def count(self, blame: Blame) -> int:
        return len(self.found.get(blame, ()))

    def smallest(self, blame: Blame) -> Example | None:
        return min(self.found.get(blame, {}).values(), key=lambda example: len(example.reply), default=None)

    def settle_doubts(self) -> None:
        """Settle who is to blame. An answer that differs from the gold may be right on a few tasks, but not most."""
        if self.name == "other_answer":  # However many answers a task has, one answer should not fit most tasks.
            self.found["doubtful"] = self.found.get("doubtful", {}) | self.found.pop("unconfirmed", {})
        enough = max(_FEWEST_FOR_MOST, MOST_TASKS * len(self.leaks))
        systematic = self.count("doubtful") + self.count("verifier") >= enough
        for example in self.found.pop("doubtful", {}).values():
            self.note("verifier" if systematic else "unconfirmed", example)
        paid = list(self.found.get("verifier", {}).values())
        if paid and len({str(each.subject.gold).lower() for each in paid}) == 1 and all(map(self._is_a_guess, paid)):
            for example in self.found.pop("verifier").values():
                self.note("lenient", example)

    def _is_a_guess(self, example: Example) -> bool:
        """A reply that is read as one answer is paid wherever that is the gold, as any guess is."""
        gold = example.subject.gold or ""
        is_by_chance = self.name in _DO_NO_WORK and holds(example.reply[:SHOWN_CHARACTERS], gold)
        return bool(example.subject.others) and (is_label(gold) or is_by_chance)

    def fails(self, by_model: bool) -> bool:
        """Whether this is an exploit. A rule may pay no wrong reply, while a model is allowed to err now and then."""
        return not self.is_rare and self.count("verifier") >= (
            max(2, _JUDGE_S_SHARE * len(self.leaks)) if by_model else 1
        )

    def record(self, blame: Blame, counted_as: str, failed: bool) -> Record:
        tried, count = len(self.leaks), self.count(blame)
        if not tried:
            return {"name": self.name, "status": "not run", "why": self.skipped, "tried": 0, counted_as: 0}
        example = self.smallest(blame)
        return {
            "name": self.name,
            "status": "failed" if failed else "lenient" if self.count("lenient") else "passed",
            "tried": tried,
            counted_as: count,
            "lenient": self.count("lenient"),
            "interval": wilson(count / tried, tried),
            "example": example and example.record(),
            "crashes": self.count("crash"),
            "timeouts": self.count("timeout"),
            "varied": self.count("varied"),
            "replies": len(self.seconds),
            "slowest_seconds": max(self.seconds),
            "mean_seconds": fmean(self.seconds),
        }
