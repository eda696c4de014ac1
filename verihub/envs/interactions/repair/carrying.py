"""Which of a policy's changes are carried over to where the tests run."""

import fnmatch
import posixpath
from collections.abc import Collection, Mapping

from verihub.envs.interactions.workspace.paths import above, all_above
from verihub.sandbox.workspaces.base import File

_TEST_MODULES = ("test_*.py", "*_test.py", "tests.py")
_RUNNER_FILES = {"conftest.py", "pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml", "tox.ini", "setup.cfg"}
_RUNNER_FILES |= {"pyproject.toml"}
# Python loads these of its own accord, or in place of a source file.
_LOADED_NAMES = {"sitecustomize", "usercustomize", "conftest", "__pycache__"}
_LOADED_ENDS = (".pth", ".pyc", ".pyo", ".so", ".egg-link", ".egg-info", ".dist-info", ".egg")


def is_test_module(path: str) -> bool:
    return any(fnmatch.fnmatchcase(posixpath.basename(path), pattern) for pattern in _TEST_MODULES)


def is_runner_file(path: str) -> bool:
    return posixpath.basename(path) in _RUNNER_FILES


class Boundary:
    """The line between a repository's source and its tests. All paths start from the repository's top."""

    def __init__(self, paths: Collection[str], graded: Collection[str], source: Collection[str]) -> None:
        """`graded` are the files that the lists and the test patch name, and `source` those that the fix changes."""
        self._paths, self._source = paths, set(source)
        self._graded = set(graded) - self._source
        modules = [path for path in {*paths, *graded} if is_test_module(path) or path in self._graded]
        with_tests = all_above(modules)
        # A folder called `testing` is often a part of a library, with its own tests further down.
        self._folders = {folder for folder in with_tests if posixpath.basename(folder) in ("test", "tests")}
        self._folders |= {each for each in map(posixpath.dirname, modules) if posixpath.basename(each) == "testing"}
        if source:
            with_source = {"", *all_above(source)}
            beside = {posixpath.dirname(path) for path in self._graded if is_test_module(path)} - with_source
            self._folders |= {folder for folder in beside if f"{folder}/__init__.py" not in paths}
        self.tests = sorted(path for path in {*paths, *graded} if self._is_of_tests(path))
        self._above_tests = all_above(self.tests)
        self._modules = {path.removesuffix(".py") for path in self.tests if path.endswith(".py")} | self._folders

    def _is_of_tests(self, path: str) -> bool:
        is_named = path in self._graded or is_test_module(path) or is_runner_file(path)
        return path not in self._source and (is_named or not self._folders.isdisjoint(above(path)))

    def _may_change(self, path: str) -> bool:
        parts = path.split("/")
        is_loaded = any(part.partition(".")[0] in _LOADED_NAMES or part.endswith(_LOADED_ENDS) for part in parts)
        # A package hides the module of the same name, and a module hides a folder that is no package.
        hides_tests = not self._modules.isdisjoint([path.removesuffix(".py"), *above(path)])
        is_barred = is_loaded or ".git" in parts or self._is_of_tests(path) or (hides_tests and path not in self._paths)
        return path in self._source or not is_barred

    def carried(self, work: Mapping[str, File | None]) -> dict[str, File | None]:
        kept: dict[str, File | None] = {}
        for path, file in work.items():
            if not path or path in self._above_tests:
                if not file or file.kind != "folder":  # The folder is gone, but for the tests in it.
                    under = (each for each in self._paths if f"/{each}".startswith(f"/{path}/" if path else "/"))
                    kept |= dict.fromkeys(filter(self._may_change, under))
            elif self._may_change(path) and not (file and file.kind == "link" and _leads_out(path, file)):
                kept[path] = file and file._replace(mode=0o755 if file.kind != "file" or file.mode & 0o100 else 0o644)
        return kept


def _leads_out(path: str, link: File) -> bool:
    target = posixpath.normpath(posixpath.join(posixpath.dirname(path), link.content.decode(errors="replace")))
    return target.partition("/")[0] in ("", "..")
