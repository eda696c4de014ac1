"""The `verilog` verifier: a testbench must say of the reply's design what it says of the reference."""

import asyncio
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from pydantic import Field

from verihub.core.aio import in_background
from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.data.formats.tables import cell
from verihub.data.left_out import NoTask
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers.extract.reply import NoAnswer
from verihub.verifiers.verilog.simulator import DESIGN, GRADER, Failed, Icarus
from verihub.verifiers.verilog.source import STOPPED, confined, find_design, modules_in
from verihub.verifiers.verilog.testbench import Fill, Port, Testbench, intrusions

_REFERENCE_SECONDS = 120
_SLOWER = 10
"""A design may always take this many times as long as the reference."""
_MOST_KEPT = 4096
_COUNT = re.compile(r"^Mismatches: *(\d+) in +(\d+) samples", re.MULTILINE)
# The simulator's own remarks on the design, as for a `unique case` without a match, and the time of the end.
_ASIDE = re.compile(rf"^.*\b{re.escape(DESIGN)}:\d+.*\n(?:\s+Time: .*\n)?|(?<=called) at \d+ .*", re.MULTILINE)
_FILLS: tuple[Fill, ...] = ("0", "1")

_testbench = functools.lru_cache(maxsize=256)(Testbench)


class VerilogSettings(Settings):
    """The settings of the `verilog` verifier."""

    timeout: float = Field(5.0, gt=0, le=3600)
    """The CPU seconds for one simulation. A design always gets at least ten times as long as the task's reference
    takes."""
    memory_mb: int = Field(1024, ge=64)
    """The memory limit of the compiler and the simulator, in MiB."""
    sandbox: SandboxSettings = SandboxSettings()
    """The sandbox in which Icarus Verilog runs."""


class _Rig(NamedTuple):
    """A testbench that is ready for designs."""

    testbench: Testbench
    ports: list[Port]
    hidden: frozenset[str]
    seconds: float
    expected: str = ""
    fills: tuple[Fill, ...] = ()
    """The fills of X and Z bits under which the reference passes too."""
    intrusions: Sequence[int] = ()
    """The counts of `intrusions` that an empty design has."""


