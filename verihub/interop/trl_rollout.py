"""Whole episodes for TRL's `rollout_func`: verihub renders and plays them, and TRL's model samples each turn."""

import asyncio
import bisect
import itertools
import json
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import torch

from verihub.core.aio import run_sync
from verihub.core.errors import InputError
from verihub.core.types import Episode, Request, Sampling, TaskId, Turn
from verihub.envs.environment import Environment
from verihub.interop.trl_trainer import ADDRESS, VERDICTS
from verihub.models.tokenizer import Tokenizer
from verihub.rollout.group_rollout import GroupRollout
from verihub.rollout.mixture import Draw
from verihub.rollout.prompter import Prompter
from verihub.rollout.templates import Template

T = TypeVar("T")

_NO_LIMIT = 1 << 30


def _together(steps: Iterable[Awaitable[T]]) -> list[T]:
    async def gathered() -> list[T]:
        return await asyncio.gather(*steps)

    return run_sync(gathered())


def _address(prompt: Any) -> TaskId:
    try:
        return TaskId(*json.loads(prompt[-1][ADDRESS]))
    except (LookupError, TypeError, ValueError):
        raise InputError(f"a prompt's last message has lost its key '{ADDRESS}', which names its task") from None


class Player:
    def __init__(self, envs: Mapping[str, Environment], trainer: Any, grade_truncated: bool) -> None:
        if trainer.tools or not trainer.max_completion_length:
            raise InputError("verihub's rollout needs a max_completion_length, and no `tools` or `environment_factory`")
        self.trainer, self._grade_truncated = trainer, grade_truncated
        self._sampling = Sampling(trainer.max_completion_length)
        model = trainer.accelerator.unwrap_model(trainer.model)
        self._tokenizer = Tokenizer.of_loaded(trainer._tokenizer, model.config, trainer.generation_config)
        template = Template("chat", self._tokenizer, trainer.chat_template_kwargs)
        limit = self._tokenizer.prompt_limit(_NO_LIMIT, self._sampling.max_tokens)
        self._prompter = Prompter(envs, dict.fromkeys(envs, template), limit)

    def play(self, prompts: Sequence[Any]) -> dict[str, Any]:
        groups = [(address, len(list(copies))) for address, copies in itertools.groupby(map(_address, prompts))]
        rollouts = [
            GroupRollout(Draw(address, 0), n, self._sampling, self._prompter, self._grade_truncated)
            for address, n in groups
        ]
        try:
            openings = _together(rollout.open() for rollout in rollouts)
            moves = [(rollout, move) for rollout, own in zip(rollouts, openings, strict=True) for move in own]
            while (turns := self._sample([move.request for _, move in moves])) is not None:
                steps = [rollout.advance(move, own) for (rollout, move), own in zip(moves, turns, strict=True)]
                moves = [(each[0], move) for each, own in zip(moves, _together(steps), strict=True) for move in own]
            steps_in_all = max(1, self.trainer.state.max_steps)
            scored = _together(
                rollout.scored(n > 1, None, steps_in_all) for rollout, (_, n) in zip(rollouts, groups, strict=True)
            )
        finally:
            _together(rollout.close() for rollout in rollouts)
        episodes = [episode for group in scored for episode in group.episodes]
        tokens, masks, logprobs = zip(*map(_completion, episodes), strict=True)
        return {
            "prompt_ids": [list(episode.turns[0].prompt) for episode in episodes],
            "completion_ids": list(tokens),
            "env_mask": list(masks),
            "logprobs": list(logprobs) if self.trainer.use_vllm else None,
            VERDICTS: [episode.verdict for episode in episodes],
        }

    def _sample(self, requests: Sequence[Request]) -> list[list[Turn]] | None:
        """Sample each request's turns, or return None once no process has a request left.

        Sharded weights and a vLLM server need every process to send equally many prompts, so fillers are added.
        """
        prompts, accelerator = [list(each.prompt) for each in requests for _ in range(each.n)], self.trainer.accelerator
        if not (most := int(accelerator.gather(torch.tensor([len(prompts)], device=accelerator.device)).max())):
            return None
        filler = list(self._tokenizer.encode("Hi", add_start=True))
        prompts += [filler] * (most - len(prompts))
        tokens, logprobs, _ = self.trainer._generate_single_turn(prompts, None, {}, 1)
        sampled = zip(tokens, logprobs or itertools.repeat(()), strict=False)
        return [[self._turn(request, *next(sampled)) for _ in range(request.n)] for request in requests]

    def _turn(self, request: Request, sampled: Sequence[int], logprobs: Sequence[float]) -> Turn:
        """TRL knows neither what is left of the episode's tokens nor the template's stop strings, so it may run on."""
        tokens, decode = tuple(sampled[: request.sampling.max_tokens]), self._tokenizer.decode

        def has_stop(count: int) -> bool:
            return any(stop in decode(tokens[:count]) for stop in request.sampling.stop)

        if is_stopped := has_stop(len(tokens)):
            tokens = tokens[: bisect.bisect_left(range(len(tokens)), True, key=has_stop)]
        is_ended = tokens[-1] in self._tokenizer.end_tokens
        is_cut_off = not (is_stopped or is_ended) and len(tokens) == request.sampling.max_tokens
        text, step = decode(tokens[:-1] if is_ended else tokens), self.trainer.state.global_step
        own = tuple(logprobs[: len(tokens)]) or (0.0,) * len(tokens)
        return Turn(request.prompt, tokens, own, text, "length" if is_cut_off else "stop", step)


def _completion(episode: Episode) -> tuple[list[int], list[int], list[float]]:
    """All the tokens after the first prompt, which of them the policy sampled, and their log-probabilities."""
    start, last = len(episode.turns[0].prompt), episode.turns[-1]
    tokens = [*last.prompt, *last.tokens][start:]
    mask, logprobs = [0] * len(tokens), [0.0] * len(tokens)
    for turn in episode.turns:
        own = slice(len(turn.prompt) - start, len(turn.prompt) - start + len(turn.tokens))
        mask[own], logprobs[own] = [1] * len(turn.tokens), turn.logprobs
    return tokens, mask, logprobs
