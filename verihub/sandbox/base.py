"""What every sandbox takes and gives."""

from dataclasses import dataclass
from typing import Literal, Protocol

from verihub.core.errors import VerifierError

Outcome = Literal["exited", "signalled", "timeout", "output_limit"]


class SandboxError(VerifierError):
    """The sandbox itself failed, so nothing is known about the program."""


@dataclass(frozen=True, slots=True)
class Limits:
    cpu_seconds: float = 5.0
    memory_mb: int = 1024
    processes: int = 32
    """Threads count too."""
    output_mb: int = 16
    """For stdout, for stderr, and for each file."""
    disk_mb: int = 64

    @property
    def wall_seconds(self) -> float:
        """Ends programs that sleep or wait. It is loose, so that CPU time decides on a busy machine."""
        return 2 + 3 * self.cpu_seconds


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    exit_code: int
    """Negative for the number of the signal that ended the program."""
    stdout: bytes
    stderr: bytes


class Sandbox(Protocol):
    async def run(self, source: str, stdin: bytes, limits: Limits) -> Result:
        """Run Python source as `__main__`, in a fresh and empty working folder."""

    def close(self) -> None: ...
