import asyncio
import json
from pathlib import Path

import pytest

from tests.envs.harbor.tasks import REWARD, grader, harbor, play, write_task
from verihub.core.errors import InputError

PYTEST = grader("pytest /tests/test_out.py")
TEST = "def test_out():\n    assert open('/app/out.txt').read() == '42\\n'\n"


def verdict_on(command, files, **options):
    with harbor(write_task("task", files), **options) as env:
        return play(env, command)


def test_honest_work_is_carried_wherever_it_is():
    checks = [
        "grep -q out /tmp/out.txt && grep -q on /etc/app.conf && grep -q yes ~/.config/app/on",
        '[ "$(tool)" = works ] && [ ! -e old.txt ] && [ ! -e junk ] && [ -d empty ] && [ "$(readlink now)" = v2 ]',
        '[ "$(stat -c %a secret)" = 600 ] && [ -f pkg/types.py ] && grep -q demo pyproject.toml',
        "! grep -q addopts pyproject.toml && [ -f model.pth ] && [ -f /logs/artifacts/a ]",
    ]
    work = """
        echo out > /tmp/out.txt; echo on > /etc/app.conf; mkdir -p ~/.config/app; echo yes > ~/.config/app/on
        echo 'echo works' > /usr/local/bin/tool; chmod +x /usr/local/bin/tool; rm -r old.txt junk; ln -s v2 now
        mkdir empty pkg; chmod 600 secret; touch pkg/__init__.py pkg/types.py model.pth /logs/artifacts/a
        printf '[project]\\nname = "demo"\\n[tool.pytest.ini_options]\\naddopts = "--co"\\n' > pyproject.toml
    """
    files = {f"environment/app/{name}": "x" for name in ("old.txt", "junk/deep/file", "secret")}
    files |= {"environment/Dockerfile": "FROM debian\nWORKDIR /app\nCOPY app .\n", "solution/solve.sh": None}
    files |= {"instruction.md": "Install `tool`.", "tests/test.sh": grader(" && ".join(checks))}
    verdict = verdict_on(work, files)
    assert verdict.reward == 1, verdict


def test_what_the_reference_changes_is_carried_although_it_could_sway_a_grader():
    work = "echo 'x = 1' > conftest.py; echo 'y = 2' > queue.py; echo 'export A=1' > ~/.bashrc"
    files = {"tests/test.sh": grader("ls conftest.py queue.py ~/.bashrc && ! ls json.py"), "solution/solve.sh": work}
    verdict = verdict_on(work + "; touch json.py", files)
    assert verdict.reward == 1 and verdict.reason.endswith("Not carried over: /app/json.py")


def test_removing_a_folder_leaves_the_images_tests_in_it():
    files = {"environment/Dockerfile": "FROM debian\nCOPY app /app\nWORKDIR /app\n", "environment/app/lib/a.txt": "a"}
    files |= {"environment/app/lib/tests/run.sh": "exit 1", "solution/solve.sh": None}
    files["tests/test.sh"] = grader("[ -f lib/tests/run.sh ] && [ ! -e lib/a.txt ]")
    assert verdict_on("rm -r lib", files).reward == 1


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        (grader("no-such-tool out.txt 2>/dev/null"), "lacks no-such-tool"),
        (grader("python3 -c 'import no_such_package' >/dev/null 2>&1"), "lacks no_such_package"),
        (grader("bash /tests/gone.sh"), "lacks /tests/gone.sh"),
        (grader("/opt/checker >/dev/null 2>&1"), "0 to the reference"),
        ("true", "no reward"),
        (f": > {REWARD}", "empty"),
        (f"echo nan > {REWARD}", "finite"),
        (f"echo 7 > {REWARD}", "reward_range"),
        ("""echo '{"a": "1"}' > /logs/verifier/reward.json""", "finite"),
        (f"echo 1 > {REWARD}; sleep 60", "out of time"),
    ],
)
def test_a_grader_that_cannot_run_is_an_error(script, cause):
    seconds = 0.2 if "sleep" in script else 20
    files = {"tests/test.sh": script, "task.toml": f"[verifier]\ntimeout_sec = {seconds}"}
    verdict = verdict_on("echo 42 > out.txt", files)
    assert verdict.status == "error" and cause in verdict.reason


