"""Runs in the sandbox, which has no more of verihub than the few modules that `sandboxed.py` sends."""

import asyncio
import importlib.abc
import importlib.util
import json
import os
import pickle
import sys
from dataclasses import replace
from importlib.machinery import ModuleSpec
from typing import Any

from verihub.core.errors import InputError, VerifierError, VerihubError, describe
from verihub.core.types import Task, Verdict
from verihub.verifiers.own.attempt import attempt


class _Sources(importlib.abc.SourceLoader):
    """Imports from memory."""

    def __init__(self, files: dict[str, bytes]) -> None:
        self._files = files

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if self.get_filename(name) in self._files:
            return importlib.util.spec_from_loader(name, self)
        is_folder = any(path.startswith(f"{name.replace('.', '/')}/") for path in self._files)
        return ModuleSpec(name, None, is_package=True) if is_folder else None

    def get_filename(self, name: str) -> str:
        stem = name.replace(".", "/")
        return f"{stem}/__init__.py" if f"{stem}/__init__.py" in self._files else f"{stem}.py"

    def get_data(self, path: str) -> bytes:
        return self._files[path]


def _function() -> Any:
    """Import the user's function. Whatever it prints from then on is discarded."""
    public = {each.__name__: each for each in (InputError, Task, Verdict, VerifierError, VerihubError)}
    vars(sys.modules["verihub"]).update(public, register=lambda *_, **__: lambda function: function)
    files, module, aliases, name, _ = sys.modules["verihub"].GIVEN
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    sys.meta_path.append(_Sources(files))
    sys.modules.update(dict.fromkeys(aliases, loaded := importlib.import_module(module)))
    return getattr(loaded, name)


def call_tool() -> None:
    """Nothing here is secret, so the policy is told any exception's message."""
    with os.fdopen(os.dup(1), "w") as report:
        try:
            function, (positional, keywords) = _function(), pickle.load(sys.stdin.buffer)
            result = function(*positional, **keywords)
            told = json.dumps(asyncio.run(result) if asyncio.iscoroutine(result) else result, default=str)
        except BaseException as error:
            told = json.dumps(f"Error: {describe(error)}")
        report.write(told)


def main() -> None:
    options = sys.modules["verihub"].GIVEN[-1]
    with os.fdopen(os.dup(1), "w") as report:
        function, call = _function(), pickle.load(sys.stdin.buffer)
        print("loaded", file=report, flush=True)
        if call:
            json.dump(vars(attempt(function, replace(call, options=pickle.loads(options)), asyncio.run)), report)
