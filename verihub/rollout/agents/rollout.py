"""The episodes of one task, each played by the entry's agent."""

import asyncio
import functools
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace

from verihub.core.hashing import derive_seed
from verihub.core.messages import joined, tool_call
from verihub.core.types import AgentLog, EpisodeKey, Group, Message, Reply, Request, Sampling, Turn, Verdict
from verihub.envs.episode import LiveEpisode
from verihub.rollout.agents.batch import AgentBatch
from verihub.rollout.agents.calls import OUT_OF_TOKENS, AgentCalls, Choice
from verihub.rollout.agents.episode import AgentEpisode
from verihub.rollout.agents.failures import AgentEnding
from verihub.rollout.group_rollout import BaselineReplies, GroupRollout
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import ServerTemplate


class AgentRollout(GroupRollout):
    def __init__(
        self,
        draw: Draw,
        n: int,
        sampling: Sampling,
        prompter: Prompter,
        grade_truncated: bool,
        keys: Sequence[EpisodeKey],
        batch: AgentBatch,
    ) -> None:
        super().__init__(draw, n, sampling, prompter, grade_truncated, keys)
        assert self._env.agent
        self._agent, self._batch, self._history = self._env.agent, batch, batch.histories[self._env.id]
        self._logs: dict[int, AgentLog] = {}
        batch.expect(self._env.id, keys)

    async def play(self, number: int) -> None:
        live, key = self._episodes[number], self._keys[number]
        sample, seed = functools.partial(self._batch.sample, key), derive_seed(self._draw.seed, number)
        room = self._prompter.room(self._draw.id)
        calls = AgentCalls(self._template, sample, self._sampling, seed, self._agent.settings.max_turns, room)
        async with self._batch.slots:
            ending = await AgentEpisode(self._agent, live, calls, self._warn).run(self._batch.server)
        if seen := calls.seen:
            await self._conclude(number, seen, ending, calls.is_cut)
        else:
            await live.abandon(Verdict.error(ending.reason))
        await self._batch.check(self._env.id, key, ending, self._trials)
        if ending.kind != "returned":
            outcome = "is left out" if ending.kind == "error" else "gets the worst reward"
            self._warn(f"{ending.reason.removesuffix('.')}. Such an episode {outcome}.", ending.reached)
        if not seen:
            # A record and a group's age need a turn. The verdict is an error, so nothing is learnt from this one.
            request = self._move((number,), self._prompt, 1, seed).request
            self._turns[number].append(replace(await sample(request), text="", stop_reason="stop"))
            live.messages.append(Message(role="assistant", content=""))
            self._logs[number] = AgentLog(("",), ())

    def _warn(self, message: str, kind: object = None) -> None:
        self._history.warn(f"{self._env.id}: {message}", kind)

    async def _conclude(self, number: int, seen: Sequence[Choice], ending: AgentEnding, is_cut: bool) -> None:
        live, last = self._episodes[number], seen[-1]
        messages, replies = _with_returned(last, ending.text)
        if not live.is_over:
            if fault := self._fault_of(ending, last, is_cut):
                live.hear(messages[-1], replies[-1])
                await live.cut_short(fault)
            elif live.replies[-1:] == [messages[-1]["content"]]:  # The agent gave it to `respond` already.
                await live.end()
            else:  # The agent has had its chance to run any calls of this message.
                await live.step(Message(role="assistant", content=messages[-1]["content"]), replies[-1], is_last=True)
        elif isinstance(live.outcome, Reply) and (fault := self._fault_of(ending, last, is_cut)):
            scored = live.outcome.verdict.reward if live.outcome.verdict else None
            live.outcome = replace(fault, reward=min(0.0, scored or 0.0)) if fault.status == "ok" else fault
        if isinstance(played := live.outcome, Reply):
            tokens = tuple(token for choice in seen for token in choice.turn.tokens)
            own = ending.verdict or played.verdict
            if ending.verdict and ending.verdict.status == "ok" and ending.verdict.extracted is None:
                own = replace(ending.verdict, extracted=replies[-1])
            live.outcome = Reply(replies[-1], messages, tokens, own, replies[:-1])
            live.outcome.state = played.state
        live.messages, live.tools = list(messages), last.prompt.tools
        # A limit that the agent set for one call is a part of the agent, as a stop string is.
        turns = [replace(choice.turn, stop_reason="stop") for choice in seen]
        turns[-1] = replace(turns[-1], stop_reason="length" if is_cut else "stop", reward=sum(live.turn_rewards))
        extended = {choice.parent for choice in seen}
        self._turns[number] = turns
        self._logs[number] = AgentLog(replies, tuple(each.messages for each in seen[:-1] if each not in extended))

    def _fault_of(self, ending: AgentEnding, last: Choice, is_cut: bool) -> Verdict | None:
        """Return the verdict on an episode that failed, or None if the verifier should grade it."""
        if ending.kind == "error":
            return Verdict.error(ending.reason)
        is_graded_as_it_is = ending.reason == OUT_OF_TOKENS and self._grade_truncated and not self._agent.scores
        if ending.kind != "returned" and not is_graded_as_it_is:
            return Verdict.ungradable(ending.reason)
        if is_cut and not self._grade_truncated:
            return Verdict.ungradable(OUT_OF_TOKENS)
        return self._fault(replace(last.turn, stop_reason="stop"), last.messages[-1])

    async def _trials(self) -> list[AgentEnding]:
        """Play the task with scripted replies in the policy's place."""
        solution = self._env.verifier.solution(self._task) or self._task.answer or "Done."
        scripts: list[Callable[[Request], Message]] = [
            *(functools.partial(_saying, text) for text in (solution, "1", "{}")),
            lambda request: _saying(joined(request.messages), request),  # A prompt often shows the form that it wants.
            functools.partial(_calling, solution),
        ]
        async with asyncio.TaskGroup() as tasks:
            trials = [tasks.create_task(self._trial(script)) for script in scripts]
        return [trial.result() for trial in trials]

    async def _trial(self, script: Callable[[Request], Message]) -> AgentEnding:
        async def sample(request: Request) -> Turn:
            message = script(request)
            return Turn((), (), (), message["content"], "stop", 0, message=message)

        live = LiveEpisode(self._env, self._task, with_format=self._template.with_format(self._env))
        calls = AgentCalls(ServerTemplate(), sample, self._sampling, 0, self._agent.settings.max_turns, sys.maxsize)
        try:
            return await AgentEpisode(self._agent, live, calls, lambda _: None).run(self._batch.server)
        finally:
            await live.close()

    def _last_replies(self) -> list[str]:
        logs = (self._logs[number] for number, live in enumerate(self._episodes) if isinstance(live.outcome, Reply))
        return [log.replies[-1] for log in logs] or super()._last_replies()

    async def scored(self, ranked: bool, rivals: BaselineReplies | None, steps: int = 1) -> Group:
        group = await super().scored(ranked, rivals, steps)
        episodes = (replace(episode, agent=self._logs[number]) for number, episode in enumerate(group.episodes))
        return replace(group, episodes=tuple(episodes))


def _with_returned(last: Choice, text: str | None) -> tuple[tuple[Message, ...], tuple[str, ...]]:
    """Return the conversation and its replies. The agent's returned text comes last, where verifiers read it."""
    if text is None:
        return last.messages, last.replies
    said = last.messages[-1]
    if text.strip() == said["content"].strip() and not said.get("tool_calls"):
        return last.messages, (*last.replies[:-1], text)
    return (*last.messages, Message(role="assistant", content=text)), (*last.replies, text)


def _saying(text: str, request: Request) -> Message:
    return Message(role="assistant", content=text)


def _calling(text: str, request: Request) -> Message:
    """Script a policy that calls the first tool, and says the text once it has a result."""
    if not request.tools or request.messages[-1]["role"] == "tool":
        return _saying(text, request)
    return Message(role="assistant", content="", tool_calls=[tool_call(0, request.tools[0]["function"]["name"], {})])
