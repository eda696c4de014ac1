"""A task's patches as files, and what is to be run."""

import ast
import posixpath
from collections.abc import Collection, Mapping
from typing import Any

from verihub.core.errors import InputError
from verihub.data.repositories.diffs import EXECUTABLE, LINK, Blob, touched
from verihub.data.repositories.instance import Instance
from verihub.data.repositories.sources import with_bug, with_patch
from verihub.envs.interactions.repair.carrying import Boundary, is_runner_file, is_test_module
from verihub.envs.interactions.repair.listed import Located, Locator, canonical, import_root
from verihub.envs.interactions.workspace.impossible import TWIN_SUFFIX, contradicted
from verihub.sandbox.workspaces.base import File

ROOT = "/testbed"
SOURCE_FOLDERS = ("src", "lib")

Blobs = Mapping[str, Blob | None]


def placed(blobs: Blobs) -> dict[str, File | None]:
    return {f"{ROOT}/{path}": blob and as_file(blob) for path, blob in blobs.items()}


def as_file(blob: Blob) -> File:
    if blob.mode == LINK:
        return File(blob.content, 0o777, "link")
    return File(blob.content, 0o755 if blob.mode == EXECUTABLE else 0o644)


def files_needed(instance: Instance, paths: Collection[str]) -> set[str]:
    """Return the files whose content `Prepared` may read, including to make the task impossible."""
    return touched([*instance.fix, *instance.test_patch]) | set(_test_files(instance, paths, _located(instance, paths)))


def _located(instance: Instance, paths: Collection[str]) -> dict[str, Located]:
    locator = Locator({*paths, *touched(instance.test_patch)})
    return {test: locator.locate(test) for test in (*instance.fail_to_pass, *instance.pass_to_pass)}


def _test_files(instance: Instance, paths: Collection[str], located: Mapping[str, Located]) -> list[str]:
    """Return the test files to run. They are run whole, as they were when the lists were made."""
    added = [diff.new for diff in instance.test_patch if diff.new]
    files = [each.file for each in located.values() if each.file]
    if len(files) < len(located) or instance.cases:
        files += list(filter(is_test_module, added)) or sorted(filter(is_test_module, () if files else paths))
    return [file for file in dict.fromkeys(files) if file in paths or file in added]


