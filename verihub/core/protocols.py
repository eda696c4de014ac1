"""The interfaces between the layers: verifiers, judges, interactions, task sources and engines."""

import asyncio
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from verihub.core.errors import InputError, VerifierError, describe
from verihub.core.types import (
    Conversation,
    EpisodeKey,
    FunctionCall,
    Reply,
    Request,
    Split,
    Task,
    ToolSchema,
    Turn,
    Verdict,
)


class Judge(Protocol):
    """A model that verifiers consult, in this process or on a server."""

    @property
    def name(self) -> str: ...

    @property
    def usage(self) -> Counter[str]:
        """Requests and tokens so far. Verifiers that share the model share this object."""

    async def start(self) -> str:
        """Load it, and return its revision."""

    async def ask(self, question: Mapping[str, Any]) -> Any:
        """Return the judge's answer. Raise `VerifierError` if there is no readable one."""

    def close(self) -> None: ...


class Likelihood(Protocol):
    """The policy under training, as one environment prompts it."""

    async def __call__(self, task: Task, openings: Sequence[str], text: str) -> list[float | None]:
        """The mean probability of the tokens of `text` in a reply that starts with each opening. None if too long."""


class NoGold(str):
    """The problem of a task whose file says on purpose that it has no answer. Such a row was not misread."""


class Verifier(ABC):
    """Scores replies. It raises `VerifierError` when it fails through no fault of the reply."""

    instruction: str = ""
    """The sentence that tells a policy the answer format that this verifier reads."""
    loads_model: bool = False
    reads_only_answer: bool = False
    """Whether it needs nothing of a task but the answer, which `answer_problem` checks."""
    revision: str = ""
    """A text that changes when the verdicts could change for a cause that the settings do not show."""
    ranks_group: bool = False
    """Whether `score_group` compares the replies with each other. Only `score` then measures one alone."""
    takes_group: bool = False
    """Whether it must get all of a task's replies in one call, in training and outside it."""
    shapes_only: bool = False
    """Whether it judges only a reply's form. In a composition it then has no say in correctness."""
    only_guards: bool = False
    """Whether, in a gate, it only checks another part, which then gives the instruction and the solution."""
    judges: Sequence[Judge] = ()
    needs_policy: bool = False
    reads_state: bool = False
    """Whether it needs `Reply.state`, which is gathered only if so."""

    @abstractmethod
    async def score(self, task: Task, reply: str) -> Verdict: ...

    async def score_group(self, task: Task, replies: Sequence[str]) -> list[Verdict]:
        """Score each reply alone. Batched and pairwise verifiers override this."""
        return list(await asyncio.gather(*(self._score_or_blame(task, reply) for reply in replies)))

    async def verdicts(self, task: Task, replies: Sequence[str], *, ranked: bool = False) -> list[Verdict]:
        """Grade replies, raising only for bad input. Replies may affect each other's rewards only if `ranked`."""
        has_rows = any(isinstance(reply, Reply) and reply.task for reply in replies)
        try:
            if (ranked or not self.ranks_group) and (self.takes_group or not has_rows):
                return await self.score_group(task, replies)
        except VerifierError as error:
            return [Verdict.error(str(error))] * len(replies)
        except InputError:
            raise
        except Exception as error:
            if self.ranks_group:  # A score given alone is not on the scale of a ranking.
                return [Verdict.error(f"the verifier raised {describe(error)}")] * len(replies)
        return await Verifier.score_group(self, task, replies)

    async def _score_or_blame(self, task: Task, reply: str) -> Verdict:
        task = reply.task if isinstance(reply, Reply) and reply.task else task
        try:
            return await self.score(task, reply)
        except VerifierError as error:
            return Verdict.of_failure(error)
        except InputError:
            raise
        except Exception as error:
            reason = f"the verifier raised {describe(error)}"
            is_outage = isinstance(error, OSError) or not await self._grades_its_solution(task)
            return Verdict.error(reason) if is_outage else Verdict.ungradable(reason)

    async def _grades_its_solution(self, task: Task) -> bool:
        """Check that it can grade the task's solution. If so, a crash on this task was the reply's doing."""
        try:
            return (await self.score(task, self.solution(task) or "This is no answer.")).status == "ok"
        except Exception:
            return False

    def advice(self, unread: Sequence[tuple[Task, str]]) -> str | None:
        """Suggest an option that would find an answer in most of these replies, in which none was found."""
        return None

    def doubt(self, task: Task) -> str | None:
        """Say why right replies to this task might be refused. Tasks with the same cause get the same words."""
        return None

    def lowest_reward(self, task: Task) -> float:
        """Return the reward for a reply that cannot be graded, so that being cut off never pays."""
        return 0.0

    async def ungraded_reward(self, task: Task) -> float:
        """Return `lowest_reward`, or less if only a trial shows how low rewards go, as with a user's function."""
        return self.lowest_reward(task)

    async def floor_for(self, task: Task, verdicts: Sequence[Verdict]) -> float:
        """Return the most that an ungraded verdict among these may get. No trial is made if all were graded."""
        return self.lowest_reward(task) if all(each.graded for each in verdicts) else await self.ungraded_reward(task)

    def use_policy(self, policy: Likelihood) -> None:  # noqa: B027
        """The trainer calls this if `needs_policy`."""

    def instruction_for(self, task: Task) -> str:
        """`instruction`, or nothing if the task's prompt asks for a format of its own that this verifier reads."""
        return self.instruction

    def task_problem(self, task: Task) -> str | None:
        """Say what this verifier needs from a task and does not find, without running anything."""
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


