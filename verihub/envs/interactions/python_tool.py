"""The `python` interaction: the policy may run programs before it answers."""

import re
import textwrap
from collections.abc import Sequence

from pydantic import Field

from verihub.core.protocols import Responder
from verihub.core.settings import Settings
from verihub.core.types import Task
from verihub.envs.interactions.turns import MaxTurns, shortened
from verihub.sandbox.base import Limits, Program, Runtime
from verihub.sandbox.catalog import SandboxSettings, open_sandbox
from verihub.verifiers.code.runs import failure_of, require_runtime
from verihub.verifiers.extract.reply import NoAnswer, final_text

_OPENING = re.compile(r"```(?:python3?|py)[ \t]{0,8}\r?\n", re.IGNORECASE)
_FINAL_ANSWER = re.compile(r"\\boxed\s?\{\s{0,8}[^\s}]|<answer>|####|\banswer:", re.IGNORECASE)


class PythonToolSettings(Settings):
    """The settings of the `python` interaction."""

    max_turns: MaxTurns = 4
    """The most replies that the policy may give. The last is graded, so it may run one program fewer than this."""
    timeout: float = Field(5.0, gt=0, le=3600)
    """The CPU seconds that one program may use."""
    memory_mb: int = Field(1024, ge=64)
    """The memory that one program may use, in MiB."""
    max_output: int = Field(500, ge=20)
    """The most characters of a program's output that the policy sees. The middle of a longer output is left out."""
    packages: tuple[str, ...] = ()
    """The installed packages that programs may import beside the standard library, such as `[sympy]`."""
    sandbox: SandboxSettings = SandboxSettings()
    """The sandbox that runs the programs."""


class PythonTool(Responder):
    """Runs the last `python` block of each reply in a sandbox, and shows the policy what it printed.

    Each program starts afresh. A reply that gives an answer after the block, or has no block, ends the episode.
    """

    Settings = PythonToolSettings

    def __init__(self, settings: PythonToolSettings) -> None:
        self._settings, self.max_turns = settings, settings.max_turns
        self._limits = Limits(settings.timeout, settings.memory_mb, output_mb=1)
        self._sandbox = open_sandbox(settings.sandbox, Runtime(settings.packages))
        self.instruction = (
            "To run a program first, end your reply with a ```python block, and you will be shown what it prints. "
            f"Each program starts afresh, and you may run {settings.max_turns - 1}."
        )

    async def start(self) -> None:
        await require_runtime(self._sandbox, self._settings.packages, (), self._settings.memory_mb)

    async def respond(self, task: Task, replies: Sequence[str]) -> str | None:
        if (program := _requested(replies[-1])) is None:
            return None
        [result] = await self._sandbox.run(Program(program, b"", self._limits))
        printed = shortened(result.stdout.decode(errors="replace").rstrip(), self._settings.max_output)
        output = "\n".join(filter(None, [printed, failure_of(result)]))
        return f"Output:\n{output}" if output else "The program printed nothing."

    def close(self) -> None:
        self._sandbox.close()


def _requested(reply: str) -> str | None:
    """Return the reply's last Python block, unless an answer follows it."""
    try:
        *before, last = _OPENING.split(final_text(reply))
    except NoAnswer:
        return None
    program, closed, after = last.partition("```")
    return textwrap.dedent(program) if before and closed and not _FINAL_ANSWER.search(after) else None
