"""A task as further tests see it: inputs to vary, programs to run on them, and tests to write of the results."""

import ast
import marshal
import re
import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum
from random import Random
from typing import Any, NamedTuple

from verihub.core.errors import VerifierError
from verihub.core.types import Task
from verihub.data.programs.statement import rules_of
from verihub.sandbox.base import Program
from verihub.verifiers.code.calls import annotations_of, with_integer_keys
from verihub.verifiers.code.further.asserted import read_asserts
from verihub.verifiers.code.further.constants import constants_of
from verihub.verifiers.code.further.literals import NOISE, close, has_reals, written
from verihub.verifiers.code.further.rules import is_no_prime
from verihub.verifiers.code.further.shapes import RecordShape, in_turn, spread
from verihub.verifiers.code.further.stdin import read_stdin
from verihub.verifiers.code.inside.matching import same_output, same_result
from verihub.verifiers.code.languages import PYTHON
from verihub.verifiers.code.suites import Asserts, Calls, Streams
from verihub.verifiers.code.verifier import CodeVerifier, Exam

Input = tuple[Any, ...]

_START = "import sys; sys.modules['verihub_inside.trying'].main()"
_QUOTED = re.compile(r"""(["'])(.*?)\1""")
_REAL = re.compile(r"\d\.\d")
_OF_PRIMES = re.compile(r"prime|composite|factor|divisor", re.IGNORECASE)
_LONGEST_INPUT, _MOST_INPUTS = 2000, 40
_MOST_IN_VAIN = 20  # So many known inputs in a row show that few others are left.
_RUN_SECONDS = 20.0


class NoResult(Enum):
    FAILED = "failed"
    SLOW = "slow"
    UNTRIED = "untried"


class Case(NamedTuple):
    given: Input
    result: Any


