"""Run tests that call a program. They run in one sandbox and the program in another, and only calls pass between."""

import ast
import json
import marshal
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from verihub.core.errors import VerifierError
from verihub.sandbox.base import Limits, Program, Sandbox
from verihub.verifiers.code.asserts import leaves_no_trace, parse, prepare
from verihub.verifiers.code.extract import defines
from verihub.verifiers.code.needs import Needs
from verihub.verifiers.code.runs import TestCounts, broke_limit, failure_of
from verihub.verifiers.code.suites import Asserts, Calls

_RUNNER_SECONDS = 10.0  # For the tests' own work: pytest, imports, and compiling megabytes of literals.
_LONG_TESTS = 100_000
_BYTES_IN_A_RUN = 1 << 18
_MOST_THREADS = 128
_USES_THREADS = re.compile(r"Thread|concurrent|Timer|to_thread|run_in_executor")
_CONTEST = re.compile(r"\b(?:Solution|ListNode|TreeNode)\b")
_SHARED_MODULE = re.compile(r"\b(?:from|import) +solution\b")
_CLASS = re.compile(r"\bclass +(\w+)")
_CAPITALISED = re.compile(r"(?<![\w.])([A-Z][^\W_]*)\(")
_INTEGER = re.compile(r"0|-?[1-9]\d{0,17}")
_NO_VERDICT = {"fault": None, "failure": None, "detail": "", "doubt": None, "not_carried": None, "broken": False}
_PLAIN_JOB: dict[str, Any] = {
    **dict.fromkeys(("tests", "setup"), ""),
    **dict.fromkeys(("classes", "asked_for", "assigned", "collected", "cases", "modules"), ()),
    **dict.fromkeys(("threads", "inline"), False),
}


def classes_asked_for(tests: str, prompt: str, solution: str | None) -> list[str]:
    """Returns the classes whose objects the tests may compare with plain values. A reply cannot add to them."""
    if not (used := set(_CAPITALISED.findall(tests))):
        return []
    if solution:
        return sorted(used.intersection(_CLASS.findall(f"{prompt}\n{solution}")))
    return [
        name
        for name in sorted(used)
        if re.search(rf"class\W+{name}\b|\b{name}\W+class\b", prompt, re.IGNORECASE) or _has_members(name, tests)
    ]


def _has_members(name: str, tests: str) -> bool:
    holders = re.findall(rf"^[ \t]*(\w+) = {name}\(", tests, re.MULTILINE)
    return any(f"{holder}." in tests for holder in holders) or bool(re.search(rf"\b{name}\([^()\n]*\)\.\w", tests))


