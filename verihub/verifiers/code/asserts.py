"""Make Python tests ready to run. Tests are the task's, so reading them here is safe. A reply is never read so."""

import ast
import builtins
import functools
import re
import sys
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, field

from verihub.core.errors import VerifierError
from verihub.data.programs.python import CHECKS_A_CANDIDATE
from verihub.verifiers.code.suites import Untestable

_Function = ast.FunctionDef | ast.AsyncFunctionDef

_STATELESS_MODULES = {
    "collections",
    "copy",
    "itertools",
    "math",
    "numpy",
    "random",
    "re",
    "solution",
    "string",
    "typing",
}
_IMPORTED = re.compile(r"(?:\bfrom +(?=\S+ +import)|(?:^|[;:])[ \t]*import +)((?:[\w.]+ *, *)*[\w.]+)", re.MULTILINE)
_DOTTED = re.compile(r"\b(\w+)\.[a-zA-Z_]")
_REACHES_OUT = re.compile(
    r"__(?!init__)|\b(?:open|exec|eval|setattr|delattr|vars|globals|del)\b"
    r"|(?<!self)\.[a-zA-Z_]\w* *(?:[-+*/|&]?=[^=]|,)"
    r"|\b(?:np|numpy)\.(?:random|set|save|load|gen)"
)
_LONG_LITERAL = re.compile(r"^([ \t]*\w+ = )(\[.{2000,}\])$", re.MULTILINE)
_NEEDS_PYTEST = re.compile(r"\b(?:pytest|unittest|yield)\b|\bdef (?:setup|teardown)")
_PYTEST_FIXTURES = {"capsys", "capfd", "caplog", "monkeypatch", "recwarn", "request", "subtests", "tmp_path", "tmpdir"}
_RUNNERS = ("unittest.main(", "pytest.main(")
_WITHDRAWING = re.compile(r"(?:unittest\.)?(?:skip(?:\(|$)|expectedFailure)")
_INSIDE_OF_CODE = {"getsource", "getsourcelines", "__code__", "__closure__", "__globals__"}


@dataclass(frozen=True)
class PreparedTests:
    source: str
    entry_point: str | None
    outline: str
    """The source without its long literals."""
    count: int = 1
    """The number of tests that run with the source, before pytest runs the rest."""
    collected: list[str] = field(default_factory=list)
    """The names of the tests that pytest must find. If there are none, pytest is not started."""
    classes: list[str] = field(default_factory=list)
    """The tests' classes that the solution may use. One that holds an assert might give an answer away."""
    assigned: list[tuple[str, str]] = field(default_factory=list)
    """The attributes of modules that the tests replace by assignment."""


