"""Repair a small package. Calls with held-out inputs check it, and their right values stay outside its workspace."""

import difflib
import random
import textwrap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from verihub.core.hashing import unit_hash
from verihub.core.types import Task
from verihub.data.generated import TEST_FRACTION
from verihub.envs.generators.repositories.templates import TEMPLATES, Kind, Template, drawn_input

_PACKAGES = ("ledger", "tally", "metering", "depot", "survey", "billing", "scoring", "harvest", "transit", "kiosk")
_MODULES = {("text", "values"): "words", ("values", "values"): "series", ("values", "amount"): "summary"}
_MODULES |= {("amount", "amount"): "amounts"}
_STAGES = list(_MODULES)
_REPORTS = ("weekly_figure", "final_score", "invoice_total", "rating", "headline_number", "estimate")
_HELD_OUT, _INPUTS_TRIED, _HELD_OUT_FAILURES = 12, 60, 4


class _Level(NamedTuple):
    stages: int
    """How many modules a report's value passes through."""
    spare: int
    """How many functions the report does not use."""
    bugs: int
    tells: str
    """The most that the issue gives away of where the bug is."""


_LEVELS = {
    1: _Level(1, 0, 1, "file"),
    2: _Level(2, 2, 1, "function"),
    3: _Level(2, 3, 1, "report"),
    4: _Level(4, 4, 1, "report"),
    5: _Level(4, 6, 2, "report"),
}


@dataclass
class _Function:
    template: Template
    name: str
    constants: dict[str, int]
    slip: tuple[str, str] | None = None

    @property
    def module(self) -> str:
        return _MODULES[self.template.takes, self.template.gives]

    @property
    def problem(self) -> str:
        """The function's docstring, which is the same under any name, in any package and with any slip."""
        return self.template.docstring.format(**self.constants)

    def source(self, *, is_fixed: bool) -> str:
        body = self.template.body if is_fixed or not self.slip else self.template.body.replace(*self.slip, 1)
        return _definition(self.name, self.template.takes, self.problem, body.format(**self.constants))

    def compiled(self, *, is_fixed: bool) -> Callable[[Any], Any]:
        names: dict[str, Callable[[Any], Any]] = {}
        exec(self.source(is_fixed=is_fixed), names)  # Only the templates' own text is run.
        return names[self.name]


class _Checked(NamedTuple):
    """A function's calls. Each is an input, the right value, and what it gives with the bugs in."""

    module: str
    name: str
    visible: list[tuple[Any, Any, Any]]
    held_out: list[tuple[Any, Any, Any]]


def repositories(rng: random.Random, difficulty: int = 1) -> Task:
    """Generate a small Python package with a bug, and an issue that reports it.

    Args:
        difficulty: Higher levels make the package larger and the issue vaguer. Level 5 has two bugs.
    """
    level = _LEVELS[difficulty]
    while True:
        start = rng.randint(0, len(_STAGES) - level.stages)
        chain = [rng.choice(_of_stage(stage)) for stage in _STAGES[start : start + level.stages]]
        spare = rng.sample([each for each in TEMPLATES if each not in chain], level.spare)
        functions = [_drawn_function(rng, template) for template in (*chain, *spare)]
        used = functions[: level.stages]
        faulty = rng.sample(used, level.bugs)
        for function in faulty:
            function.slip = rng.choice(function.template.slips)
        if len({unit_hash(each.problem) < TEST_FRACTION for each in faulty}) > 1:
            continue  # The second bug must be of the same split as the first.
        checks = {each.name: _checked(rng, each.module, each.name, [each]) for each in functions}
        report = _checked(rng, "report", rng.choice(_REPORTS), used)
        if all(map(_shows_bug, [report, *(checks[each.name] for each in faulty)])):
            break
    package = rng.choice(_PACKAGES)
    rng.shuffle(functions)
    files, fixed = (_package(package, functions, used, report.name, is_fixed=is_fixed) for is_fixed in (False, True))
    # From 3 on, no visible test points at the function with the bug.
    tested = [report, *(checks[each.name] for each in functions if level.tells != "report" or each not in used)]
    test_file = f"tests/test_{package}.py"
    files[test_file] = _tests(package, tested)
    patch = "".join(_diff(path, files[path], text) for path, text in fixed.items())
    cases = list(_cases(package, test_file, tested, [report, *checks.values()]))
    issue = _issue(package, report if level.tells == "report" else checks[faulty[0].name], level)
    return Task(issue, patch, {"files": files, "patch": patch, "cases": cases}, key=faulty[0].problem)


def _of_stage(stage: tuple[str, str]) -> list[Template]:
    return [each for each in TEMPLATES if (each.takes, each.gives) == stage]


