"""The episodes of one task, from their prompt to their verdicts."""

import asyncio
import time
from collections.abc import Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

from verihub.core.aio import to_the_end
from verihub.core.hashing import derive_seed
from verihub.core.messages import joined
from verihub.core.protocols import Verifier
from verihub.core.types import (
    Episode,
    EpisodeKey,
    Group,
    Message,
    Origin,
    Reply,
    Request,
    Sampling,
    Task,
    TaskId,
    Turn,
    Verdict,
)
from verihub.core.ungraded import lowered
from verihub.envs.episode import LiveEpisode, with_turn_rewards
from verihub.rollout.branches import Branch
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter, with_hint
from verihub.rollout.templates import Prompt

T = TypeVar("T")

_MORE_TRIES = 4
"""A service that fails one call in four then has under one reply in 3,000 blamed for it."""

BaselineReplies = Mapping[TaskId, str]
"""What a pairwise judge compares with where a task has no answer. For a task not here, the first new reply."""


class Move(NamedTuple):
    """A request for the next turn of some episodes, which have all been told the same."""

    episodes: tuple[int, ...]
    prompt: Prompt
    request: Request


class GroupRollout:
    """Plays and scores the episodes of one task. `sampling.max_tokens` bounds an episode's replies together."""

    def __init__(
        self,
        draw: Draw,
        n: int,
        sampling: Sampling,
        prompter: Prompter,
        grade_truncated: bool,
        keys: Sequence[EpisodeKey] = (),
    ) -> None:
        """`keys` name its episodes to an engine that keeps them between turns."""
        self._draw, self._sampling, self._prompter, self._grade_truncated = draw, sampling, prompter, grade_truncated
        self._env, self._template = draw.env or prompter.envs[draw.id.env], prompter.templates[draw.id.env]
        self._task, self._prompt = prompter.prepare(draw.id)
        if draw.task or draw.hint:
            self._task = draw.task or self._task
            self._prompt = prompter.prompt(draw.id, self._task, draw.env, draw.hint)
        with_format = self._template.with_format(self._env)
        self._episodes = [LiveEpisode(self._env, self._task, with_format=with_format) for _ in range(n)]
        self._turns: list[list[Turn]] = [[] for _ in range(n)]
        self._keys = keys
        self._joined: dict[int, Branch] = {}

    async def open(self) -> list[Move]:
        """Return the first moves. There is one, unless there are branches or the episodes begin differently."""
        if self._env.interaction is None and not self._draw.branches:
            everyone = tuple(range(len(self._episodes)))
            return [self._move(everyone, self._prompt, self._sampling.max_tokens, self._draw.seed)]
        await _to_their_ends(episode.open() for episode in self._episodes)
        moves = list(filter(None, await _to_their_ends(self._join(*each) for each in enumerate(self._draw.branches))))
        alike: dict[str, list[int]] = {}
        for number, episode in enumerate(self._episodes):
            # One that failed to open is sampled for too, since a record and a group's age need a turn.
            if number not in self._joined:
                alike.setdefault(repr((episode.messages, episode.tools)), []).append(number)
        for first, *others in alike.values():
            prompt = self._opening(self._episodes[first])
            seed = derive_seed(self._draw.seed, first, 0) if first else self._draw.seed
            moves.append(self._move((first, *others), prompt, self._sampling.max_tokens, seed))
        return moves

    def _opening(self, live: LiveEpisode) -> Prompt:
        if self._env.interaction is None:
            return self._prompt
        return self._template.opened(with_hint(live.messages, self._draw.hint), live.tools)

    async def _join(self, number: int, branch: Branch) -> Move | None:
        """Bring an episode to where its branch begins. If the interaction takes another way, it begins afresh."""
        live = self._episodes[number]
        if not (prompt := await branch.retrace(live, self._opening(live), self._template)):
            await live.close()
            self._episodes[number] = LiveEpisode(
                self._env, self._task, with_format=self._template.with_format(self._env)
            )
            await self._episodes[number].open()
            return None
        tokens_left = self._sampling.max_tokens - sum(turn.length for turn in branch.earlier)
        move = self._move((number,), prompt, tokens_left, derive_seed(self._draw.seed, "branch", number))
        # Only now, since no engine has kept its earlier turns, and so this one is read as a first turn.
        self._turns[number], self._joined[number] = list(branch.earlier), branch
        return move._replace(request=replace(move.request, prefix=branch.prefix))

    async def close(self) -> None:
        await asyncio.gather(*(episode.close() for episode in self._episodes))

    def _move(self, episodes: tuple[int, ...], prompt: Prompt, max_tokens: int, seed: int) -> Move:
        sampling = replace(self._sampling, max_tokens=max_tokens, stop=prompt.stop)
        request = Request(prompt.tokens, len(episodes), sampling, seed, messages=prompt.messages, tools=prompt.tools)
        if self._env.interaction and self._keys:
            keys = tuple(self._keys[number] for number in episodes)
            request = replace(request, episodes=keys, is_later_turn=bool(self._turns[episodes[0]]))
        return Move(episodes, prompt, request)

    async def advance(self, move: Move, turns: Sequence[Turn]) -> list[Move]:
        """Call `step` for all of a move's replies, for a trainer that samples in rounds."""
        steps = (self.step(number, move.prompt, turn) for number, turn in zip(move.episodes, turns, strict=True))
        return list(filter(None, await asyncio.gather(*steps)))

    def _fault(self, turn: Turn, message: Message) -> Verdict | None:
        """Return the verdict on a turn that failed, was cut off or broke its template's format. Otherwise None."""
        if turn.failure:
            return Verdict.error(f"task {self._draw.id.index} got no reply: {turn.failure}")
        if turn.stop_reason == "length" and not self._grade_truncated:
            return Verdict.ungradable("the reply was cut off at the token limit")
        fault = None if message.get("tool_calls") else self._template.format_fault(turn.text)
        return Verdict.ungradable(fault) if fault else None

    async def step(self, number: int, prompt: Prompt, sampled: Turn) -> Move | None:
        """Take an episode's reply, and return its next move, if it goes on."""
        episode, turns = self._episodes[number], self._turns[number]
        turns.append(turn := replace(sampled, text=prompt.reply(sampled.text)))
        if episode.is_over:
            return None
        message = self._template.read(prompt, turn)
        if fault := self._fault(turn, message):
            episode.hear(message, turn.text, turn.tokens)
            turns[-1] = replace(turn, reward=await episode.cut_short(fault))
            return None
        tokens_left = self._sampling.max_tokens - sum(each.length for each in turns)
        is_last = tokens_left <= 0 or turn.stop_reason == "length"
        told, reward = await episode.step(message, turn.text, turn.tokens, is_last=is_last)
        turns[-1] = replace(turn, reward=reward)
        if episode.is_over:
            return None
        if not (following := self._prompter.follow(self._draw.id, prompt, turns, told)):
            await episode.end()
            return None
        turns[-1] = replace(turns[-1], observation=joined(told))
        return self._move((number,), following, tokens_left, derive_seed(self._draw.seed, number, len(turns)))

    def _last_replies(self) -> list[str]:
        return [turns[-1].text for turns in self._turns if not turns[-1].failure]

    async def scored(self, ranked: bool, rivals: BaselineReplies | None, steps: int = 1) -> Group:
        """Grade the episodes. `steps` is the length of the run, on which a reward may depend."""
        started, task, verifier = time.perf_counter(), self._task, self._env.verifier
        if rivals is not None and verifier.ranks_group and task.answer is None:
            first = next(iter(self._last_replies()), None)
            task = replace(task, answer=rivals.get(self._draw.id, first))
        outcomes = [episode.outcome for episode in self._episodes if episode.outcome is not None]
        for episode, turns in zip(self._episodes, self._turns, strict=True):
            if isinstance(episode.outcome, Reply):
                episode.outcome.progress = turns[0].policy_version, steps
        turn_rewards = [episode.turn_rewards for episode in self._episodes]
        verdicts = await grade(verifier, task, outcomes, ranked=ranked, turn_rewards=turn_rewards)
        episodes = tuple(map(_ended, self._episodes, self._turns, verdicts))
        if joined := self._joined:
            episodes = tuple(joined[at].marked(each) if at in joined else each for at, each in enumerate(episodes))
        to_store = None if self._env.rebuilds_tasks and not self._draw.task else self._task
        origin = Origin() if self._draw.task else self._env.origin(self._draw.id.split, self._draw.id.index)
        return Group(self._draw.id, task, episodes, time.perf_counter() - started, self._draw.number, to_store, origin)


