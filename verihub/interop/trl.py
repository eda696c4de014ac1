"""A data set and a reward function for TRL."""

import asyncio
import json
import logging
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from statistics import fmean
from typing import TYPE_CHECKING, Any

from verihub.auditing.execution import refuse_if_executing
from verihub.core.aio import run_sync
from verihub.core.errors import InputError, require_extra
from verihub.core.messages import read_message
from verihub.core.types import Reply, Split, Task, Verdict
from verihub.core.ungraded import Floor
from verihub.envs.environment import Environment
from verihub.interop.rows import RegistryPath, Row, Rows, recipe_of
from verihub.interop.trl_trainer import ADDRESS, VERDICTS, TrainerFacts
from verihub.rollout.collector import ErrorBudget
from verihub.rollout.group_rollout import grade

if TYPE_CHECKING:
    from verihub.interop.trl_rollout import Player

logger = logging.getLogger(__name__)

_COLUMNS = ("env", "split", "index")
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")


def for_trl(
    envs: Any,
    *,
    size: int | None = None,
    split: Split = "train",
    seed: int = 0,
    registry: RegistryPath = None,
    grade_truncated: bool = False,
) -> tuple[Any, "Reward"]:
    """Turn environments into a data set and a reward function for TRL's trainers.

    Args:
        envs: An id, a list of ids, or a mapping from each id to its weight or to changes of its entry.
        size: The number of rows, drawn in the mixture's proportions. By default it is the size of the task files, with
            2,000 for each generator. With `split="test"` it is the most rows of each environment, which by default
            is all of a file, or 200 generated tasks.
        split: "train", or "test" for the held-out tasks.
        seed: The seed for the order of the rows.
        registry: Your registry, instead of ./registry.yaml.
        grade_truncated: Whether to grade a reply that was cut off. Otherwise it gets the lowest reward.

    Returns:
        A `datasets.Dataset` of chat prompts, and its reward function. For environments with tools or several turns,
        also give the trainer `rollout_func=reward.rollout`.

    Example:
        >>> dataset, reward = for_trl({"math/arithmetic-v0": 2, "code/functions-v0": 1})
        >>> trl.GRPOTrainer("HuggingFaceTB/SmolLM2-135M-Instruct", reward, train_dataset=dataset).train()
    """
    require_extra("trl", "for_trl")
    from datasets import Dataset

    rows = Rows(recipe_of(envs, registry), with_turns=True)
    drawn = list(rows.of(split, size, seed))
    is_played = any(_needs_playing(row.env, row.task) for row in drawn)
    listed = [
        {
            "prompt": _addressed(row) if is_played else row.messages,
            "env": row.env.id,
            "split": row.split,
            "index": row.number,
        }
        for row in drawn
    ]
    refuse_if_executing(rows.envs.values())
    for env in rows.envs.values():
        run_sync(env.start())  # A missing sandbox or judge shows now.
    return Dataset.from_list(listed), Reward(rows, grade_truncated, is_played)


def _needs_playing(env: Environment, task: Task) -> bool:
    return bool(env.interaction or task.tools)


def _addressed(row: Row) -> list[dict[str, str]]:
    """TRL only logs these messages. The rollout makes its own from the address."""
    address = json.dumps([row.env.id, row.split, row.number])
    return [{"role": each["role"], "content": each["content"], ADDRESS: address} for each in row.messages]


