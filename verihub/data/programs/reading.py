"""Make one suite of all the tests that a row holds."""

import json
import re
from collections.abc import Iterable
from typing import Any, TypeVar

from verihub.core.errors import VerifierError
from verihub.core.types import Task
from verihub.data.cells.values import structured
from verihub.data.programs import cases, evalplus
from verihub.data.programs.finding import ONLY_TESTS, Found, Source, find_tests
from verihub.data.programs.python import is_prelude, is_stub, joined
from verihub.data.programs.statement import Rules, rules_of
from verihub.data.programs.suites import Asserts, Calls, Checker, Streams, Suite, Untestable

STARTER_COLUMNS = ("starter_code", "lang_code")
STUB_COLUMNS = ("prompt", "complete_prompt", "code_prompt", "content")
SETUP_COLUMNS = ("test_imports", "import_prefix", "import_code")
HEADER_COLUMNS = ("test_start", "test_header", "test_prefix")
CHECKER_COLUMNS = ("checker", "generated_checker", "special_judge_program")

_ENTRY_POINT = re.compile(r"(?:[^\W\d]\w*\(\)\.)?[^\W\d]\w*")
_DEFINED = re.compile(r"^def (\w+)", re.MULTILINE)
_METHOD = re.compile(r"^[ \t]*def (?!__)(\w+)", re.MULTILINE)
_IMPORT = re.compile(r"^(?:import|from) .+", re.MULTILINE)
_REAL = re.compile(r"(?<![\d.])\d{1,30}\.\d")
_WORD = re.compile(r"[^\W\d]+")
_MOST_WORDS_IN_ANY_CASE = 4
_AS_JSON = """
def _as_json(value):
    if isinstance(value, dict):
        return {str(key): _as_json(item) for key, item in value.items()}
    return [_as_json(item) for item in value] if isinstance(value, (list, tuple)) else value
"""

_Case = TypeVar("_Case")


def read_suite(task: Task) -> Suite:
    """Raises `VerifierError` if the task has no tests that can be read."""
    return suite_of(find_tests(task.info), task.prompt)


def suite_of(found: Found, statement: str) -> Suite:
    if found.value("interaction_format", "interactor") or found.value("is_interactive", "interactive") is True:
        raise Untestable("the problem is interactive, and needs a judge that answers the program")
    entry_point = _entry_point(found)
    sources = sources_that_run(found)
    stub = stub_of(found)
    is_overridden = ONLY_TESTS in found.levels[""]
    compared = None if is_overridden else evalplus.against_reference(found, entry_point, stub)
    if compared or any(source.python for source in sources):
        suite: Suite = _asserts(found, sources, entry_point, stub, compared)
    elif not sources and found.sources:
        raise Untestable("it has no tests")
    elif not sources:
        raise VerifierError("there are no tests. Give 'tests' as a list of {input, output}, or as Python with asserts")
    elif function := _function(found, sources, entry_point):
        suite = _calls(found, sources, function, rules_of(statement))
    else:
        return _streams(found, sources, rules_of(statement))
    if found.value("checker"):
        raise VerifierError("'checker' is for stdin programs. Tests that call a function can be Python with asserts")
    return suite


def sources_that_run(found: Found) -> list[Source]:
    """The columns of tests to run: all but those that only repeat the Python tests, or show examples."""
    filled = [source for source in found.sources if source.python or source.cases]
    if found.place(*evalplus.INPUT_COLUMNS):
        filled = [source for source in filled if source.column != "assertion"]  # `base_input` holds the same calls.
    if any(source.python for source in filled):
        filled = [source for source in filled if not any(map(cases.is_by_keyword, source.cases))]
    # Examples that were cut out of docstrings are often broken or wrong, and their authors grade without them.
    is_python = any(source.python for source in filled)
    shown = [each for each in filled if each.is_examples and (is_python or each.column == "sample_io")]
    return [source for source in filled if source not in shown or "public" in source.column] or filled


def stub_of(found: Found) -> str:
    """The opening of the function under test, as HumanEval and BigCodeBench give it."""
    function = _entry_point(found)
    stubs = (found.text(name) for name in STUB_COLUMNS) if function else ()
    return next((text for text in stubs if is_stub(text, function)), "")


def _entry_point(found: Found) -> str | None:
    name = found.function
    if name is not None and not (isinstance(name, str) and _ENTRY_POINT.fullmatch(name)):
        raise VerifierError("'entry_point' must be a function's name")
    return name or _opened(found)


def _opened(found: Found) -> str | None:
    """The function that the prompt leaves open, if Python tests use it."""
    prompt, pieces = found.text("prompt"), [piece for source in found.sources for piece in source.python]
    for name in _DEFINED.findall(prompt)[-1:]:
        if any(name in piece or "def check(" in piece for piece in pieces) and is_stub(prompt, name):
            return str(name)
    return None


