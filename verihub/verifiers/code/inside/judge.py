"""The tests' side. It prints a plus for each test that pytest finds, a dot for each pass, then its verdict."""

import builtins
import errno
import marshal
import os
import sys
import types
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from json import dumps
from os import _exit, write
from typing import Any

from . import contest, solution, surroundings
from .explaining import cut, failed_statements, shown
from .guard import Guard, unpickle_only_data
from .link import Broken
from .matching import same_result
from .proxies import Mirror, is_remote

_MAX_BYTES_TO_STAY = 1 << 20  # A process that has held large values is not kept for other tests.
_ONLY_LOOKING = ("lookup", "names", "describe")


class _Judge(Guard):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(threads=job["threads"])
        self.job = job
        self.report = os.dup(1)
        os.dup2(2, 1)  # The tests may print.
        self.was_called = False
        self.failure: str | None = None
        self.fault: str | None = None
        """Why no reply can be graded."""
        self.detail = ""
        """The values of the test that failed first."""
        self._case: tuple[bytes, list[Any]] | None = None
        self._returned: list[Any] = []
        """What the latest call gave, if it has ended."""
        self.watcher: surroundings.Watcher | None = None
        self._home = os.getcwd()  # noqa: PTH109
        self._unshared = set(job["classes"])
        self.names = _Names(self._unknown_name)
        self._module: types.ModuleType = _SolutionNames("tests", self)
        self.namespace = vars(self._module)
        self.namespace["__builtins__"] = self.names

    def request(self, *question: Any) -> Any:
        if question[0] not in _ONLY_LOOKING:
            self.was_called = True
            # As in one file, the tests' classes replace the solution's of the same name.
            for name in self._unshared and self._unshared.intersection(self.namespace):
                self._unshared.remove(name)
                super().request("bind", name, self.namespace[name])
            if self.watcher and (changes := self.watcher.changes()):
                super().request("follow", changes)
        return super().request(*question)

    def call(self, function: Any, args: tuple[Any, ...], named: tuple[Any, ...]) -> Any:
        self._returned = []
        result = super().call(function, args, named)
        self._returned = [] if is_remote(result) else [result]  # Held here, an object would outlive its last use.
        return result

    def lookup(self, name: str) -> Any:
        if not (found := self.request("lookup", name)):
            self.was_called = True
            raise NameError(f"the solution does not define {name}")
        value, module = found
        if (
            module
            and "._" not in f".{module}"
            and module.partition(".")[0] in {*self.job["modules"], *sys.stdlib_module_names}
        ):
            return import_module(module)  # The real one, so that the solution does not answer for it.
        if name in self.job["asked_for"] and type(value) is Mirror:
            self.asked_for.add(id(value))
        self.was_called |= not is_remote(value)
        return value

    def _unknown_name(self, name: str) -> Any:
        """A standard module is the real one, whatever the solution has put under its name."""
        if name in sys.stdlib_module_names and f"{name}." in self.job["tests"] and name != self.job["entry_point"]:
            module = import_module(name)
            # `from datetime import datetime` gives the same name to a class.
            is_class = name == "datetime" and (found := self.request("lookup", name)) and found[1] is None
            return module.datetime if is_class else module
        try:
            return self.lookup(name)
        except NameError:
            if not self.job["contest"] or name == self.job["entry_point"]:
                raise
            if name in ("ListNode", "TreeNode"):
                return self.namespace.setdefault(name, contest.node_classes("tests")[name])
            if name in contest.NAMES:
                return contest.NAMES[name]
            raise

    def run(self) -> None:
        job, namespace = self.job, self.namespace
        if job["cases"]:
            return self._run_cases()
        sys.modules["tests"], sys.modules["solution"] = self._module, _SolutionNames("solution", self)
        namespace.update(_verihub_test=lambda: _Test(self), _verihub_withdraw=_withdraw)
        if "random" in job["tests"]:
            import_module("random").seed(0)  # So that a reply always gets the same verdict.
        if job["contest"]:
            self.names["inf"] = float("inf")
        if not job["resident"]:
            self._share_surroundings()
        exec(compile(job["setup"], "setup.py", "exec", dont_inherit=True), namespace)
        namespace.pop(job["entry_point"], None)
        self.names.pop(job["entry_point"], None)
        if job["inline"]:
            self._load_here()
        try:
            tests = compile(job["tests"], "tests.py", "exec", dont_inherit=True)
        except SyntaxError as error:
            self.fault = f"the tests are not valid Python: {error}"
            raise
        exec(tests, self.namespace)
        if job["collected"]:
            sys.modules["verihub_inside.collecting"].run(self, self._module, job["collected"])
        return None

    def _share_surroundings(self) -> None:
        sys.modules["__main__"], self.namespace["__file__"] = self._module, f"{self._home}/tests.py"
        self.watcher, self.names.keeps = surroundings.Watcher(self.job), "solution." not in self.job["tests"]
        if self.job["inline"]:
            return
        text = self.job["tests"].lower()
        if any(word in text for word in ("pickle", "load", "shelve")):
            unpickle_only_data(self)
        hooks: list[Any] = [("logging", surroundings.log)] * any(
            word in text for word in ("logging", "logs(", "caplog")
        )
        hooks += [("warnings", surroundings.warn)] * ("warn" in text or "deprecat" in text)
        for name, report in hooks:
            Guard.request(self, "follow", ((name, report),))

    def _load_here(self) -> None:
        """Run the task's own solution as plain Python would, to learn whether the link is what fails it."""
        module = sys.modules["tests"] = sys.modules["__main__"] = types.ModuleType("tests")
        vars(module).update(self.namespace, __builtins__=vars(builtins))
        self._module, self.namespace, self.was_called = module, vars(module), True
        solution.load(self.job["inline"], module)

    def _run_cases(self) -> None:
        job = self.job
        for number, (arguments, outputs) in enumerate(job["cases"], job["first"]):
            with _Test(self):
                self._case, self._returned = (arguments, outputs), []
                results = self.request("case", job["entry_point"], arguments.hex(), job["annotations"])
                # Only starter code can say that the answer is left in the first argument.
                result = results[-1] if job["annotations"][-1:] == ("None",) and outputs != [None] else results[0]
                self._returned = [result]
                assert any(same_result(output, result, job["tolerance"]) for output in outputs), f"test {number}"

    def count_pass(self) -> None:
        if not self.broken:
            write(self.report, b".")

    def expect(self, count: int) -> None:
        write(self.report, b"+" * count)

    def is_over(self) -> bool:
        return bool(self.broken or self.fault or (self.failure and not self.job["keep_going"]))

    def did_not_run(self, cause: str) -> None:
        """Notes that a test did not run. That is the task's fault, unless the solution could have had a hand in it."""
        self.failure = self.failure or cause
        self.doubt = f"fewer tests ran than exist: {cause}"
        self.fault = self.fault or (None if self.was_called else self.doubt)

    def skipped(self, test: str) -> None:
        self.did_not_run(f"{test} was skipped, or failed as expected")

    def note(self, error: BaseException, test: str = "") -> None:
        if self.failure:
            return
        self.explain(error)
        if not self.stands_in(error):
            self._blame_tests(error)
        line, trace = "", error.__traceback__
        while trace:
            if trace.tb_frame.f_code.co_filename == "tests.py":
                line = f" on line {trace.tb_lineno} of the tests"
            trace = trace.tb_next
        place = f" in {test[:80]}" if test else line
        detail = ", ".join(arg for arg in error.args if type(arg) is str)[:160]
        self.failure = f"{type(error).__name__[:80]}{place}{': ' if detail else ''}{detail}"

    def explain(self, error: BaseException) -> None:
        with suppress(Exception):  # The verdict stands without it.
            if self._case:
                arguments, outputs = marshal.loads(self._case[0]), self._case[1]
                call = f"{self.job['entry_point']}({cut(', '.join(map(shown, arguments[:100])))})"
                lines = [f"input: {call}", f"expected: {shown(outputs[0])}"]
            else:
                lines = failed_statements(error.__traceback__, self.job["tests"])
            lines += [f"{'actual' if self._case else 'last returned'}: {shown(each)}" for each in self._returned]
            self.detail = self.detail or "\n".join(lines)

    def _blame_tests(self, error: BaseException) -> None:
        if isinstance(error, ImportError) and error.name not in (None, "solution", "tests"):
            self.doubt = f"the tests cannot run: {error}"
            self.fault = None if self.was_called else self.doubt
        elif isinstance(error, OSError) and error.errno in (errno.EPERM, errno.EACCES, errno.EROFS):
            path = str(error.filename or "/")
            if path.startswith("/") and not path.startswith(self._home):
                self.not_carried = f"the sandbox denies the tests {error.filename or 'a system call'}"
        elif type(error).__name__ in ("Skipped", "SkipTest"):
            self.did_not_run("the tests skip themselves")
        elif isinstance(error, SystemExit) and not error.code:
            self.doubt = "the tests exit before their end"


