"""The `code_reasoning` verifier. Programs run in the sandbox, and values are compared here, out of their reach."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import Field

from verihub.core.errors import VerifierError
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.sandbox.base import Limits, Program, Runtime, SandboxUnavailable
from verihub.sandbox.catalog import SandboxSettings, open_sandbox
from verihub.verifiers.code.extract import find_program
from verihub.verifiers.code.further.literals import written
from verihub.verifiers.code.languages import PYTHON
from verihub.verifiers.code.reasoning.problems import KINDS, MODULES, Problem, arguments_of, value_of
from verihub.verifiers.code.runs import failure_of
from verihub.verifiers.extract.answers import final_answers
from verihub.verifiers.extract.reply import NoAnswer


class ReasoningSettings(Settings):
    """The settings of the `code_reasoning` verifier."""

    timeout: float = Field(10.0, gt=0, le=3600)
    """The CPU seconds for all the calls of one program."""
    memory_mb: int = Field(1024, ge=64)
    """The program's memory limit in MiB."""
    sandbox: SandboxSettings = SandboxSettings()
    """The sandbox in which programs run."""


class ReasoningVerifier(Verifier):
    """Grades an answer about a Python function: its output, an input that gives an output, or the function itself.

    A verdict has no `extracted` if the reply is malformed, or if its program is not allowed to run.
    """

    Settings = ReasoningSettings

    def __init__(self, settings: ReasoningSettings) -> None:
        self._limits = Limits(settings.timeout, settings.memory_mb, output_mb=1)
        self._sandbox = open_sandbox(settings.sandbox, Runtime())
        self._source = Path(__file__).with_name("inside.py").read_text(encoding="utf-8")

    def task_problem(self, task: Task) -> str | None:
        info = task.info
        if info.get("kind") not in KINDS or not isinstance(info.get("program"), str):
            return f"its info needs a `program`, and a `kind` that is one of {', '.join(KINDS)}"
        lists = [info.get("inputs"), info.get("outputs")]
        if not all(isinstance(each, list) and all(isinstance(text, str) for text in each) for each in lists):
            return "its info needs `inputs` and `outputs`, each a list of texts"
        if not len(info["inputs"]) == len(info["outputs"]) > (info["kind"] == "induction"):
            return "its info needs an output for each input, with at least one of each, or two for induction"
        try:
            list(map(arguments_of, info["inputs"])), list(map(value_of, info["outputs"]))
        except NoAnswer as fault:
            return str(fault)
        return None

    def solution(self, task: Task) -> str | None:
        answer = Problem.of(task).task().answer
        is_code = task.info["kind"] == "induction"
        return f"<answer>\n```python\n{answer}\n```\n</answer>" if is_code else f"<answer>{answer}</answer>"

    async def score(self, task: Task, reply: str) -> Verdict:
        if fault := self.task_problem(task):
            raise VerifierError(fault)
        problem = Problem.of(task)
        try:
            answer = await self._answer(problem, task.prompt, reply)
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        try:
            if problem.kind == "deduction":
                found = [answer]
            elif problem.kind == "abduction":
                found = await self.outputs(problem.program, [answer])
            else:
                found = await self.outputs(answer, problem.inputs[problem.shown :])
        except NoAnswer as failure:  # Its text may hold a hidden input.
            return Verdict(reward=0, correct=False, extracted=answer, reason="the call failed", detail=str(failure))
        expected = problem.outputs[problem.shown :] if problem.kind == "induction" else problem.outputs[:1]
        if list(map(value_of, found)) == list(map(value_of, expected)):
            return Verdict.right(answer, "the output is the expected one")
        return Verdict.wrong(answer, "the output is not the expected one")

    async def _answer(self, problem: Problem, prompt: str, reply: str) -> str:
        if problem.kind == "induction":
            return await self.plain(find_program(reply, PYTHON, ["f"]))
        first, *others = dict.fromkeys(final_answers(reply, "boxed", prompt))
        if others:
            raise NoAnswer("the reply offers several answers")
        return arguments_of(first) if problem.kind == "abduction" else written(value_of(first))

    async def plain(self, program: str) -> str:
        """Strips comments and docstrings. Raises `NoAnswer` if the program has no `f`, or a forbidden import."""
        return (await self._run({"program": program}, 1))[0]

    async def outputs(self, program: str, inputs: Sequence[str]) -> list[str]:
        """Raises `NoAnswer` if a call fails, or gives something that is no literal."""
        found = await self._run({"program": program, "inputs": inputs}, len(inputs))
        return [written(value_of(each)) for each in found]

    async def _run(self, job: dict[str, Any], count: int) -> list[str]:
        stdin = json.dumps({**job, "modules": MODULES}).encode()
        [result] = await self._sandbox.run(Program(self._source, stdin, self._limits))
        if failure := failure_of(result):
            raise NoAnswer(failure)
        try:
            found = json.loads(result.stdout)
        except (ValueError, RecursionError):
            found = None
        if not (isinstance(found, list) and len(found) == count and all(isinstance(each, str) for each in found)):
            raise NoAnswer("the program ended without a result")
        return found

    async def start(self) -> None:
        try:
            await self.outputs(await self.plain("def f(x): return x"), ["1"])
        except NoAnswer as failure:
            raise SandboxUnavailable(f"the sandbox cannot run a trial program: {failure}") from None

    def close(self) -> None:
        self._sandbox.close()
