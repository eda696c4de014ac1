"""What a row of SWE-bench's kind says of a repair."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from verihub.core.errors import InputError
from verihub.data.cells.values import file_texts, structured
from verihub.data.formats.tables import cell, is_filled
from verihub.data.repositories.diffs import FileDiff, is_inside, parse_diff

TASK_FILE = "verihub_task_file"
"""The key under which a task has the path of its own file, from whose folder its other paths start."""

_OF_SWE_SMITH = re.compile(r"[^_].*__.+\.[0-9a-f]{8}\..+")
_PROGRESS = re.compile(r"\[ *\d+%\]")  # SWE-bench's parser took these for tests.


@dataclass(frozen=True)
class Instance:
    name: str
    repo: str
    commit: str
    image: str
    files: Mapping[str, str] | None
    bug: list[FileDiff]
    """What puts the bug in, for a repository that comes without it."""
    fix: list[FileDiff]
    test_patch: list[FileDiff]
    fail_to_pass: list[str]
    pass_to_pass: list[str]
    cases: list[Mapping[str, Any]]
    """Calls, each with the plain `value` that it must give. They stand in for the two lists."""
    task_file: str

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Instance":
        name, repo, files = _text(row, "instance_id"), _text(row, "repo"), _files(row)
        image = _text(row, "image") or _text(row, "image_name") or _text(row, "docker_image")
        if not (repo or image or files):
            raise InputError("it names no repository. Give it `repo`, `files` or `image`.")
        patch, test_patch = _diffs(row, "patch"), _diffs(row, "test_patch")
        # SWE-smith breaks a repository whose tests pass, so it has no tests to add.
        is_smith = _OF_SWE_SMITH.fullmatch(name[:300]) or _text(row, "image_name")
        bug = patch if is_smith and not test_patch else []
        return cls(
            name=name,
            repo=repo,
            commit=_text(row, "base_commit"),
            image=image,
            files=files,
            bug=bug,
            fix=[each.reversed() for each in reversed(bug)] or patch,
            test_patch=test_patch,
            fail_to_pass=_tests(row, "FAIL_TO_PASS"),
            pass_to_pass=_tests(row, "PASS_TO_PASS"),
            cases=_cases(row),
            task_file=_text(row, TASK_FILE),
        )

    @property
    def docker_image(self) -> str:
        """The row's own image, or the one that SWE-bench publishes for its id."""
        return self.image or f"swebench/sweb.eval.x86_64.{self.name.lower().replace('__', '_1776_')}:latest"


def _text(row: Mapping[str, Any], column: str) -> str:
    value = cell(row, column, None)
    if isinstance(value, list | dict) and value:
        raise InputError(f"'{column}' must be text")
    return str(value).strip() if is_filled(value) else ""


def _diffs(row: Mapping[str, Any], column: str) -> list[FileDiff]:
    if not _text(row, column):
        return []
    try:
        return parse_diff(str(cell(row, column)))
    except InputError as error:
        raise InputError(f"'{column}' cannot be read: {error}") from None


def _tests(row: Mapping[str, Any], column: str) -> list[str]:
    value = structured(cell(row, column, None))
    if isinstance(value, str) and not value.lstrip().startswith(("[", "{")):
        value = value.splitlines()
    if not is_filled(value):
        return []
    if not isinstance(value, list) or not all(isinstance(each, str) for each in value):
        raise InputError(f"'{column}' must be a list of tests, as in [\"tests/test_a.py::test_b\"]")
    return list(dict.fromkeys(test for each in value if (test := each.strip()) and not _PROGRESS.fullmatch(test)))


def _files(row: Mapping[str, Any]) -> dict[str, str] | None:
    if not is_filled(value := structured(cell(row, "files", None))):
        return None
    if (texts := file_texts(value)) is None:
        raise InputError('\'files\' must give each path its text, as in {"calc.py": "..."}')
    files = {path.removeprefix("./"): text for path, text in texts.items()}
    if outside := [path for path in files if not is_inside(path)]:
        raise InputError(f"'files' has {outside[0]!r:.100}, which is no path inside the repository")
    return files or None


def _cases(row: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    if not is_filled(value := structured(cell(row, "cases", None))):
        return []
    if not isinstance(value, list) or not all(map(_is_case, value)):
        raise InputError('\'cases\' must list calls, as in {"function": "calc.add", "args": [1, 2], "value": 3}')
    return value


def _is_case(case: Any) -> bool:
    is_whole = isinstance(case, Mapping) and case.keys() >= {"function", "args", "value"}
    return is_whole and "." in str(case["function"]) and isinstance(case["args"], list)
