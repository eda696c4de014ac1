"""Runs in the sandbox. It reads a program, or calls its `f`, and is never given an expected value."""

import ast
import builtins
import json
import sys
from typing import Any

# With these a result could depend on more than the arguments.
_WITHHELD = ("open", "input", "id", "hash", "eval", "exec", "compile", "globals", "vars", "breakpoint", "exit", "quit")


def plain(program: str, modules: list[str]) -> str:
    """Returns the program without comments and docstrings. None of it is run, so this result can be trusted."""
    tree = ast.parse(program)
    if not any(isinstance(node, ast.FunctionDef) and node.name == "f" for node in tree.body):
        raise SyntaxError("it defines no function f")
    for node in ast.walk(tree):
        imported = [alias.name for alias in node.names] if isinstance(node, ast.Import) else []
        for name in [node.module or "."] if isinstance(node, ast.ImportFrom) else imported:
            if name.partition(".")[0] not in modules:
                raise ImportError(f"{name} may not be imported")
        if isinstance(body := getattr(node, "body", None), list):
            said = [each for each in body if isinstance(each, ast.Expr) and isinstance(each.value, ast.Constant)]
            body[:] = [each for each in body if each not in said] or [ast.Pass()]
    return ast.unparse(tree)


def called(program: str, arguments: str, modules: list[str]) -> str:
    """Each call has a new copy of the program, so that it cannot count its calls."""

    def restricted_import(name: str, *rest: Any) -> Any:
        if name.partition(".")[0] not in modules:
            raise ImportError(f"{name} may not be imported")
        return __import__(name, *rest)

    offered = {name: value for name, value in vars(builtins).items() if name not in _WITHHELD}
    offered |= {"__import__": restricted_import, "print": lambda *_, **__: None}
    names: dict[str, Any] = {"__builtins__": offered, "__name__": "builtins"}
    exec(program, names)
    return repr(names["f"](*ast.literal_eval(f"({arguments},)")))


if __name__ == "__main__":
    job = json.load(sys.stdin)
    if "inputs" in job:
        print(json.dumps([called(job["program"], each, job["modules"]) for each in job["inputs"]]))
    else:
        print(json.dumps([plain(job["program"], job["modules"])]))
