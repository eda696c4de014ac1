"""What the loop needs of a learner, and what it tells whoever is watching."""

from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from verihub.trainer.batch import Sample
from verihub.trainer.metrics import LearnStats, Record


class Learner(Protocol):
    def learn(self, updates: Sequence[Sequence[Sample]], lr: float) -> LearnStats: ...

    def save(self, folder: Path) -> None: ...

    def load(self, folder: Path, step: int) -> None: ...

    def export_adapter(self, folder: Path) -> None: ...

    def export_model(self, folder: Path) -> None: ...


class Watcher:
    """Hears of a run's progress. This one does nothing with it."""

    def phase(self, name: str) -> None: ...

    def stepped(self, metrics: Record) -> None: ...

    def evaluated(self, results: Record) -> None: ...