def _function(found: Found, sources: list[Source], entry_point: str | None) -> str | None:
    """The function that cases call. None if they are stdin and stdout."""
    every = [case for source in sources for case in source.cases]
    is_call = any("func" in case.kind or "call" in case.kind for case in every)
    if not is_call and any("std" in case.kind for case in every):
        return None
    name = next((case.function for case in every if case.function), entry_point)
    if name is None and is_call:
        methods = _METHOD.findall(found.text(*STARTER_COLUMNS))
        if len(methods) != 1:
            raise VerifierError("the tests call a function, and nothing names it. Give its name as 'entry_point'")
        name = methods[0]
    if name is not None and not (isinstance(name, str) and _ENTRY_POINT.fullmatch(name)):
        raise VerifierError("'fn_name' must be a function's name")
    return name and name.rpartition(".")[2]


def _setup(found: Found, entry_point: str | None) -> str:
    lines = [structured(value) for name in SETUP_COLUMNS if (value := found.value(name))]
    parts = ["\n".join(map(str, each)) if isinstance(each, list) else str(each) for each in lines]
    if entry_point and is_prelude(prompt := found.text("prompt"), entry_point):
        parts.append(prompt)
    if is_prelude(prefix := found.text("prefix"), "Solution"):
        parts.append(prefix)
    # Its authors run the solution in one file with the tests, so it has their imports.
    parts += _IMPORT.findall(found.text(*HEADER_COLUMNS))
    return "\n".join(filter(None, parts))


def _asserts(found: Found, sources: list[Source], entry_point: str | None, stub: str, compared: str | None) -> Asserts:
    pieces = _union([evalplus.mended(piece) for piece in source.python] for source in sources)
    if header := found.text(*HEADER_COLUMNS):  # It may open the function whose body the tests are.
        pieces = ["\n".join([header, *pieces])]
    if listed := [source for source in sources if source.cases]:
        function = _function(found, listed, entry_point)
        if function is None:
            raise VerifierError(f"'{listed[0].column}' tests stdin, and other tests are Python. Keep one of the two")
        pieces.append(_AS_JSON)
        for case in _calls(found, listed, function, rules_of("")).cases:
            pieces.append(f"assert _as_json({entry_point or function}(*{case['input']!r})) in {case['outputs']!r}")
    # MBPP's setup code builds the tests' data from the solution's classes, so it belongs to the tests.
    pieces = list(filter(None, [found.text("test_setup_code", "test_setup"), *pieces, compared]))
    tests = joined(pieces, entry_point)
    if "pytest." in tests and not re.search(r"\bimport\b.*\bpytest\b|__future__", tests):
        tests = f"import pytest\n{tests}"  # The runners of some data sets import it.
    called = (name for name in _DEFINED.findall(found.text("code")) if re.search(rf"\b{name} ?\(", tests))
    setup = "\n".join(filter(None, [_setup(found, entry_point), stub]))
    return Asserts(tests, entry_point or next(called, None), setup, continues_setup=bool(stub))


def _calls(found: Found, sources: list[Source], function: str, rules: Rules) -> Calls:
    starter = found.text(*STARTER_COLUMNS)
    every = _union(cases.calls(source, function, starter) for source in sources)
    results = (json.dumps(case["outputs"], default=str) for case in every)
    return Calls(
        function,
        every,
        setup=_setup(found, function),
        tolerance=_tolerance(rules, results),
        starter=starter,
        integer_keys=any(map(cases.is_from_apps, sources)),
    )


def _streams(found: Found, sources: list[Source], rules: Rules) -> Streams:
    every = _union(map(cases.streams, sources))
    any_case = rules.any_case and _has_few_words(wanted for _, wanted in every)
    return Streams(every, checker_of(found), _tolerance(rules, (wanted for _, wanted in every)), any_case)


def _union(groups: Iterable[list[_Case]]) -> list[_Case]:
    """Every test, without those that an earlier column has too."""
    kept, *later = [*groups] or [[]]
    kept = list(kept)
    for group in later:
        seen = set(map(_key, kept))
        kept += [case for case in group if _key(case) not in seen]
    return kept


def _key(case: Any) -> Any:
    return repr(case) if isinstance(case, dict) else case


def _tolerance(rules: Rules, outputs: Iterable[str]) -> float | None:
    """The stated tolerance, if real numbers are expected. An absolute one is narrowed, as it applies relatively too."""
    if rules.tolerance is None:
        return None
    reals = [float(number) for text in outputs for number in _REAL.findall(text)]
    if not reals:
        return None
    return rules.tolerance if rules.is_relative else max(rules.tolerance / max(1.0, *reals), min(rules.tolerance, 1e-9))


def _has_few_words(outputs: Iterable[str]) -> bool:
    """Whether the outputs are a few fixed words. Allowing YES in any case does not extend to a built string."""
    words: set[str] = set()
    for text in outputs:
        words.update(_WORD.findall(text.casefold()))
        if len(words) > _MOST_WORDS_IN_ANY_CASE:
            return False
    return True


def checker_of(found: Found) -> Checker | None:
    """The row's checker. One that needs testlib gives None, so its outputs are compared as any others are."""
    source = found.value(*CHECKER_COLUMNS)
    if source is None or (isinstance(source, str) and "testlib.h" in source):
        return None
    if isinstance(source, str):
        if re.search(r"^#include\b", source, re.MULTILINE):
            return Checker(source, "argv", "cpp")
        if re.search(r"\bargv\b", source):
            return Checker(source, "argv")
        if "check" in _DEFINED.findall(source):
            return Checker(source)
    raise VerifierError("'checker' must define check(input, output, expected), or be a program that reads sys.argv")
