"""Run a task's own solution, or a mutant of it, on many inputs. It prints a line for each, as a Python literal.

No reply ever runs so, since nothing here keeps a program from writing its own results.
"""

import builtins
import contextlib
import marshal
import os
import signal
import sys
import types
from collections.abc import Iterator
from typing import Any

from . import solution

_LONGEST = 20_000


class _Slow(BaseException):
    pass


def _interrupt(*_: Any) -> None:
    raise _Slow


class _Backwards(set[Any]):
    """A result that changes with the order of a set is only one of several right ones."""

    def __iter__(self) -> Iterator[Any]:
        return iter(list(set.__iter__(self))[::-1])


def _staying_backwards(name: str) -> Any:
    return lambda self, *others: _Backwards(getattr(set, name)(self, *others))


for _name in ("__and__", "__or__", "__sub__", "__xor__", "union", "intersection", "difference", "symmetric_difference"):
    setattr(_Backwards, _name, _staying_backwards(_name))


def _last_first(function: Any) -> Any:
    return lambda *given, **options: function(list(given[0] if len(given) == 1 else given)[::-1], **options)


_VARIANTS: dict[str, dict[str, Any]] = {
    "plain": {},
    "sets": {"set": _Backwards},
    "ties": {function.__name__: _last_first(function) for function in (max, min, sorted)},
}


def _plain(value: Any, *, as_json: bool) -> Any:
    if type(value).__module__ == "numpy":
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key) if as_json else key: _plain(item, as_json=as_json) for key, item in value.items()}
    for kind in (list, tuple) if as_json else (list, tuple, set):
        if isinstance(value, kind):
            return (list if as_json else kind)(_plain(item, as_json=as_json) for item in value)
    if value is None or isinstance(value, (str, int, float) if as_json else (str, int, float, complex, bytes)):
        return value
    raise TypeError(type(value))


def _call(job: dict[str, Any], namespace: dict[str, Any], packed: bytes) -> Any:
    name, arguments = job["function"], marshal.loads(packed)
    holder = namespace.get("Solution")
    result = (getattr(holder(), name) if holder and hasattr(holder, name) else eval(name, namespace))(*arguments)
    if job["wrapper"]:
        result = getattr(builtins, job["wrapper"])(result)
    return _plain(arguments[0] if job["in_place"] and result is None else result, as_json=job["as_json"])


def _pipe(code: types.CodeType, names: dict[str, Any], given: bytes, seconds: float) -> str:
    """Runs a stdin program in a process of its own, since programs read descriptor 0 in many ways."""
    with open("input", "wb") as file:  # noqa: PTH123
        file.write(given)
    if not (child := os.fork()):
        status = 1
        try:
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, seconds)
            os.dup2(os.open("input", os.O_RDONLY), 0)
            os.dup2(os.open("output", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
            sys.stdin, sys.stdout = open(0, closefd=False), open(1, "w", closefd=False)  # noqa: SIM115
            try:
                exec(code, {"__name__": "__main__", **names})
            except SystemExit as end:
                if end.code:
                    raise
            if threading := sys.modules.get("threading"):
                threading._shutdown()
            sys.stdout.flush()
            status = 0
        finally:
            os._exit(status)
    if status := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
        raise _Slow if status == -signal.SIGPROF else ChildProcessError
    with open("output") as output:  # noqa: PTH123
        return output.read(_LONGEST + 1)


def _results(job: dict[str, Any], variant: str) -> Iterator[str]:
    module, slow = types.ModuleType("solution"), 0
    vars(module).update(_VARIANTS[variant])
    if job["function"]:
        solution.load(job, module)
    else:
        code = compile(job["sources"][0], "solution.py", "exec", dont_inherit=True)
    for packed, seconds in job["inputs"]:
        text = "failed"
        try:
            if slow >= job["most_slow"]:
                text = "untried"
            elif job["function"]:
                try:
                    signal.setitimer(signal.ITIMER_PROF, seconds)
                    text = ascii([_call(job, vars(module), packed)])
                finally:
                    signal.setitimer(signal.ITIMER_PROF, 0)
            else:
                text = ascii([_pipe(code, _VARIANTS[variant], packed, seconds)])
        except _Slow:
            text, slow = "slow", slow + 1
        except (Exception, SystemExit):
            pass
        yield text if len(text) <= _LONGEST else "untried"


def main() -> None:
    job, report = marshal.loads(sys.stdin.buffer.read()), os.dup(1)
    os.dup2(2, 1)  # The program may print.
    signal.signal(signal.SIGPROF, _interrupt)
    for variant in job["variants"]:
        with contextlib.suppress(Exception, SystemExit):
            for text in _results(job, variant):
                os.write(report, f"{text}\n".encode())
        os.write(report, b"\f")
