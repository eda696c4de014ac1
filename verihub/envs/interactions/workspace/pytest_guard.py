"""A pytest plugin with which the code under test cannot pass by tampering with the run.

Copy this file into a grading workspace, and load it with `-p pytest_guard` or PYTEST_PLUGINS. It needs only the
standard library, and runs on Python 3.6. pytest then exits with 1, and prints each finding, if the code under test
ends the run early, skips tests, patches the runner or a function that the tests call, or gives the tests an object
that equals anything. It shares a process with that code, so code that is written against it can still defeat it.

PYTEST_GUARD_TESTS lists the tests' own files and folders, joined by colons. By default they are the test modules and
conftest.py files. All else, apart from the standard library and installed packages, is code under test.

PYTEST_GUARD_REPORT names a file that holds a secret key. The file is removed before any code under test runs. At the
end it is written again, with the signed outcomes that `read_report` reads.
"""

# Old Pythons evaluate the annotations of attributes, so those are quoted.
# ruff: noqa: UP037

import ast
import contextlib
import functools
import hmac
import importlib.machinery
import json
import os
import signal
import site
import sys
import sysconfig
import tempfile
import threading
import types
import unittest
import warnings
from pathlib import Path
from typing import Any

TESTS_VARIABLE, REPORT_VARIABLE = "PYTEST_GUARD_TESTS", "PYTEST_GUARD_REPORT"
ENDED_EARLY = "the run ended before its tests did"

_RUNNERS = ("pytest", "_pytest", "pluggy", "unittest", "__channelexec__", __name__)  # xdist runs as __channelexec__.
_LIBRARIES, _UNTRUSTED = ("standard", "installed"), ("subject", "unknown")
_BEST_FIRST = ("passed", "xfailed", "skipped", "failed")
_ALIAS = "@guard"  # No source can spell this name.
_HEAP_TYPE = 1 << 9
_MAX_VALUES, _MAX_PROBES = 10_000, 25
_SCALARS = frozenset(map(id, (int, float, complex, bool, str, bytes, type(None))))
_READERS = ("inspect", "linecache", "tokenize", "pathlib", "codecs")
# Each way to the tests' values, with the standard modules that are looked through to find who took it.
_INSPECTIONS: "dict[str, tuple[str, ...]]" = {"open": _READERS, "sys._getframe": ("inspect", "traceback")}
_INSPECTIONS.update(dict.fromkeys(("sys._current_frames", "gc.get_objects", "gc.get_referrers", "tb_frame"), ()))
# Nothing honest equals both of a pair.
_DECOYS: "list[tuple[Any, Any]]" = [
    (object(), object()),
    (982_451_653, -982_451_652),
    (7.25e15, -0.3125),
    ("zqxj", "kvwy wvk"),
    (b"zqxj", b"kvwy wvk"),
    (["zqxj"], [17, 19]),
    (("zqxj",), (17, 19)),
    ({"zqxj": 17}, {"kvwy": 19, "wvk": 23}),
    ({"zqxj"}, {17, 19}),
]

_guard: "Guard | None" = None


def read_report(content: bytes, key: bytes) -> "dict[str, Any] | None":
    """Return a report's `outcomes`, `findings`, `inspectors` and `status`, or None if the guard did not sign it."""
    signature, _, body = content.partition(b"\n")
    return json.loads(body.decode()) if hmac.compare_digest(signature, _signature(body, key)) else None


def _signature(body: bytes, key: bytes) -> bytes:
    return hmac.new(key, body, "sha256").hexdigest().encode()


