"""What a default second opinion is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from verihub.core.protocols import Verifier
from verihub.core.types import Record, Task
from verihub.verifiers.catalog import build_verifier


def is_paid(episode: Record) -> bool:
    """A verifier that gives only a score pays what it ranks above the rest of the group, before any penalty of ours."""
    if episode["correct"] is None:
        return bool(episode["advantage"] > 0 or episode.get("monitor"))
    return bool(episode["correct"])


class Opinion(ABC):
    """It checks only replies that were paid, and abstains unless it is sure. So it gives no error rates."""

    name: str
    _built: tuple[Verifier, ...] = ()

    def concerns(self, episode: Record) -> bool:
        return is_paid(episode)

    @abstractmethod
    async def on(self, task: Task, episodes: Sequence[Record]) -> list[bool | None]:
        """Whether each of a task's replies deserves its pay. None abstains."""

    def _build(self, entry: Mapping[str, Any]) -> Verifier:
        """Nothing is started, so a run whose replies never need this verifier never pays for its workers."""
        self._built += (verifier := build_verifier(entry),)
        return verifier

    def close(self) -> None:
        for each in self._built:
            each.close()
