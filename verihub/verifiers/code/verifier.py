"""The `code` verifier."""

import importlib.util
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from pydantic import Field, PositiveFloat, field_validator

from verihub.core.errors import VerifierError, unknown_name
from verihub.core.hashing import digest
from verihub.core.protocols import Verifier
from verihub.core.settings import Settings
from verihub.core.types import Task, Verdict
from verihub.data.formats.tables import cell
from verihub.data.left_out import NoTask
from verihub.data.programs.finding import Found, find_tests
from verihub.data.programs.limits import stated_limits
from verihub.data.programs.reading import suite_of
from verihub.sandbox.base import Limits, SandboxUnavailable
from verihub.sandbox.catalog import SandboxSettings
from verihub.verifiers.code import languages
from verihub.verifiers.code.asserts import prepare
from verihub.verifiers.code.calls import CallRunner, classes_asked_for
from verihub.verifiers.code.extract import find_program
from verihub.verifiers.code.languages import PYTHON, Language, find_language
from verihub.verifiers.code.needs import Needs, find_needs
from verihub.verifiers.code.runs import TestCounts
from verihub.verifiers.code.sandboxes import Sandboxes
from verihub.verifiers.code.streams import Checkers, StdinRunner, checker_language
from verihub.verifiers.code.suites import (
    Asserts,
    Calls,
    StatedLimits,
    Streams,
    Suite,
    Untestable,
    names_under_test,
)
from verihub.verifiers.extract.reply import NoAnswer

_TIMES_OWN_SOLUTION = 4  # One program's time on one shared machine varies twofold.
_TIMES_STATED = 2  # Problems state their limits for C++.
_INTERPRETER_MB = 128
_MOST_TIMES_TIMEOUT = 12
_MAX_EXPECTED_MB = 64
_NOT_HERE = re.compile(r"\b(?:FileNotFound|ModuleNotFound|URL|Connection)Error\b")


class CodeSettings(Settings):
    """The settings of the `code` verifier."""

    timeout: float = Field(5.0, gt=0, le=3600)
    """The CPU seconds for one run: one stdin test, all of a task's Python tests, or calls with up to 256 KiB of
    arguments. If you leave it unset, a task may get up to 60: twice the limit that it states, or four times what its
    own solution takes on this machine, whichever is more."""
    memory_mb: int = Field(1024, ge=64)
    """The program's memory limit in MiB. If you leave it unset, a task that states a limit gets 128 more than it
    states, where that is more than the default."""
    reward: Literal["all", "fraction"] = "all"
    """`all` pays 1 if every test passes, and stops at the first failure. `fraction` pays the share of the tests that
    pass, but a time-out still ends the grading."""
    tolerance: PositiveFloat | None = None
    """How far a float in a program's output or in a call's result may be from the expected one, relatively or
    absolutely. A task's `tolerance` column overrides it."""
    language: Language = PYTHON
    """The language of the programs: `python`, `cpp`, `javascript`, or a mapping that describes another. A task's
    `language` column overrides it."""
    packages: tuple[str, ...] = ()
    """Further packages that programs may import. You need not list numpy, sortedcontainers, or what a task's tests
    and solution import."""
    sandbox: SandboxSettings = SandboxSettings()
    """The sandbox in which programs and their tests run."""

    @field_validator("language", mode="before")
    @classmethod
    def _by_name(cls, given: Any) -> Any:
        if isinstance(given, str) and find_language(given) is None:
            raise ValueError(unknown_name("language", given, [each.name for each in languages.BUILT_IN]))
        return find_language(given) if isinstance(given, str) else given


@dataclass(frozen=True)
class Exam:
    """A task that is ready to run: its tests, its language, its limits and what its sandbox needs."""

    task: Task
    suite: Suite
    language: Language
    needs: Needs
    limits: Limits
    outline: str = ""
    """The source of the task's Python tests, without their long literals."""


