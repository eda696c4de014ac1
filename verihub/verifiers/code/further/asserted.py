"""Read the calls that Python tests make with literal arguments, and write further asserts that are no stricter."""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from verihub.core.errors import VerifierError
from verihub.data.programs.python import names_needed, parsed
from verihub.verifiers.code.further.literals import NOISE, has_reals, written
from verihub.verifiers.code.suites import Asserts

# Each forgets something of a result. The first that any test uses is taken, so the most lenient come first.
_WRAPPERS = ("bool", "len", "set", "sorted", "tuple", "list", "dict", "str", "int", "float")
_MOST_CHARACTERS = 200_000
_CLOSE = """\
def _is_close(result, expected, tolerance):
    if isinstance(expected, (list, tuple)):
        pairs = list(zip(result, expected))
        return len(result) == len(expected) and all(_is_close(*pair, tolerance) for pair in pairs)
    if isinstance(expected, dict):
        return len(result) == len(expected) and all(_is_close(result[k], expected[k], tolerance) for k in expected)
    if isinstance(expected, (float, complex)):
        return abs(result - expected) <= tolerance * max(1, abs(expected))
    return result == expected
"""


@dataclass(frozen=True)
class Asserted:
    function: str
    inputs: list[tuple[Any, ...]]
    wrapper: str
    """The builtin that a result passes through before it is compared, if any."""
    tolerance: float

    def tests(self, cases: Sequence[tuple[Sequence[Any], Any]]) -> list[str]:
        """Writes an assert for each call and its result. The first that needs a helper defines it."""
        tests = [self._test(*case) for case in cases]
        for at in [at for at, test in enumerate(tests) if test.startswith("assert _is_close(")][:1]:
            tests[at] = _CLOSE + tests[at]
        return tests

    def _test(self, arguments: Sequence[Any], result: Any) -> str:
        call = f"{self.function}({', '.join(map(written, arguments))})"
        call = f"{self.wrapper}({call})" if self.wrapper else call
        if isinstance(result, float | complex):
            return f"assert abs({call} - {result!r}) <= {self.tolerance * max(1, abs(result)):.3g}"
        if has_reals(result):
            return f"assert _is_close({call}, {written(result)}, {self.tolerance!r})"
        return f"assert {call} == {written(result)}"


def read_asserts(suite: Asserts) -> Asserted:
    """Raises `VerifierError` if no call can be read, or if the tests seem to accept several results."""
    tests = suite.tests if len(suite.tests) < _MOST_CHARACTERS else suite.tests[:_MOST_CHARACTERS].rpartition("\n")[0]
    nodes = list(ast.walk(module)) if (module := parsed(tests)) else []
    function = suite.entry_point or _most_called(nodes, names_needed(tests, suite.setup))
    checks = [node for node in nodes if isinstance(node, ast.FunctionDef) and node.name == "check"]
    names = {function, f"solution.{function}", *(each.arg for check in checks for each in check.args.args[:1])}
    inputs, wrappers, tolerance = [], set(), NOISE
    for claim in _claims(nodes):
        calls = [node for node in ast.walk(claim) if isinstance(node, ast.Call) and ast.unparse(node.func) in names]
        if len(calls) != 1 or (arguments := _arguments(calls[0])) is None:
            continue
        if (form := _form(claim, calls[0])) is None:
            raise VerifierError("its tests do not compare each result with one value, so several may be right")
        inputs.append(arguments)
        wrappers.add(form[0])
        tolerance = max(tolerance, form[1])
    if not inputs:
        raise VerifierError("no test calls the solution with literal arguments")
    return Asserted(function, inputs, next((name for name in _WRAPPERS if name in wrappers), ""), tolerance)


def _most_called(nodes: list[ast.AST], needed: list[str]) -> str:
    called = Counter(ast.unparse(node.func).removeprefix("solution.") for node in nodes if isinstance(node, ast.Call))
    return max(needed, key=called.__getitem__, default="")


def _claims(nodes: list[ast.AST]) -> Iterator[ast.expr]:
    for node in nodes:
        match node:
            case ast.Assert(test=test):
                yield test
            case ast.Call(func=ast.Attribute(attr="assertEqual" | "assertListEqual"), args=[left, right, *_]):
                yield ast.Compare(left, [ast.Eq()], [right])
            case ast.Call(func=ast.Attribute(attr="assertTrue" | "assertFalse"), args=[test, *_]):
                yield test


def _arguments(call: ast.Call) -> tuple[Any, ...] | None:
    with suppress(ValueError, TypeError, RecursionError):
        arguments = tuple(map(ast.literal_eval, call.args))
        # An infinity has no literal.
        return arguments if not call.keywords and ast.literal_eval(repr(arguments)) == arguments else None
    return None


def _form(claim: ast.expr, call: ast.Call) -> tuple[str, float] | None:
    """The wrapper and the tolerance with which a claim compares the call's result."""
    match claim:
        case ast.UnaryOp(op=ast.Not(), operand=inner) if inner is call:
            return "bool", 0
        case ast.Compare(left=left, ops=[ast.Eq() | ast.Is()], comparators=[right]):
            ours, theirs = (left, right) if call in ast.walk(left) else (right, left)
            if isinstance(theirs, ast.Call) and ast.unparse(theirs.func).endswith("approx"):
                return ("", _largest(theirs.keywords)) if ours is call else None
            return _wrapped(ours, call)
        case ast.Compare(
            left=ast.Call(args=[ast.BinOp(op=ast.Sub()) as difference]),
            ops=[ast.Lt() | ast.LtE()],
            comparators=[ast.Constant(value=float(bound))],
        ) if call in (difference.left, difference.right):
            return "", bound
        case ast.Call(func=name, args=[left, right]) if call in (left, right) and ast.unparse(name).endswith("close"):
            return "", _largest(claim.keywords)
    return ("bool", 0) if claim is call else None


def _wrapped(node: ast.expr, call: ast.Call) -> tuple[str, float] | None:
    match node:
        case ast.Call(func=ast.Name(id=name), args=[inner], keywords=[]) if inner is call and name in _WRAPPERS:
            return name, 0
        case ast.Call(func=ast.Name(id="round"), args=[inner, ast.Constant(value=int(digits))]) if inner is call:
            return "", 10.0**-digits
    return ("", 0) if node is call else None


def _largest(keywords: list[ast.keyword]) -> float:
    constants = [each.value.value for each in keywords if isinstance(each.value, ast.Constant)]
    return max((value for value in constants if isinstance(value, float)), default=0)
