"""Whether a checker's source has any means of running text as code. It is read, and not run."""

import ast
from collections.abc import Iterator
from pathlib import Path

from verihub.verifiers.own.description import Description

_MEANS = frozenset(
    {
        *("eval", "exec", "__import__", "builtins", "__builtins__", "runpy", "importlib", "code", "timeit", "doctest"),
        *("subprocess", "system", "popen", "pty", "pexpect", "create_subprocess_exec", "create_subprocess_shell"),
        *("sympy", "numexpr", "pickle", "pytest", "IPython"),
    }
)


def could_execute(function: Description, root: Path | None) -> bool:
    if function.file:
        return file_could_execute(function.file, root)
    return function.outline is None or bool(_MEANS & (function.outline.names - {"code"}))


def file_could_execute(file: Path, root: Path | None) -> bool:
    """Whether the file, or a user's module that it imports, could execute text. An unreadable file could."""
    waiting, seen = [file], {file}
    while waiting:
        try:
            nodes = list(ast.walk(ast.parse((file := waiting.pop()).read_bytes())))
        except (OSError, SyntaxError, ValueError):
            return True
        modules = [name.split(".") for node in nodes for name in _imported(node)]
        names = {getattr(node, "id", None) or getattr(node, "attr", None) for node in nodes} - {"code"}
        if _MEANS & names.union(*modules):
            return True
        for folder in {*file.parents[:3], root or file.parent}:
            paths = (folder.joinpath(*parts[:end]) for parts in modules for end in range(1, len(parts) + 1))
            found = {each for path in paths for each in (Path(f"{path}.py"), path / "__init__.py") if each.is_file()}
            own = {each for each in found - seen if each.parts[len(folder.parts)] != "verihub"}
            waiting += own
            seen |= own
    return False


def _imported(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (each.name for each in node.names)
    elif isinstance(node, ast.ImportFrom):
        yield from (f"{node.module or ''}.{each.name}".lstrip(".") for each in node.names)