@dataclass(frozen=True)
class CallRunner:
    sandbox: Sandbox
    needs: Needs
    limits: Limits
    keep_going: bool

    async def asserts(self, code: str, suite: Asserts, asked_for: list[str], *, inline: bool = False) -> TestCounts:
        """With `inline`, which is only for the task's own solution, the code runs in the tests' process."""
        tests = prepare(suite.tests, suite.entry_point, count_each=self.keep_going)
        setup, sources = suite.setup, [suite.setup, textwrap.dedent(code)]
        if suite.continues_setup:
            setup += "\n    pass" if setup.rstrip().endswith(":") else ""
            prelude = "" if suite.setup.strip() in code else setup
            whole = defines(code, [str(suite.entry_point)])
            sources = [prelude, sources[1]] if whole else [f"{suite.setup}\n{code}"]
            if setup.count("def ") == 1 and "class " not in setup and "import" not in setup:
                setup = ""  # It holds nothing but the function under test.
        own = setup + "\n" + tests.outline
        threads = bool(_USES_THREADS.search(own) or _USES_THREADS.search(code))
        is_contest = bool(_CONTEST.search(f"{own}\n{suite.entry_point}"))
        seeds = ("random", "numpy.random")[: 1 + ("numpy" in self.needs.packages)] * ("seed(" in own)
        program = {"sources": sources, "contest": is_contest, "threads": threads}
        job = _PLAIN_JOB | {
            "tests": tests.source,
            "setup": setup,
            "entry_point": tests.entry_point,
            "classes": () if _SHARED_MODULE.search(own) else tests.classes,
            "collected": tests.collected,
            "assigned": tests.assigned,
            "asked_for": asked_for,
            "modules": self.needs.importable,
            "contest": is_contest,
            "threads": threads and not inline,
            "seeds": seeds,
            "resident": leaves_no_trace(own) and not (tests.collected or threads or seeds or inline),
            "inline": inline and program,
        }
        if inline:
            program = program | {"sources": []}
        tally = await self._run(job, program, tests.count)
        if tests.collected and tally.total == tests.count:  # pytest ran none.
            if tally.failure is None:
                raise VerifierError("every test is marked as skipped")
            return replace(tally, total=tests.count + len(tests.collected))
        return tally

    async def calls(self, code: str, suite: Calls) -> TestCounts:
        """Large cases get runs of their own, and so limits of their own."""
        program = {"sources": [suite.setup, textwrap.dedent(code)], "contest": True, "threads": False}
        job = _PLAIN_JOB | {"entry_point": suite.entry_point, "tolerance": suite.tolerance, "resident": True}
        job["annotations"] = annotations_of(suite.starter, suite.entry_point)
        tallies, first = [], 1
        for cases in _batches(suite):
            tallies.append(tally := await self._run(job | {"cases": cases, "first": first}, program, len(cases)))
            first += len(cases)
            if tally.failure and (not self.keep_going or tally.timed_out):
                break
        failed = next((each for each in tallies if each.failure), tallies[-1])
        passed, slowest = sum(each.passed for each in tallies), max(each.cpu_seconds for each in tallies)
        return TestCounts(
            passed, len(suite.cases), failed.failure, tallies[-1].timed_out, slowest, detail=failed.detail
        )

    async def _run(self, job: dict[str, Any], program: dict[str, Any], total: int) -> TestCounts:
        is_resident = job["resident"]
        limits = replace(self.limits, processes=_MOST_THREADS) if program["threads"] else self.limits
        seconds = limits.cpu_seconds + _RUNNER_SECONDS * (not is_resident or len(job["tests"]) > _LONG_TESTS)
        idle = limits.cpu_seconds + _RUNNER_SECONDS  # Longer than the solution's, so that it is blamed for a wait.
        judging = replace(limits, cpu_seconds=seconds, idle_seconds=idle, disk_mb=0 if is_resident else limits.disk_mb)
        judge, solution = await self.sandbox.run(
            Program(_start("judge"), _packed(job | {"keep_going": self.keep_going}), judging, resident=is_resident),
            Program(_start("solution"), _packed(program), limits),
            one_folder=not is_resident,
        )
        marks, _, last_line = judge.stdout.partition(b"\n")
        # Without a verdict, the tests broke a limit, which what the solution handed them can cause.
        verdict: dict[str, Any] = json.loads(last_line) if last_line.endswith(b"}") else _NO_VERDICT
        if verdict["fault"]:
            raise VerifierError(verdict["fault"])
        failure = verdict["failure"] or failure_of(judge, "the tests")
        if verdict["broken"] or broke_limit(solution) or (verdict is _NO_VERDICT and not failure):
            failure = failure_of(solution) or "the program ended before it had answered"
        total += marks.count(b"+")
        passed = max(0, min(marks.count(b"."), total - 1)) if failure else total
        timed_out, slowest = (
            "timeout" in (judge.outcome, solution.outcome),
            max(judge.cpu_seconds, solution.cpu_seconds),
        )
        return TestCounts(
            passed, total, failure, timed_out, slowest, verdict["doubt"], verdict["not_carried"], verdict["detail"]
        )


def _start(side: str) -> str:
    return f"import sys; sys.modules['verihub_inside.{side}'].main()"


def _packed(value: Any) -> bytes:
    try:
        return marshal.dumps(value, 2)  # This version never makes two equal lists one.
    except ValueError:
        raise VerifierError("the tests must be plain data") from None


def _batches(suite: Calls) -> Iterator[list[tuple[bytes, Any]]]:
    batch: list[tuple[bytes, Any]] = []
    size = 0
    for case in suite.cases:
        arguments = _packed(with_integer_keys(case["input"]) if suite.integer_keys else case["input"])
        if batch and size + len(arguments) > _BYTES_IN_A_RUN:
            yield batch
            batch, size = [], 0
        batch.append((arguments, case["outputs"]))
        size += len(arguments)
    yield batch


def with_integer_keys(value: Any) -> Any:
    if isinstance(value, dict):
        are_integers = all(isinstance(key, str) and _INTEGER.fullmatch(key) for key in value)
        return {int(key) if are_integers else key: with_integer_keys(item) for key, item in value.items()}
    return [with_integer_keys(item) for item in value] if isinstance(value, list | tuple) else value


def annotations_of(starter: str, name: str) -> tuple[str, ...]:
    """Returns the annotations of the function's arguments, and then that of its result."""
    if not (header := re.search(rf"\bdef {name}\(.*?:(?=[ \t]*(?:#.*)?$)", starter, re.MULTILINE | re.DOTALL)):
        return ()
    try:
        [function] = parse(f"{header[0]} pass").body
    except (SyntaxError, ValueError):
        return ()
    assert isinstance(function, ast.FunctionDef)
    found = [*(each.annotation for each in function.args.args if each.arg != "self"), function.returns]
    return tuple(ast.unparse(each) if each else "" for each in found) if any(found) else ()
