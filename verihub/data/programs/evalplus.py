"""HumanEval+ and MBPP+. Their release files hold only inputs, whose results come from the task's own solution."""

import ast
import json
import re
from typing import Any

from verihub.core.errors import VerifierError
from verihub.data.programs.finding import Found
from verihub.data.programs.packing import unpacked
from verihub.data.programs.python import literal, parsed

INPUT_COLUMNS = ("base_input", "plus_input")

# The reference has a namespace of its own, so that nothing in it stands in for the solution.
_SCRIPT = """
import contextlib, copy, json, math
_like, _reference = {like!r}, {{}}
exec({reference!r}, _reference)

def _typed(value, like):
    if isinstance(value, list) and isinstance(like, (list, tuple, set)):
        models = list(like) or [None]
        def model(index, item):
            fitting = [each for each in (*models[index:index + 1], *models) if _fits(item, each)]
            return fitting[0] if fitting else type(like)()
        return type(like)(_typed(item, model(index, item)) for index, item in enumerate(value))
    if isinstance(value, dict) and isinstance(like, dict) and like:
        return {{key: _typed(item, next(iter(like.values()))) for key, item in value.items()}}
    return value

def _number(value, like):
    if isinstance(value, str) and type(like) in (int, float, complex):
        with contextlib.suppress(ValueError):
            return complex(value) if "j" in value else float(value)
    return value

def _fits(item, like):
    return isinstance(item, list) == isinstance(like, (list, tuple, set))

def _close(result, expected):
    if isinstance(expected, (list, tuple)):
        return isinstance(result, (list, tuple)) and len(result) == len(expected) and all(map(_close, result, expected))
    return isinstance(result, (int, float)) and abs(result - expected) <= {tolerance!r} + 1e-7 * abs(expected)

def _same(result, expected):
    items = expected if isinstance(expected, (list, tuple)) else [expected]
    is_real = len(items) > 0 and all(isinstance(item, float) for item in items)
    return result == expected or (is_real and _close(result, expected))

for _given in json.loads({inputs!r}):
    _given = _typed(_given, _like)
    _given[:len(_like)] = map(_number, _given, _like)
    _expected = _reference[{function!r}](*copy.deepcopy(_given))
    _result = {function}(*copy.deepcopy(_given))
    assert {verdict}
"""
_ANY_ROOT = "abs(sum(c * math.pow(_result, i) for i, c in enumerate(_given[0]))) <= 1e-4"
# As published, the first is a TypeError for every reply, and the second passes every reply.
_ERRATA = {
    "assert _poly(*candidate(*inp), inp) <=": "assert abs(_poly(*inp, candidate(*inp))) <=",
    "        exact_match = exp == (out is not None)\n\n": "        exact_match = exp == (out is not None)\n"
    "    assert exact_match\n\n",
}


def mended(tests: str) -> str:
    for published, meant in _ERRATA.items():
        tests = tests.replace(published, meant)
    return tests


def against_reference(found: Found, function: str | None, stub: str) -> str | None:
    """Tests that compare a solution with the task's own on each input. None if the row has no such inputs."""
    columns = [unpacked(value) for name in INPUT_COLUMNS if (value := found.value(name)) is not None]
    if not columns:
        return None
    inputs = [given for column in columns for given in (column if isinstance(column, list | dict) else [None])]
    solution, tolerance = found.text("canonical_solution"), found.value("atol") or 1e-6
    if not (function and solution and all(isinstance(given, list) for given in inputs)):
        raise VerifierError("'plus_input' must list each call's arguments, and needs 'entry_point' and a solution")
    try:
        written, tolerance = json.dumps(inputs), float(tolerance)
    except (TypeError, ValueError) as error:
        raise VerifierError(f"'plus_input' must be JSON data, and 'atol' a number: {error}") from None
    return _SCRIPT.format(
        reference=f"{stub.rstrip()}\n{solution}" if stub else solution,
        function=function,
        inputs=written,
        like=_arguments(found.text("assertion"), function),
        tolerance=tolerance,
        verdict=_verdict(found.text("prompt"), function),
    )


def _arguments(asserts: str, function: str) -> list[Any]:
    """The arguments of the first call. JSON has no tuples, sets or complex numbers, and these show where they go."""
    module = parsed(asserts)
    for node in ast.walk(module) if module else ():
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and node.func.id == function:
            try:
                return [literal(argument) for argument in node.args]
            except ValueError:
                continue
    return []


def _verdict(prompt: str, function: str) -> str:
    """Results are compared as the prompt's own example compares them."""
    if f"assert set({function}(" in prompt:
        return "set(_result) == set(_expected)"
    if re.search(rf"^assert (?:not )?{re.escape(function)}\([^=]*\)$", prompt, re.MULTILINE):
        return "bool(_result) == bool(_expected)"
    return _ANY_ROOT if function == "find_zero" and "def poly(" in prompt else "_same(_result, _expected)"
