"""What a run tells whoever is watching it."""

from verihub.core.types import Record


class Callback:
    """Receives a run's progress. This base class does nothing with it."""

    def phase(self, name: str) -> None: ...

    def stepped(self, metrics: Record) -> None: ...

    def monitored(self, reading: Record) -> None: ...

    def evaluated(self, results: Record) -> None: ...
