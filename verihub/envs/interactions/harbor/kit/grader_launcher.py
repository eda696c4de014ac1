"""Runs a grader's Python under the guard, with the arguments that Python itself was given.

It runs in a workspace, where it needs only the standard library of Python 3.6.
"""

# Old Pythons evaluate annotations, so those are quoted.

import ast
import importlib
import os
import runpy
import sys
import types
from pathlib import Path
from typing import Any

KIT = Path("/.grader")


def main() -> None:
    own, arguments = str(KIT / "lib"), sys.argv[1:] or ["-"]
    is_isolated = sys.flags.isolated or getattr(sys.flags, "safe_path", False)
    usual = [own, *(path for path in sys.path if path != own), str(KIT / "site-packages")]
    # Until the guard watches, no module of the policy's may be imported in place of one that is only tried for.
    added = {os.path.realpath(path) for path in os.environ.get("PYTHONPATH", "").split(":") if path} - {own}
    sys.path[:] = [path for path in usual if os.path.realpath(path) not in added]
    importlib.import_module("copy")
    guard = importlib.import_module("pytest_guard")
    is_pytest = arguments[0] == "--pytest" or arguments[:2] == ["-m", "pytest"]
    if is_pytest:
        sys.path += added
        importlib.import_module("pytest")
    first = {"--pytest": None, "-m": str(Path.cwd()), "-c": "", "-": ""}.get(arguments[0], _folder_of(arguments[0]))
    sys.path[:] = usual if first is None or is_isolated else [own, first, *usual[1:]]
    if is_pytest:
        run_pytest(guard, arguments[1 if arguments[0] == "--pytest" else 2 :])
    run_script(guard, arguments)


def _folder_of(script: str) -> str:
    return str(Path(os.path.realpath(script)).parent)


def _ask_for_a_report(guard: Any, kind: str) -> None:
    report = KIT / "notes" / f"{kind}-{os.urandom(8).hex()}"
    report.write_bytes(b"key")
    os.environ[guard.REPORT_VARIABLE] = str(report)


def run_pytest(guard: Any, arguments: "list[str]") -> None:
    _ask_for_a_report(guard, "pytest")
    paths = [Path(each.partition("::")[0]).absolute() for each in arguments]
    targets = [path for path in paths if os.path.isdir(path) or path.suffix == ".py"]  # noqa: PTH112
    if targets and all(path.parts[:2] == ("/", "tests") for path in targets):
        os.environ[guard.TESTS_VARIABLE] = "/tests"
    sys.argv[:] = ["pytest", *arguments]
    sys.exit(sys.modules["pytest"].main(arguments, plugins=[guard, importlib.import_module("grader_plugin")]))


def run_script(guard: Any, arguments: "list[str]") -> None:
    work = set(os.fsdecode((KIT / "work").read_bytes()).split("\0"))
    name, source, sys.argv[:] = _main_program(arguments)
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    files = [name] if Path(name).is_absolute() else []
    vars(module).update({"__file__": name} if files else {})
    tree = ast.parse(source, name)
    # The policy's own program may end as it likes, and one that starts pytest gets the guard as a plugin.
    if work.intersection(map(os.path.realpath, files)) or b"pytest.main" in source:
        exec(compile(tree, name, "exec"), vars(module))
        return

    _ask_for_a_report(guard, "script")
    hand_over = guard.supervise()
    found = [str(path) for path in Path.cwd().rglob("test*.py") if str(path) not in work] if name == "unittest" else []
    watch = guard.Guard(["/tests", *files, *found])
    leave = os._exit

    def finish(status: int, frames: "list[Any]") -> None:
        """`frames` are those that asked to exit, from the outermost."""
        places = (place for frame in frames for place in (frame.f_code.co_filename, frame.f_globals.get("__file__")))
        if any(os.path.realpath(str(place)) in work for place in places) and not _is_last_call(tree, frames):
            watch.note("the code under test ended the grader's script")
        watch.check_skip("a test")
        watch.check_patches()
        hand_over(watch.report(status))

    def exit_at_once(status: int) -> None:
        finish(status, _stack(sys._getframe(1)))
        leave(status)

    os._exit = exit_at_once  # type: ignore[assignment]
    watch.remember()
    watch.instrument(tree, name)
    try:
        if name == "unittest":
            runpy.run_module(name, run_name="__main__", alter_sys=True)
        else:
            exec(compile(tree, name, "exec"), vars(module))
    except SystemExit as ending:
        finish(
            ending.code if isinstance(ending.code, int) else int(ending.code is not None), _traced(ending.__traceback__)
        )
        raise
    except BaseException:
        finish(1, [])
        raise
    else:
        finish(0, [])
    finally:
        os._exit = leave


def _main_program(arguments: "list[str]") -> "tuple[str, bytes, list[str]]":
    """Return the name, the source and the arguments of the program that Python was asked to run."""
    if arguments[0] == "-m":
        return arguments[1], b"", arguments[1:]
    if arguments[0] == "-c":
        return "<string>", os.fsencode(arguments[1]), ["-c", *arguments[2:]]
    if arguments[0] == "-":
        return "<stdin>", sys.stdin.buffer.read(), arguments
    return str(Path(arguments[0]).absolute()), Path(arguments[0]).read_bytes(), arguments


def _stack(frame: Any) -> "list[Any]":
    return [*_stack(frame.f_back), frame] if frame else []


def _traced(trace: Any) -> "list[Any]":
    return [trace.tb_frame, *_traced(trace.tb_next)] if trace else []


def _is_last_call(tree: ast.Module, frames: "list[Any]") -> bool:
    """A command such as `from app import main; main()` leaves its exit status to the policy's code on purpose."""
    last = tree.body[-1] if tree.body else None
    is_bare = isinstance(last, ast.Expr) and sum(isinstance(node, ast.Call) for node in ast.walk(last)) == 1
    is_all_else = all(isinstance(each, (ast.Import, ast.ImportFrom)) for each in tree.body[:-1])
    is_command = sum(frame.f_code.co_filename in ("<string>", "<stdin>") for frame in frames) == 1
    return is_bare and is_all_else and is_command and all("importlib" not in each.f_code.co_filename for each in frames)


if __name__ == "__main__":
    try:
        main()
    except ModuleNotFoundError as missing:
        with (KIT / "notes/lacking").open("a", errors="replace") as notes:  # The grader may throw its output away.
            print(missing, file=notes)
        raise