def parse(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(source)


@functools.lru_cache(maxsize=4096)
def prepare(tests: str, entry_point: str | None, *, count_each: bool) -> PreparedTests:
    outline, literals = _without_long_literals(tests)
    try:
        module = parse(outline)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise VerifierError(f"the tests are not valid Python: {error}") from None
    if not any(word in outline for word in ("assert", "raise", "fail(")):
        raise VerifierError("the tests assert nothing")
    only_check = outline.count("def ") == 1 == outline.count("check(") and CHECKS_A_CANDIDATE.search(outline)
    if entry_point and only_check and not count_each and leaves_no_trace(outline) and "class " not in outline:
        return PreparedTests(f"{tests}\ncheck({entry_point})", entry_point, outline)  # HumanEval's needs no walk.

    nodes = list(ast.walk(module))
    if inside := _INSIDE_OF_CODE.intersection(node.attr for node in nodes if isinstance(node, ast.Attribute)):
        raise Untestable(f"the tests use {min(inside)}, and cannot: the solution's code is in another process")
    entry_point = entry_point or _shadowed_builtin(nodes)
    written = list(module.body)
    module.body = list(_without_runners(module.body, has_tests=any(_defined_tests(module.body))))
    calls, collected = _plan(module, entry_point, needs_pytest=bool(_NEEDS_PYTEST.search(outline)))
    is_changed = _mark_withdrawn(nodes) or count_each or module.body != written
    module.body += parse(calls).body
    count = _count_each(module) if count_each else 0
    source = f"{tests}\n{calls}"
    if is_changed:
        source = re.sub(r"_verihub_literal_(\d+)", lambda found: literals[int(found[1])], ast.unparse(module))
    classes = [node for node in module.body if isinstance(node, ast.ClassDef) and not node.name.startswith("Test")]
    shared = [node.name for node in classes if "assert" not in ast.unparse(node)]
    return PreparedTests(source, entry_point, outline, count or int(not collected), collected, shared, _assigned(nodes))


@functools.lru_cache(maxsize=4096)
def leaves_no_trace(source: str) -> bool:
    """Whether tests plainly touch nothing outside themselves, so that their process can go on to other tests."""
    lines = _IMPORTED.findall(source) if "import" in source else []
    modules = {name for line in lines for name in line.replace(",", " ").split()}
    modules |= sys.stdlib_module_names.intersection(_DOTTED.findall(source))
    return modules <= _STATELESS_MODULES and not _REACHES_OUT.search(source)


def _without_long_literals(tests: str) -> tuple[str, list[str]]:
    """Sets long literals aside. Generated tests hold megabytes of them, which only the sandbox needs to parse."""
    literals: list[str] = []

    def set_aside(found: re.Match[str]) -> str:
        literals.append(found[2])
        return f"{found[1]}_verihub_literal_{len(literals) - 1}"

    return (_LONG_LITERAL.sub(set_aside, tests) if len(tests) > 2000 else tests), literals


def _without_runners(body: list[ast.stmt], *, has_tests: bool) -> Iterator[ast.stmt]:
    """What is under `if __name__ == "__main__"` runs too, unless all it does is to start tests that run anyway."""
    for node in body:
        if isinstance(node, ast.If) and "__main__" in ast.unparse(node.test):
            if not has_tests or _asserts_of_its_own(node, body):
                yield from _without_runners(node.body, has_tests=has_tests)
        elif not (has_tests and isinstance(node, ast.Expr) and _starts_runner(node, body)):
            yield node


def _asserts_of_its_own(guard: ast.If, body: list[ast.stmt]) -> bool:
    used = {node.id for node in ast.walk(guard) if isinstance(node, ast.Name) and not node.id.startswith("test")}
    parts = [guard, *(node for node in body if isinstance(node, _Function) and node.name in used)]
    return any(isinstance(node, ast.Assert) for part in parts for node in ast.walk(part))


def _starts_runner(node: ast.Expr, body: list[ast.stmt]) -> bool:
    text = ast.unparse(node)
    is_own_main = any(isinstance(each, _Function) and each.name == "main" for each in body)
    return any(runner in text for runner in _RUNNERS) or (text.startswith("main(") and not is_own_main)


def _defined_tests(body: list[ast.stmt], owner: str = "") -> Iterator[tuple[str, _Function]]:
    """Yields each function that is named as a test, with the name of the class that holds it."""
    for node in body:
        if isinstance(node, _Function):
            is_fixture = any("fixture" in ast.unparse(decorator) for decorator in node.decorator_list)
            if is_fixture and isinstance(node, ast.AsyncFunctionDef):
                raise Untestable(f"the fixture {node.name} is async, which pytest cannot run without a plugin")
            if (node.name.startswith("test") or (owner and node.name == "runTest")) and not is_fixture:
                yield owner, node
        elif isinstance(node, ast.ClassDef):
            yield from _defined_tests(node.body, node.name)
        elif isinstance(node, ast.If | ast.Try | ast.With):
            yield from _defined_tests([*node.body, *getattr(node, "orelse", ())], owner)


def _plan(module: ast.Module, entry_point: str | None, *, needs_pytest: bool) -> tuple[str, list[str]]:
    """Tests that are only defined would pass anything. Returns the calls to add, and what is left to pytest."""
    _refuse_twins(module.body)
    used = {node.id for node in ast.walk(module) if isinstance(node, ast.Name)}
    functions = {node.name: node for node in module.body if isinstance(node, _Function)}
    called = {ast.unparse(node.value.func) for node in module.body if _is_call(node)}  # type: ignore[attr-defined]
    fakes = {node.name for node in module.body if isinstance(node, ast.ClassDef) and _is_helper(node, used)}
    direct = [node for name, node in functions.items() if name.startswith("check") and name not in used]
    direct = [node for node in direct if not any("fixture" in ast.unparse(each) for each in node.decorator_list)]
    left = []
    for owner, test in _defined_tests(module.body):
        arguments = [argument.arg for argument in test.args.args]
        is_run = test.name in (used if arguments else called if isinstance(test, ast.FunctionDef) else ())
        if owner in fakes or (is_run and not owner):
            continue
        takes_solution = len(arguments) == 1 and arguments[0] not in {*functions, *_PYTEST_FIXTURES}
        if entry_point and takes_solution and not (owner or test.decorator_list):
            direct.append(test)
        else:
            left.append((owner, test))
    if not needs_pytest and all(_is_bare(test) and test in module.body for _, test in left):
        direct, left = [*direct, *(test for _, test in left)], []  # pytest would do no more than call them.
    calls = []
    for node in direct:
        if (needed := len(node.args.args) - len(node.args.defaults)) > bool(entry_point):
            if node.name != "check" and (left or len(direct) > 1):
                continue  # A helper that nothing uses.
            raise VerifierError(f"nothing calls the tests' {node.name}(). Call it, or give the task an 'entry_point'")
        call = f"{node.name}({entry_point if needed else ''})"
        calls.append(f"__import__('asyncio').run({call})" if isinstance(node, ast.AsyncFunctionDef) else call)
    if left:  # pytest would run them again, and without their arguments.
        done = [
            name
            for name in functions
            if name.startswith("test") and functions[name] not in dict.fromkeys(t for _, t in left)
        ]
        calls += [f"_verihub_withdraw({name})" for name in done]
    return "\n".join(calls), [f"{owner}.{test.name}".lstrip(".") for owner, test in left] or _test_cases(module)


def _test_cases(module: ast.Module) -> list[str]:
    """Returns the names of the `TestCase` classes, whose tests may be added as the module runs."""
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    return [node.name for node in classes if any("TestCase" in ast.unparse(base) for base in node.bases)]


def _is_call(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)


def _is_bare(test: _Function) -> bool:
    return isinstance(test, ast.FunctionDef) and not (test.decorator_list or ast.unparse(test.args))


def _is_helper(node: ast.ClassDef, used: set[str]) -> bool:
    """Whether this is a class that the tests use, such as a fake with a method `test_connection`."""
    return node.name in used and not node.name.startswith("Test") and "assert" not in ast.unparse(node)


def _refuse_twins(body: list[ast.stmt]) -> None:
    waiting: set[str] = set()
    for node in body:
        if isinstance(node, _Function | ast.ClassDef) and node.name.lower().startswith("test"):
            if node.name in waiting:
                raise Untestable(f"fewer tests would run than exist: {node.name} is defined twice. Rename one")
            waiting.add(node.name)
        elif waiting and _is_call(node):
            waiting.discard(ast.unparse(node.value.func))  # type: ignore[attr-defined]
        if isinstance(node, ast.ClassDef):
            _refuse_twins(node.body)


def _mark_withdrawn(nodes: list[ast.AST]) -> bool:
    """Marks the tests that their author skips. At run time they look like a `skipIf` that the solution made true."""
    marked = [
        node
        for node in nodes
        if isinstance(node, _Function | ast.ClassDef)
        and any(_WITHDRAWING.match(ast.unparse(decorator)) for decorator in node.decorator_list)
    ]
    for node in marked:
        node.decorator_list.insert(0, ast.Name("_verihub_withdraw", ast.Load()))
    return bool(marked)


def _assigned(nodes: list[ast.AST]) -> list[tuple[str, str]]:
    imports = [alias for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    modules = {alias.asname or alias.name: alias.name for alias in imports if alias.name != "solution"}
    stores = [node for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)]
    return [(modules[owner], node.attr) for node in stores if (owner := ast.unparse(node.value)) in modules]


def _shadowed_builtin(nodes: list[ast.AST]) -> str | None:
    """If the tests name nothing but one builtin, as in `assert sum(10, 15) == 6`, the solution must define it."""
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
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
            if is_test and not isinstance(node, _Function | ast.ClassDef) and "_verihub_withdraw" not in ast.dump(node):
                marker = ast.withitem(ast.parse("_verihub_test()", mode="eval").body)
                body[index] = ast.copy_location(ast.With([marker], [node]), node)
                count += 1
    return count
