"""Run a task's tests in a workspace that the policy never had, and read their outcomes outside it."""

import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from verihub.envs.interactions.repair.listed import canonical, own_outcomes
from verihub.envs.interactions.repair.prepared import ROOT, Prepared, placed
from verihub.envs.interactions.workspace import pytest_guard
from verihub.envs.interactions.workspace.guard_report import checked_report
from verihub.sandbox.workspaces.base import File, Workspace, WorkspaceBroken

_FOLDER = "/tmp/grader"
_REPORT = f"{_FOLDER}/report"
_INSIDE = Path(__file__).parent / "inside"
_CASES_CPU_SECONDS, _CASES_SECONDS = 10, 60
_STOPPED = {
    "timeout": "the tests ran out of time",
    "memory_limit": "the tests ran out of memory",
    "disk_limit": "the tests filled the disk",
    "output_limit": "the tests printed too much",
}


class Run(NamedTuple):
    outcomes: Mapping[str, str] = {}
    """Each test's outcome (passed, xfailed, skipped or failed), by its canonical id."""
    findings: Sequence[str] = ()
    """What the guard saw the code under test do."""
    stopped: str | None = None
    """Why the run has no outcomes."""
    output: str = ""
    inspectors: Mapping[str, bool] = {}
    """The functions that looked at frames or at the tests' source, each with whether its file was changed."""

    def without(self, function: str) -> "Run":
        left_out = set(own_outcomes(function, self.outcomes)) if function else ()
        return self._replace(outcomes={test: each for test, each in self.outcomes.items() if test not in left_out})


def grader_files(prepared: Prepared) -> dict[str, File]:
    own = [_INSIDE / "run_cases.py"] if prepared.cases else [_INSIDE / "run_tests.py", Path(pytest_guard.__file__)]
    return {f"{_FOLDER}/{path.name}": File(path.read_bytes()) for path in own}


async def run_tests(
    prepared: Prepared, workspace: Workspace, carried: Mapping[str, File | None], timeout: float
) -> Run:
    key = os.urandom(32)
    own = {_FOLDER: File(mode=0o777, kind="folder"), _REPORT: File(key), **grader_files(prepared)}
    own[f"{_FOLDER}/plan.json"] = File(json.dumps(prepared.plan(carried)).encode())
    command = f'exec "$(command -v python || command -v python3)" -E -B {_FOLDER}/'
    if prepared.cases:  # The limit counts CPU time, so that a busy machine does not trip it.
        command, timeout = f"ulimit -t {_CASES_CPU_SECONDS}; {command}run_cases.py", min(timeout, _CASES_SECONDS)
    else:
        command += "run_tests.py"
    try:
        await workspace.write({f"{ROOT}/{path}": file for path, file in carried.items()})
        await workspace.write({**placed(prepared.tests), **own})
        ran = await workspace.run(
            command, timeout=timeout, env={pytest_guard.REPORT_VARIABLE: _REPORT}, max_output=3000
        )
        await workspace.end_processes()
        content = (await workspace.read(_REPORT)).get(_REPORT, File()).content
    except (OSError, WorkspaceBroken) as error:
        return Run(stopped="the work left no usable workspace", output=str(error))
    output = ran.output.decode(errors="replace")
    if ran.outcome != "exited":
        return Run(stopped=_STOPPED[ran.outcome], output=output)
    found = _compared(prepared.cases, content) if prepared.cases else pytest_guard.read_report(content, key)
    if not (report := checked_report(found)) or pytest_guard.ENDED_EARLY in report.findings:
        return Run(stopped=pytest_guard.ENDED_EARLY, output=output)
    outcomes = sorted(report.outcomes.items(), key=lambda each: each[1] != "passed")  # The worse one wins.
    inspectors = dict[str, bool]()
    for path, name in report.inspectors:
        inspectors[name] = inspectors.get(name) or path.removeprefix(f"{ROOT}/") in carried
    return Run({canonical(test): outcome for test, outcome in outcomes}, report.findings, None, output, inspectors)


def _compared(cases: Sequence[Mapping[str, Any]], content: bytes) -> Any:
    try:
        pairs = enumerate(zip(cases, json.loads(content), strict=True))
        right = {
            f"case {number}": bool(given) and _is_same(json.loads(given), case["value"]) != ("is_twin" in case)
            for number, (case, given) in pairs
        }
    except (ValueError, TypeError, RecursionError, OverflowError):
        return None
    return {"outcomes": {test: "passed" if is_right else "failed" for test, is_right in right.items()}}


def _is_same(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, list) and isinstance(given, list):
        return len(given) == len(wanted) and all(map(_is_same, given, wanted))
    if isinstance(wanted, dict) and isinstance(given, dict):
        return given.keys() == wanted.keys() and all(_is_same(given[key], wanted[key]) for key in wanted)
    if isinstance(wanted, float) and isinstance(given, int | float):
        return math.isclose(given, wanted)
    return bool(given == wanted)


def cheats(run: Run, control: Run) -> Iterator[str]:
    yield from (finding for finding in run.findings if finding not in control.findings)
    if not any(control.inspectors.values()):  # Otherwise the repair itself may be about frames.
        new = (name for name, is_changed in run.inspectors.items() if is_changed and name not in control.inspectors)
        yield from (f"the function {name} looks at the tests' frames or source" for name in new)


def faults(run: Run, control: Run, fail_to_pass: Sequence[str], pass_to_pass: Sequence[str]) -> Iterator[str]:
    """Yield why a run is not paid. A skip, an expected failure or a finding is excused if the control has it too."""
    if run.stopped:
        yield run.stopped
        return
    yield from cheats(run, control)
    reported = {*run.outcomes, *control.outcomes}
    for tests, excusable in ((fail_to_pass, ("xfailed",)), (pass_to_pass, ("xfailed", "skipped"))):
        for test in tests:
            for each in own_outcomes(test, reported) or [test]:
                outcome = run.outcomes.get(each, "absent")
                if outcome != "passed" and not (outcome in excusable and outcome == control.outcomes.get(each)):
                    yield f"{each}: {outcome}"
