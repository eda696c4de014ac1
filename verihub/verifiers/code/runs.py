"""What every run of a reply's code shares: the trial of a sandbox, and how a result is told."""

from collections.abc import Sequence
from dataclasses import dataclass

from verihub.sandbox.base import Limits, Program, Result, Sandbox, SandboxUnavailable

_PROBE = """
import importlib, shutil, sys
for name in {packages!r}:
    importlib.import_module(name)
for name in {tools!r}:
    shutil.which(name) or sys.exit("error: there is no " + name)
"""
OUT_OF_TIME = "ran out of time"
_LIMIT_BROKEN = {"timeout": OUT_OF_TIME, "output_limit": "wrote too much", "memory_limit": "ran out of memory"}


async def require_runtime(sandbox: Sandbox, packages: Sequence[str], tools: Sequence[str], memory_mb: int) -> None:
    [result] = await sandbox.run(Program(_PROBE.format(packages=packages, tools=tools), b"", Limits(60, memory_mb)))
    if failure := failure_of(result, "a trial"):
        raise SandboxUnavailable(f"the sandbox lacks what programs need: {failure}")


@dataclass(frozen=True)
class TestCounts:
    passed: int
    total: int
    failure: str | None = None
    timed_out: bool = False
    cpu_seconds: float = 0.0
    """The CPU seconds of the slowest run."""
    doubt: str | None = None
    """Why the tests cannot be run, if this happens to the task's own solution too."""
    not_carried: str | None = None
    """Why the tests cannot be run, unless the task's own solution passes them."""
    detail: str = ""
    """The values of the test that failed first."""


def broke_limit(result: Result) -> bool:
    return result.outcome in _LIMIT_BROKEN


def failure_of(result: Result, subject: str = "the program") -> str | None:
    if broke_limit(result):
        return f"{subject} {_LIMIT_BROKEN[result.outcome]}"
    if result.exit_code == 0:
        return None
    lines = result.stderr[-4000:].decode(errors="replace").strip().splitlines()
    telling = next((line for line in reversed(lines) if "rror" in line), lines[-1] if lines else None)
    return f"{subject} failed: {(telling or f'exit status {result.exit_code}').strip()[:200]}"