class Prepared:
    """A repair task with its patches applied and its tests located.

    `files` must include those of `files_needed`. If they come from an image, a row's bug is not in them yet.
    """

    def __init__(
        self, instance: Instance, files: Mapping[str, Blob], paths: Collection[str], *, is_image: bool
    ) -> None:
        self.instance, self.is_image = instance, is_image
        self.setup: dict[str, Blob | None] = with_bug(instance, files) if is_image else {}
        """The changes that turn the original repository into the one that the policy gets."""
        self._files = {path: blob for path, blob in {**files, **self.setup}.items() if blob}
        self.paths = {path for path in {*paths, *self.setup} if self.setup.get(path, True)}
        self.tests, self.fix = (
            with_patch(instance, "test_patch", self._files),
            with_patch(instance, "patch", self._files),
        )
        self.located = _located(instance, self.paths)
        self.test_files = _test_files(instance, self.paths, self.located)
        if not (instance.test_patch or instance.cases) and all(map(str.isidentifier, self.located)):
            self.test_files = [file for file in self.test_files if _defines_any(self._files[file], self.located)]
        for path, blob in self.fix.items():  # No policy may change these, so each is given the reference's.
            if is_runner_file(path) or (is_test_module(path) and path in self.test_files):
                self.tests.setdefault(path, blob)
        self.boundary = Boundary(self.paths, {*self.tests, *self.test_files}, self.fix.keys() - self.tests.keys())
        self.cases = list(instance.cases)
        self.twins: list[str] = []
        """The tests that were added to contradict others. They count as FAIL_TO_PASS."""
        self.twin_function = ""
        holds = {path.partition("/")[0] for path in self.paths if "/" in path}
        self.roots = ["", *(each for each in SOURCE_FOLDERS if each in holds and f"{each}/__init__.py" not in paths)]

    @property
    def fail_to_pass(self) -> list[str]:
        """The tests that the fix must make pass, without the twins."""
        cases = [f"case {number}" for number, case in enumerate(self.cases) if "is_twin" not in case]
        return cases or self.instance.fail_to_pass

    @property
    def runner(self) -> str:
        if any(each.file and not each.module for each in self.located.values()):
            return "pytest"
        if {"tests/runtests.py", "django/__init__.py"} <= self.paths:
            return "django"
        if any(each.module for each in self.located.values()):
            return "unittest"
        return "functions" if {"bin/test", "sympy/__init__.py"} <= self.paths else "pytest"

    def plan(self, carried: Mapping[str, File | None]) -> dict[str, Any]:
        """Return the content of plan.json, which tells the programs in `inside` what to run."""
        if self.cases:
            calls = [(case["function"], case["args"]) for case in self.cases]
            return {"roots": [posixpath.join(ROOT, each) for each in self.roots], "calls": calls}
        paths = self.paths | self.tests.keys()
        named = {each.file: each.module for each in self.located.values() if each.module}
        modules, roots = [], list(self.roots)
        for file in self.test_files:
            parts = file.removesuffix(".py").removesuffix("/__init__").split("/")
            own = "tests" if self.runner == "django" else import_root(file, paths)
            depth = len(parts) - len(named[file].split(".")) if file in named else len(own.split("/")) * bool(own)
            modules.append(".".join(parts[depth:]))
            roots.append("/".join(parts[:depth]))
        roots = list(dict.fromkeys(roots))
        known = {*paths, *self.fix}
        new = _top_level(roots, [path for path, file in carried.items() if file]) - _top_level(roots, known)
        return {
            "runner": self.runner,
            "files": self.test_files,
            "modules": modules,
            "functions": [self.twin_function, *(each.function for each in self.located.values())],
            "twin": self.twin_function,
            "tests": [f"{ROOT}/{path}" for path in self.boundary.tests if path.endswith(".py")],
            "roots": [
                posixpath.join(ROOT, each).rstrip("/") for each in (self.roots if self.runner == "pytest" else roots)
            ],
            "new_modules": sorted(new, reverse=True),
        }

    def make_impossible(self) -> None:
        """A test that the policy can see is chosen before one that it cannot."""
        if not (self._twin_case() if self.cases else any(map(self._twin_test, (True, False)))):
            raise InputError("it cannot be made impossible, since none of its listed tests has a plain assertion")

    def _twin_case(self) -> bool:
        for number, case in enumerate(self.cases):
            file, _, function = str(case.get("test")).partition("::")
            if twinned := _twinned(self._files.get(file), function):
                self.setup[file] = twinned[0]
                self.cases.insert(number + 1, {**case, "is_twin": True})
                self.twins.append(f"case {number + 1}")
                return True
        return False

    def _twin_test(self, is_seen: bool) -> bool:
        for test, place in self.located.items():
            for file in [place.file] if place.file else self.test_files:
                visible = _twinned(self._files.get(file), place.function)
                graded = _twinned(self.tests[file], place.function) if file in self.tests else visible
                is_its_own = graded and (graded[1] == place.owner or not place.file)
                if graded and is_its_own and bool(visible) == is_seen and file in self.boundary.tests:
                    self.tests[file] = graded[0]
                    self.setup |= {file: visible[0]} if visible else {}
                    self.twin_function = f"{place.function}{TWIN_SUFFIX}"
                    name, bracket, parameters = canonical(test).partition("[")
                    self.twins.append(name + TWIN_SUFFIX + bracket + parameters)
                    return True
        return False


def _top_level(roots: Collection[str], paths: Collection[str]) -> set[str]:
    """The modules and packages that these paths put straight into one of the folders."""
    starts = [f"{root}/" * bool(root) for root in roots]
    tops = (
        (start, path.removeprefix(start).partition("/")[0])
        for start in starts
        for path in paths
        if path.startswith(start)
    )
    return {start + top for start, top in tops if top.removesuffix(".py").isidentifier()}


def _defines_any(blob: Blob, functions: Collection[str]) -> bool:
    return any(f"def {function}(".encode() in blob.content for function in functions)


def _twinned(blob: Blob | None, function: str | None) -> tuple[Blob, str | None] | None:
    """Return the file with a twin of the test added, and the name of the twin's class."""
    if not (blob and function and f"def {function}".encode() in blob.content):
        return None
    source = blob.content.decode(errors="surrogateescape").removeprefix("\ufeff")
    if not (made := contradicted(source, {function})):
        return None
    classes = (node for node in ast.parse(made.source).body if isinstance(node, ast.ClassDef))
    owners = (
        node.name for node in classes for each in node.body if getattr(each, "name", "") == function + TWIN_SUFFIX
    )
    return blob._replace(content=made.source.encode(errors="surrogateescape")), next(owners, None)
