"""A mixture that has an id of its own. Training and evaluation take its parts apart. `make` plays them as one."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from verihub.core.errors import InputError
from verihub.core.protocols import Verifier
from verihub.core.types import Message, Origin, Split, Task, Verdict
from verihub.data.files import FileTasks
from verihub.data.lazy import LazyTasks
from verihub.envs.environment import Environment
from verihub.envs.spec import EnvSpec, MixtureSpec

PART_KEY = "verihub_env"
"""In a task's `info`, the id of the part that it is from."""


class _EachByItsOwn(Verifier):
    def __init__(self, parts: Mapping[str, Environment]) -> None:
        self._parts = parts

    def _of(self, task: Task) -> Verifier:
        return self._parts[task.info[PART_KEY]].verifier

    async def score(self, task: Task, reply: str) -> Verdict:
        return await self._of(task).score(task, reply)

    async def verdicts(self, task: Task, replies: Sequence[str], *, ranked: bool = False) -> list[Verdict]:
        return await self._of(task).verdicts(task, replies, ranked=ranked)

    def lowest_reward(self, task: Task) -> float:
        return self._of(task).lowest_reward(task)

    async def ungraded_reward(self, task: Task) -> float:
        return await self._of(task).ungraded_reward(task)

    def solution(self, task: Task) -> str | None:
        return self._of(task).solution(task)


class MixedEnvironment(Environment):
    def __init__(self, env_id: str, mixture: MixtureSpec, parts: Mapping[str, Environment]) -> None:
        self.id, self.parts, self._weights = env_id, parts, mixture.mixture
        self.verifier = _EachByItsOwn(parts)
        self.interaction = next((part.interaction for part in parts.values() if part.interaction), None)
        self.spec = EnvSpec(  # For listing it. Nothing is built from this.
            domain="mixed",
            tasks=next(iter(parts.values())).spec.tasks,
            verifier={"name": ", ".join(dict.fromkeys(part.spec.verifier["name"] for part in parts.values()))},
            description=mixture.description or f"A mixture of {', '.join(parts)}.",
        )
        self._orders: dict[Split, tuple[np.ndarray, np.ndarray]] = {}

    def _order(self, split: Split) -> tuple[np.ndarray, np.ndarray]:
        """For each task, its part's number and its index there. The parts of one file keep the file's order."""
        if split not in self._orders:
            parts = list(self.parts.values())
            numbers = np.repeat(np.arange(len(parts)), [part.size(split) for part in parts])
            indices = np.concatenate([np.arange(part.size(split)) for part in parts])
            files = [part.source for part in parts if isinstance(part.source, FileTasks)]
            is_one_file = len(files) == len(parts) and all(each.paths == files[0].paths for each in files)
            places = np.concatenate([each.places(split) for each in files]) if is_one_file else numbers
            order = np.argsort(places, kind="stable")
            self._orders[split] = numbers[order], indices[order]
        return self._orders[split]

    def size(self, split: Split) -> int:
        return len(self._order(split)[0])

    def tasks(self, split: Split, difficulty: int | None = None) -> Sequence[Task]:
        (numbers, indices), parts = self._order(split), list(self.parts.values())
        if not len(numbers):
            raise InputError(f"{self.id} has no {split} tasks, since none of {', '.join(self.parts)} has any")

        def task_at(index: int) -> Task:
            part = parts[int(numbers[index])]
            task = part.tasks(split, difficulty)[int(indices[index])]
            return replace(task, info={**task.info, PART_KEY: part.id})

        return LazyTasks(len(numbers), task_at)

    def origin(self, split: Split, index: int) -> Origin:
        numbers, indices = self._order(split)
        return list(self.parts.values())[int(numbers[index])].origin(split, int(indices[index]))

    @property
    def default_split(self) -> Split:
        return "train" if self.drawable("train") else "test"

    def drawable(self, split: Split) -> Sequence[int]:
        numbers, indices = self._order(split)
        drawn = np.zeros(len(numbers), bool)
        for number, part in enumerate(self.parts.values()):
            if split != "train" or (self._weights[part.id] and part.trainable):
                drawn |= (numbers == number) & np.isin(indices, part.drawable(split))
        return list(np.flatnonzero(drawn).tolist())

    def owner_of(self, task: Task) -> Environment:
        return self.parts[task.info[PART_KEY]]

    def question(self, task: Task, *, with_format: bool = True) -> str:
        return self.owner_of(task).question(task, with_format=with_format)

    def opening(self, task: Task, *, with_format: bool = True) -> list[Message]:
        return self.owner_of(task).opening(task, with_format=with_format)

    async def start(self) -> None:
        await asyncio.gather(*(part.start() for part in self.parts.values()))

    def close(self) -> None:
        for part in self.parts.values():
            part.close()