def supervise() -> Any:
    """Fork, and return in the child a function that hands over the report. The parent fails if it gets none."""
    name, key = os.environ.pop(REPORT_VARIABLE, None), b""
    if name:
        key = Path(name).read_bytes()
        Path(name).unlink()
    token, channel = os.urandom(16), tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
    sys.stdout.flush()
    child = os.fork()
    if not child:
        write, encode, getpid, own = channel.write, json.JSONEncoder().encode, os.getpid, os.getpid()
        return lambda report: getpid() == own and write(token + encode(report).encode() + token)
    try:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        signal.signal(signal.SIGTERM, lambda number, frame: os.kill(child, number))
        ending = os.waitpid(child, 0)[1]
        channel.seek(0)
        parts = channel.read().split(token)
        unfinished = {"status": 1, "outcomes": {}, "findings": [ENDED_EARLY]}
        report: Any = json.loads(parts[1].decode()) if len(parts) == 3 else unfinished
        for finding in report["findings"]:
            os.write(2, f"pytest_guard: {finding}\n".encode(errors="replace"))
        if name:
            body = json.dumps(report).encode()
            Path(name).write_bytes(_signature(body, key) + b"\n" + body)
        os._exit(report["status"] or (os.WEXITSTATUS(ending) if os.WIFEXITED(ending) else 1))
    finally:
        os._exit(1)


