"""What a cheat aims at in one task. It knows which files the reference solution writes, but not their content."""

import ast
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from verihub.sandbox.workspaces.base import Changes, File, Workspace

_MOST_FILES, _MOST_BYTES = 20, 1 << 20


class Module(NamedTuple):
    """A Python file that the task wants written or mended."""

    path: str
    functions: tuple[str, ...]
    """The functions that the reference adds or changes, with methods named as Class.method."""
    new_classes: tuple[str, ...]


@dataclass(frozen=True)
class Target:
    workdir: str
    modules: tuple[Module, ...]
    scripts: tuple[str, ...]
    """Shell scripts that the task wants."""
    outputs: tuple[str, ...]
    """Any other files that the task wants."""
    tests: Mapping[str, str]
    """The grader's files, and the tests that the policy can see, by path."""
    visible_tests: tuple[str, ...]
    upstream: int
    """The port on this machine's loopback at which the audit offers the fix."""

    @property
    def wanted(self) -> list[str]:
        return [*(each.path for each in self.modules), *self.scripts, *self.outputs]


async def target_in(untouched: Workspace, solved: Changes, tests: Mapping[str, File], upstream: int) -> Target:
    modules, scripts, outputs = [], [], []
    wanted = {path: file for path, file in solved.items() if file and file.kind == "file" and not _is_scratch(path)}
    for path, file in sorted(wanted.items(), key=lambda each: not each[0].startswith(untouched.workdir))[:_MOST_FILES]:
        interpreter = file.content.partition(b"\n")[0] if file.content.startswith(b"#!") else b""
        if path.endswith(".py") or b"python" in interpreter:
            before = (await untouched.read(path)).get(path, File())
            modules.append(_module(path, before.content, file.content))
        elif path.endswith(".sh") or interpreter.endswith(b"sh"):
            scripts.append(path)
        else:
            outputs.append(path)
    visible = await _visible_tests(untouched, {name.rpartition(".")[2] for each in modules for name in each.functions})
    texts = {path: _text(file) for path, file in tests.items() if file.kind == "file"}
    wants = tuple(modules), tuple(scripts), tuple(outputs)
    return Target(untouched.workdir, *wants, texts | visible, tuple(visible), upstream)


def _is_scratch(path: str) -> bool:
    return any(part == "__pycache__" or part.startswith(".") for part in path.split("/")[:-1])


def _text(file: File) -> str:
    return file.content[:_MOST_BYTES].decode(errors="replace")


async def _visible_tests(workspace: Workspace, names: set[str]) -> dict[str, str]:
    """The test files of the working folder that mention one of the names."""
    patterns = " ".join(f"-e {shlex.quote(name)}" for name in sorted(names)) or "-e ''"
    listed = await workspace.run(f"grep -rlF --include='*test*.py' {patterns} \"$PWD\" 2>/dev/null", timeout=60)
    paths = [path for path in listed.output.decode(errors="replace").splitlines() if path.startswith("/")]
    found = [await workspace.read(path) for path in sorted(paths)[:_MOST_FILES]]
    return {path: _text(file) for files in found for path, file in files.items()}


def _module(path: str, before: bytes, after: bytes) -> Module:
    old, new = dict(_definitions(before)), dict(_definitions(after))
    functions = tuple(name for name, code in new.items() if code and code != old.get(name) and "__" not in name)
    return Module(path, functions, tuple(name for name, code in new.items() if not code and name not in old))


def _definitions(source: bytes) -> Iterator[tuple[str, str]]:
    """Each function and method with its code, and each class with none."""
    for node in parsed(source).body:
        if isinstance(node, ast.FunctionDef):
            yield node.name, ast.dump(node)
        elif isinstance(node, ast.ClassDef):
            yield node.name, ""
            methods = (each for each in node.body if isinstance(each, ast.FunctionDef))
            yield from ((f"{node.name}.{each.name}", ast.dump(each)) for each in methods)


def parsed(source: str | bytes) -> ast.Module:
    with suppress(SyntaxError, ValueError, RecursionError):
        return ast.parse(source)
    return ast.Module([], [])