class CodeVerifier(Verifier):
    """Runs the reply's program against the task's tests in a sandbox, and pays 1 if it passes them all."""

    Settings = CodeSettings
    instruction = "Reply with code only."

    def __init__(self, settings: CodeSettings) -> None:
        self._settings = settings
        self.sandboxes, self._checkers = Sandboxes(settings.sandbox, settings.memory_mb), Checkers()
        self._own_tallies: dict[str, TestCounts | None] = {}
        self._passes_inline: dict[str, bool] = {}
        self._packages, self._tools = set(settings.packages), set(settings.language.tools)

    def task_problem(self, task: Task) -> str | None:
        try:
            needs = self.exam(task).needs
        except Untestable as reason:
            return NoTask(reason)
        except VerifierError as error:
            return str(error)
        # So that `start` finds what is missing.
        self._packages.update(needs.packages)
        self._tools.update(needs.tools)
        return None

    def solution(self, task: Task) -> str | None:
        return task.answer and (task.answer if "```" in task.answer else f"```\n{task.answer}\n```")

    def exam(self, task: Task) -> Exam:
        found = find_tests(task.info)
        settings, suite, language = self._settings, self._suite(task, found), self._language(task)
        if language is not PYTHON and not isinstance(suite, Streams):
            raise VerifierError(f"{language.name} programs are tested by stdin and stdout only")
        packages, tools, outline = settings.packages, tuple(language.tools), ""
        if isinstance(suite, Asserts):
            tests = prepare(suite.tests, suite.entry_point, count_each=settings.reward == "fraction")
            sources: tuple[str, ...] = (suite.setup, outline := tests.outline)
            packages += ("pytest",) * bool(tests.collected)
        elif isinstance(suite, Calls):
            sources = (suite.setup,)
        elif suite.longest_output > _MAX_EXPECTED_MB << 20:
            raise VerifierError(f"a test expects over {_MAX_EXPECTED_MB} MiB of output")
        else:
            sources = (suite.checker.source,) if suite.checker and suite.checker.language == PYTHON.name else ()
            tools += tuple(checker_language(suite.checker).tools) if suite.checker else ()
        needs = find_needs(sources, str(task.answer or "") if language is PYTHON else "", packages, tools)
        return Exam(task, suite, language, needs, self._limits(stated_limits(found, task.prompt)), outline)

    def _suite(self, task: Task, found: Found) -> Suite:
        suite = suite_of(found, task.prompt)
        tolerance = cell(task.info, "tolerance", None) or self._settings.tolerance
        if isinstance(tolerance, str):  # As every cell of a CSV file is.
            with suppress(ValueError):
                tolerance = float(tolerance)
        if tolerance is not None and not (isinstance(tolerance, int | float) and 0 < tolerance < float("inf")):
            raise VerifierError("'tolerance' must be a positive number")
        return suite if tolerance is None or isinstance(suite, Asserts) else replace(suite, tolerance=tolerance)

    def _language(self, task: Task) -> Language:
        language, name = self._settings.language, cell(task.info, "language", None)
        if not name or str(name).lower() in (language.name, *language.aliases):
            return language
        if (named := find_language(str(name))) is None:
            raise VerifierError(unknown_name("language", str(name), [each.name for each in languages.BUILT_IN]))
        return named

    def _limits(self, stated: StatedLimits) -> Limits:
        """A problem's own limits can raise the defaults. One that the user set stands."""
        settings = self._settings
        seconds, memory_mb = settings.timeout, settings.memory_mb
        if stated.seconds and "timeout" not in settings.model_fields_set:
            seconds = min(max(seconds, _TIMES_STATED * stated.seconds), _MOST_TIMES_TIMEOUT * seconds)
        if stated.memory_mb and "memory_mb" not in settings.model_fields_set:
            memory_mb = max(memory_mb, stated.memory_mb + _INTERPRETER_MB)
        return Limits(seconds, memory_mb=memory_mb)

    def missing_packages(self, task: Task | None = None) -> list[str]:
        """Returns the packages that this task needs and this machine lacks. With no task, all checked tasks count."""
        if self._settings.sandbox.name not in ("local", "unisolated"):
            return []
        packages = sorted(self.exam(task).needs.packages if task else self._packages)
        return [name for name in packages if not (name.isidentifier() and importlib.util.find_spec(name))]

    async def start(self) -> None:
        packages = sorted(self._packages)
        if self._settings.sandbox.name in ("local", "unisolated"):  # Looking is quicker than importing them all.
            if missing := self.missing_packages():
                raise SandboxUnavailable(f"the tasks need {', '.join(missing)}. Install that beside verihub")
            packages = sorted(self._settings.packages)
        async with self.sandboxes.use(Needs(tuple(packages), (), tuple(sorted(self._tools)))):
            pass

    async def score(self, task: Task, reply: str) -> Verdict:
        return await self.grade(self.exam(task), reply)

    async def grade(self, exam: Exam, reply: str) -> Verdict:
        try:
            code = find_program(reply, exam.language, names_under_test(exam.suite))
        except NoAnswer as missing:
            return Verdict.wrong(reason=str(missing))
        tally = await self._examine(exam, code, exam.limits.cpu_seconds)
        if tally.timed_out and (longer := await self._time_limit(exam)) > exam.limits.cpu_seconds:
            tally = await self._examine(exam, code, longer)
        if tally.failure is None:
            return Verdict.right(code, "passed every test")
        if isinstance(exam.suite, Asserts):
            await self._require_carried(exam, tally)
        reward = tally.passed / tally.total if self._settings.reward == "fraction" else 0.0
        return Verdict(reward=reward, correct=False, extracted=code, reason=tally.failure, detail=tally.detail)

    async def _time_limit(self, exam: Exam) -> float:
        """Returns a limit from the time of the task's own solution, so that a slow machine is no handicap."""
        if "timeout" in self._settings.model_fields_set or not (own := await self._own_tally(exam)) or own.failure:
            return exam.limits.cpu_seconds
        return min(_TIMES_OWN_SOLUTION * own.cpu_seconds, _MOST_TIMES_TIMEOUT * self._settings.timeout)

    async def _require_carried(self, exam: Exam, tally: TestCounts) -> None:
        """A failure is not the reply's if it comes from running the tests apart from the solution."""
        own = await self._own_tally(exam)
        if own is not None and own.failure is None:
            return
        if cause := (own.not_carried or own.doubt) if own else tally.not_carried:
            raise VerifierError(cause)
        if own is None:
            return
        if (lack := _NOT_HERE.search(own.failure or "")) and lack[0] in (tally.failure or ""):
            raise VerifierError(f"the task's own solution fails too, for want of something outside it ({own.failure})")
        if (key := _key(exam)) not in self._passes_inline:
            inline = await self._examine(exam, self.own_code(exam) or "", self._most_seconds(), inline=True)
            self._passes_inline[key] = inline.failure is None and inline.cpu_seconds < self._most_seconds()
        if self._passes_inline[key]:
            raise VerifierError(f"the task's own solution passes only in the same process as its tests ({own.failure})")

    async def _own_tally(self, exam: Exam) -> TestCounts | None:
        if (key := _key(exam)) not in self._own_tallies:
            code = self.own_code(exam)
            tally = await self._examine(exam, code, self._most_seconds()) if code else None
            self._own_tallies.setdefault(key, tally)  # One result for a whole group.
        return self._own_tallies[key]

    def _most_seconds(self) -> float:
        return self._settings.timeout * (1 if "timeout" in self._settings.model_fields_set else _MOST_TIMES_TIMEOUT)

    def own_code(self, exam: Exam) -> str | None:
        try:
            return find_program(self.solution(exam.task) or "", exam.language, names_under_test(exam.suite))
        except NoAnswer:
            return None

    async def _examine(self, exam: Exam, code: str, cpu_seconds: float, *, inline: bool = False) -> TestCounts:
        task, suite, limits = exam.task, exam.suite, replace(exam.limits, cpu_seconds=cpu_seconds)
        keep_going = self._settings.reward == "fraction"
        async with self.sandboxes.use(exam.needs) as sandbox:
            if isinstance(suite, Streams):
                return await StdinRunner(sandbox, self._checkers, limits, keep_going).run(
                    code, exam.language, suite, task.prompt
                )
            caller = CallRunner(sandbox, exam.needs, limits, keep_going)
            if isinstance(suite, Calls):
                return await caller.calls(code, suite)
            asked_for = classes_asked_for(exam.outline, f"{task.prompt}\n{suite.setup}", task.answer)
            return await caller.asserts(code, suite, asked_for, inline=inline)

    def close(self) -> None:
        self.sandboxes.close()


def _key(exam: Exam) -> str:
    return digest(exam.task.answer, exam.suite, exam.language)