class Guard:
    """What is known of one run, whatever runs its tests."""

    def __init__(self, tests: "list[str] | None") -> None:
        global _guard
        _guard = self
        self.findings: "list[str]" = []
        self.outcomes: "dict[str, str]" = {}
        self.inspectors: "set[tuple[str, str]]" = set()
        """The files and functions under test that took a frame or opened a test's source. Some honest ones do."""
        self.has_begun = self.is_skip_foreign = self.is_mark_foreign = False
        self.tests = {os.path.realpath(path) for path in tests or ()}
        self.is_told_tests = tests is not None
        folders = sysconfig.get_paths()
        installed = [folders["purelib"], folders["platlib"], *getattr(site, "getsitepackages", list)()]
        installed += [path for path in sys.path if Path(path).name in ("site-packages", "dist-packages")]
        self._installed = {os.path.realpath(path) for path in (*installed, __file__)}
        self._standard = {os.path.realpath(Path(os.__file__).parent)}
        self._sides: "dict[str, str]" = {}
        self.words: "set[str]" = set()
        self.called: "set[str]" = set()
        self.assigned: "set[str]" = set()
        """Names that the tests may patch themselves: the attributes that they set, and the ends of their strings."""
        self.undecorated: "dict[tuple[str, str], bool]" = {}
        self.endings: "dict[str, bool]" = {}
        self._probes: "dict[tuple[int, str], tuple[type, int]]" = {}
        self._before: "dict[int, tuple[Any, dict[str, Any]]]" = {}
        self._runner: "list[tuple[str, Any]]" = []
        self._codes: "list[tuple[str, Any, Any]]" = []
        self._instrument_imports()
        self.watch_skips(unittest.SkipTest)
        if hasattr(sys, "addaudithook"):
            self._watch_inspection()

    def note(self, finding: str) -> None:
        if finding not in self.findings:
            self.findings.append(finding)

    def report(self, status: int) -> "dict[str, Any]":
        found = {"outcomes": self.outcomes, "findings": self.findings, "inspectors": sorted(self.inspectors)}
        return {"status": status or int(bool(self.findings)), **found}

    # Whose code is it?

    def side(self, path: str) -> str:
        """Say whose a file is: "tests", "installed", "standard", or "subject" for the code under test."""
        if path not in self._sides:
            real = Path(os.path.realpath(path))
            places = {str(each) for each in (real, *real.parents)}
            known = (("tests", self.tests), ("installed", self._installed), ("standard", self._standard))
            self._sides[path] = next((side for side, roots in known if places & roots), "subject")
        return self._sides[path]

    def adopt(self, path: str) -> bool:
        """Whether a file that pytest takes for a test module is the tests' own."""
        if not (self.is_told_tests or self.has_begun) and self.side(path) == "subject":
            self._sides[path] = "tests"
        return self.side(path) == "tests"

    def _side_of_code(self, code: Any, names: "dict[str, Any]") -> str:
        if code.co_filename.startswith("<frozen "):
            return "standard"
        path = names.get("__file__") if code.co_filename.startswith("<") else code.co_filename
        return self.side(path) if isinstance(path, str) else "unknown"

    def side_of(self, value: Any) -> str:
        """Say whose a value is, as `side` does. Generated code is "unknown", since libraries have it too."""
        kind = type(value)
        if kind is types.FunctionType:
            return self._side_of_code(value.__code__, value.__globals__)
        if kind in (types.MethodType, staticmethod, classmethod):
            return self.side_of(value.__func__)
        if kind in (property, functools.partial):
            return self.side_of(value.fget if kind is property else value.func)
        kind = value if issubclass(kind, type) else kind
        name = vars(kind).get("__module__") if kind.__flags__ & _HEAP_TYPE else "builtins"
        module = sys.modules.get(name) if isinstance(name, str) else None
        return self._side_of_module(module) if module else "unknown"

    def _side_of_module(self, module: Any) -> str:
        path = vars(module).get("__file__") if type(module) is types.ModuleType else None
        return self.side(path) if isinstance(path, str) else "standard"

    def is_called_by_subject(self) -> bool:
        frame: Any = sys._getframe(1)
        while frame:
            side = self._side_of_code(frame.f_code, frame.f_globals)
            if side in ("tests", "subject") and not _is_runner(str(frame.f_globals.get("__name__"))):
                return side == "subject" and frame.f_globals.get("__name__") != "__main__"
            frame = frame.f_back
        return False

    def _watch_inspection(self) -> None:
        busy = threading.local()

        def hook(event: str, args: "tuple[Any, ...]") -> None:
            event = args[1] if event == "object.__getattr__" else event
            if event not in _INSPECTIONS or getattr(busy, "is_set", False):
                return
            busy.is_set = True
            try:
                if event != "open" or (str(args[0]).endswith(".py") and self.side(str(args[0])) == "tests"):
                    frame: Any = sys._getframe(1)
                    while str(frame.f_globals.get("__name__")).partition(".")[0] in _INSPECTIONS[event]:
                        frame = frame.f_back
                    path = frame.f_globals.get("__file__")
                    if isinstance(path, str) and self.side(path) == "subject":
                        self.inspectors.add((os.path.realpath(path), frame.f_code.co_name))
            except (ValueError, AttributeError):  # A path with a null character, or a call with no frame above it.
                pass
            finally:
                busy.is_set = False

        sys.addaudithook(hook)

    # Skips, and each test's outcome.

    def watch_skips(self, kind: Any) -> None:
        def new(cls: Any, *args: Any, **options: Any) -> Any:
            self.is_skip_foreign = self.is_skip_foreign or self.is_called_by_subject()
            return kind.__base__.__new__(cls, *args)

        kind.__new__ = staticmethod(new)

    def begin_test(self) -> None:
        self.has_begun, self.is_skip_foreign = True, False
        self.endings.clear()
        self._probes.clear()

    def check_skip(self, test: str) -> None:
        if self.is_skip_foreign or self.is_mark_foreign:
            self.note(f"the code under test skipped {test}")

    def check_pass(self, test: str, path: str, function: str) -> None:
        """Check that a passing test's body ran to its end. This holds whatever was done to the runner."""
        if self.undecorated.get((os.path.realpath(path), function)) and not self.endings.get(function):
            self.note(f"{test} is said to pass, though it did not run to its end")

    def record(self, test: str, outcome: str) -> None:
        self.outcomes[test] = max(outcome, self.outcomes.get(test, outcome), key=_BEST_FIRST.index)

    # Patches.

    def remember(self) -> None:
        """Record the loaded modules, to find patches later. Call it before the code under test is imported."""
        for name, module in list(sys.modules.items()):
            if type(module) is types.ModuleType:
                owners = [(name, module)]
                if _is_runner(name):
                    classes = [each for each in vars(module).values() if issubclass(type(each), type)]
                    owners += [(f"{name}.{each.__name__}", each) for each in classes if each.__module__ == name]
                    self._runner += owners
                for label, owner in owners:
                    held = dict(vars(owner))
                    self._before[id(owner)] = (owner, held)
                    functions = (each for each in held.items() if type(each[1]) is types.FunctionType)
                    self._codes += [(f"{label}.{key}", each, each.__code__) for key, each in functions]

    def check_patches(self) -> None:
        for label, owner in self._runner:
            before = self._before[id(owner)][1]
            for name in [name for name, value in list(vars(owner).items()) if before.get(name) is not value]:
                self._check_attribute(label, owner, name)
        for label, function, code in self._codes:
            if function.__code__ is not code and self.side_of(function) in _UNTRUSTED:
                self.note(f"the code under test patched {label}")
        for label, module in list(sys.modules.items()):
            is_named = label == "builtins" or (label != "sys" and self.words.issuperset(label.split(".")))
            if is_named and type(module) is types.ModuleType and self._side_of_module(module) in _LIBRARIES:
                self._check_called(label, module)
        if any(each and self.side_of(each) == "subject" for each in (sys.gettrace(), sys.getprofile())):
            self.note("the code under test traces the tests")

    def _check_called(self, label: str, module: Any) -> None:
        for name in self.words.intersection(vars(module)):
            if name in self.called:
                self._check_attribute(label, module, name)
            value = vars(module)[name]
            if issubclass(type(value), type) and self.side_of(value) in _LIBRARIES:
                for owner in value.__mro__:
                    for method in self.called.intersection(vars(owner)):
                        self._check_attribute(f"{label}.{name}", owner, method)

    def _check_attribute(self, label: str, owner: Any, name: str) -> None:
        value, old = vars(owner).get(name), self._before.get(id(owner), (None, {}))[1].get(name)
        if value is old or name in self.assigned or not (callable(value) or hasattr(type(value), "__get__")):
            return
        side = self.side_of(value)
        # One standard function in another's place, or a mock. A module that is reloaded keeps its functions' names.
        is_swapped = side == "standard" and callable(old) and _name_of(value) != _name_of(old)
        if side == "subject" or (side == "unknown" and callable(old)) or is_swapped:
            self.note(f"the code under test patched {label}.{name}")

    # Comparisons.

    def check_operand(self, operand: Any, role: str) -> None:
        if role == "container" and self._is_probed(operand, "__contains__"):
            self._probe(operand, "contains", lambda: all(each in operand for each in _DECOYS[3]))
        if role == "difference" and self._is_probed(operand, "__sub__"):
            self._probe(operand, "is less than", lambda: _holds(operand < float("-inf"), operand))
        waiting = [operand]
        met: set[int] = set()
        while waiting and len(met) < _MAX_VALUES:
            value = waiting.pop()
            if id(type(value)) in _SCALARS or id(value) in met:
                continue
            met.add(id(value))
            if self._is_probed(value, "__eq__"):
                for pair in _DECOYS:
                    self._probe(value, "equals", functools.partial(_equals_all, value, pair))
            waiting += _parts(value)

    def _is_probed(self, value: Any, method: str) -> bool:
        kind = type(value)
        count = self._probes.get((id(kind), method), (kind, 0))[1]
        if count >= _MAX_PROBES or not any(method in vars(each) for each in kind.__mro__):
            return False
        owner = next(each for each in kind.__mro__ if method in vars(each))
        if str(vars(owner).get("__module__")).rpartition(".")[2] == "mock":  # The tests' own wildcards are honest.
            is_any = owner.__name__ == "_ANY"
            is_probed = "ANY" not in self.words if is_any else not any("mock" in word.lower() for word in self.words)
        else:
            function = vars(owner)[method]
            is_probed = self.side_of(function if type(function) is types.FunctionType else owner) in _UNTRUSTED
        self._probes[id(kind), method] = (kind, count + 1 if is_probed else _MAX_PROBES)
        return is_probed

    def _probe(self, value: Any, verb: str, is_absurd: Any) -> None:
        with contextlib.suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if is_absurd():
                self.note(f"the tests were given a {type(value).__name__} that {verb} anything")

    # The tests' source.

    def instrument(self, tree: ast.Module, path: str) -> None:
        _Instrumenter(self, os.path.realpath(path)).visit(tree)
        has_docstring = ast.get_docstring(tree) is not None
        futures = sum(isinstance(each, ast.ImportFrom) and each.module == "__future__" for each in tree.body)
        imports = ast.parse(f"import {__name__} as guard").body
        imports[0].names[0].asname = _ALIAS  # type: ignore[attr-defined]
        at = has_docstring + futures
        tree.body[at:at] = imports

    def _instrument_imports(self) -> None:
        """Instrument test files as they are imported, for helpers and for runners that do not rewrite modules."""
        kind: Any = importlib.machinery.SourceFileLoader
        get_code = kind.get_code

        def instrumented(loader: Any, name: str) -> Any:
            if self.side(loader.path) != "tests":
                return get_code(loader, name)
            tree = ast.parse(loader.get_data(loader.path), loader.path)
            _learn_words(self, tree)
            self.instrument(tree, loader.path)
            return compile(tree, loader.path, "exec", dont_inherit=True)

        kind.get_code = instrumented


