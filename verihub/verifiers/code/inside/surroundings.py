"""What tests change around a call, and would share with the solution in one process: patches, streams, the working
folder, the environment, random states, logging and warnings. The solution's process follows the tests'."""

import os
import sys
from collections.abc import Callable
from importlib import import_module
from os import chdir, getcwd
from types import ModuleType
from typing import Any

from .libraries import fingerprint
from .objects import find
from .proxies import is_remote

_ABSENT = object()
_STREAMS = ("stdin", "stdout", "stderr")
_GENERATORS = {"random": ("getstate", "setstate"), "numpy.random": ("get_state", "set_state")}


class Watcher:
    """Notices what the tests change. It runs on the tests' side."""

    def __init__(self, job: dict[str, Any]) -> None:
        self._originals: dict[tuple[str, str, str], tuple[Any, Any]] = {}
        self._told: dict[tuple[str, str, str], Any] = {}
        self._places = {id(getattr(sys, name)): ("sys", f"__{name}__") for name in _STREAMS}
        self._folder, self._environment = getcwd(), dict(os.environ)  # noqa: PTH109
        for name in (*_STREAMS, "argv"):
            self.watch(sys, name)
        for module, name in job["assigned"]:
            self.watch(import_module(module), name)
        if "mock" in job["tests"]:
            self._watch_mock()
        self._states: dict[str, Any] = {}
        for module in job["seeds"]:
            self._watch_seed(module)

    def watch(self, owner: Any, name: str) -> None:
        """Call this before the attribute is replaced. Other owners than these reach the solution as arguments."""
        if is_remote(owner):
            return
        place = self._places.get(id(owner))
        if type(owner) is ModuleType:
            place = (owner.__name__, "")
        elif isinstance(owner, type) and find(owner.__module__, owner.__qualname__) is owner:
            place = (owner.__module__, owner.__qualname__)
        if place and place[0] != "tests":
            self._originals.setdefault((*place, name), (owner, vars(owner).get(name, _ABSENT)))

    def _watch_mock(self) -> None:
        patcher = import_module("unittest.mock")._patch
        original = patcher.get_original

        def get_original(patch: Any) -> Any:
            self.watch(patch.getter(), patch.attribute)
            return original(patch)

        patcher.get_original = get_original

    def _watch_seed(self, name: str) -> None:
        """States go one way only, or the solution could choose the tests' random inputs."""
        module: Any = import_module(name)
        seed, self._states[name] = module.seed, None

        def seed_again(*args: Any, **kwargs: Any) -> None:
            self._states[name] = None
            seed(*args, **kwargs)

        module.seed = seed_again

    def changes(self) -> tuple[Any, ...]:
        found: list[tuple[Any, ...]] = []
        for key, (owner, original) in list(self._originals.items()):
            if (now := vars(owner).get(key[2], _ABSENT)) is not self._told.get(key, original):
                self._told[key] = now
                found.append(("restore", key) if now is original or now is _ABSENT else ("patch", key, now))
        for name, before in self._states.items():
            state = getattr(sys.modules[name], _GENERATORS[name][0])()
            if (now := fingerprint(state) if name != "random" else state) != before:
                self._states[name] = now
                found.append(("random", name, state))
        try:
            folder = getcwd()  # noqa: PTH109
        except OSError:
            folder = self._folder
        if folder != self._folder:
            found.append(("folder", folder))
        if (environment := dict(os.environ)) != self._environment:
            found.append(("environment", tuple(environment.items())))
        self._folder, self._environment = folder, environment
        return tuple(found)


class Follower:
    """Repeats the tests' changes. It runs on the solution's side."""

    def __init__(self) -> None:
        self._originals: dict[tuple[str, str, str], tuple[Any, Any]] = {}

    def patch(self, key: tuple[str, str, str], value: Any) -> None:
        module, path, name = key
        import_module(module)
        owner = find(module, path)
        self._originals.setdefault(key, (owner, vars(owner).get(name, _ABSENT)))
        setattr(owner, name, value)

    def restore(self, key: tuple[str, str, str]) -> None:
        if key in self._originals:
            owner, original = self._originals.pop(key)
            delattr(owner, key[2]) if original is _ABSENT else setattr(owner, key[2], original)

    def random(self, module: str, state: Any) -> None:
        getattr(import_module(module), _GENERATORS[module][1])(state)

    def folder(self, path: str) -> None:
        chdir(path)

    def environment(self, variables: tuple[tuple[str, str], ...]) -> None:
        os.environ.clear()
        os.environ.update(variables)

    def logging(self, report: Callable[..., None]) -> None:
        import logging

        handle = logging.Logger.callHandlers

        def report_and_handle(self: logging.Logger, record: logging.LogRecord) -> None:
            report(self.name, record.levelno, record.getMessage())
            handle(self, record)

        logging.root.setLevel(logging.NOTSET)  # The tests' loggers apply their own levels.
        logging.Logger.callHandlers = report_and_handle  # type: ignore[method-assign]

    def warnings(self, report: Callable[..., None]) -> None:
        import warnings

        warnings.simplefilter("always")
        warnings.showwarning = lambda message, category, *_: report(str(message), category)


def log(name: str, level: int, message: str) -> None:
    import_module("logging").getLogger(name).log(level, str(message))


def warn(message: str, category: Any) -> None:
    import_module("warnings").warn(str(message), category)
