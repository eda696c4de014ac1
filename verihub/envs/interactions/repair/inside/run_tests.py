"""Run a repository's tests under the guard, which is in the same folder. It runs on Python 3.6."""

import contextlib
import importlib
import importlib.util
import json
import os
import runpy
import shutil
import sys
import unittest
from pathlib import Path
from typing import Any

_OUTCOMES = {"addSuccess": "passed", "addSkip": "skipped", "addExpectedFailure": "xfailed"}
_OUTCOMES.update(dict.fromkeys(("addFailure", "addError", "addUnexpectedSuccess", "addSubTest"), "failed"))


def main() -> None:
    plan = json.loads((Path(__file__).parent / "plan.json").read_text())
    plugin = importlib.import_module("pytest_guard")
    hand_over = plugin.supervise()
    set_import_path(plan)
    guard = plugin.Guard(plan["tests"])
    if plan["runner"] == "pytest":
        run_pytest(plan["files"], lambda config: plugin.attach(config, guard, hand_over))
        return
    if plan["runner"] == "functions":
        guard.remember()
        run_functions(guard, plan["modules"], plan["functions"])
    else:
        record_unittest(guard, plan["twin"])
        guard.remember()
        with contextlib.suppress(SystemExit):
            run_unittest(plan["runner"], plan["modules"])
    guard.check_patches()
    hand_over(guard.report(0))


def set_import_path(plan: "dict[str, Any]") -> None:
    """Python was started without PYTHONPATH, so that no module of the policy's could take another's place."""
    top = str(Path.cwd()) + os.sep
    given = list(filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep)))
    sys.path[1:1] = [path for path in given if not (os.path.realpath(path) + os.sep).startswith(top)]
    for path in map(Path, plan["new_modules"]):
        name = path.name.partition(".")[0]
        spec = None if name in sys.modules else importlib.util.find_spec(name)
        is_elsewhere = spec and spec.origin not in (None, "namespace") and not str(spec.origin).startswith(top)
        if name in sys.modules or is_elsewhere:
            shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    sys.path[:0] = [*plan["roots"], *given]
    importlib.invalidate_caches()


def run_pytest(files: "list[str]", attach: Any) -> None:
    import pytest

    class Start:
        @pytest.hookimpl(hookwrapper=True)
        def pytest_load_initial_conftests(self, early_config: Any, parser: Any, args: "list[str]") -> Any:
            attach(early_config)
            yield
            # The repository's settings may name options of plugins that are not here, such as --cov.
            unknown = parser.parse_known_and_unknown_args(args)[1]
            args[:] = [each for each in args if each not in unknown or not each.startswith("-")]

        @pytest.hookimpl(tryfirst=True)
        def pytest_collection(self, session: Any) -> None:
            session.config.args = files  # Without the values that such options leave behind.

    options = ["-q", "--tb=line", "--maxfail=0", "--continue-on-collection-errors", "-p", "no:xdist"]
    pytest.main([*options, f"--rootdir={Path.cwd()}", *files], plugins=[Start()])


def run_unittest(runner: str, modules: "list[str]") -> None:
    if runner == "django":
        sys.path.insert(0, str(Path("tests").resolve()))
        sys.argv = ["tests/runtests.py", "--settings=test_sqlite", "--parallel=1", *modules]
        runpy.run_path(str(Path(sys.argv[0]).resolve()), run_name="__main__")
    else:
        unittest.main(None, argv=["unittest", *modules])


def record_unittest(guard: Any, twin: str) -> None:
    """Record outcomes by hooking `TestResult`, which every runner uses. A run inside a test is passed over."""
    running: list[Any] = []

    def after(method: str, action: Any) -> None:
        original = getattr(unittest.TestResult, method)

        def hooked(result: Any, test: Any, *args: Any) -> None:
            original(result, test, *args)
            action(test, *args)

        setattr(unittest.TestResult, method, hooked)

    def start(test: Any) -> None:
        running.append(test)
        if len(running) == 1:
            guard.begin_test()

    def stop(test: Any) -> None:
        if running and running[-1] is test:
            running.pop()
            if not running:
                guard.check_patches()

    def recorder(method: str) -> Any:
        def record(test: Any, *args: Any) -> None:
            outcome = _OUTCOMES[method]
            if len(running) > 1 or (method == "addSubTest" and args[1] is None):
                return
            if running and test is not running[0]:  # A part of it was skipped.
                test, outcome = running[0], "passed" if outcome == "skipped" else outcome
            elif outcome == "passed":
                path = getattr(sys.modules.get(type(test).__module__), "__file__", "")
                guard.check_pass(test.id(), path, test.id().rpartition(".")[2])
            if _OUTCOMES[method] == "skipped":
                guard.check_skip(test.id())
            guard.record(test.id(), outcome)
            if test.shortDescription() and test.id().rpartition(".")[2] != twin:
                guard.record(test.shortDescription(), outcome)  # SWE-bench lists a test by its docstring if it has one.

        return record

    after("startTest", start)
    after("stopTest", stop)
    for method in _OUTCOMES:
        after(method, recorder(method))


def run_functions(guard: Any, modules: "list[str]", wanted: "list[str]") -> None:
    """SymPy's tests are plain functions, and its images have no pytest."""
    for name in modules:
        module = importlib.import_module(name)
        for function in [each for each in vars(module) if each in wanted]:
            guard.begin_test()
            try:
                getattr(module, function)()
            except Exception as error:
                print(f"{function}: {error!r}")
                guard.record(f"{name}.{function}", "failed")
            else:
                guard.check_pass(function, module.__file__, function)
                guard.record(f"{name}.{function}", "passed")
            guard.check_patches()


if __name__ == "__main__":
    main()
