"""Tasks from a seeded generator."""

import functools
import random
from collections.abc import Callable, Sequence

from verihub.core.errors import InputError, VerihubError, describe
from verihub.core.hashing import derive_seed, digest, unit_hash
from verihub.core.types import Split, Task
from verihub.data.lazy import LazyTasks

# Fixed, so that a problem is held out under every seed, size and difficulty.
TEST_FRACTION = 0.2
_MAX_ATTEMPTS = 500


class GeneratedTasks:
    """Task `index` of a split is the first draw from its own random stream whose hash is in that split."""

    def __init__(self, name: str, generate: Callable[[random.Random], Task], size: int, seed: int) -> None:
        self._name, self._generate, self._size, self._seed = name, generate, size, seed

    def split(self, name: Split) -> Sequence[Task]:
        return LazyTasks(self._size, functools.partial(self._task, name))

    def fingerprint(self) -> str:
        sample = self.split("all")[:16]
        return digest(self._size, [(task.prompt, task.answer, repr(task.info)) for task in sample])

    def _task(self, split: Split, index: int) -> Task:
        rng = random.Random(derive_seed(self._seed, split, index))
        for _ in range(_MAX_ATTEMPTS):
            task = self._draw(rng)
            if split == "all" or (unit_hash(task.identity) < TEST_FRACTION) == (split == "test"):
                return task
        raise InputError(f"the generator '{self._name}' makes too few different tasks for a {split} split")

    def _draw(self, rng: random.Random) -> Task:
        try:
            task = self._generate(rng)
        except VerihubError:
            raise
        except Exception as error:
            raise InputError(f"the generator '{self._name}' failed: {describe(error)}") from error
        if not isinstance(task, Task):
            raise InputError(f"the generator '{self._name}' must return a verihub.Task, not {task!r:.80}")
        return task
