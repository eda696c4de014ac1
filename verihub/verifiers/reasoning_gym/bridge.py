"""Calls into the sandbox in which reasoning-gym is loaded."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from verihub.core.errors import VerifierError, require_extra
from verihub.sandbox.base import Limits, Program, Runtime, Sandbox
from verihub.sandbox.catalog import SandboxSettings, open_sandbox
from verihub.verifiers.code.runs import failure_of

_MAIN = "import sys; sys.modules['verihub_reasoning_gym'].main()"


class JobFailed(Exception):
    """The data set was built, and then the job itself crashed or broke a limit."""


@functools.cache
def _sandbox(settings: SandboxSettings) -> Sandbox:
    """Opens one sandbox for all the data sets, since the import takes seconds. Its workers end with this process."""
    if settings.name in ("local", "unisolated"):
        require_extra("reasoning-gym", "an rg/ environment")
    source = Path(__file__).with_name("inside.py").read_text()
    return open_sandbox(settings, Runtime(["reasoning_gym"], modules={"verihub_reasoning_gym": source}))


async def call(settings: SandboxSettings, job: Mapping[str, Any], cpu_seconds: float) -> dict[str, Any]:
    program = Program(_MAIN, json.dumps(job).encode(), Limits(cpu_seconds, memory_mb=4096))
    [result] = await _sandbox(settings).run(program)
    failure = failure_of(result, f"reasoning-gym's {job['dataset']}")
    if not result.stdout.startswith(b"ready\n"):
        raise VerifierError(failure or "reasoning-gym did not start")
    try:
        answer: dict[str, Any] = json.loads(result.stdout.removeprefix(b"ready\n"))
    except ValueError:
        raise JobFailed(failure or "it ended without a result") from None
    return answer