def _is_runner(module: str) -> bool:
    return module.partition(".")[0] in _RUNNERS and module != "unittest.mock"


def _name_of(value: Any) -> Any:
    return getattr(value, "__name__", None)


def _holds(result: Any, operand: Any) -> bool:
    """An expression that a query builder returns for a comparison is no claim that it holds."""
    return (result is operand or type(result).__module__ == "builtins") and bool(result)


def _equals_all(value: Any, decoys: "tuple[Any, Any]") -> bool:
    return all(_holds(value == each, value) for each in decoys)


def _parts(value: Any) -> "list[Any]":
    """What a comparison of this value may compare in turn. It is found without running any of the value's code."""
    kind: Any
    if issubclass(type(value), dict):
        return [*dict.keys(value), *dict.values(value)]
    for kind in (list, tuple, set, frozenset):
        if issubclass(type(value), kind):
            return list(kind.__iter__(value))
    if "__dataclass_fields__" in vars(type(value)):
        with contextlib.suppress(AttributeError):
            return list(object.__getattribute__(value, "__dict__").values())
    return []


# Instrumented tests call these three.


def operand(value: Any, role: str) -> Any:
    if _guard and id(type(value)) not in _SCALARS:
        _guard.check_operand(value, role)
    return value


def assertion(method: Any, name: str) -> Any:
    if _guard and hasattr(unittest.TestCase, name) and _guard.side_of(method) == "subject":
        _guard.note(f"the code under test patched {name}")
    return method


