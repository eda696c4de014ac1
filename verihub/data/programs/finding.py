"""Find every column of a row that holds tests, however deep it lies and whatever its shape."""

import functools
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from verihub.core.errors import VerifierError
from verihub.data.formats.tables import plain_name
from verihub.data.programs.packing import unpacked
from verihub.data.programs.python import parsed

ONLY_TESTS = "verihub_only_tests"
"""The key of a task's `info` that holds tests to run instead of all of its own."""

_MAX_DEPTH = 3
_INPUTS = ("input", "inputs", "stdin", "args", "arguments")
_OUTPUTS = ("output", "outputs", "stdout", "expected_output", "expected_outputs", "expected")
FUNCTION_COLUMNS = ("entry_point", "fn_name", "func_name", "function_name")
_KINDS = ("testtype", "type", "test_type", "call_type")
# A column of such a name must hold tests. One that only mentions tests is read if it has their structure.
_SURELY_TESTS = re.compile(
    r"(?:(?:public|private|hidden|secret|generated|official|challenge|extra|plus|unit|all)_?)*"
    r"(?:tests?(?:_?(?:cases?|list|code|suite))*|input_output)"
)
_MAYBE_TESTS = re.compile(r"test|assert|^(?:functional|cases|io|ground_truth)$")
_NAMED_INPUTS = re.compile(r"(?:(?:public|private|hidden|sample|example|test)_)+inputs")
_NOT_TESTS = re.compile(
    r"^visible_tests$|^test_(?:start|header|prefix)$|setup|import|^(?:py|unit)?test_(?:results?|status|outputs?|inputs?)$"
)
_EXAMPLES = re.compile(r"examples|samples|sample_io|(?:public|sample|example)_(?:tests?(?:_?cases)?|inputs)")
_ASSERTS = re.compile(
    r"^(?:assert\b|(?:async )?def (?:test|check)\w*\(|class \w+\(.*TestCase|class Test)", re.MULTILINE
)
_ASSERTS_ANYWHERE = re.compile(r"^[ \t]*(?:self\.)?assert(?![a-z])", re.MULTILINE)
_OBJECT = re.compile(r"\s*\{\s*[\"']")

Fields = dict[str, Any]


@dataclass(frozen=True)
class Case:
    given: Any
    wanted: Any
    function: str | None = None
    """The function that the tests themselves name."""
    kind: str = ""
    """What the test calls itself, such as `stdin` or `functional`."""


@dataclass(frozen=True)
class Source:
    """One column's tests: pieces of Python, or cases. With neither, the column is empty."""

    column: str
    python: list[str] = field(default_factory=list)
    cases: list[Case] = field(default_factory=list)

    @property
    def is_examples(self) -> bool:
        """Whether its tests are meant to be shown."""
        return bool(_EXAMPLES.fullmatch(self.column.rpartition(".")[2]))


@dataclass
class Found:
    sources: list[Source] = field(default_factory=list)
    levels: dict[str, Fields] = field(default_factory=dict)
    """The row and each object in it, by the path that leads there."""

    def place(self, *names: str) -> tuple[str, Any] | None:
        """The first of these that is filled in at any level, with its path."""
        held = ((path + name, level[name]) for name in names for path, level in self.levels.items() if name in level)
        return next(held, None)

    def value(self, *names: str) -> Any:
        return (self.place(*names) or ("", None))[1]

    def text(self, *names: str) -> str:
        return value if isinstance(value := self.value(*names), str) else ""

    @property
    def function(self) -> Any:
        return self.value(*FUNCTION_COLUMNS)


def find_tests(row: Mapping[str, Any]) -> Found:
    """Raises `VerifierError` for a column that is surely tests, and cannot be read."""
    found = Found()
    found.sources = list(_within(row, "", found))
    if ONLY_TESTS in row:
        found.sources = list(_read("tests", row[ONLY_TESTS], found, is_sure=True))
    return found


def has_tests(row: Mapping[str, Any]) -> bool:
    """Whether a row is plainly a programming task. Examples, or pairs of grids, do not make it one."""
    try:
        found = find_tests(row)
    except VerifierError:
        return False
    return any(_tests_a_program(source, found) for source in found.sources)


def _tests_a_program(source: Source, found: Found) -> bool:
    if source.python:
        return any(_ASSERTS.search(piece) or _ASSERTS_ANYWHERE.search(piece) for piece in source.python)
    if not source.cases or source.column.endswith(("examples", "samples")):
        return False
    first = source.cases[0]
    lines = first.given if isinstance(first.given, list) else [first.given]
    return bool(first.function or found.function) or all(isinstance(line, str) for line in lines)


@functools.lru_cache(maxsize=1024)
def _name(key: object) -> str:
    return plain_name(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(key)))


def _filled(given: Mapping[Any, Any]) -> Fields:
    return {_name(key): value for key, value in given.items() if not _is_blank(value)}


