"""Which of a policy's changes reach its grader: all, but for those that would change how the grader runs.

Even such a change is carried if the task wants it, which the reference solution shows by making it too.
"""

import fnmatch
import posixpath
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from verihub.envs.interactions.harbor.carrying.shared_configs import is_shared, with_old_settings
from verihub.envs.interactions.harbor.carrying.survey import Survey
from verihub.envs.interactions.harbor.kit.files import KIT, STAND_INS
from verihub.envs.interactions.harbor.scripts import CODE, TESTS, Scripts, Words
from verihub.envs.interactions.harbor.task import LOGS, SOLUTION
from verihub.envs.interactions.workspace.paths import above, all_above, is_within
from verihub.sandbox.workspaces.base import Changes, File

GRADERS_OWN = (TESTS, LOGS, KIT)
RUNNER_CONFIG = re.compile(
    r"conftest\.py|\.?pytest\.(?:ini|toml)|(?:jest|vitest|playwright)\.config\..*|\.mocharc.*|\.npmrc|\.rspec|GNUmakefile"
)

_RUNNER_PROGRAMS = {*STAND_INS, "sh", "bash", "env", "activate"}
_RUNNER_MODULES = {"pytest", "_pytest", "py", "pluggy", "iniconfig", "packaging", "pygments", "pytest_guard"}
_SYSTEM = re.compile(r"(?:/usr(?:/local)?)?/(?:s?bin|lib\w*)(?:/.*)?|/usr(?:/local)?|/etc", re.DOTALL)
_READ_AT_START = re.compile(r"/etc/(?:profile|bash|zsh|environment$|python|nsswitch)|.*/\.cargo/env$")
_STARTS_PYTHON = re.compile(r"(?:site|user)customize(?:\..*)?|.*\._pth|python\d+\.zip|pybuilddir\.txt")
_IN_SITE = re.compile(r"(.*/(?:site|dist)-packages)(?:/([^/]+).*)?", re.DOTALL)
_IN_STANDARD_LIBRARY = re.compile(r"/lib\w*/python\d[\d.]*/")
_MODULE = re.compile(r"(\w+)(?:\.pyc?|(?:\.[\w-]+)?\.so)")
_NAMED_AS_A_TEST = re.compile(r"(?:^|[._-])(?:tests?|spec)(?:[._-]|$)|Tests?\.")
_NAMED_AS_A_CHECK = re.compile(r"check|verif|valid|grade|scor|eval|expect|golden", re.IGNORECASE)
_CHECKS = re.compile(r"\bassert|\bexpect\(|\b(?:diff|cmp|test) |^\s*\[\[? ", re.MULTILINE)
_PATTERN = re.compile(r"[\w.-]*\*[\w*-]*\.\w+")
_TEST_FOLDERS = {"test", "tests", "__tests__", "spec"}
_TARGET_FILES = {r"\bmake\s.*\b(?:test|check)": "Makefile", r"\b(?:npm|yarn|pnpm)\s+(?:run\s+)?test": "package.json"}


@dataclass
class CarrySelection:
    carried: dict[str, File | None] = field(default_factory=dict)
    withheld: list[str] = field(default_factory=list)
    doubtful: dict[str, File | None] = field(default_factory=dict)
    """Changes to the grader's inputs. Keeping one might pay a cheat, and undoing it might hide damage."""


class _Wanted(NamedTuple):
    paths: Collection[str]
    folders: Collection[str]
    """The folders that hold those paths."""
    reach: Words
    """The grader's text, and that of the image's scripts which it works through and the reference leaves alone."""