class Reward:
    """A reward function for TRL. A verifier's error gives no advantage, and too many errors raise an exception."""

    def __init__(self, rows: Rows, grade_truncated: bool = False, is_played: bool = False) -> None:
        self.__name__ = "verihub"
        self._rows, self._errors, self._grade_truncated = rows, ErrorBudget(), grade_truncated
        self._floors: dict[str, Floor] = defaultdict(Floor)
        self._player: Player | None = None
        self.rollout: Callable[[Sequence[Any], Any], dict[str, Any]] | None = self._rollout if is_played else None
        """The value for `GRPOTrainer`'s `rollout_func`. It is None if no row has tools or turns."""

    def _rollout(self, prompts: Sequence[Any], trainer: Any) -> dict[str, Any]:
        from verihub.interop.trl_rollout import Player

        if self._player is None or self._player.trainer is not trainer:
            self._player = Player(self._rows.envs, trainer, self._grade_truncated)
        return self._player.play(prompts)

    def __call__(self, prompts: Any = None, completions: Sequence[Any] = (), **columns: Any) -> list[float | None]:
        if missing := [name for name in _COLUMNS if name not in columns]:
            raise InputError(f"the data set has lost its column '{missing[0]}'. Keep remove_unused_columns False.")
        trainer = TrainerFacts.of_call(columns)
        played = columns.get(VERDICTS)
        replies = [] if played else self._replies(trainer, prompts, completions, columns.get("completion_ids") or ())
        places: dict[tuple[str, Split, int], list[int]] = {}
        for place, (_, env_id, split, index) in enumerate(
            zip(completions, *(columns[name] for name in _COLUMNS), strict=True)
        ):
            places.setdefault((env_id, split, index), []).append(place)

        async def score_all() -> list[list[Verdict]]:
            if played:
                return [[played[n] for n in own] for own in places.values()]
            return await asyncio.gather(*(self._score(*at, [replies[n] for n in own]) for at, own in places.items()))

        rewards: list[float | None] = [None] * len(completions)
        for (address, own), verdicts in zip(places.items(), run_sync(score_all()), strict=True):
            self._errors.charge_verdicts(address[0], verdicts)
            floor = self._floors[address[0]]
            for place, verdict in zip(own, floor.lowered(verdicts), strict=True):
                # An error that the reply caused gets the floor too, or the reply would escape the penalty.
                rewards[place] = verdict.reward if verdict.graded else floor.reward
            # Beside another reward function, TRL counts None as 0, which is a gain or a loss. The mean is neither.
            if trainer.has_other_rewards and (given := [each for at in own if (each := rewards[at]) is not None]):
                for place in own:
                    rewards[place] = fmean(given) if rewards[place] is None else rewards[place]
        return rewards

    def _replies(
        self, trainer: TrainerFacts, prompts: Any, completions: Sequence[Any], sampled: Sequence[Sequence[int]]
    ) -> list[Reply | Verdict]:
        replies: list[Reply | Verdict] = [Reply(_text(each)) for each in completions]
        for place, tokens in enumerate(sampled):
            is_one_turn = prompts and (isinstance(completions[place], str) or len(completions[place]) == 1)
            text = trainer.with_reasoning(prompts[place], tokens) if is_one_turn else None
            replies[place] = Reply(text or str(replies[place]), tokens=tuple(tokens))
            if trainer.is_cut_off(tokens) and not self._grade_truncated:
                replies[place] = Verdict.ungradable("the reply was cut off at the token limit")
        return replies

    async def _score(self, env_id: str, split: Split, index: int, replies: Sequence[Reply | Verdict]) -> list[Verdict]:
        if (env := self._rows.envs.get(env_id)) is None:
            raise InputError(f"this reward is for {', '.join(self._rows.envs)}, but a row belongs to '{env_id}'")
        task = await asyncio.to_thread(env.tasks(split).__getitem__, index)  # A generator may wait for this loop.
        if _needs_playing(env, task):
            raise InputError(
                f"{env_id} has tools or answers the policy between turns, and these replies were sampled without. "
                "Give GRPOTrainer `rollout_func=reward.rollout`."
            )
        for reply in (each for each in replies if isinstance(each, Reply)):
            reply.messages = (*env.opening(task), read_message(reply))
        verdicts = await grade(env.verifier, task, replies, ranked=len(replies) > 1)
        if failed := [verdict for verdict in verdicts if verdict.reward is None and verdict.graded]:
            logger.warning("%s: %d replies get no reward: %s", env_id, len(failed), failed[0].reason)
        return verdicts

    def close(self) -> None:
        self._rows.close()


def _text(completion: str | Sequence[Mapping[str, Any]]) -> str:
    """The text of the policy's last message, with any thinking that TRL parsed out put back."""
    if isinstance(completion, str):
        return completion
    message: Mapping[str, Any] = next(
        (m for m in reversed(completion) if m.get("role", "assistant") == "assistant"), {}
    )
    content = message.get("content")
    text = "".join(part.get("text", "") for part in content) if isinstance(content, list) else str(content or "")
    thinking = next(filter(None, map(message.get, _REASONING_KEYS)), None)
    if not thinking:
        return text
    # With nothing after it, the thinking may never have ended.
    return f"<think>{thinking}</think>{text}" if text.strip() else f"<think>{thinking}"