def _drawn_function(rng: random.Random, template: Template) -> _Function:
    k = rng.randint(2, 50)
    constants = {"j": rng.randint(2, 6), "k": k, "m": rng.randint(k + 3, 120)}
    return _Function(template, rng.choice(template.names.split()), constants)


def _checked(rng: random.Random, module: str, name: str, chain: list[_Function]) -> _Checked:
    right, wrong = ([each.compiled(is_fixed=is_fixed) for each in chain] for is_fixed in (True, False))
    count = _INPUTS_TRIED if any(each.slip for each in chain) else _HELD_OUT + 2
    inputs = [drawn_input(rng, chain[0].template.takes, chain[0].constants) for _ in range(count)]
    calls = [(each, _through(right, each), _through(wrong, each)) for each in {repr(x): x for x in inputs}.values()]
    failing = [call for call in calls if call[1] != call[2]]
    visible = [*failing[:1], *[call for call in calls if call not in failing][:1]] if failing else calls[:2]
    held_out = [*failing[1 : 1 + 2 * _HELD_OUT_FAILURES], *(call for call in calls if call not in failing + visible)]
    empty: Any = {"text": "", "values": [], "amount": 0}[chain[0].template.takes]
    edge = (empty, _through(right, empty), _through(wrong, empty))
    return _Checked(module, name, visible, [*held_out[: _HELD_OUT + 2 * _HELD_OUT_FAILURES], edge])


def _through(functions: list[Callable[[Any], Any]], value: Any) -> Any:
    try:
        for function in functions:
            value = function(value)
    except (NameError, IndexError) as error:
        return error
    return value


def _shows_bug(checked: _Checked) -> bool:
    """Whether enough held-out inputs show the bug that mending only the visible one is not paid."""
    return sum(right != wrong for _, right, wrong in checked.held_out[:-1]) >= _HELD_OUT_FAILURES


def _definition(name: str, parameter: Kind, docstring: str, body: str) -> str:
    return f"def {name}({parameter}):\n" + textwrap.indent(f'"""{docstring}"""\n{body}\n', "    ")


def _package(
    package: str, functions: list[_Function], used: list[_Function], report: str, *, is_fixed: bool
) -> dict[str, str]:
    modules: dict[str, list[str]] = {}
    for function in functions:
        modules.setdefault(function.module, []).append(function.source(is_fixed=is_fixed))
    call: str = used[0].template.takes
    for function in used:
        call = f"{function.name}({call})"
    imports = "".join(sorted(f"from {package}.{each.module} import {each.name}\n" for each in used))
    docstring = f"Apply {', then '.join(each.name for each in used)}."
    modules["report"] = [imports, _definition(report, used[0].template.takes, docstring, f"return {call}")]
    return {f"{package}/__init__.py": ""} | {
        f"{package}/{name}.py": "\n\n".join(each) for name, each in modules.items()
    }


def _tests(package: str, tested: list[_Checked]) -> str:
    parts = ["".join(sorted(f"from {package}.{each.module} import {each.name}\n" for each in tested))]
    for each in tested:
        for number, (given, value, _) in enumerate(each.visible, 1):
            parts.append(f"def test_{each.name}_{number}():\n    assert {each.name}({given!r}) == {value!r}\n")
    return "\n\n".join(parts)


def _cases(package: str, test_file: str, tested: list[_Checked], checks: list[_Checked]) -> Iterator[dict[str, Any]]:
    for each in checks:
        for number, (given, value, _) in enumerate([*each.visible, *each.held_out], 1):
            is_visible = each in tested and number <= len(each.visible)
            test = {"test": f"{test_file}::test_{each.name}_{number}"} if is_visible else {}
            yield {"function": f"{package}.{each.module}.{each.name}", "args": [given], "value": value, **test}


def _diff(path: str, old: str, new: str) -> str:
    lines = difflib.unified_diff(old.splitlines(keepends=True), new.splitlines(keepends=True), f"a/{path}", f"b/{path}")
    return f"diff --git a/{path} b/{path}\n{''.join(lines)}" if old != new else ""


def _issue(package: str, checked: _Checked, level: _Level) -> str:
    given, right, wrong = checked.visible[0]
    does = f"raises {type(wrong).__name__}" if isinstance(wrong, Exception) else f"returns {wrong!r}"
    place = f" in {package}/{checked.module}.py" if level.tells == "file" else f" of the package `{package}`"
    return (
        f"The function `{checked.name}`{place} gives wrong results. `{checked.name}({given!r})` {does}, "
        f"and it should return {right!r}. Every function must do what its docstring says."
    )
