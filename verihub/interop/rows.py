"""A mixture's tasks as a fixed list, for a trainer that takes a data set."""

import functools
import itertools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from verihub.core.errors import InputError, unknown_name
from verihub.core.types import Message, Split, Task, TaskId
from verihub.envs.environment import Environment
from verihub.envs.overlap import Overlap
from verihub.envs.registry.registry import Registry
from verihub.envs.spec import EnvSpec
from verihub.evaluation.settings import GENERATED_TASKS
from verihub.rollout.mixture import Mixture
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.config.recipe_files import resolved, set_key
from verihub.verifiers.entries import require_judge

MAX_ROWS = 10_000_000
_GENERATED_TO_TRAIN_ON = 2000

RegistryPath = str | os.PathLike[str] | None


class Row(NamedTuple):
    env: Environment
    split: Split
    number: int
    task: Task

    @property
    def messages(self) -> list[Message]:
        return self.env.opening(self.task)


def recipe_of(envs: Any, registry: RegistryPath) -> Recipe:
    """Make a recipe that has only a mixture. `envs` may be anything that a recipe's `envs` can be."""
    settings: dict[str, Any] = {"model": "-"}
    set_key(settings, "envs", list(envs) if isinstance(envs, tuple) else envs, Path.cwd())
    return resolved(settings, "the mixture", Registry(registry))


def single_turn(env_id: str, entry: Mapping[str, Any]) -> Environment:
    if entry.get("interaction") or entry.get("tools"):
        raise InputError(
            f"{env_id} answers the policy between turns, and this trainer would grade a first reply that got no "
            "feedback. Leave it out, train on it with `verihub train` or TRL, or play its turns through "
            "`verihub serve`."
        )
    return playable(env_id, entry)


def playable(env_id: str, entry: Mapping[str, Any]) -> Environment:
    env = Environment(env_id, EnvSpec.parse(entry, env_id))
    require_judge(env_id, env.spec.verifier)
    if env.verifier.needs_policy:
        raise InputError(f"{env_id} is rewarded by the policy's own probabilities. Give its verifier a `model`.")
    if env.agent:
        raise InputError(f"{env_id} is played by its `agent`, which only `verihub train` and `verihub eval` run")
    return env


class Rows:
    def __init__(self, recipe: Recipe, *, with_turns: bool = False) -> None:
        self._recipe, build = recipe, playable if with_turns else single_turn
        self.envs = {env_id: build(env_id, choice.entry_changes()) for env_id, choice in recipe.envs.items()}
        self.left_out: dict[str, int] = {}
        """How many of each environment's tasks were dropped for being held out. Drawing the training rows sets it."""

    def of(self, split: Split, size: int | None, seed: int = 0, test_size: int | None = None) -> Iterator[Row]:
        """Yield `size` training rows in the mixture's proportions, or up to `size` held-out tasks of each environment.

        `test_size` is the size of the held-out rows that go with those to train on.
        """
        if split not in get_args(Split):
            raise InputError(unknown_name("split", split, get_args(Split)))
        for each in (size, test_size):
            if each is not None and not 1 <= each <= MAX_ROWS:
                raise InputError(f"the size must be from 1 to {MAX_ROWS:,}, and not {each}")
        if split == "train":
            return self._mixed(size, seed, test_size)
        return itertools.chain.from_iterable(self._distinct(env, split, size) for env in self.envs.values())

    def _mixed(self, size: int | None, seed: int, test_size: int | None) -> Iterator[Row]:
        trained = {env_id: self.envs[env_id] for env_id, weight in self._recipe.weights.items() if weight}
        sizes = {env_id: len(env.tasks("train")) for env_id, env in trained.items()}
        task_at = functools.lru_cache(maxsize=1)(lambda at: self.envs[at.env].tasks(at.split)[at.index])
        evaluated = (
            TaskId(env_id, "test", index)
            for env_id, env in self.envs.items()
            for index in range(min(env.size("test"), test_size or GENERATED_TASKS))
        )
        overlap = Overlap(self.envs, trained, evaluated, task_at)
        mixture = Mixture(self._recipe.weights, sizes, seed, settings=self._recipe.mixture, overlap=overlap)
        usual = sum(_usual_size(env, overlap.usable[env.id], _GENERATED_TO_TRAIN_ON) for env in trained.values())
        for _ in range(size or usual):
            drawn = mixture.draw().id
            yield Row(trained[drawn.env], "train", drawn.index, task_at(drawn))
        self.left_out = overlap.left_out

    def _distinct(self, env: Environment, split: Split, size: int | None) -> Iterator[Row]:
        seen: set[tuple[str, ...]] = set()
        for index in range(min(env.size(split), size or _usual_size(env, env.size(split), GENERATED_TASKS))):
            if (task := env.tasks(split)[index]).variant not in seen:
                seen.add(task.variant)
                yield Row(env, split, index, task)

    def close(self) -> None:
        for env in self.envs.values():
            env.close()


def _usual_size(env: Environment, size: int, generated: int) -> int:
    return min(size, generated) if "generator" in env.spec.tasks else size
