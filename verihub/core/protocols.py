"""The seams between folders."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from typing import Protocol

from verihub.core.errors import VerifierError
from verihub.core.types import Request, Split, Task, Turn, Verdict


class Verifier(ABC):
    """Scores replies. It raises `VerifierError` when it fails through no fault of the reply."""

    instruction: str = ""
    """Tells a policy the answer format that this verifier reads."""
    loads_model: bool = False
    reads_only_answer: bool = False
    """Of a task it needs the answer alone, and `answer_problem` checks that."""
    revision: str = ""
    """Changes when the verdicts could, for a cause that the verifier's settings do not show."""

    @abstractmethod
    async def score(self, task: Task, reply: str) -> Verdict: ...

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        """Score each reply alone. Batched and pairwise verifiers override this."""

        async def score_or_error(reply: str) -> Verdict:
            try:
                return await self.score(task, reply)
            except VerifierError as error:
                return Verdict.error(str(error))

        return list(await asyncio.gather(*map(score_or_error, replies)))

    async def verdicts(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        """`score_group`, with a failure of the whole group as an error for each reply."""
        try:
            return await self.score_group(task, replies)
        except VerifierError as error:
            return [Verdict.error(str(error))] * len(replies)

    def task_problem(self, task: Task) -> str | None:
        """What this verifier needs from a task and does not find, judged without running anything."""
        return self.answer_problem(task.answer)

    def answer_problem(self, answer: str | None) -> str | None:
        return None

    def final_answer(self, task: Task) -> str | None:
        """The part of a file's answer that a reply must match."""
        return task.answer

    def solution(self, task: Task) -> str | None:
        """A reply that should be paid in full, if the task holds one."""
        return task.answer

    def ballot(self, extracted: str) -> str | None:
        """An answer in the form in which it counts in a majority vote. None where a vote has no meaning."""
        return None

    async def start(self) -> None:  # noqa: B027
        """Get workers ready, so that a missing sandbox or model shows before training. Optional."""

    def close(self) -> None:  # noqa: B027
        """Stop the workers that this verifier started."""


class Interaction(ABC):
    """Answers a policy between its turns. It keeps no state, so any worker can serve any turn."""

    instruction: str = ""
    max_turns: int
    revision: str = ""

    @abstractmethod
    async def respond(self, task: Task, replies: Sequence[str]) -> str | None:
        """What the policy is told after the last of `replies`. None ends the episode, and that reply is graded."""

    def task_problem(self, task: Task) -> str | None:
        return None

    async def start(self) -> None: ...  # noqa: B027

    def close(self) -> None: ...  # noqa: B027


class TaskSource(Protocol):
    def split(self, name: Split) -> Sequence[Task]: ...

    def fingerprint(self) -> str:
        """A hash that changes when the tasks do."""


class Engine(Protocol):
    def generate(self, requests: Sequence[Request]) -> AsyncIterator[tuple[int, list[Turn]]]:
        """Yield each request's position with its replies, in any order."""
