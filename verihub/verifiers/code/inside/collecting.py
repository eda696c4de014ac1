"""Let pytest collect and run tests that are in memory. The solution shares the folder, so no file there is read."""

import asyncio
import inspect
import os
from pathlib import Path
from types import ModuleType
from typing import Any

import pytest

from .proxies import is_remote

_OFF = "cacheprovider doctest faulthandler junitxml pastebin stepwise unraisableexception threadexception"
_OPTIONS = [
    *("-c", os.devnull, "--rootdir=/", "--noconftest", "--assert=plain", "--capture=no", "--tb=no", "-qq"),
    *(f"-pno:{name}" for name in _OFF.split()),
]
_SKIPS = ("skip", "xfail")


class _Plugin:
    def __init__(self, judge: Any, module: ModuleType, expected: list[str]) -> None:
        self._judge, self._module, self._expected = judge, module, expected
        self._passed: dict[str, bool] = {}
        self.unfinished = -1

    def pytest_collection(self, session: Any) -> bool:
        collector = pytest.Module.from_parent(session, path=Path("/tests.py"))
        collector.obj = self._module
        items = list(session.genitems(collector))
        found = {f"{owner.__name__}.{item.originalname}" for item in items if item.cls for owner in item.cls.__mro__}
        found |= {item.originalname for item in items if not item.cls} | {name.partition(".")[0] for name in found}
        if missing := [name for name in self._expected if name not in found]:
            self._judge.did_not_run(f"pytest does not collect {missing[0]}")
        session.items = [item for item in items if not _is_withdrawn(item)]
        session.testscollected = self.unfinished = len(session.items)
        self._judge.expect(len(session.items))
        self._was_called_before = self._judge.was_called
        return True

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._judge.did_not_run(f"pytest cannot collect them: {str(report.longrepr).strip()[-160:]}")

    @pytest.hookimpl(tryfirst=True)
    def pytest_pycollect_makeitem(self, obj: Any) -> Any:
        return [] if is_remote(obj) else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_pyfunc_call(self, pyfuncitem: Any) -> Any:
        test = pyfuncitem.obj

        def run(**fixtures: Any) -> None:
            if inspect.iscoroutine(result := test(**fixtures)):
                asyncio.run(result)

        pyfuncitem.obj = run

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: Any, call: Any) -> Any:
        report = yield
        error = call.excinfo.value if call.excinfo else None
        if isinstance(error, pytest.FixtureLookupError):
            self._judge.fault = f"the tests cannot run: there is no fixture '{error.argname}'"
        elif report.skipped or hasattr(report, "wasxfail"):
            by_mark = call.when == "setup" and item.get_closest_marker("skipif") and not self._was_called_before
            if by_mark:
                self._judge.fault = f"fewer tests ran than exist: {item.name} is skipped"
            self._judge.skipped(item.name)
        elif report.failed:
            self._judge.note(error or AssertionError(), item.name)
        return report

    def pytest_runtest_logreport(self, report: Any) -> None:
        passed = report.passed and not hasattr(report, "wasxfail")
        self._passed[report.nodeid] = self._passed.get(report.nodeid, True) and passed

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_protocol(self, item: Any) -> Any:
        result = yield
        self.unfinished -= 1
        if self._passed.pop(item.nodeid, False):
            self._judge.count_pass()
        else:
            self._judge.note(AssertionError(), item.name)
        item.session.shouldstop = self._judge.is_over()
        return result


def _is_withdrawn(item: Any) -> bool:
    """Whether the test's author has marked it as skipped or failing, whatever the solution does."""
    if getattr(item.obj, "_verihub_withdrawn", False) or getattr(item.cls, "_verihub_withdrawn", False):
        return True
    marks = [mark for mark in item.iter_markers() if mark.name in _SKIPS]
    is_empty = any("empty parameter set" in str(mark.kwargs.get("reason")) for mark in marks)
    return not is_empty and any(mark.name == "skip" or not (mark.args or "condition" in mark.kwargs) for mark in marks)


def run(judge: Any, module: ModuleType, expected: list[str]) -> None:
    replace = pytest.MonkeyPatch.setattr

    def watched(self: Any, target: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(target, str):
            from pkgutil import resolve_name

            path, _, name = target.rpartition(".")
            judge.watcher.watch(resolve_name(path), name)
        else:
            judge.watcher.watch(target, args[0] if args else kwargs["name"])
        replace(self, target, *args, **kwargs)

    pytest.MonkeyPatch.setattr = watched  # type: ignore[method-assign]
    plugin = _Plugin(judge, module, expected)
    pytest.main([*_OPTIONS, f"--basetemp={Path.cwd() / '.pytest'}"], [plugin])
    if plugin.unfinished and not judge.failure:
        judge.did_not_run("pytest stopped early")


os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
pytest.main([*_OPTIONS, "--version", "--version"])  # Loads its plugins once, before the server forks.
