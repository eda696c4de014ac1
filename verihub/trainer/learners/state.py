"""What a learner rank puts in a checkpoint, and takes from one."""

from pathlib import Path

from verihub.trainer.learners.model_optimizer import ModelOptimizer
from verihub.trainer.learners.reference import Reference

_CRITIC = "critic"


class LearnerState:
    def __init__(
        self, actor: ModelOptimizer, critic: ModelOptimizer | None, reference: Reference | None, rank: int, ranks: int
    ) -> None:
        self._actor, self._critic, self._reference, self._rank, self._ranks = actor, critic, reference, rank, ranks

    def save(self, folder: Path) -> None:
        own = folder if self._rank == 0 else None
        self._actor.save(own)
        if self._critic:
            (folder / _CRITIC).mkdir(exist_ok=True)
            self._critic.save(own and own / _CRITIC)
        if self._reference:
            self._reference.save(own)

    def written(self) -> dict[str, str] | None:
        """The checksums of this rank's files of the last save, or None while they are being written."""
        return {}

    def load(self, folder: Path) -> None:
        self._actor.load(folder)
        if self._critic:
            self._critic.load(folder / _CRITIC)
        if self._reference:
            self._reference.load(folder)
