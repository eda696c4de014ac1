"""Tasks from a seeded generator."""

import functools
import json
import random
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from verihub.core.containment import call_user, shown
from verihub.core.errors import InputError, VerihubError, describe
from verihub.core.hashing import derive_seed, digest, unit_hash
from verihub.core.types import Split, Task
from verihub.core.usercode import is_reference
from verihub.data.lazy import LazyTasks
from verihub.data.train_list import TrainList

# Fixed, so that a problem is held out under every seed, size and difficulty.
TEST_FRACTION = 0.2
_MAX_ATTEMPTS = 500
_MAX_PROMPT = 16_000_000


class GeneratedTasks:
    """The tasks of a generator.

    Task `index` of a split is the first draw from its own random stream whose hash is in that split.
    """

    def __init__(
        self, name: str, generate: Callable[[random.Random], Task], size: int, seed: int, train_list: Path | None = None
    ) -> None:
        self._name, self._generate, self._size, self._seed = name, generate, size, seed
        self._list = TrainList(train_list) if train_list else None
        self._listed = self._list.addresses() if self._list else []

    def split(self, name: Split) -> Sequence[Task]:
        if name == "train" and self._list:
            return LazyTasks(len(self._listed), functools.partial(self._listed_task, self._list))
        return LazyTasks(self._size, functools.partial(self._task, name))

    def unlisted_index(self, index: int) -> int:
        """What a training task's index is without `train_list`."""
        return self._listed[index][0] if self._list else index

    def fingerprint(self) -> str:
        sample = [(task.prompt, task.answer, repr(task.info)) for task in self.split("all")[:16]]
        return digest(self._size, sample, *self._listed)

    def _listed_task(self, listing: TrainList, position: int) -> Task:
        index, name = self._listed[position]
        listing.require_same(task := self._task("train", index), index, name)
        return task

    def _task(self, split: Split, index: int) -> Task:
        rng = random.Random(derive_seed(self._seed, split, index))
        for _ in range(_MAX_ATTEMPTS):
            task = self._draw(rng)
            if split == "all" or (unit_hash(task.identity) < TEST_FRACTION) == (split == "test"):
                return task
        raise InputError(f"the generator '{self._name}' makes too few different tasks for a {split} split")

    def _draw(self, rng: random.Random) -> Task:
        if is_reference(self._name):
            task = call_user(f"the generator '{self._name}'", lambda: self._generate(rng))
            if problem := _problem(task):
                raise InputError(f"the generator '{self._name}' {problem}")
            return task
        try:
            return self._generate(rng)
        except VerihubError:
            raise
        except Exception as error:
            raise InputError(f"the generator '{self._name}' failed: {describe(error)}") from error


def _problem(task: object) -> str | None:
    if not isinstance(task, Task):
        return f"must return a verihub.Task, not {shown(task)}"
    if not isinstance(task.prompt, str):
        return f"must give a task's prompt as text, not {shown(task.prompt)}. Earlier messages go in its `context`."
    if len(task.prompt) > _MAX_PROMPT:
        return f"gave a prompt of over {_MAX_PROMPT:,} characters"
    if not isinstance(task.info, Mapping) or not isinstance(task.key, str):
        return f"must give a task's info as a dict and its key as text, not {shown(task.info)} and {shown(task.key)}"
    if not isinstance(task.context, list | tuple) or not all(map(_is_message, task.context)):
        return f"must give a task's context as messages with a role and a content in text, not {shown(task.context)}"
    if not isinstance(task.tools, list | tuple) or not all(map(_is_tool, task.tools)):
        return f"must give a task's tools as {{type: function, function: {{name, ...}}}}, not {shown(task.tools)}"
    try:
        json.dumps(task.answer, allow_nan=False)
    except (TypeError, ValueError):
        return f"must give a task's answer as text, not {shown(task.answer)}. Other values go in its `info`."
    return None


def _is_tool(tool: object) -> bool:
    function = tool.get("function") if isinstance(tool, Mapping) else None
    return isinstance(function, Mapping) and isinstance(function.get("name"), str)


def _is_message(message: object) -> bool:
    return isinstance(message, Mapping) and all(isinstance(message.get(key), str) for key in ("role", "content"))
