"""Run a program on each test's input, and judge what it prints."""

import re
import textwrap
from dataclasses import dataclass, field, replace

from verihub.core.errors import VerifierError
from verihub.sandbox.base import Limits, Program, Sandbox
from verihub.verifiers.code.inside.explaining import MAX_SHOWN, shown
from verihub.verifiers.code.inside.matching import same_output
from verihub.verifiers.code.languages import COMPILE, PYTHON, RUN, Language, find_language
from verihub.verifiers.code.runs import TestCounts, failure_of
from verihub.verifiers.code.suites import Checker, Streams

_COMPILING = Limits(cpu_seconds=30, memory_mb=4096, output_mb=64, disk_mb=256)
_CHECKING = Limits(cpu_seconds=30, memory_mb=2048, stack_mb=256)
_FILES = ("input.txt", "correct_output.txt", "solution_output.txt")
_FULL_MARKS = (1.0, 100.0)
_AS_FUNCTION = f"""
import sys
report, sys.stdout = sys.stdout, sys.stderr
given, expected, output = (open(name, errors="replace", newline="").read() for name in {_FILES!r})
exec(open("checker.py").read(), namespace := {{}})
print(int(bool(namespace["check"](given, output, expected))), file=report)
"""
_AS_PROGRAM = f"""
import sys
sys.argv = ["checker.py", *{_FILES!r}]
exec(compile(open("checker.py").read(), "checker.py", "exec"), {{"__name__": "__main__"}})
"""
_ASKS_FOR_DIGITS = re.compile(
    r"(?<!least )(?<!than )\b(?:\d+|one|two|three|four|five|six|seven|eight|nine|ten)\W{1,3}(?:decimal|digit|place)"
    r"|%\.\d+l?f|:\.\d+f|trailing zero",
    re.IGNORECASE,
)


def checker_language(checker: Checker) -> Language:
    if (language := find_language(checker.language)) is None:
        raise VerifierError(f"a checker cannot be in {checker.language}")
    return language


@dataclass
class Checkers:
    """What has been learnt of tasks' checkers, which many replies share."""

    built: dict[Checker, bytes] = field(default_factory=dict)
    working: set[Checker] = field(default_factory=set)

    async def accepts(self, sandbox: Sandbox, checker: Checker, given: str, expected: str, output: bytes) -> bool:
        """A checker that fails has met output which it cannot read, unless it fails on the expected output too."""
        if (refusal := await self._refusal(sandbox, checker, given, expected, output)) is None:
            self.working.add(checker)
        elif checker not in self.working:
            # A function need not be given an expected output, so it only has to load.
            own = await self._refusal(sandbox, checker, given, expected, expected.encode(errors="replace"))
            if own is not None and (checker.form == "argv" or not await _loads(sandbox, checker)):
                raise VerifierError(own or "the task's checker refuses the task's own output")
            self.working.add(checker)
        return refusal is None

    async def _refusal(
        self, sandbox: Sandbox, checker: Checker, given: str, expected: str, output: bytes
    ) -> str | None:
        texts = (given.encode(errors="replace"), expected.encode(errors="replace"), output)
        files, language = dict(zip(_FILES, texts, strict=True)), checker_language(checker)
        if language is PYTHON:
            source = _AS_FUNCTION if checker.form == "function" else _AS_PROGRAM
            files["checker.py"] = checker.source.encode(errors="replace")
        else:  # In testlib's order.
            source = RUN.format(command=[*language.run, _FILES[0], _FILES[2], _FILES[1]])
            files |= await self._build(sandbox, checker, language)
        [result] = await sandbox.run(Program(source, b"", _CHECKING, files))
        if failure := failure_of(result, "the task's checker"):
            return failure
        return None if language is not PYTHON or _is_full_marks(result.stdout) else ""

    async def _build(self, sandbox: Sandbox, checker: Checker, language: Language) -> dict[str, bytes]:
        files = {language.file: checker.source.encode(errors="replace")}
        if language.compile and checker not in self.built:
            [built] = await sandbox.run(Program(COMPILE.format(command=language.compile), b"", _COMPILING, files))
            if failure := failure_of(built, "compiling the task's checker"):
                raise VerifierError(failure)
            self.built[checker] = built.stdout
        return {".built": self.built[checker]} if language.compile else files


async def _loads(sandbox: Sandbox, checker: Checker) -> bool:
    [result] = await sandbox.run(Program(f"exec({checker.source!r}, {{}})", b"", _CHECKING))
    return failure_of(result) is None


def _is_full_marks(printed: bytes) -> bool:
    try:
        return float(printed.split()[-1]) in _FULL_MARKS
    except (IndexError, ValueError):
        return False


def _explained(given: str, expected: str, printed: bytes) -> str:
    actual = printed[: 4 * MAX_SHOWN].decode(errors="replace")
    return f"input: {shown(given)}\nexpected: {shown(expected)}\nactual: {shown(actual)}"


@dataclass(frozen=True)
class StdinRunner:
    sandbox: Sandbox
    checkers: Checkers
    limits: Limits
    keep_going: bool

    async def run(self, code: str, language: Language, suite: Streams, prompt: str) -> TestCounts:
        source, files = textwrap.dedent(code), {}
        # Twice what is expected, since spacing does not count.
        limits = replace(self.limits, output_mb=max(self.limits.output_mb, 1 + (2 * suite.longest_output >> 20)))
        if language is not PYTHON:
            source, files = RUN.format(command=list(language.run)), {language.file: code.encode(errors="replace")}
            limits = replace(limits, memory_mb=limits.memory_mb + language.extra_memory_mb, stack_mb=language.stack_mb)
        if language.compile:
            [built] = await self.sandbox.run(Program(COMPILE.format(command=language.compile), b"", _COMPILING, files))
            if failure := failure_of(built, "the compiler"):
                return TestCounts(0, len(suite.cases), failure)
            files = {".built": built.stdout}
        passed, first_failure, detail, slowest, timed_out = 0, None, "", 0.0, False
        any_zeros = not _ASKS_FOR_DIGITS.search(prompt)
        for number, (given, expected) in enumerate(suite.cases, 1):
            [result] = await self.sandbox.run(Program(source, given.encode(errors="replace"), limits, files))
            failure = failure_of(result) or await self._wrong(suite, given, expected, result.stdout, any_zeros)
            passed, slowest = passed + (failure is None), max(slowest, result.cpu_seconds)
            if failure and not first_failure:
                first_failure, detail = f"test {number}: {failure}", _explained(given, expected, result.stdout)
            if failure and (not self.keep_going or result.outcome == "timeout"):
                timed_out = result.outcome == "timeout"
                break
        return TestCounts(passed, len(suite.cases), first_failure, timed_out, slowest, detail=detail)

    async def _wrong(self, suite: Streams, given: str, expected: str, output: bytes, any_zeros: bool) -> str | None:
        if suite.checker is not None:
            accepted = await self.checkers.accepts(self.sandbox, suite.checker, given, expected, output)
            return None if accepted else "the checker refused the output"
        texts = [text.casefold() if suite.any_case else text for text in (expected, output.decode(errors="replace"))]
        return None if same_output(texts[0], texts[1], suite.tolerance, any_zeros=any_zeros) else "wrong output"