class Session:
    """An interaction's side of one episode. It may have state, so no call to it is ever repeated.

    A method raises `ReplyFault` where the policy caused a failure, and else `VerifierError`. Either ends the episode.
    """

    tools: Sequence[ToolSchema] = ()
    briefing: str = ""
    """Text that follows the task's prompt."""

    async def call(self, function: FunctionCall) -> str:
        """A tool's result. For a bad call it is a text that says what was wrong."""
        return "Error: there are no tools."

    async def respond(self, conversation: Conversation) -> str | None:
        """The user's answer to a message without tool calls. None ends the episode."""
        return None

    async def score_turn(self, conversation: Conversation) -> float:
        return 0.0

    async def score(self, conversation: Conversation) -> Verdict | None:
        """Return the session's own verdict on the episode, if it has one. Verifiers find it in `Reply.verdict`."""
        return None

    async def state(self) -> dict[str, Any] | None:
        """The plain data among the attributes of a user's class, if it has one."""
        return None

    async def score_unfinished(self, conversation: Conversation) -> float:
        """Return the highest reward that an episode which was cut off may get. This does not raise."""
        return 0.0

    async def close(self) -> None:
        """Called once, however the episode ends. It does not raise."""


class Interaction(ABC):
    """What answers a policy between its turns. It holds the workers that all its sessions share."""

    instruction: str = ""
    max_turns: int
    revision: str = ""
    tools: Sequence[ToolSchema] = ()
    """The tools that every session has. They are known once the interaction has started."""
    scores: bool = False
    """Whether its sessions give verdicts."""
    files: Sequence[Path | None] = ()
    """The user's files whose tools run outside a sandbox. None stands for code without a file."""
    has_state: bool = True
    """Whether sessions keep state. If not, a new session can continue another's conversation."""

    @abstractmethod
    async def open(self, task: Task) -> Session: ...

    def task_problem(self, task: Task) -> str | None:
        return None

    async def start(self) -> None: ...  # noqa: B027

    def close(self) -> None: ...  # noqa: B027


class Responder(Interaction):
    """An interaction with neither tools nor state."""

    has_state = False

    @abstractmethod
    async def respond(self, task: Task, replies: Sequence[str]) -> str | None:
        """What the policy is told after the last of `replies`. None ends the episode, and that reply is graded."""

    async def open(self, task: Task) -> Session:
        return _ResponderSession(self, task)


class _ResponderSession(Session):
    def __init__(self, responder: Responder, task: Task) -> None:
        self._responder, self._task = responder, task

    async def respond(self, conversation: Conversation) -> str | None:
        return await self._responder.respond(self._task, conversation.replies)


class TaskSource(Protocol):
    def split(self, name: Split) -> Sequence[Task]: ...

    def fingerprint(self) -> str:
        """A hash that changes when the tasks do."""


class Engine(Protocol):
    def generate(self, requests: Sequence[Request]) -> AsyncIterator[tuple[int, list[Turn]]]:
        """Yield each request's position with its replies, in any order. Calls may overlap."""


@runtime_checkable
class KeepsEpisodes(Protocol):
    """An engine that holds something for an episode between its turns."""

    async def forget(self, episodes: Sequence[EpisodeKey]) -> None:
        """Drop what is held for these episodes, which have ended."""