async def _to_their_ends(calls: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Finish all calls even if cancelled, since a session that was left while it opened could never be closed."""
    tasks = list(map(asyncio.create_task, calls))
    await to_the_end(asyncio.gather(*tasks, return_exceptions=True))
    return [task.result() for task in tasks]


def _ended(live: LiveEpisode, turns: Sequence[Turn], verdict: Verdict) -> Episode:
    reply = live.outcome if isinstance(live.outcome, Reply) else None
    own = None if reply is None else reply.verdict
    return Episode(tuple(turns), verdict, reply is not None, tuple(live.messages), live.tools, own)


async def grade(
    verifier: Verifier,
    task: Task,
    replies: Sequence[str | Verdict],
    *,
    ranked: bool = False,
    turn_rewards: Sequence[list[float]] = (),
) -> list[Verdict]:
    """Grade a group's replies. An item that is a verdict already is not shown to the verifier.

    `ranked` is for training. There an error that its reply is to blame for comes back with `graded` false.
    """
    texts = [reply for reply in replies if isinstance(reply, str)]
    scored = await verifier.verdicts(task, texts, ranked=ranked)
    if ranked:
        scored = await _settle_errors(verifier, task, texts, scored)
    found = iter(scored)
    verdicts = [next(found) if isinstance(reply, str) else _unseen(reply) for reply in replies]
    verdicts = list(map(with_turn_rewards, verdicts, turn_rewards)) or verdicts
    return lowered(verdicts, await verifier.floor_for(task, verdicts))


def _unseen(verdict: Verdict) -> Verdict:
    return replace(verdict, graded=False) if verdict.status == "ok" else verdict


async def _settle_errors(verifier: Verifier, task: Task, texts: Sequence[str], first: list[Verdict]) -> list[Verdict]:
    """Retry the errors. A reply that fails every try, beside one that never fails, is to blame for its error."""
    verdicts, never_failed = list(first), [at for at, each in enumerate(first) if each.status == "ok"]
    for _ in range(_MORE_TRIES):
        failed = [at for at, each in enumerate(verdicts) if each.status == "error"]
        if not (failed and never_failed):
            return verdicts
        asked = list(range(len(texts))) if verifier.ranks_group else [*failed, never_failed[0]]
        again = dict(zip(asked, await verifier.verdicts(task, [texts[at] for at in asked], ranked=True), strict=True))
        verdicts = [again[at] if at in failed else each for at, each in enumerate(verdicts)]
        if any(again[at].status == "error" for at in never_failed if at in again):
            return verdicts
    return [replace(each, graded=False) if each.status == "error" else each for each in verdicts]
