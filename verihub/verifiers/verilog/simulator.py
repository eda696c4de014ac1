"""Icarus Verilog in a sandbox."""

import re
from collections.abc import Mapping, Sequence

from verihub.core.errors import VerifierError
from verihub.sandbox.base import Limits, Program, Result, Runtime, SandboxUnavailable
from verihub.sandbox.catalog import SandboxSettings, open_sandbox
from verihub.verifiers.code.runs import broke_limit, failure_of
from verihub.verifiers.verilog.source import SUFFIX

DESIGN, GRADER = "design.sv", "testbench.sv"

# Without /proc a program cannot find the libraries beside it, and conda's then crashes at its first warning.
_RUN = """
import os, shutil, subprocess, sys
own = os.path.join(os.path.dirname(os.path.realpath(shutil.which("iverilog") or "")), "..", "lib")
os.environ.update(TMP=".", LD_LIBRARY_PATH=own + ":" + os.environ.get("LD_LIBRARY_PATH", own))
for command in {commands!r}:
    if subprocess.run(command).returncode:
        sys.exit(1)
if os.path.exists("result"):
    sys.stdout.buffer.write(open("result", "rb").read())
"""
_TRIAL = {DESIGN: "module trial; wire [1:0] cut = 2'b111; endmodule"}
"""A design that makes the compiler warn, since a broken installation crashes on its first warning."""
_REFUSED = re.compile(rf"(\$[\w$]+){SUFFIX}")
_INSTALL = "Install Icarus Verilog, as with `apt install iverilog` or `conda install -c conda-forge iverilog=12`."


class Failed(Exception):
    """The sources did not compile, or did not run to an end."""


class Icarus:
    def __init__(self, sandbox: SandboxSettings, memory_mb: int) -> None:
        self._sandbox, self._memory_mb = open_sandbox(sandbox, Runtime(tools=("iverilog", "vvp"))), memory_mb

    async def version(self) -> str:
        """Gets the version from a trial run, so that a broken installation is never taken for a wrong answer."""
        try:
            compiled = await self.compiled(_TRIAL, ["trial"], 60)
            await self.simulate(_TRIAL, ["trial"], 60)
        except (Failed, SandboxUnavailable) as error:
            raise VerifierError(f"Verilog cannot be simulated here: {error}. {_INSTALL}") from None
        return "".join(re.findall(r':ivl_version "([\d.]+)', compiled))

    async def preprocessed(self, design: str, seconds: float) -> str:
        """Expands a design's macros. The design is alone in its folder, so it has nothing to include."""
        if "`" not in design:
            return design
        command = ["iverilog", "-g2012", "-E", "-o", "result", DESIGN]
        return _text((await self._run([command], {DESIGN: design + "\n"}, seconds)).stdout)

    async def compiled(self, files: Mapping[str, str], roots: Sequence[str], seconds: float) -> str:
        return _text((await self._run([_compiling(files, roots, "result")], files, seconds)).stdout)

    async def simulate(self, files: Mapping[str, str], roots: Sequence[str], seconds: float) -> tuple[str, float]:
        """Returns what the simulation printed, and the seconds that it took."""
        result = await self._run([_compiling(files, roots, "built"), ["vvp", "-n", "built", "-none"]], files, seconds)
        return _text(result.stdout), result.cpu_seconds

    async def _run(self, commands: list[list[str]], files: Mapping[str, str], seconds: float) -> Result:
        contents = {name: text.encode(errors="replace") for name, text in files.items()}
        limits = Limits(seconds, self._memory_mb, output_mb=64, disk_mb=256)
        [result] = await self._sandbox.run(Program(_RUN.format(commands=commands), b"", limits, contents))
        if broke_limit(result):
            raise Failed(failure_of(result, "the simulation"))
        if result.exit_code:
            raise Failed(_cause(_text(result.stderr[:20_000]), _text(result.stdout[-2000:])))
        return result

    def close(self) -> None:
        self._sandbox.close()


def _compiling(files: Mapping[str, str], roots: Sequence[str], output: str) -> list[str]:
    """With -u, no macro, directive or declaration outside a module passes from one file to the next."""
    return ["iverilog", "-g2012", "-u", *(f"-s{root}" for root in roots), "-o", output, *files]


def _text(printed: bytes) -> str:
    return printed.decode(errors="replace")


def _cause(errors: str, printed: str) -> str:
    if refused := _REFUSED.search(errors):
        return f"a design may not use {refused[1]}"
    lines = [*errors.splitlines(), *printed.splitlines(), "the simulator failed"]
    telling = next((line for line in lines if re.search("(?i)error|sorry|fatal|not found", line)), lines[0])
    return telling.replace(SUFFIX, "").strip()[:200]
