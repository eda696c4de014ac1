"""The `code` verifier."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import Field, PositiveFloat

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.sandbox.base import Limits, Result, SandboxError
from verihub.sandbox.local import LocalSandbox
from verihub.verifiers.code.extract import find_program
from verihub.verifiers.reply import NoAnswer

Case = Mapping[str, Any]


class CodeSettings(Settings):
    timeout: PositiveFloat = 5.0
    """CPU seconds for one run."""
    memory_mb: int = Field(1024, ge=64)


class CodeVerifier(Verifier):
    """`task.info` holds `tests`, a list of `{input, output}`.

    With `entry_point`, each input is that function's arguments. Without, it is the program's stdin.
    """

    Settings = CodeSettings
    instruction = "Reply with code only."

    def __init__(self, settings: CodeSettings) -> None:
        self._sandbox = LocalSandbox()
        self._limits = Limits(cpu_seconds=settings.timeout, memory_mb=settings.memory_mb)
        self._harness = Path(__file__).with_name("harness.py").read_text()

    def task_problem(self, task: Task) -> str | None:
        cases = task.info.get("tests")
        if not isinstance(cases, list) or not cases:
            return "'tests' must be a list of {input, output}"
        wanted = (list, object) if task.info.get("entry_point") else (str, str)
        for case in cases:
            if not isinstance(case, Mapping) or not {"input", "output"} <= case.keys():
                return "each test needs an 'input' and an 'output'"
            if not all(map(isinstance, (case["input"], case["output"]), wanted)):
                return "a test's input must be a list of arguments with 'entry_point', and text without"
        return None

    async def start(self) -> None:
        result = await self._sandbox.run("import json; print('ready')", b"", self._limits)
        if result.stdout != b"ready\n":
            raise SandboxError(f"Python does not run in the sandbox: {_failure(result)}")

    async def score(self, task: Task, reply: str) -> Verdict:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        function, cases = task.info.get("entry_point"), task.info["tests"]
        try:
            program = find_program(reply, function)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        failure = await (self._call(program, function, cases) if function else self._pipe(program, cases))
        return Verdict.wrong(program, failure) if failure else Verdict.right(program, f"passed {len(cases)} tests")

    async def _call(self, program: str, function: str, cases: list[Case]) -> str | None:
        job = {"source": program, "function": function, "inputs": [case["input"] for case in cases]}
        result = await self._sandbox.run(self._harness, json.dumps(job).encode(), self._limits)
        if failure := _failure(result):
            return failure
        lines = result.stdout.splitlines()
        if len(lines) != len(cases):
            return "the program ended before it returned every result"
        for number, (line, case) in enumerate(zip(lines, cases, strict=True), 1):
            try:
                passed = _same_value(case["output"], json.loads(line))
            except (ValueError, RecursionError, OverflowError):
                passed = False
            if not passed:
                return f"wrong result on test {number}"
        return None

    async def _pipe(self, program: str, cases: list[Case]) -> str | None:
        for number, case in enumerate(cases, 1):
            result = await self._sandbox.run(program, case["input"].encode(errors="replace"), self._limits)
            if failure := _failure(result):
                return f"test {number}: {failure}"
            if _lines(result.stdout.decode(errors="replace")) != _lines(case["output"]):
                return f"wrong output on test {number}"
        return None

    def close(self) -> None:
        self._sandbox.close()


def _failure(result: Result) -> str | None:
    if result.outcome in ("timeout", "output_limit"):
        return "the program ran out of time" if result.outcome == "timeout" else "the program wrote too much"
    if result.exit_code == 0:
        return None
    last_line = result.stderr[-2000:].decode(errors="replace").strip().rpartition("\n")[2]
    return f"the program failed: {last_line[:200] or f'exit status {result.exit_code}'}"


def _lines(output: str) -> list[str]:
    return [line.rstrip() for line in output.rstrip().split("\n")]


def _same_value(expected: Any, actual: Any) -> bool:
    if isinstance(expected, list | tuple):
        return isinstance(actual, list) and len(actual) == len(expected) and all(map(_same_value, expected, actual))
    if isinstance(expected, dict):
        expected = {str(key): value for key, value in expected.items()}
        same_keys = isinstance(actual, dict) and actual.keys() == expected.keys()
        return same_keys and all(_same_value(value, actual[key]) for key, value in expected.items())
    if isinstance(expected, float) and isinstance(actual, int | float):
        return math.isclose(expected, actual, rel_tol=1e-9, abs_tol=1e-12)
    return bool(expected == actual)