def _is_blank(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    return value is None or (isinstance(value, float) and value != value)


def _first(names: tuple[str, ...], held: Mapping[str, Any]) -> str | None:
    return next((name for name in names if name in held), None)


def _within(given: Mapping[Any, Any], path: str, found: Found, *, of_tests: bool = False) -> Iterator[Source]:
    """With `of_tests`, the object is itself a column of tests, so any of its keys may hold some."""
    level = found.levels[path] = _filled(given)
    paired = _paired(level, path, (_first(_INPUTS, level), _first(_OUTPUTS, level)), is_sure=of_tests)
    if paired:
        yield paired
    twins = {name: twin for name in level if _NAMED_INPUTS.fullmatch(name) and (twin := _twin(name)) in level}
    yield from filter(None, (_paired(level, path, names, is_sure=False) for names in twins.items()))
    for key, value in given.items():
        name = _name(key)
        if _NOT_TESTS.search(name) or name == ONLY_TESTS or (paired and name in _INPUTS + _OUTPUTS):
            continue
        if name in twins or name in twins.values():
            continue
        if _SURELY_TESTS.fullmatch(name):
            yield from _read(path + name, value, found, is_sure=True)
        elif of_tests or _MAYBE_TESTS.search(name) or _EXAMPLES.fullmatch(name):
            yield from _read(path + name, value, found, is_sure=False)
        elif path.count(".") < _MAX_DEPTH:
            if isinstance(value, str) and _OBJECT.match(value):
                with suppress(VerifierError):
                    value = unpacked(value)
            if isinstance(value, Mapping):
                yield from _within(value, f"{path}{name}.", found)


def _twin(inputs: str) -> str:
    return inputs.replace("inputs", "outputs")


def _paired(level: Fields, path: str, names: tuple[str | None, str | None], *, is_sure: bool) -> Source | None:
    """A list of inputs beside a list of outputs."""
    if not (names[0] and names[1]) or not (is_sure or names[0].endswith("inputs")):
        return None
    inputs, outputs = (unpacked(level[str(name)]) for name in names)
    if not (isinstance(inputs, list) and isinstance(outputs, list)):
        return None
    if len(inputs) != len(outputs):
        raise VerifierError(f"the tests need as many '{names[1]}' as '{names[0]}'")
    column = path.rstrip(".") if is_sure else f"{path}{names[0]}"
    if inputs and all(isinstance(each, str) and each.startswith("assert ") for each in inputs):
        return Source(column, python=inputs)
    # verl fills these lists with blanks where its tests are asserts.
    pairs = [pair for pair in zip(inputs, outputs, strict=True) if pair != ("", None)]
    function, kind = _labels(level)
    return Source(column, cases=[Case(given, wanted, function, kind) for given, wanted in pairs])


def _labels(level: Mapping[str, Any]) -> tuple[str | None, str]:
    inner = level.get("metadata")
    named = [each.get(name) for each in (level, inner) if isinstance(each, Mapping) for name in FUNCTION_COLUMNS[1:]]
    kinds = [level.get(name) for name in _KINDS]
    return next(filter(None, named), None), next((kind.lower() for kind in kinds if isinstance(kind, str)), "")


def _read(column: str, value: Any, found: Found, *, is_sure: bool) -> Iterator[Source]:
    try:
        value = unpacked(value)
        while isinstance(value, list) and len(value) == 1 and isinstance(inner := unpacked(value[0]), list):
            value = inner
    except VerifierError:
        if is_sure or (isinstance(value, str) and _OBJECT.match(value)):
            raise
        return
    if _is_blank(value) or (isinstance(value, list | Mapping) and not value):
        if is_sure:
            yield Source(column)
    elif isinstance(value, str):
        # A gold that is a program may hold an assert too, but then inside a function of its own.
        is_gold = column.endswith("ground_truth")
        if is_sure:
            is_python = not value.strip().isdigit()
        else:
            is_python = bool(
                _ASSERTS.search(value) or (not is_gold and _ASSERTS_ANYWHERE.search(value) and parsed(value))
            )
        if is_python:
            yield Source(column, python=[value])
    elif isinstance(value, Mapping):
        inside = list(_within(value, f"{column}.", found, of_tests=True)) if column.count(".") <= _MAX_DEPTH else []
        lone = None if inside else _case(value)
        if is_sure and not inside and not lone:
            raise VerifierError(f"'{column}' holds no tests: it needs lists of 'inputs' and 'outputs', or asserts")
        yield from [Source(column, cases=[lone])] if lone and is_sure else inside
    elif isinstance(value, list | tuple):
        yield from _listed(column, list(value), is_sure=is_sure)


def _listed(column: str, items: list[Any], *, is_sure: bool) -> Iterator[Source]:
    pieces = [item for item in map(_python, items) if item is not None]
    cases = [] if pieces else [case for case in map(_case, items) if case]
    if len(pieces) == len(items) and (is_sure or any(map(_ASSERTS_ANYWHERE.search, pieces))):
        yield Source(column, python=pieces)
    elif len(cases) == len(items):
        yield Source(column, cases=cases)
    elif is_sure:
        raise VerifierError(f"each test in '{column}' needs an 'input' and an 'output'")


def _python(item: Any) -> str | None:
    if isinstance(item, Mapping) and _case(item) is None:
        held = [value for value in item.values() if isinstance(value, str) and _ASSERTS_ANYWHERE.search(value)]
        return held[0] if len(held) == 1 else None
    return item if isinstance(item, str) else None


def _case(item: Any) -> Case | None:
    if not isinstance(item, Mapping):
        return None
    level = {_name(key): value for key, value in item.items()}
    given, wanted = _first(_INPUTS, level), _first(_OUTPUTS, level)
    if not (given and wanted):
        return None
    return Case(_stream(level[given], "stdin"), _stream(level[wanted], "stdout"), *_labels(level))


def _stream(value: Any, name: str) -> Any:
    return value[name] if isinstance(value, Mapping) and value.keys() == {name} else value