class _SolutionNames(types.ModuleType):
    """The module `solution`. The tests' own module is one too, as it would be if the two were one file."""

    __slots__ = ("_judge",)

    def __init__(self, name: str, judge: _Judge) -> None:
        super().__init__(name)
        super().__setattr__("_judge", judge)

    def __getattr__(self, name: str) -> Any:
        if name == "__all__":
            return []  # The solution's names are found anyway, and must not replace the tests' own.
        if name.startswith("__") or (self.__name__ == "tests" and _is_runners_own(name.lower())):
            raise AttributeError(name)
        try:
            return self._judge.lookup(name)
        except NameError as error:
            raise AttributeError(str(error)) from None

    def __dir__(self) -> Any:
        return vars(self) if self.__name__ == "tests" else self._judge.request("names")

    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("__") or self.__name__ == "tests":
            super().__setattr__(name, value)
        if not name.startswith("__"):
            self._judge.request("bind", name, value)

    def __delattr__(self, name: str) -> None:
        vars(self).pop(name, None)
        self._judge.request("unbind", name)


def _is_runners_own(name: str) -> bool:
    """Whether this is a name that pytest or unittest looks for in a module of tests."""
    return name.startswith(("pytest", "_pytest", "setup", "teardown"))


class _Names(dict[str, Any]):
    """Python's builtins, and after them the solution's names. So the solution cannot replace `abs` or `set`."""

    def __init__(self, find: Callable[[str], Any]) -> None:
        super().__init__(vars(builtins))
        self._find = find
        self.keeps = True

    def __missing__(self, name: str) -> Any:
        value = self._find(name)
        if self.keeps and callable(value):  # A variable's value may change.
            self[name] = value
        return value


class _Test:
    """One test of several. For a pass fraction, its failure does not end the rest."""

    def __init__(self, judge: _Judge) -> None:
        self._judge = judge

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: Any, error: BaseException | None, trace: Any) -> bool:
        if error is None:
            self._judge.count_pass()
        elif isinstance(error, Exception):
            self._judge.note(error)
            return not self._judge.is_over()
        return False


def _withdraw(test: Any) -> Any:
    test._verihub_withdrawn = True
    return test


def main() -> None:
    judge = _Judge(marshal.loads(sys.stdin.buffer.read()))
    try:
        judge.run()
    except Broken as error:
        judge.explain(error)
    except BaseException as error:
        judge.note(error)
    if not (judge.was_called or judge.failure or judge.broken):
        judge.fault = judge.fault or "the tests never call the solution"
    verdict = {name: getattr(judge, name) for name in ("fault", "failure", "detail", "doubt", "not_carried", "broken")}
    write(judge.report, b"\n" + dumps(verdict).encode())
    if judge.broken or judge.bytes_read > _MAX_BYTES_TO_STAY or not judge.job["resident"]:
        _exit(0)
    os.close(judge.report)