class VerilogVerifier(Verifier):
    """Pays 1 if the task's testbench reports the same for the reply's Verilog design as for the reference design."""

    Settings = VerilogSettings
    instruction = "Give the whole module in one ```verilog block."

    def __init__(self, settings: VerilogSettings) -> None:
        self._timeout, self._icarus = settings.timeout, Icarus(settings.sandbox, settings.memory_mb)
        self._rigs: dict[Testbench, asyncio.Task[_Rig]] = {}

    async def start(self) -> None:
        self.revision = self.revision or f"Icarus Verilog {await self._icarus.version()}"

    def task_problem(self, task: Task) -> str | None:
        if not modules_in(str(cell(task.info, "testbench", None) or "")):
            return "it needs a `testbench` in Verilog, and none is made from the reference (docs/verilog.md)"
        if not modules_in(task.answer or ""):
            return "its reference must be a Verilog module"
        if not (testbench := _of(task)).is_connected:
            return f"its testbench must use the module {testbench.top}, and not define it"
        return NoTask("its testbench connects a port that its reference lacks") if testbench.has_other_ports else None

    def solution(self, task: Task) -> str | None:
        return None if self.task_problem(task) else f"```verilog\n{_of(task).solution.strip()}\n```"

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        rig = await in_background(self._rig(_of(task)))
        try:
            design = find_design(reply, rig.testbench.top)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        try:
            plugged = await self._confined(rig, design)
            for fill in (None, *rig.fills):
                if (found := (await self._simulate(rig, plugged, fill))[0]) != rig.expected:
                    reason = "an output is left at X or Z" if fill else _difference(found, rig.expected)
                    return Verdict.wrong(design, reason)
        except (Failed, NoAnswer) as failure:
            return Verdict.wrong(design, str(failure))
        return Verdict.right(design, "the testbench passes")

    async def _confined(self, rig: _Rig, design: str) -> str:
        text = (
            f"{rig.testbench.timescale}\n{confined(await self._icarus.preprocessed(design, rig.seconds), rig.hidden)}"
        )
        if await self._intrusions(rig, text) != rig.intrusions:
            raise Failed("the design drives one of its inputs, or has a `force` or a two-way switch")
        return text

    async def _intrusions(self, rig: _Rig, design: str) -> list[int]:
        files = {GRADER: rig.testbench.grader + rig.testbench.socket(rig.ports, copies_inputs=True), DESIGN: design}
        return intrusions(await self._icarus.compiled(files, rig.testbench.roots, rig.seconds))

    async def _simulate(self, rig: _Rig, design: str, fill: Fill) -> tuple[str, float]:
        """The testbench's findings: its counts of mismatches, or else all that it printed."""
        files = {GRADER: rig.testbench.grader + rig.testbench.socket(rig.ports, fill), DESIGN: design}
        printed, seconds = await self._icarus.simulate(files, rig.testbench.roots, rig.seconds)
        if STOPPED in printed:
            raise Failed(STOPPED)
        return "\n".join(found[0] for found in _COUNT.finditer(printed)) or _ASIDE.sub("", printed), seconds

    async def _rig(self, testbench: Testbench) -> _Rig:
        """A group's replies share one trial of the reference. A failed one is not kept, as it may be an outage."""
        if testbench not in self._rigs:
            if len(self._rigs) >= _MOST_KEPT:
                del self._rigs[next(iter(self._rigs))]
            self._rigs[testbench] = asyncio.create_task(self._tried(testbench))
        try:
            return await asyncio.shield(self._rigs[testbench])
        except Exception:
            self._rigs.pop(testbench, None)
            raise

    async def _tried(self, testbench: Testbench) -> _Rig:
        await self.start()
        try:
            rig = await self._connected(testbench)
            solution = await self._confined(rig, testbench.solution)
            expected, seconds = await self._simulate(rig, solution, None)
        except (Failed, NoAnswer) as failure:
            raise VerifierError(f"the task's own reference does not run on {self.revision}: {failure}") from None
        if any(int(wrong) or not int(samples) for wrong, samples in _COUNT.findall(expected)):
            raise VerifierError(f"the task's own reference fails its testbench on {self.revision}: {expected}")
        rig = rig._replace(seconds=max(self._timeout, _SLOWER * seconds), expected=expected)
        if not testbench.catches_unknowns:
            rig = rig._replace(fills=tuple([fill for fill in _FILLS if await self._passes(rig, solution, fill)]))
        if all([await self._passes(rig, testbench.blank(rig.ports), fill) for fill in (None, *rig.fills)]):
            raise VerifierError("the task's testbench says the same of an empty module as of the reference")
        return rig

    async def _connected(self, testbench: Testbench) -> _Rig:
        solution = await self._icarus.preprocessed(testbench.solution, _REFERENCE_SECONDS)
        own = confined(solution, set(modules_in(testbench.grader)))
        files = {GRADER: testbench.grader, DESIGN: f"{testbench.timescale}\n{own}"}
        compiled = await self._icarus.compiled(files, testbench.roots, _REFERENCE_SECONDS)
        ports = testbench.ports(compiled)
        rig = _Rig(testbench, ports, testbench.hidden(compiled, ports), _REFERENCE_SECONDS)
        return rig._replace(intrusions=await self._intrusions(rig, testbench.blank(ports)))

    async def _passes(self, rig: _Rig, design: str, fill: Fill) -> bool:
        try:
            return (await self._simulate(rig, design, fill))[0] == rig.expected
        except Failed:
            return False

    def close(self) -> None:
        self._icarus.close()


def _of(task: Task) -> Testbench:
    return _testbench(str(cell(task.info, "testbench")), str(task.answer))


def _difference(found: str, expected: str) -> str:
    counts, due = _COUNT.search(found), _COUNT.search(expected)
    if not (counts and due):
        return "the testbench does not print what it prints for the reference"
    return f"{counts[1]} of {counts[2]} samples differ" if int(counts[1]) else f"it ran {counts[2]} of {due[2]} samples"