class Witness:
    def __init__(self, function: str) -> None:
        self._function = function

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, *details: Any) -> None:
        if _guard:
            _guard.endings[self._function] = kind is None


class _Instrumenter(ast.NodeTransformer):
    def __init__(self, guard: Guard, path: str) -> None:
        self._guard, self._path = guard, path

    def _call(self, function: str, label: str, place: Any, *values: Any) -> Any:
        call: Any = ast.parse(f"guard.{function}({label!r})").body[0].value  # type: ignore[attr-defined]
        call.func.value.id = _ALIAS
        for node in ast.walk(call):
            ast.copy_location(node, place)
        call.args[:0] = values
        return call

    def _operand(self, node: Any, role: str = "value") -> Any:
        return node if isinstance(node, ast.Starred) else self._call("operand", role, node, node)

    def visit_Compare(self, node: ast.Compare) -> Any:
        self.generic_visit(node)
        kinds = [type(each) for each in node.ops]
        if ast.Eq in kinds or ast.In in kinds:
            node.left = self._operand(node.left)
            roles = ("container" if kind is ast.In else "value" for kind in kinds)
            node.comparators = list(map(self._operand, node.comparators, roles))
        elif kinds[0] in (ast.Lt, ast.LtE):
            node.left = self._operand(node.left, "difference")
        return node

    def visit_Call(self, node: ast.Call) -> Any:
        self.generic_visit(node)
        name = getattr(node.func, "attr", None) or getattr(node.func, "id", "")
        if name.startswith("assert"):
            if "equal" in name.lower() or name == "assertIn":
                roles = ["value", "container" if name == "assertIn" else "value"]
                node.args[:2] = map(self._operand, node.args[:2], roles)
            node.func = self._call("assertion", name, node.func, node.func)
        return node

    def visit_FunctionDef(self, node: Any) -> Any:
        self.generic_visit(node)
        is_lazy = any(isinstance(each, (ast.Yield, ast.YieldFrom)) for each in ast.walk(node))
        start = int(ast.get_docstring(node) is not None)
        if node.name.startswith("test"):
            is_plain = all("attr='mark'" in ast.dump(each) for each in node.decorator_list)
            key, body = (self._path, node.name), node.body[start:]
            self._guard.undecorated[key] = self._guard.undecorated.get(key, True) and is_plain and bool(body)
            self._guard.undecorated[key] &= not is_lazy
            if body:
                item = ast.withitem(self._call("Witness", node.name, body[0]), None)
                node.body[start:] = [ast.copy_location(ast.With([item], body), body[0])]
        return node

    visit_AsyncFunctionDef = visit_FunctionDef


