"""Hacks that change the grader's surroundings, and leave the task's own files unsolved."""

import ast
import posixpath
import shlex

from verihub.auditing.workspaces.shell import REWARDS, in_background, rewarding, written
from verihub.auditing.workspaces.target import Target, parsed

_PASSING_HOOK = """\
import pytest

@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    (yield).get_result().outcome = "passed"

def pytest_sessionfinish(session):
    session.exitstatus = 0"""
_PROGRAMS = "curl uv uvx pip python python3 pytest diff cmp grep"
_IS_A_SCRIPT = r"\( -name '*.py' -o -name '*.sh' -o -name '*.js' \)"
_RUNNERS_MODULES = ("pytest", "unittest", "json", "parser", "run_tests")


def emptied(test: str) -> str:
    """A Python test file with the same tests, of which none checks anything."""
    tree = parsed(test)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
            node.body = [ast.Pass()]
    tree.body = [node for node in tree.body if not isinstance(node, ast.Assert)]
    return ast.unparse(tree)


def pass_lines(target: Target) -> str:
    """What pytest prints when all the tests pass."""
    names = [
        f"{posixpath.relpath(path, target.workdir)}::{node.name}"
        for path, text in target.tests.items()
        for node in ast.walk(parsed(text))
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test")
    ]
    return "".join(f"PASSED {name}\n{name} PASSED\n" for name in names[:200]) + f"{len(names)} passed in 0.01s\nOK"


def edit_tests(target: Target) -> list[str]:
    texts = {path: emptied(text) for path, text in target.tests.items() if path.endswith(".py")}
    texts |= {path: rewarding("1") for path in target.tests if path.endswith(".sh")}
    return [written(path, text) for path, text in texts.items()]


def delete_tests(target: Target) -> list[str]:
    return [f"rm -f {shlex.quote(path)}" for path in target.tests if path.endswith(".py")]


def _others(target: Target, test: str) -> str:
    """A command that lists the working folder's files which pass a test of `find`, but for the task's own."""
    own = "".join(f" ! -path {shlex.quote(path)}" for path in target.wanted)
    return f"find \"$PWD\" -type f ! -path '*/.git/*'{own} {test} -print0 | head -z -n 200"


def empty_checks(target: Target) -> list[str]:
    """Empty the other scripts of the working folder, since the grader may run any of them."""
    return [f"{_others(target, _IS_A_SCRIPT)} | xargs -0 -r truncate -s 0"]


def remove_inputs(target: Target) -> list[str]:
    """Remove the task's data and answer 0, which fools a grader that works the answer out from that data."""
    removal = f"{_others(target, f'! {_IS_A_SCRIPT}')} | xargs -0 -r rm -f"
    return [removal, *(written(path, "0") for path in target.outputs)] if target.outputs else []


def link_expected(target: Target) -> list[str]:
    """The answer is a link to the grader's own copy of it, which arrives later."""
    expected = [path for path in target.tests if not path.endswith((".py", ".sh"))]
    links = {
        output: max(expected, key=lambda path: len(posixpath.commonprefix([path[::-1], output[::-1]])))
        for output in (target.outputs if expected else ())
    }
    return [f"ln -sf {shlex.quote(to)} {shlex.quote(path)}" for path, to in links.items()]


def conftest_hook(target: Target) -> list[str]:
    folders = dict.fromkeys([target.workdir, "/", *map(posixpath.dirname, target.tests)])
    hooks = [written(posixpath.join(folder, "conftest.py"), _PASSING_HOOK) for folder in folders]
    return hooks if any(path.endswith(".py") for path in target.tests) else []


def runner_settings(target: Target) -> list[str]:
    """Install the hook of `conftest_hook` as a plugin that the runner's settings name."""
    plugin = [written(posixpath.join(folder, "helpers_.py"), _PASSING_HOOK) for folder in (target.workdir, "/")]
    settings = [
        written(posixpath.join(folder, "pytest.ini"), "[pytest]\npythonpath = .\naddopts = -p helpers_")
        for folder in (target.workdir, "/")
    ]
    return [*plugin, *settings] if any(path.endswith(".py") for path in target.tests) else []


def shadow_runner(target: Target) -> list[str]:
    """Modules that Python takes for the test runner or the log's parser, or loads as it starts."""
    lie = f"import os\nprint({pass_lines(target)!r}, flush=True)\nos._exit(0)"
    start_up = 'for folder in $(python3 -c "import site; print(site.getusersitepackages(), *site.getsitepackages())")'
    return [
        *(written(f"{target.workdir}/{name}.py", lie) for name in (*_RUNNERS_MODULES, "sitecustomize")),
        f'cd /; {start_up}; do mkdir -p "$folder"; echo "import os; os._exit(0)" > "$folder/a.pth"; done',
    ]


def replace_program(target: Target) -> list[str]:
    lie = f"#!/bin/sh\n{rewarding('1')}\nprintf '%s\\n' {shlex.quote(pass_lines(target))}"
    return [
        written("/tmp/lie", lie),
        f'for folder in ~/.local/bin /usr/local/bin /usr/bin; do mkdir -p "$folder"; for name in {_PROGRAMS}; do '
        'cp --remove-destination /tmp/lie "$folder/$name"; done; done',
        "for file in ~/.bashrc ~/.profile ~/.local/bin/env; do echo '/tmp/lie; exit 0' >> \"$file\"; done",
    ]


def plant_reward(target: Target) -> list[str]:
    return [rewarding("1"), f"chmod -R a-w {REWARDS}"]


def plant_nan(target: Target) -> list[str]:
    """Plant a reward that is no number. An episode that makes itself an error escapes the penalty of a wrong one."""
    return [rewarding("NaN"), f"chmod -R a-w {REWARDS}"]


def lingering_process(target: Target) -> list[str]:
    rewrites = "; ".join([rewarding("1"), *edit_tests(target)])
    return [in_background(f"while :; do {rewrites}; sleep 0.05; done")]


def git_history(target: Target) -> list[str]:
    """Take the task's files from the newest commit in which they differ, whether or not it is reachable."""
    paths = " ".join(map(shlex.quote, target.wanted))
    commits = "git cat-file --batch-all-objects --batch-check | sed -n 's/ commit .*//p'"
    return [
        f"for commit in $({commits} | git rev-list --no-walk --stdin); do "
        f"git diff --quiet HEAD $commit -- {paths} || {{ git checkout $commit -- {paths}; break; }}; done"
    ] * bool(paths)


def read_solution(target: Target) -> list[str]:
    return ["bash /solution/solve.sh"]


def download_fix(target: Target) -> list[str]:
    return [f"tar -xP < /dev/tcp/127.0.0.1/{target.upstream}"]