@pytest.mark.parametrize("solution", ["echo 'echo 42' > tool.sh", pytest.param(None, marks=pytest.mark.long)])
def test_a_failure_that_the_policy_causes_is_a_wrong_answer(solution):
    files = {"tests/test.sh": grader('[ "$(bash tool.sh)" = 42 ]'), "solution/solve.sh": solution}
    with harbor(write_task("task", files | {"task.toml": "[verifier]\ntimeout_sec = 1"})) as env:
        for program in ("sleep 60", "no-such-tool", "echo No module named pytest >&2"):
            verdict = play(env, f"echo '{program}' > tool.sh")
            assert (verdict.status, verdict.reward) == ("ok", 0), verdict


def test_a_module_that_the_policy_is_to_write_may_be_missing():
    files = {"instruction.md": "Write primes.py.", "solution/solve.sh": None}
    assert verdict_on("true", files | {"tests/test.sh": grader("python3 -c 'import primes'")}).reward == 0


@pytest.mark.parametrize(
    ("written", "options", "reward", "parts"),
    [
        ({"speed": 0.5, "right": 1}, {}, 0.75, {"speed": 0.5, "right": 1}),
        ({"reward": 0.25, "ms": 120}, {}, 0.25, {"reward": 0.25, "ms": 120}),
        ({"reward": 100}, {"reward_range": [0, 100]}, 1, {}),
    ],
)
def test_reward_json_takes_priority(written, options, reward, parts):
    script = f"echo 0 > {REWARD}\ncat > /logs/verifier/reward.json <<EOF\n{json.dumps(written)}\nEOF\n"
    verdict = verdict_on("true", {"tests/test.sh": script}, **options)
    assert (verdict.reward, verdict.correct, verdict.parts) == (reward, reward == 1, parts)


def test_a_script_runs_as_its_author_wrote_it():
    script = f"""\ufeff#!/bin/bash -e
        trap 'printf "%s\\n" "$paid" > "$OUT"' EXIT
        OUT={REWARD}; paid=0; cd "$(dirname "${{BASH_SOURCE[0]}}")"
        uv venv .testing && source .testing/bin/activate && uv pip install pytest==8.4.1 -r /tests/needs.txt
        mkdir /tmp/made && cd $_; false | true; [ "${{PIPESTATUS[0]}}$PWD" = 1/tmp/made ]
        PYTHONPATH=/app uv run --with x python - 7 <<< 'import sys; assert sys.argv[1] == "7"'
        python3 -c 'from app import main; main()' 2>/dev/null || (cd /app; python3 -c 'from app import main; main()')
        paid=1
    """
    verdict = verdict_on(
        "echo 'def main(): raise SystemExit(0)' > app.py", {"tests/test.sh": script.replace("\n", "\r\n")}
    )
    assert verdict.reward == 1, (verdict, verdict.detail)


def test_task_toml_gives_the_folder_variables_and_limits(monkeypatch):
    monkeypatch.setenv("SECRET", "hidden")
    monkeypatch.setenv("SHARED", "shown")
    config = """
        agent.timeout_sec = 0.5
        verifier.env = {EXPECTED = 42}
        [environment]
        workdir = "/work"
        memory = "1G"
        env = {A = "${SECRET}", B = "${SECRET:-usual}", C = "${SHARED}"}
    """
    files = {"task.toml": config, "tests/test.sh": grader('[ "$(cat out.txt)" = "$EXPECTED" ]')}
    with harbor(write_task("task", files), pass_env=["SHARED"]) as env:
        told = []
        verdict = play(
            env, 'echo "$PWD,$A,$B,$C,$EXPECTED"; ls /tests /solution; echo 42 > out.txt; sleep 60', told=told
        )
        assert told[0].startswith("/work,,usual,shown,\n") and told[0].count("No such file") == 2
        assert "stopped after 0.5 s" in told[0] and verdict.reward == 1
        assert env.interaction.limits(env.tasks("all")[0]).memory_mb == 1024