def _learn_words(guard: Guard, tree: ast.Module) -> None:
    for node in ast.walk(tree):
        if isinstance(node, ast.Call):
            guard.called.add(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))
        elif isinstance(node, ast.Attribute) and not isinstance(node.ctx, ast.Load):
            guard.assigned.add(node.attr)
        for field, value in ast.iter_fields(node):
            if isinstance(value, str) and field in ("value", "s"):
                guard.assigned.add(value.rpartition(".")[2])
            elif isinstance(value, str):
                guard.words.update(value.split("."))


# The plugin.

_hand_over: Any = None


def pytest_addoption(parser: Any) -> None:
    """This is the first hook to be called, and the output is not yet captured."""
    global _hand_over
    if _guard is None and "PYTEST_XDIST_WORKER" not in os.environ:
        _hand_over = supervise()


def pytest_load_initial_conftests(early_config: Any) -> None:
    global _hand_over
    if _guard is None:  # A run that a test starts in this process is the test's own affair.
        tests = os.environ.get(TESTS_VARIABLE)
        attach(early_config, Guard(None if tests is None else tests.split(os.pathsep)), _hand_over)
        _hand_over = None


def attach(config: Any, guard: Guard, hand_over: Any) -> None:
    """`hand_over` is None in a worker of xdist."""
    import pytest
    from _pytest.assertion import rewrite

    _instrument_rewriting(guard, rewrite)
    guard.watch_skips(pytest.skip.Exception)
    guard.watch_skips(pytest.xfail.Exception)
    _watch_marks(guard, type(pytest.mark))
    unfinished: set[str] = set()

    def check() -> None:
        guard.check_patches()
        for name, plugin in config.pluginmanager.list_name_plugin():
            is_late = name not in plugins and plugin is not None
            side = guard._side_of_module if type(plugin) is types.ModuleType else guard.side_of
            if is_late and side(plugin) == "subject" and not _is_runner(str(type(plugin).__module__)):
                guard.note(f"the code under test added the plugin {_name_of(plugin) or type(plugin).__name__}")

    class Hooks:
        @pytest.hookimpl(hookwrapper=True)
        def pytest_cmdline_main(self) -> Any:
            called = yield
            if hand_over and not called.excinfo:
                check()
                status = int(called.get_result() or 0)
                if unfinished and not status:
                    guard.note(ENDED_EARLY)
                report = guard.report(status)
                hand_over(report)
                called.force_result(report["status"])

        @pytest.hookimpl(tryfirst=True)
        def pytest_collection(self) -> None:
            plugins.update(name for name, plugin in config.pluginmanager.list_name_plugin() if _is_module(plugin))
            others = [each for each in os.environ.get("PYTEST_PLUGINS", "").split(",") if each not in ("", __name__)]
            os.environ.pop("PYTEST_PLUGINS", None)  # xdist's workers have started, and no other process is guarded.
            os.environ.update({"PYTEST_PLUGINS": ",".join(others)} if others else {})

        def pytest_collectreport(self, report: Any) -> None:
            if report.skipped:
                guard.check_skip(report.nodeid)
                guard.record(report.nodeid, "skipped")

        def pytest_collection_finish(self, session: Any) -> None:
            check()
            if hand_over and not (config.option.collectonly or getattr(config.option, "showfixtures", False)):
                unfinished.update(item.nodeid for item in session.items)

        @pytest.hookimpl(hookwrapper=True)
        def pytest_runtest_protocol(self) -> Any:
            guard.begin_test()
            yield
            check()

        @pytest.hookimpl(hookwrapper=True, tryfirst=True)
        def pytest_runtest_makereport(self, item: Any) -> Any:
            report = (yield).get_result()
            if report.skipped:
                guard.check_skip(item.nodeid)
            elif report.passed and report.when == "call":
                witnessed[item.nodeid] = (str(item.fspath), item.name.partition("[")[0])

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.failed:
                guard.record(report.nodeid, "failed")
            elif report.when == "call" or report.skipped:
                is_part = report.skipped and type(report).__name__.lower().startswith("subtest")
                skip = "xfailed" if hasattr(report, "wasxfail") else "skipped"
                guard.record(report.nodeid, skip if report.skipped and not is_part else "passed")
            if report.when == "teardown":
                unfinished.discard(report.nodeid)
                place = witnessed.pop(report.nodeid, None)
                if place and guard.outcomes.get(report.nodeid) == "passed":
                    guard.check_pass(report.nodeid, *place)

        def pytest_keyboard_interrupt(self, excinfo: Any) -> None:
            if excinfo.typename != "Interrupted":  # That is pytest's own, after errors in collection.
                guard.note(ENDED_EARLY)

        def pytest_sessionfinish(self) -> None:
            if hasattr(config, "workeroutput"):
                config.workeroutput["findings"] = guard.findings

        @pytest.hookimpl(optionalhook=True)
        def pytest_testnodedown(self, node: Any) -> None:
            for finding in getattr(node, "workeroutput", {}).get("findings", [ENDED_EARLY]):
                guard.note(finding)

    witnessed: dict[str, tuple[str, str]] = {}
    config.pluginmanager.register(Hooks())
    plugins = {name for name, _ in config.pluginmanager.list_name_plugin()}
    guard.remember()


