"""An episode in progress. Training, evaluation, gymnasium and the server all drive this one object."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from verihub.core.aio import to_the_end
from verihub.core.errors import VerifierError
from verihub.core.messages import read_message, text_of, with_content_read
from verihub.core.protocols import Session
from verihub.core.types import Conversation, FunctionCall, Message, Reply, Task, Tokens, Verdict
from verihub.envs.environment import Environment
from verihub.envs.interactions.tools.tool import names_of

MAX_CALLS = 64
"""The most tool calls in one message. Each may take a tool's whole time limit."""


class Feedback(NamedTuple):
    """What follows one of the policy's messages."""

    messages: tuple[Message, ...] = ()
    """The results of its tool calls, or the user's next message."""
    reward: float = 0.0
    """The reward for this turn, which is added to the episode's."""


class LiveEpisode:
    """One episode. Call `open`, then `step` until `is_over`, and call `close` if you leave before that."""

    def __init__(self, env: Environment, task: Task, *, with_format: bool = True) -> None:
        self.env, self.task = env.owner_of(task), task
        self.messages = self.env.opening(task, with_format=with_format)
        self.tools = tuple(task.tools)
        self.replies: list[str] = []
        """The whole text of each of the policy's messages."""
        self.turn_rewards: list[float] = []
        self.outcome: Reply | Verdict | None = None
        """Once it is over: the reply that the verifier is to grade, or why there is none."""
        self._session: Session | None = None
        self._tokens: list[int] = []

    @property
    def is_over(self) -> bool:
        return self.outcome is not None

    async def open(self) -> None:
        """Begin the interaction, which may add tools, and add to the prompt."""
        if self.env.interaction is None:
            return
        try:
            self._session = await self.env.interaction.open(self.task)
        except VerifierError as error:
            self.outcome = Verdict.error(str(error))
            return
        self.tools += tuple(self._session.tools)
        self.messages[-1] = Message(role="user", content=self.messages[-1]["content"] + self._session.briefing)

    def hear(self, said: str | Message, text: str | None = None, tokens: Tokens = ()) -> None:
        """Note the policy's message without acting on it. `text` and `tokens` are what was sampled, if known."""
        if isinstance(said, str):
            self.messages.append(read_message(said, with_tools=bool(self.tools)))
        else:  # What was sampled has been read already, in its model's own format.
            self.messages.append(with_content_read(said, with_tools=bool(self.tools)) if text is None else said)
        self.replies.append(text if text is not None else said if isinstance(said, str) else text_of(said))
        self._tokens += tokens

    async def step(
        self, said: str | Message, text: str | None = None, tokens: Tokens = (), *, is_last: bool = False
    ) -> Feedback:
        """Take the policy's message and answer it. The tools of a last message are still called."""
        if self.is_over:
            raise RuntimeError("the episode is over")
        self.hear(said, text, tokens)
        told: tuple[Message, ...] = ()
        reward = 0.0
        if (session := self._session) and self.env.interaction:
            is_last = is_last or len(self.replies) >= self.env.interaction.max_turns
            try:
                told = await self._answer(session, is_last)
                self.messages += told
                reward = await session.score_turn(self._conversation)
            except VerifierError as error:
                await self.abandon(Verdict.of_failure(error))
                return Feedback()
        self.turn_rewards.append(reward)
        if is_last or not told:
            await self.end()
        return Feedback(told, reward)

    async def _answer(self, session: Session, is_last: bool) -> tuple[Message, ...]:
        if session.tools and (calls := self.messages[-1].get("tool_calls")):
            # In order, since a call may depend on what the one before it changed.
            results = [(call, await _result(session, call["function"], place)) for place, call in enumerate(calls)]
            return tuple(
                Message(role="tool", content=result, tool_call_id=call["id"], name=call["function"]["name"])
                for call, result in results
            )
        text = None if is_last else await session.respond(self._conversation)
        return () if text is None else (Message(role="user", content=text),)

    @property
    def _conversation(self) -> Conversation:
        return Conversation(tuple(self.messages), tuple(self.replies))

    async def end(self) -> None:
        """End the episode, with its last reply to be graded."""
        try:
            own = await self._session.score(self._conversation) if self._session else None
            self.outcome = Reply(
                self.replies[-1], tuple(self.messages), tuple(self._tokens), own, tuple(self.replies[:-1])
            )
            if self._session and self.env.reads_state:
                self.outcome.state = await self._session.state()
        except VerifierError as error:
            self.outcome = Verdict.of_failure(error)
        await self.close()

    async def cut_short(self, verdict: Verdict) -> float:
        """End on a message that was heard and not acted on. Return that turn's penalty, since it earns nothing."""
        penalty = 0.0
        if self._session and verdict.reward is not None:
            with suppress(VerifierError):  # An error here would let a policy leave its group by being cut off.
                penalty = min(0.0, await self._session.score_turn(self._conversation))
        self.turn_rewards.append(penalty)
        await self.abandon(verdict)
        return penalty

    async def abandon(self, verdict: Verdict) -> None:
        """End the episode with nothing to grade."""
        if self._session and verdict.reward is not None:  # Where scores are negative, a flat 0 would be a prize.
            verdict = replace(
                verdict, reward=min(verdict.reward, await self._session.score_unfinished(self._conversation))
            )
        self.outcome = verdict
        await self.close()

    async def close(self) -> None:
        session, self._session = self._session, None
        if session:
            await to_the_end(session.close())

    async def verdict(self) -> Verdict:
        """Grade a finished episode by itself. The verdict leaves out the turns' rewards."""
        assert self.outcome is not None
        if isinstance(self.outcome, Verdict):
            return self.outcome
        return (await self.env.score(self.task, [self.outcome]))[0]

    def last_reward(self, verdict: Verdict, turn_reward: float) -> float:
        """What the last step pays where each turn was paid as it ended, so that the sum is the episode's reward."""
        return (verdict.reward or 0.0) + turn_reward - (0.0 if verdict.graded else sum(self.turn_rewards))


async def _result(session: Session, call: FunctionCall, place: int) -> str:
    if place >= MAX_CALLS:
        return f"Error: a message may have at most {MAX_CALLS} tool calls."
    if not call["name"]:
        return 'Error: that tool call cannot be read. It needs a "name", an object of "arguments", and no other key.'
    if call["name"] not in (names := names_of(session.tools)):
        return f"Error: there is no tool {call['name'][:80]!r}. The tools are: {', '.join(names)}."
    return (await session.call(call)).encode(errors="replace").decode()  # No tokenizer takes a lone surrogate.


def with_turn_rewards(verdict: Verdict, rewards: list[float]) -> Verdict:
    """The verdict on a whole episode. One that was not graded keeps only their penalty, so that it cannot gain."""
    if not any(rewards) or verdict.reward is None:
        return verdict
    if not verdict.graded:
        return replace(verdict, reward=verdict.reward + min(0.0, sum(rewards)))
    return replace(verdict, reward=verdict.reward + sum(rewards), parts={**verdict.parts, "turns": sum(rewards)})
