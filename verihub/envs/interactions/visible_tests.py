"""The `visible_tests` interaction: a program that fails a visible test is sent back. Hidden tests give the reward."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from verihub.core.errors import VerifierError
from verihub.core.protocols import Responder
from verihub.core.types import Task
from verihub.data.cells.values import structured
from verihub.data.formats.tables import cell
from verihub.data.programs.finding import ONLY_TESTS
from verihub.data.programs.reading import read_suite
from verihub.data.programs.suites import Asserts, Calls
from verihub.envs.interactions.turns import MaxTurns, shortened
from verihub.verifiers.code.verifier import CodeSettings, CodeVerifier

_MAX_SHOWN = 300


class VisibleTestsSettings(CodeSettings):
    """The settings of the `visible_tests` interaction. Keys that the entry's `code` verifier sets hold here too."""

    max_turns: MaxTurns = 3
    """The most programs that the policy may send. The hidden tests grade the last one."""


class VisibleTests(Responder):
    """Shows the policy the first of a task's `visible_tests` that its program fails, and lets it try again."""

    Settings = VisibleTestsSettings

    def __init__(self, settings: VisibleTestsSettings) -> None:
        self._verifier, self.max_turns = CodeVerifier(settings), settings.max_turns

    def task_problem(self, task: Task) -> str | None:
        return None if _visible(task) else "a task needs 'visible_tests': a list of {input, output}, or of asserts"

    async def start(self) -> None:
        await self._verifier.start()

    async def respond(self, task: Task, replies: Sequence[str]) -> str | None:
        if problem := self.task_problem(task):
            raise VerifierError(problem)
        for test in _visible(task):
            alone = replace(task, info={**task.info, ONLY_TESTS: [test]})
            verdict = await self._verifier.score(alone, replies[-1])
            if verdict.extracted is None:
                return f"There is nothing to test: {verdict.reason}. Reply with the whole program."
            if not verdict.correct:
                cause = verdict.reason.removeprefix("test 1: ").replace("AssertionError: test 1", "wrong result")
                return f"This test fails ({cause}):\n{_shown(alone, test)}\nReply with the whole corrected program."
        return None

    def close(self) -> None:
        self._verifier.close()


def _visible(task: Task) -> list[Any]:
    tests = structured(cell(task.info, "visible_tests", None))
    return tests if isinstance(tests, list) else [tests] if isinstance(tests, str) and tests.strip() else []


def _shown(task: Task, test: Any) -> str:
    if isinstance(test, str):
        return shortened(test, _MAX_SHOWN)
    suite = read_suite(task)
    if isinstance(suite, Asserts):
        return shortened(suite.tests, _MAX_SHOWN)
    if isinstance(suite, Calls):
        [case] = suite.cases
        call = f"{suite.entry_point}({', '.join(map(repr, case['input']))})"
        return shortened(f"assert {call} == {case['outputs'][0]!r}", _MAX_SHOWN)
    given, expected = (shortened(text.rstrip(), _MAX_SHOWN) for text in suite.cases[0])
    return f"Input:\n{given}\nExpected output:\n{expected}"
