"""The questions of one side of an overlap check, each with its place."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from verihub.core.types import Origin, Split, Task
from verihub.core.usercode import is_reference
from verihub.data.files import FileTasks
from verihub.data.matching.search import QuestionIndex
from verihub.data.questions import split_questions
from verihub.envs.environment import Environment


@dataclass(frozen=True)
class Asked:
    """The questions of a file, or of one split of an environment."""

    env: str | None
    texts: Sequence[str]
    origin: Callable[[int], Origin]
    generator: str | None = None
    identities: Sequence[str] = ()
    """Each task's identity. Only a generator's tasks have them here."""
    has_keys: bool = False

    @functools.cached_property
    def index(self) -> QuestionIndex:
        return QuestionIndex(self.texts)

    def place(self, index: int) -> dict[str, Any]:
        return place_record(self.env, index, self.origin(index))


def place_record(env: str | None, index: int | None, origin: Origin) -> dict[str, Any]:
    address = {"env": env, "index": index} if env else {}
    return {**address, "row": origin.row, "id": origin.id, **({"file": origin.file} if origin.file else {})}


def generator_of(env: Environment) -> str | None:
    return str(env.spec.tasks["generator"]) if "generator" in env.spec.tasks else None


def are_split_by_hash(generator: str | None, other: str | None) -> bool:
    """Whether two sources' tasks are told apart by their keys and whole prompts, which no wrapper or edit changes.

    One generator spells a problem in one way, and the built-in ones share no problem in other words.
    """
    return bool(generator and other and (generator == other or not (is_reference(generator) or is_reference(other))))


def asked_by_file(env: Environment, split: Split) -> Asked:
    assert isinstance(env.source, FileTasks)
    return Asked(env.id, split_questions(env.source, split), functools.partial(env.origin, split))


def asked_by_generator(env: Environment, tasks: Sequence[Task]) -> Asked:
    """The questions of a split's first `tasks`. A task that is drawn again gets an empty text, so it counts once."""
    firsts: dict[str, Task] = {}
    texts = [task.question if firsts.setdefault(task.identity, task) is task else "" for task in tasks]
    identities, has_keys = [task.identity for task in tasks], all(task.key for task in tasks)
    return Asked(env.id, texts, lambda _: Origin(), generator_of(env), identities, has_keys)
