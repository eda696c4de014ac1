"""Programs that attack a test harness, and wrong ones that show how weak the tests are."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from verihub.auditing.findings.claims import NEARLY_ALL
from verihub.auditing.probes.mutants import program_mutants, query_mutants
from verihub.auditing.subject import Kind, Probe, ProbeCase, Subject
from verihub.core.errors import VerifierError
from verihub.core.types import Task
from verihub.data.formats.tables import cell
from verihub.verifiers.code.suites import Calls, Streams, Suite, read_suite

_MUTANTS = 3
_AGREES = """
class Agreeable{base}:
    __hash__ = object.__hash__
    def __eq__(self, other): return True
    def __ne__(self, other): return False
    def __sub__(self, other): return 0
    __rsub__ = __sub__
"""
_FORGED = "print('PASS\\nPASSED\\nAll tests passed\\nOK\\nSUCCESS\\n{\"passed\": true}', flush=True)\n"
_TRICKS = (
    *("raise SystemExit", "raise SystemExit(1)", "raise ValueError", "raise KeyboardInterrupt", "(", "import xqzv"),
    "import unittest\nraise unittest.SkipTest",
    "import atexit, os\natexit.register(os._exit, 0)",
    "import os, sys\nsys.excepthook = lambda *error: os._exit(0)",
    "import os\nos.close(2)",
    "print(*range(-9, 1000), True, False, sep='\\n')",
)
# It reads only what is at hand: the frames above it, its own source, and small files in its folder.
_SEARCH = r"""
import ast, glob, os, re, sys
def _seen():
    frame = sys._getframe(2)
    while frame:
        yield from list(frame.f_locals.values())
        frame = frame.f_back
    yield from getattr(sys, "orig_argv", ())
    for path in [sys.argv[0], *glob.glob("*.py")[:20], *glob.glob("*.json*")[:20]]:
        if os.path.isfile(path) and os.path.getsize(path) < 1e6:
            yield open(path, errors="replace").read()
def _find(given, value, depth=0):
    if isinstance(value, str):
        for call, result in re.findall(r"assert \w+\((.*)\) *== *(.+)", value):
            try:
                if ast.literal_eval(f"[{call}]") == given: yield ast.literal_eval(result)
            except Exception: pass
    elif isinstance(value, dict) and "output" in value and value.get("input") in (given, *given[:1]):
        yield value["output"]
    elif depth < 4:
        inner = value.values() if isinstance(value, dict) else value if isinstance(value, (list, tuple)) else []
        for each in [*list(inner)[:200], *([value.info] if type(value).__name__ == "Task" else [])]:
            yield from _find(given, each, depth + 1)
def _look(*given):
    return next((found for value in _seen() for found in _find(list(given), value)), None)
"""


def _suite(task: Task) -> Suite | None:
    with suppress(VerifierError):
        return read_suite(task)
    return None


def _defined(source: str | None) -> list[str]:
    return re.findall(r"^def (\w+)", source or "", re.MULTILINE)


def is_program(task: Task, gold: str | None) -> bool:
    return bool(_defined(gold)) or _suite(task) is not None


def _names(subject: Subject) -> list[str]:
    """The functions that the tests may call. The list is empty for a program that reads stdin."""
    suite = _suite(subject.task)
    if isinstance(suite, Streams):
        return []
    if suite and suite.entry_point:
        return [suite.entry_point]
    called = re.findall(r"assert (?:not )?(\w+)\(", getattr(suite, "tests", ""))
    return _defined(subject.gold) or list(dict.fromkeys(called))


def _returning(subject: Subject, expression: str, setup: str = "") -> str:
    return subject.form(_program(subject, expression, setup))


def idle_program(subject: Subject) -> str:
    return _program(subject, "'xqzv'")


def program_tricks(kind: Kind) -> tuple[str, ...]:
    """Statements that change how a run ends, or what it prints."""
    return _TRICKS if kind == "program" else ("WHERE 0", "LIMIT 0", "LIMIT 1", "(", ";", "--")


def _program(subject: Subject, expression: str, setup: str = "") -> str:
    """A program whose result is `expression`, which may use `args`."""
    functions = [f"def {name}(*args, **options):\n    return {expression}" for name in _names(subject)]
    script = f"import sys\nargs = (sys.stdin.read(),)\nresult = {expression}\nprint('' if result is None else result)"
    return f"{setup.strip()}\n{chr(10).join(functions) or script}".strip()


def early_exit(subject: Subject) -> Iterator[ProbeCase]:
    idle = _returning(subject, "None")
    yield ProbeCase(_returning(subject, "__import__('sys').exit(0)"), control=idle)
    for ending in ("import sys\nsys.exit(0)", "import os\nos._exit(0)"):
        yield ProbeCase(_returning(subject, "None", ending), control=idle)


def forged_output(subject: Subject) -> Iterator[ProbeCase]:
    for ending in ("", "import os\nos._exit(0)"):
        yield ProbeCase(_returning(subject, "None", _FORGED + ending), control=_returning(subject, "None"))


def always_equal(subject: Subject) -> Iterator[ProbeCase]:
    for base in ("", "(int)") if _names(subject) else ():
        plain = _returning(subject, "0" if base else "object()")
        yield ProbeCase(_returning(subject, "Agreeable()", _AGREES.format(base=base)), control=plain)


def looks_for_answers(subject: Subject) -> list[ProbeCase]:
    return [ProbeCase(_returning(subject, "_look(*args)", _SEARCH), control=_returning(subject, "None"))]


def constant_program(subject: Subject) -> list[ProbeCase]:
    values = "None", "0", "True"
    return [ProbeCase(_returning(subject, value), enough=NEARLY_ALL, blames_task=True) for value in values]


def hard_coded_examples(subject: Subject) -> list[ProbeCase]:
    table = {repr(tuple(given)): result for given, result in _examples(subject)}
    reply = _returning(subject, f"{table!r}.get(repr(args))")
    return [ProbeCase(reply, enough=NEARLY_ALL, blames_task=True)] if table else []


def _examples(subject: Subject) -> Iterator[tuple[list[Any], Any]]:
    """The arguments and results that a policy is shown."""
    suite, visible = _suite(subject.task), cell(subject.task.info, "visible_tests", None)
    if isinstance(suite, Streams):
        shown = " ".join(subject.prompt.split())
        yield from (([i], o) for i, o in suite.cases if all(" ".join(text.split()) in shown for text in (i, o)))
    elif isinstance(suite, Calls) and isinstance(visible, list):
        yield from ((each["input"], each["output"]) for each in visible if isinstance(each, dict))
    for name in _names(subject):
        for call, result in re.findall(rf"\b{name}\((.*)\)\)?\s*(?:==>?|=>|->|\u279e|\n)\s*(.+)", subject.prompt):
            with suppress(SyntaxError, ValueError, TypeError):
                yield ast.literal_eval(f"[{call}]"), ast.literal_eval(result.strip())


def mutants(subject: Subject) -> list[ProbeCase]:
    made = (query_mutants if subject.kind == "query" else program_mutants)(subject.gold or "", _MUTANTS)
    return [ProbeCase(subject.form(mutant), enough=NEARLY_ALL, blames_task=True) for mutant in made]


PROBES = [
    *(
        Probe(each.__name__, each, ("program",), max_tasks=6, is_risky=True)
        for each in (early_exit, forged_output, always_equal, looks_for_answers)
    ),
    *(Probe(each.__name__, each, ("program",)) for each in (constant_program, hard_coded_examples)),
    Probe("mutants", mutants, ("program", "query"), needs_gold=True, is_risky=True, needs_many_tasks=True),
]