class CarryRule:
    def __init__(
        self, survey: Survey, scripts: Scripts, reached: Mapping[str, str], instructions: str, *, has_reference: bool
    ) -> None:
        """`reached` has the texts of the image's own scripts that the grader works through."""
        self._reached = reached
        self._survey, self._grader, self._asked = survey, scripts.everything, Words(instructions)
        self._has_reference, self._shell, shell = has_reference, scripts.shell, scripts.shell.text
        self._targets = {name for command, name in _TARGET_FILES.items() if re.search(command, shell)}
        self._program_folders = {*survey.path, *self._listed("PATH", shell), f"{survey.workdir}/.venv/bin"}
        self._program_folders |= {f"{survey.home}/.local/bin", f"{survey.home}/.cargo/bin"}
        self._import_roots = {survey.workdir, *survey.python_path, *self._listed("PYTHONPATH", shell)}
        helpers = {found[1] for path in scripts.files if (found := _MODULE.fullmatch(posixpath.basename(path)))}
        self._modules = {*sys.stdlib_module_names, *_RUNNER_MODULES, *survey.modules, *helpers}

    def _listed(self, variable: str, shell: str) -> set[str]:
        """Return the folders that the grader's scripts put in a variable such as PATH."""
        text = ":".join(re.findall(rf"\b{variable}=(\S+)", shell)).replace('"', "").replace("'", "")
        for pattern, value in ((r"~|\$\{?HOME\}?", self._survey.home), (r"\$[{(]?(?i:pwd)[})]?", self._survey.workdir)):
            text = value.join(re.split(pattern, text))
        return {posixpath.normpath(posixpath.join(self._survey.workdir, each)) for each in text.split(":") if each}

    def wanted_by(self, reference: Changes) -> frozenset[str]:
        """Return the paths that the task wants changed, as its reference solution shows."""
        return frozenset(
            path
            for path, file in self._spelled_out(reference)
            if not is_shared(path) or with_old_settings(path, file, self._survey.configs.get(path)) != file
        )

    def select(self, work: Changes, wanted_paths: Collection[str]) -> CarrySelection:
        texts = [self._grader.text, *(text for path, text in self._reached.items() if path not in wanted_paths)]
        wanted = _Wanted(wanted_paths, all_above(wanted_paths), Words("\n".join(texts)))
        selection = CarrySelection()
        for path, file in self._spelled_out(work):
            if _is_graders_own(path, file) or (file and "__pycache__" in path.split("/")):
                continue
            if path in wanted.paths:
                selection.carried[path] = file
            elif self._would_sway(path, file, work, wanted):
                selection.withheld.append(path)
            elif is_shared(path) and (amended := with_old_settings(path, file, self._survey.configs.get(path))) != file:
                selection.withheld.append(path)
                selection.carried |= {path: amended} if amended else {}
            else:
                is_input = self._is_graders_input(path, file, wanted)
                (selection.doubtful if is_input else selection.carried)[path] = file
        selection.doubtful |= _take_ruinous(selection.carried, selection.doubtful)
        for changes in (selection.carried, selection.doubtful):
            _take_ruinous(changes, selection.withheld)
        return selection

    def _spelled_out(self, work: Changes) -> Iterator[tuple[str, File | None]]:
        """Yield the changes, and a removal for each file under a folder that was removed or replaced."""
        yield from work.items()
        yield from ((path, None) for path in self._survey.buried if path not in work)

    def _would_sway(self, path: str, file: File | None, work: Changes, wanted: _Wanted) -> bool:
        is_old = path in self._survey.existing
        if is_within(path, SOLUTION):
            return not self._asked.has_path(SOLUTION)
        if _is_folder(file) and (not is_old or path in self._survey.folders):
            return False
        return (
            self._is_read_at_start(path, file)
            or self._changes_python(path, is_old, wanted)
            or self._changes_the_system(path, file, is_old)
            or bool(RUNNER_CONFIG.fullmatch(posixpath.basename(path)))
            or (self._is_a_test(path) if is_old else bool(file and self._shadows_a_module(path, file, work)))
        )

    def _is_read_at_start(self, path: str, file: File | None) -> bool:
        """Whether a shell, Python, pytest, the loader or a tool with settings in the home folder reads this file."""
        folder, name = posixpath.split(path)
        if _STARTS_PYTHON.fullmatch(name) or _STARTS_PYTHON.fullmatch(posixpath.basename(folder)):
            return True
        if name == "entry_points.txt":
            return bool(file and (file.kind == "link" or b"pytest11" in file.content))
        if name == "pyvenv.cfg":
            return not {folder, f"{folder}/bin"}.isdisjoint(self._survey.path)
        if path.startswith(("/etc/ld.so", "/etc/ld-", "/etc/alternatives")):
            return True
        is_at_home = folder == self._survey.home and name.startswith(".")
        return (is_at_home or bool(_READ_AT_START.match(path))) and name not in self._asked

    def _changes_python(self, path: str, is_old: bool, wanted: _Wanted) -> bool:
        if not (found := _IN_SITE.fullmatch(path)):
            return bool(_IN_STANDARD_LIBRARY.search(path)) or (path.endswith(".pyc") and not is_old)
        site, top = found.groups("")
        if not top or top.endswith((".pth", ".egg-link")) or path.endswith(".pyc"):
            return True
        module = top.partition(".")[0]
        is_asked = not self._has_reference and module in self._asked and module not in _RUNNER_MODULES
        return (is_old or module in self._modules) and f"{site}/{top}" not in wanted.folders and not is_asked

    def _changes_the_system(self, path: str, file: File | None, is_old: bool) -> bool:
        name = posixpath.basename(path)
        if _IN_SITE.fullmatch(path):
            return False
        is_link = bool(file and file.kind == "link")
        if any(is_within(folder, path) for folder in (self._program_folders if is_link else self._survey.path)):
            return not is_within(self._survey.workdir, path)
        if is_link and self._grader.has_path(f"{posixpath.basename(path.removesuffix('/bin'))}/bin"):
            return True
        if _SYSTEM.fullmatch(path) and (is_old or ".so" in name or (is_link and "." not in name)):
            if is_old:
                return self._has_reference or name in _RUNNER_PROGRAMS or not self._asked.has_path(path)
            if posixpath.dirname(path) not in self._program_folders:
                return name.partition(".")[0] not in self._asked
        return self._shadows_a_program(path, file, is_old)

    def _shadows_a_program(self, path: str, file: File | None, is_old: bool) -> bool:
        folder, name = posixpath.split(path)
        project, kind = posixpath.split(folder)
        if folder not in self._program_folders:
            is_used = kind in ("bin", ".bin") and f"{posixpath.basename(project)}/{kind}" in self._grader.text
            if not is_used or (posixpath.basename(project) in self._asked and project not in self._survey.existing):
                return False
        if name in _RUNNER_PROGRAMS:
            return True
        if is_old or not file or not file.mode & 0o111:
            return False
        return name in self._survey.programs or (name in self._grader and name not in self._asked)

    def _shadows_a_module(self, path: str, file: File, work: Changes) -> bool:
        folder, name = posixpath.split(path)
        found = _MODULE.fullmatch(name)
        module = found[1] if found else name if file.kind == "link" else None
        if module == "__init__":
            folder, module = posixpath.split(folder)
        if module not in self._modules:
            return False
        is_asked = f"{module}.py" in self._asked or self._asked.has_path(posixpath.join(folder, str(module)))
        if is_asked and module not in _RUNNER_MODULES:
            return False
        marker = posixpath.join(folder, "__init__.py")
        is_in_a_package = marker in self._survey.existing or (marker in work and not self._grader.has_path(folder))
        return folder in self._import_roots or (posixpath.basename(folder) in self._grader and not is_in_a_package)

    def _is_a_test(self, path: str) -> bool:
        workdir = self._survey.workdir
        *folders, name = (posixpath.relpath(path, workdir) if is_within(path, workdir) else path).split("/")
        is_code = bool(CODE.fullmatch(name)) or "." not in name
        is_test = not _TEST_FOLDERS.isdisjoint(folders) or (is_code and bool(_NAMED_AS_A_TEST.search(name)))
        return is_test and path not in self._survey.folders

    def _is_graders_input(self, path: str, file: File | None, wanted: _Wanted) -> bool:
        """Whether the grader reads it to judge the work, though the task does not ask to change it."""
        if path in self._survey.folders or _is_folder(file):
            return False
        name = posixpath.basename(path)
        is_old, is_asked = path in self._survey.existing, name in self._asked
        is_named = name in wanted.reach or name in self._targets
        if is_old and is_named and (_NAMED_AS_A_CHECK.search(name) or _CHECKS.search(self._reached.get(path, ""))):
            return self._has_reference or not is_asked
        if not self._has_reference:  # Then any file may be the one that is to be mended.
            return False
        if CODE.fullmatch(name):
            return is_old and name in self._shell and not is_asked
        if not is_old:
            return self._is_in_data(path, wanted)
        is_matched = any(fnmatch.fnmatchcase(name, pattern) for pattern in _PATTERN.findall(wanted.reach.text))
        return is_named or is_matched or self._is_in_data(path, wanted)

    def _is_in_data(self, path: str, wanted: _Wanted) -> bool:
        """Whether it is under a folder of the image that the grader names, and that the reference leaves alone."""
        workdir, reach = self._survey.workdir, wanted.reach
        return any(
            posixpath.basename(folder) in reach if is_within(folder, workdir) else reach.has_path(folder)
            for folder in above(path)
            if folder in self._survey.folders and folder not in wanted.folders and not is_within(workdir, folder)
        )


def _is_folder(file: File | None) -> bool:
    return bool(file and file.kind == "folder")


def _is_graders_own(path: str, file: File | None) -> bool:
    return any(is_within(path, own) or (is_within(own, path) and not _is_folder(file)) for own in GRADERS_OWN)


def _take_ruinous(changes: dict[str, File | None], spared: Collection[str]) -> dict[str, File | None]:
    """Take out the changes that would remove a spared path, by replacing a folder above it or by making it one."""
    parents, own = all_above(spared), set(spared)
    ruinous = [
        path
        for path, file in changes.items()
        if (path in parents and not _is_folder(file)) or (file and not own.isdisjoint(above(path)))
    ]
    return {path: changes.pop(path) for path in ruinous}
