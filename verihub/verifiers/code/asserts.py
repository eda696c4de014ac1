"""Make Python tests ready to run. Tests are the task's, so reading them here is safe. A reply is never read so."""

import ast
import builtins
import functools
import re
import sys
import warnings
from dataclasses import dataclass

from verihub.core.errors import VerifierError

_STATELESS_MODULES = {"collections", "copy", "itertools", "math", "random", "re", "string", "typing"}
_IMPORTED = re.compile(r"(?:\bfrom +(?=\S+ +import)|(?:^|[;:])[ \t]*import +)((?:[\w.]+ *, *)*[\w.]+)", re.MULTILINE)
_DOTTED = re.compile(r"\b(\w+)\.[a-zA-Z_]")
_REACHES_OUT = re.compile(
    r"__|\b(?:open|exec|eval|setattr|delattr|vars|globals|del)\b|\.[a-zA-Z_]\w* *(?:[-+*/|&]?=[^=]|,)"
)
_RUN_UNITTEST = """
import unittest as _unittest
_outcome = _unittest.TestResult()
_outcome.failfast = True
_unittest.defaultTestLoader.loadTestsFromTestCase({name}).run(_outcome)
assert _outcome.wasSuccessful(), "{name} failed"
"""


@dataclass(frozen=True)
class PreparedTests:
    source: str
    entry_point: str | None
    classes: list[str]
    """Those that the solution may use. One that holds an assert might give an answer away."""
    count: int


@functools.lru_cache(maxsize=4096)
def prepare(tests: str, entry_point: str | None, *, count_each: bool) -> PreparedTests:
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(tests)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise VerifierError(f"the tests are not valid Python: {error}") from None
    if "assert" not in tests and "raise" not in tests:
        raise VerifierError("the tests assert nothing")
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    shared = [node.name for node in classes if "assert" not in ast.unparse(node)]
    is_plain = not classes and "def " not in tests and "__main__" not in tests
    only_check = (
        entry_point and not classes and tests.count("def ") == 1 == tests.count("check(") == tests.count("def check(")
    )
    if only_check and not count_each and "__main__" not in tests:  # HumanEval's form, settled without a walk.
        return PreparedTests(f"{tests}\ncheck({entry_point})", entry_point, [], 1)

    entry_point = entry_point or _shadowed_builtin(module)
    if not is_plain:
        module.body = _without_main_guard(module.body)
        module.body += ast.parse(_missing_calls(module, entry_point)).body
    count = _count_each(module) if count_each else 1
    return PreparedTests(tests if is_plain and not count_each else ast.unparse(module), entry_point, shared, count)


@functools.lru_cache(maxsize=4096)
def leaves_no_trace(source: str) -> bool:
    """Whether tests plainly touch nothing outside themselves, so that their process can go on to other tests."""
    modules = {name for line in _IMPORTED.findall(source) for name in line.replace(",", " ").split()}
    modules |= sys.stdlib_module_names.intersection(_DOTTED.findall(source))
    return modules <= _STATELESS_MODULES and not _REACHES_OUT.search(source)


def _without_main_guard(body: list[ast.stmt]) -> list[ast.stmt]:
    kept: list[ast.stmt] = []
    for node in body:
        guarded = isinstance(node, ast.If) and "__main__" in ast.unparse(node.test)
        kept += node.body if guarded and isinstance(node, ast.If) else [node]
    return [
        node
        for node in kept
        if not (isinstance(node, ast.Expr) and ast.unparse(node).startswith(("unittest.main(", "pytest.main(")))
    ]


def _missing_calls(module: ast.Module, entry_point: str | None) -> str:
    """Tests that are only defined would pass anything, so call `check`, each `test_*` and each TestCase."""
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    calls = []
    for node in module.body:
        if isinstance(node, ast.ClassDef) and any("TestCase" in ast.unparse(base) for base in node.bases):
            calls.append(_RUN_UNITTEST.format(name=node.name))
        elif isinstance(node, ast.FunctionDef) and node.name not in used and node.name.startswith(("test", "check")):
            if node.args.args and not (entry_point and len(node.args.args) == 1):
                raise VerifierError(
                    f"nothing calls the tests' {node.name}(). Call it, or give the task an 'entry_point'"
                )
            calls.append(f"{node.name}({entry_point if node.args.args else ''})")
    return "\n".join(calls)


def _shadowed_builtin(module: ast.Module) -> str | None:
    """If the tests name nothing but one builtin, as in `assert sum(10, 15) == 6`, the solution must define it."""
    names = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    return names.pop() if len(names) == 1 and names <= vars(builtins).keys() else None


def _count_each(module: ast.Module) -> int:
    """Mark each statement that asserts, at the top or in `check`, as one test. Returns how many there are."""
    functions = [node for node in module.body if isinstance(node, ast.FunctionDef)]
    checks = [node for node in functions if node.name == "check"]
    test_names = {node.name for node in functions if node.name.startswith("test")}
    count = 0
    for body in (module.body, *(check.body for check in checks)):
        for index, node in enumerate(body):
            is_test = any(
                isinstance(n, ast.Assert) or (isinstance(n, ast.Name) and n.id in test_names) for n in ast.walk(node)
            )
            if is_test and not isinstance(node, ast.FunctionDef | ast.ClassDef):
                marker = ast.withitem(ast.parse("_verihub_test()", mode="eval").body)
                body[index] = ast.copy_location(ast.With([marker], [node]), node)
                count += 1
    return max(count, 1)
