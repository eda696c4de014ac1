"""A class as an interaction, with one instance for each episode."""

import asyncio
import atexit
import os
import threading
import uuid
from concurrent.futures import Future
from typing import Any

from verihub.core.aio import run_apart, start_in_background
from verihub.core.errors import ReplyFault, VerifierError
from verihub.core.protocols import Interaction, Session
from verihub.core.types import Conversation, FunctionCall, Message, Task, Verdict
from verihub.core.wire import from_wire
from verihub.envs.interactions.tools.host import Step
from verihub.envs.interactions.tools.hosted import Hosted
from verihub.verifiers.extract import forms
from verihub.verifiers.own.attempt import Outcome

_IDLE_REPLIES = ("Done.", "1")


class ClassInteraction(Interaction):
    def __init__(self, hosted: Hosted) -> None:
        self.hosted, self._sessions, self._pid, self._lock = hosted, set[ClassSession](), os.getpid(), threading.Lock()
        self.max_turns, self.revision, self.tools = hosted.settings.max_turns, hosted.revision, hosted.tools
        self.files = hosted.files
        self.scores = not hosted.hooks.isdisjoint({"score", "get_reward"})

    async def open(self, task: Task) -> "ClassSession":
        session = ClassSession(self, task)
        with self._lock:
            if not self._sessions:
                atexit.register(self._close_sessions)
            self._sessions.add(session)
        try:
            outcome = await self.hosted.perform("open", session.id, task=task)
            if outcome.kind != "returned":
                raise VerifierError(f"'{self.hosted.name}' could not begin an episode: it {outcome.problem}")
        except BaseException:
            await session.close()
            raise
        session.briefing = outcome.value
        return session

    def forget(self, session: "ClassSession") -> None:
        with self._lock:
            self._sessions.discard(session)
            if not self._sessions:
                atexit.unregister(self._close_sessions)

    def _close_sessions(self) -> None:
        async def close_all() -> None:
            await asyncio.gather(*(session.close() for session in list(self._sessions)))

        if self._sessions and self._pid == os.getpid():
            run_apart(close_all())

    def close(self) -> None:
        self._close_sessions()
        self.hosted.close()


class ClassSession(Session):
    def __init__(self, interaction: ClassInteraction, task: Task) -> None:
        self._interaction, self._hosted, self._task = interaction, interaction.hosted, task
        self.id, self.tools = uuid.uuid4().hex, interaction.tools
        self._closing: Future[None] | None = None
        self._unexplained: str | None = None
        """A failure that the controls had too. Only the rest of the group can show that the episode was to blame."""

    async def call(self, function: FunctionCall) -> str:
        return await self._hosted.call(self.id, function)

    async def respond(self, conversation: Conversation) -> str | None:
        text: str | None = await self._ask("respond", conversation) if "respond" in self._hosted.hooks else None
        return text

    async def score_turn(self, conversation: Conversation) -> float:
        verdict = await self._verdict("score_turn", conversation) if "score_turn" in self._hosted.hooks else None
        return (verdict.reward or 0.0) if verdict else 0.0

    async def score(self, conversation: Conversation) -> Verdict | None:
        verdict = await self._verdict("score", conversation) if self._interaction.scores else None
        return Verdict.error(self._unexplained) if self._unexplained else verdict

    async def _verdict(self, step: Step, conversation: Conversation) -> Verdict | None:
        if (fields := await self._ask(step, conversation)) is None:
            return None
        if (verdict := Verdict(**fields)).status == "error":  # As a verdict it would be retried, and the reply blamed.
            raise VerifierError(verdict.reason)
        return verdict

    async def state(self) -> dict[str, Any] | None:
        if (outcome := await self._hosted.perform("state", self.id)).kind != "returned":
            raise VerifierError(f"reading the attributes of '{self._hosted.name}' {outcome.problem}")
        return dict(from_wire(outcome.value))

    async def score_unfinished(self, conversation: Conversation) -> float:
        if not (self._interaction.scores and conversation.replies):
            return 0.0
        outcome = await self._hosted.perform("score", self.id, conversation.messages)
        return float(outcome.value["reward"] or 0) if outcome.kind == "returned" else 0.0

    async def _ask(self, step: Step, conversation: Conversation) -> Any:
        """Call a method of the instance, and find who is to blame if it fails. Return None if that is unknown."""
        if self._unexplained:
            return None
        outcome = await self._hosted.perform(step, self.id, conversation.messages)
        if outcome.kind == "returned":
            return outcome.value
        problem = f"'{step}' of '{self._hosted.name}' {outcome.problem}"
        if outcome.kind in ("outage", "ended"):
            raise VerifierError(problem)
        control = await self._control(step, conversation)
        if control.kind == "returned":
            self._hosted.warn(step, f"{outcome.problem} on an episode, and works on others. Such episodes are wrong.")
            raise ReplyFault(f"on this episode {problem}")
        if control.kind != "failed" or not self._interaction.scores:
            raise VerifierError(problem)
        self._unexplained = problem
        return None

    async def _control(self, step: Step, conversation: Conversation) -> Outcome:
        """Try the method on new instances whose policy only answers. This episode's instance is never asked again."""
        roles = [message["role"] for message in conversation.messages]
        first_reply = [place for place, role in enumerate(roles) if role == "assistant"][-len(conversation.replies)]
        gold = self._task.answer
        golds = [] if gold is None else [form(str(gold)) for form in (forms.BARE, *forms.COMMON[:3])]
        for reply in dict.fromkeys([*golds, *_IDLE_REPLIES]):
            messages = (*conversation.messages[:first_reply], Message(role="assistant", content=reply))
            other = await self._interaction.open(self._task)
            try:
                outcome = await self._hosted.perform(step, other.id, messages)
            finally:
                await other.close()
            if outcome.kind != "failed":
                break
        return outcome

    async def close(self) -> None:
        # On the lasting loop, so that it goes on if the caller is cancelled.
        self._closing = self._closing or start_in_background(self._close())
        await asyncio.shield(asyncio.wrap_future(self._closing))

    async def _close(self) -> None:
        outcome = await self._hosted.perform("close", self.id)
        if outcome.kind not in ("returned", "ended"):
            self._hosted.warn("close", f"{outcome.problem}.")
        self._interaction.forget(self)