class Subject:
    """A task whose inputs can be varied. Building one raises `VerifierError` if the task can have no further tests."""

    def __init__(self, verifier: CodeVerifier, task: Task) -> None:
        self.verifier, self.exam = verifier, verifier.exam(task)
        suite = self.exam.suite
        if not (reference := verifier.own_code(self.exam)):
            raise VerifierError("it has no solution of its own")
        if self.exam.language is not PYTHON:
            raise VerifierError("its solution is not in Python")
        if rules_of(task.prompt).several_outputs or (isinstance(suite, Streams) and suite.checker):
            raise VerifierError("it has several right outputs")
        self.reference = textwrap.dedent(reference)
        self._job: dict[str, Any] = {"function": "", "wrapper": "", "in_place": False, "as_json": False}
        self.own = self._read_inputs()
        self._keywords = {word for _, text in _QUOTED.findall(reference) for word in re.findall(r"\w+", text)}

    def _read_inputs(self) -> list[Input]:
        suite = self.exam.suite
        if isinstance(suite, Streams):
            short = [given for given, _ in suite.cases if len(given) <= _LONGEST_INPUT][:_MOST_INPUTS]
            self._stdin = read_stdin(short)
            inputs = self._stdin.inputs
        elif isinstance(suite, Calls):
            kinds = annotations_of(suite.starter, suite.entry_point)
            if re.search(r"\b(?:List|Tree)Node\b", f"{kinds} {self.reference}"):
                raise VerifierError("its inputs stand for linked lists or trees")
            self._job |= {"function": suite.entry_point, "in_place": kinds[-1:] == ("None",), "as_json": True}
            given = [case["input"] for case in suite.cases]
            inputs = [tuple(with_integer_keys(each) if suite.integer_keys else each) for each in given]
        else:
            self._asserted = read_asserts(suite)
            self._job |= {"function": self._asserted.function, "wrapper": self._asserted.wrapper}
            inputs = self._asserted.inputs
        self.tested = inputs
        """All the inputs that can be read from the task's tests. `own` has those that are varied."""
        inputs = [each for each in inputs if each and len(repr(each)) <= 2 * _LONGEST_INPUT]
        if not inputs:
            raise VerifierError("its tests have no inputs that are short enough to vary")
        [(usual, _)] = Counter(map(len, inputs)).most_common(1)
        return [each for each in inputs if len(each) == usual][:_MOST_INPUTS]

    @property
    def function(self) -> str:
        """The name of the function that the tests call. It is empty for a program that reads stdin."""
        return str(self._job["function"])

    def vary(self, count: int, rng: Random) -> list[Input]:
        """Makes up to `count` inputs that the task's tests do not have. The first hold the solution's constants."""
        shape, known, taken = RecordShape(self.own, self._keywords), list(self.own), set(map(written, self.tested))
        for given in self._with_constants(shape):
            # Half are left to chance, since a wrong program has boundaries of its own.
            if len(known) >= len(self.own) + (count + 1) // 2:
                break
            if (text := written(given)) not in taken:
                taken.add(text)
                known.append(given)
        in_vain = 0
        while len(known) < len(self.own) + count and in_vain < _MOST_IN_VAIN:
            given = rng.choice(rng.choice((known, self.own)))
            for _ in range(rng.choice((1, 1, 2, 3))):
                given = shape.vary(given, rng)
            in_vain = in_vain + 1 if (text := written(given)) in taken else 0
            if not in_vain:
                taken.add(text)
                known.append(given)
        return known[len(self.own) :]

    def _with_constants(self, shape: RecordShape) -> Iterator[Input]:
        # Most numbers are not prime, so tests without a prime promise nothing unless the task is about primes.
        waived = [] if _OF_PRIMES.search(self.exam.task.prompt) else [is_no_prime]
        by_size = sorted(self.own, key=lambda given: len(written(given)))
        return in_turn(
            shape.placed(by_size[at], constant, waived)
            for at in spread(len(by_size))
            for constant in constants_of(self.reference)
        )

    async def results(
        self, code: str, inputs: Sequence[tuple[Input, float]], variants: Sequence[str] = ("plain",), most_slow: int = 3
    ) -> list[list[Any]]:
        """Returns each variant's result on each input, or a `NoResult`. Each input comes with its CPU seconds."""
        suite, limits = self.exam.suite, replace(self.exam.limits, cpu_seconds=_RUN_SECONDS, idle_seconds=5)
        if isinstance(suite, Streams):
            sources, packed = [code], [(self.shown(given).encode(errors="replace"), most) for given, most in inputs]
        else:
            is_open = isinstance(suite, Asserts) and suite.setup.rstrip().endswith(":")
            sources = [suite.setup + "\n    pass" * is_open, code]
            packed = [(marshal.dumps(given, 2), most) for given, most in inputs]
        is_contest = isinstance(suite, Calls) or "Solution" in self.function
        job = self._job | {"sources": sources, "inputs": packed, "variants": list(variants), "contest": is_contest}
        job["most_slow"] = most_slow
        async with self.verifier.sandboxes.use(self.exam.needs) as sandbox:
            [run] = await sandbox.run(Program(_START, marshal.dumps(job), limits))
        reports = [*run.stdout.decode(errors="replace").split("\f"), *[""] * len(variants)][: len(variants)]
        read = {line: _read(line) for report in reports for line in set(report.split("\n"))}
        return [[read[line] for line in [*each.split("\n"), *[""] * len(inputs)][: len(inputs)]] for each in reports]

    def agree(self, expected: Any, result: Any) -> bool:
        """Whether a test that expects `expected` would pass `result`."""
        suite = self.exam.suite
        if isinstance(expected, NoResult) or isinstance(result, NoResult):
            return False
        if isinstance(suite, Streams):
            texts = [text.casefold() if suite.any_case else text for text in (expected, result)]
            return same_output(texts[0], texts[1], suite.tolerance, any_zeros=True)
        if isinstance(suite, Calls):
            return same_result(expected, result, suite.tolerance)
        return close(expected, result, self._asserted.tolerance)

    def can_expect(self, result: Any) -> bool:
        """Printed real numbers are compared digit by digit unless the task has a tolerance."""
        suite = self.exam.suite
        if isinstance(result, NoResult):
            return False
        if isinstance(suite, Streams):
            return bool(result.strip()) and bool(suite.tolerance or not _REAL.search(result))
        return not (isinstance(result, set) and has_reals(result)) and not (
            isinstance(result, float) and 0 < abs(result) < NOISE**2
        )

    def shown(self, given: Input) -> str:
        """Writes an input as the text of stdin, or as a call."""
        if isinstance(self.exam.suite, Streams):
            return self._stdin.text(given)
        return f"{self.function}({', '.join(map(written, given))})"

    def tests(self, cases: Sequence[Case]) -> list[Any]:
        """Writes the cases as tests, in the form that a task file's column has."""
        suite = self.exam.suite
        if isinstance(suite, Asserts):
            return self._asserted.tests(cases)
        if isinstance(suite, Streams):
            return [{"input": self.shown(given), "output": result} for given, result in cases]
        return [{"input": list(given), "output": result} for given, result in cases]

    def exam_of(self, cases: Sequence[Case]) -> Exam:
        """Returns the task's exam with these cases in place of its own tests."""
        suite, tests = self.exam.suite, self.tests(cases)
        if isinstance(suite, Asserts):
            source = "\n".join(tests)
            return replace(self.exam, suite=replace(suite, tests=source), outline=source)
        if isinstance(suite, Streams):
            return replace(self.exam, suite=replace(suite, cases=[(each["input"], each["output"]) for each in tests]))
        calls = [{"input": each["input"], "outputs": [each["output"]]} for each in tests]
        return replace(self.exam, suite=replace(suite, cases=calls))


def _read(line: str) -> Any:
    if not line.startswith("["):
        return NoResult(line) if line in ("failed", "slow") else NoResult.UNTRIED
    try:
        [result] = ast.literal_eval(line)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return NoResult.UNTRIED
    return result
