"""The solution's side. It never holds a test or an expected value, so taking it over gains nothing."""

import contextlib
import io
import json
import sys
import types
from typing import Any

from .link import Broken, Link, Remote, forward


class _TestObject(Remote):
    pass


forward(_TestObject, "contains hash eq lt le gt ge add sub mul truediv")


class _Solution(Link):
    remote_type = _TestObject

    def __init__(self, namespace: dict[str, Any]) -> None:
        super().__init__()
        self._namespace = namespace

    def perform(self, operation: str, args: tuple[Any, ...]) -> Any:
        if operation == "lookup":
            return self._namespace[args[0]]
        if operation == "share":
            return self._namespace.update(args[0])
        if operation == "call_and_capture":
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                return super().perform("call", args), printed.getvalue()
        if operation == "equals_anything":
            with contextlib.suppress(Exception):
                return bool(args[0] == object())
            return False
        return super().perform(operation, args)


def main() -> None:
    job = json.loads(sys.stdin.buffer.read())
    # Not __main__, so that a demonstration under `if __name__ == "__main__"` is left out, as on import.
    module = sys.modules["solution"] = types.ModuleType("solution")
    for source in job["sources"]:
        if source:
            exec(compile(source, "solution.py", "exec", dont_inherit=True), vars(module))
    with contextlib.suppress(Broken):
        _Solution(vars(module)).serve()