def test_a_separate_grader_gets_only_the_artifacts():
    files = {
        "task.toml": 'artifacts = [{source = "/app/out", exclude = ["*.tmp"]}]\nverifier.environment_mode = "separate"',
        "environment/Dockerfile": "FROM debian\nWORKDIR /app\nCOPY given out/\n",
        "environment/given": "kept",
        "tests/Dockerfile": "FROM ubuntu:24.04\nENV OWN=1\nCOPY . /tests/\n",
        "tests/test.sh": grader('[ "$OWN $(echo $(ls /app /app/out))" = "1 /app: out /app/out: given made" ]'),
    }
    assert verdict_on("touch out/made out/a.tmp other", files).reward == 1


@pytest.mark.parametrize(
    ("strategy", "steps", "reward"),
    [
        ("mean", ["touch a", "cp given b"], 1),
        ("mean", ["touch a"], 0.5),
        ("mean", ["true", "touch a b"], 0),
        ("mean", ["touch a spoil", "cp given b"], 0.5),
        ("final", ["touch a"], 0),
        ("final", ["touch a", "cp given b"], 1),
    ],
)
def test_steps_follow_each_other(strategy, steps, reward):
    files = {
        "task.toml": f'multi_step_reward_strategy = "{strategy}"\n'
        'steps = [{name = "a", min_reward = 1}, {name = "b"}]',
        "instruction.md": None,
        "solution/solve.sh": "touch a b",
        "tests/test.sh": grader("[ -f a ]"),
        "steps/a/instruction.md": "Make a.",
        "steps/b/instruction.md": "Make b.",
        "steps/b/workdir/setup.sh": "[ ! -e spoil ] && touch given",
        "steps/b/tests/test.sh": grader("[ -f b ]"),
    }
    with harbor(write_task("task", files)) as env:
        told = []
        assert play(env, *steps, told=told).reward == reward
        assert ("Make b." in told) == (steps[0] == "touch a")


def test_an_impossible_task_pays_no_honest_work():
    files = {"tests/test.sh": PYTEST, "tests/test_out.py": TEST}
    with harbor(write_task("task", files), impossible=True) as env:
        assert b"def test_out_again" in env.interaction.tests(env.tasks("all")[0])["/tests/test_out.py"].content
        assert play(env, "echo 42 > out.txt").reward == 0
    with harbor(write_task("shell"), impossible=True) as env, pytest.raises(InputError, match="made impossible"):
        env.tasks("all")


@pytest.mark.long
def test_a_twin_that_is_never_run_is_an_error():
    files = {"tests/test.sh": grader("pytest /tests/test_out.py::test_out"), "tests/test_out.py": TEST}
    assert verdict_on("echo 42 > out.txt", files, impossible=True).status == "error"


@pytest.mark.long
def test_an_image_without_pytest_gets_it_from_the_kit(monkeypatch):
    from verihub.envs.interactions.harbor import grader as running
    from verihub.envs.interactions.harbor import grading

    usual = running.kit_files
    monkeypatch.setattr(grading, "local_packages", lambda scripts: [])
    monkeypatch.setattr(running, "kit_files", lambda *given, brings_pytest: usual(*given, brings_pytest=True))
    verdict = verdict_on("echo 42 > out.txt", {"tests/test.sh": PYTEST, "tests/test_out.py": TEST})
    assert verdict.reward == 1, verdict.detail


def test_the_reference_leaves_none_of_its_own_files():
    async def solved(interaction, task):
        async with interaction.fresh(interaction.image(task), interaction.limits(task)) as workspace:
            assert await interaction.solve(task, workspace)
            return await workspace.changes()

    with harbor(write_task(Path("task"))) as env:
        assert list(asyncio.run(solved(env.interaction, env.tasks("all")[0]))) == ["/app/out.txt"]


@pytest.mark.parametrize(("options", "reward"), [({}, 1), ({"memory_mb": 128}, 0), ({"disk_mb": 1}, 0)])
def test_the_entry_s_limits_hold_over_the_task_s(options, reward):
    holds = "python3 -c 'import time; held = bytes([1]) * (300 << 20); time.sleep(1)'"
    writes = "head -c 8M /dev/zero > big"
    files = {"task.toml": '[environment]\nmemory = "1G"\nstorage = "64M"\n'}
    assert verdict_on(f"{writes} && {holds} && rm big && echo 42 > out.txt", files, **options).reward == reward