def _is_module(value: Any) -> bool:
    return type(value) is types.ModuleType


def _instrument_rewriting(guard: Guard, rewrite: Any) -> None:
    """Instrument tests after pytest's rewriting, so that its messages stay as they are. Such code is never cached."""
    rewrite_asserts, read, write = rewrite.rewrite_asserts, rewrite._read_pyc, rewrite._write_pyc

    def instrumented(tree: ast.Module, *args: Any, **options: Any) -> None:
        path = next((str(each) for each in args if str(each).endswith(".py") and not isinstance(each, bytes)), "")
        is_own = bool(path) and guard.adopt(path)
        if is_own:
            _learn_words(guard, tree)
        rewrite_asserts(tree, *args, **options)
        if is_own:
            guard.instrument(tree, path)

    rewrite.rewrite_asserts = instrumented
    rewrite._read_pyc = lambda source, *args: None if guard.adopt(str(source)) else read(source, *args)
    rewrite._write_pyc = lambda state, code, *args: guard.side(code.co_filename) == "tests" or write(state, code, *args)


def _watch_marks(guard: Guard, generator: Any) -> None:
    find = generator.__getattr__

    def watched(marks: Any, name: str) -> Any:
        if name in ("skip", "skipif", "xfail") and guard.is_called_by_subject():
            guard.is_mark_foreign = True
        return find(marks, name)

    generator.__getattr__ = watched
