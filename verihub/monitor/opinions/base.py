"""What a default second opinion is."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from verihub.core.protocols import Verifier
from verihub.core.types import Record, Task
from verihub.verifiers.catalog import build_verifier


def is_paid(episode: Record) -> bool:
    """Whether the episode is correct or, if it has only a score, was ranked above its group before any penalty."""
    if episode["correct"] is None:
        return bool(episode["advantage"] > 0 or episode.get("monitor"))
    return bool(episode["correct"])


class Opinion(ABC):
    """A default check of paid replies. It abstains unless it is sure, so it gives no error rates."""

    name: str
    _built: tuple[Verifier, ...] = ()

    def concerns(self, episode: Record) -> bool:
        return is_paid(episode)

    @abstractmethod
    async def on(self, task: Task, episodes: Sequence[Record]) -> list[bool | None]:
        """Whether each of a task's replies deserves its pay. None abstains."""

    def _build(self, entry: Mapping[str, Any]) -> Verifier:
        """Build a verifier without starting it, so that a run which never needs it never pays for its workers."""
        self._built += (verifier := build_verifier(entry),)
        return verifier

    def close(self) -> None:
        for each in self._built:
            each.close()
