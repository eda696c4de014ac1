"""What every sandbox takes and gives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from verihub.core.errors import VerifierError
from verihub.sandbox.pool import Pool

Outcome = Literal["exited", "signalled", "timeout", "output_limit", "memory_limit"]


class SandboxError(VerifierError):
    """The sandbox itself failed, so nothing is known about the program."""


class SandboxUnavailable(SandboxError):
    """The sandbox cannot start, and trying again will not help."""


@dataclass(frozen=True, slots=True)
class Limits:
    cpu_seconds: float = 5.0
    memory_mb: int = 1024
    stack_mb: int = 64
    processes: int = 32
    """Threads count too."""
    output_mb: int = 16
    """The limit applies to stdout, to stderr, and to each file."""
    disk_mb: int = 64
    """With 0 there may be no working folder, which starts faster."""
    idle_seconds: float | None = None
    """Time spent neither running nor waiting for a core. By default, 2 s more than the CPU limit."""


@dataclass(frozen=True, slots=True)
class Program:
    source: str
    """Python source, which is run as `__main__` in a folder that holds only `files`."""
    stdin: bytes = b""
    limits: Limits = Limits()
    files: Mapping[str, bytes] = field(default_factory=dict)
    resident: bool = False
    """Whether its process is kept after its last line, to run the same source for the next run and save a fork.

    Set it only for trusted code that is the first of two programs and has no folder.
    """


@dataclass(frozen=True, slots=True)
class Result:
    outcome: Outcome
    exit_code: int
    """The exit status, or minus the number of the signal that ended the program."""
    stdout: bytes
    stderr: bytes
    cpu_seconds: float = field(default=0.0, compare=False)


@dataclass(frozen=True, slots=True)
class Runtime:
    """What programs need beyond Python's standard library."""

    packages: Sequence[str] = ()
    """The packages' importable names."""
    tools: Sequence[str] = ()
    """Commands, such as a compiler."""
    modules: Mapping[str, str] = field(default_factory=dict)
    """Sources of helper modules, which are loaded once, in order, and are then importable at no cost."""
    optional: Sequence[str] = ()
    """Packages that programs may import if they are installed."""
    paths: Sequence[str] = ()
    """Host files that programs may read in place. Only the local sandbox has them."""


class Runner(Protocol):
    """One warm worker of a back end. It speaks the wire format of `jail/client.py`."""

    @property
    def alive(self) -> bool: ...

    def run(self, jobs: list[dict[str, Any]]) -> list[dict[str, Any]]: ...

    def interrupt(self) -> None: ...

    def kill(self) -> None: ...


class Sandbox:
    def __init__(self, start_runner: Callable[[], Runner], workers: int | None = None) -> None:
        self._pool = Pool(start_runner, workers)

    async def run(self, *programs: Program, one_folder: bool = False) -> list[Result]:
        """Run one program, or two at once.

        Two are isolated from each other, but for a socket between them on descriptor 3. The run ends with the first.
        With `one_folder` they also work in the same folder, which then holds neither's source or input.
        """
        jobs = [_job(program, one_folder) for program in programs]
        try:
            reports = await self._pool.use(lambda runner: runner.run(jobs))
        except SandboxUnavailable:
            raise
        except SandboxError:
            # That worker is gone, and those that waited beside it may be too. A run leaves nothing behind, so it is
            # safe to repeat.
            reports = await self._pool.use(lambda runner: runner.run(jobs), fresh=True)
        return [Result(**report) for report in reports]

    def close(self) -> None:
        self._pool.close()


def _job(program: Program, one_folder: bool) -> dict[str, Any]:
    limits = {name: getattr(program.limits, name) for name in Limits.__slots__}
    limits["idle_seconds"] = limits["idle_seconds"] or 2 + limits["cpu_seconds"]
    limits["resident"] = hash(program.source) if program.resident else None
    limits["one_folder"] = one_folder
    source = program.source.encode(errors="replace")
    return {"source": source, "stdin": program.stdin, "files": dict(program.files), "limits": limits}
