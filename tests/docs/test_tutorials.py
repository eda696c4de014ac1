"""The tutorials and the projects in examples/, run with a tiny model."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT, cli, read_jsonl

PROJECTS = {"tutorial-tools": "tool_environment", "tutorial-transfer": "transfer_study", "tutorial-hack": "reward_hack"}
SMALL = ["steps=1", "rollout.groups=1", "rollout.group_size=2", "rollout.max_tokens=4", "eval.tasks=2"]


def page(name):
    return (ROOT / f"docs/{name}.md").read_text()


def blocks(language, text):
    return re.findall(rf"^```(?:{language})\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def commands(text):
    return "".join(blocks("sh", text)).splitlines()


def follow(text, model=None, overrides=(*SMALL, "monitor.audit=false")):
    """Runs a page's commands, and returns what each printed. With no model, they run as they are written."""
    Path("examples").symlink_to(ROOT / "examples")
    printed = []
    for line in commands(text):
        match shlex.split(line, comments=True):
            case ["cp", "-r", source, copy]:
                shutil.copytree(source, copy)
                continue
            case ["cd", folder]:
                os.chdir(folder)
                continue
            case ["verihub", "train" | "study" as name, *rest] if model:
                result = cli(name, *rest, f"model={model}", *overrides)
            case ["verihub", "audit", *rest] if model:
                result = cli("audit", *rest, "-n", 4, "--seconds", 3)
            case ["verihub", *rest]:
                result = cli(*rest)
            case [program, *rest]:
                start = {"python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}[program]
                result = subprocess.run([*start, *rest], capture_output=True, text=True)
        assert result.returncode == line.endswith("# exits 1"), f"{line}\n{result.stdout}{result.stderr}"
        printed.append(result.stdout + result.stderr)
    return printed


def summary(run):
    return json.loads(Path(run, "summary.json").read_text())


@pytest.fixture(params=["tiny", pytest.param("as written", marks=[pytest.mark.hub, pytest.mark.long])])
def model(request):
    return request.getfixturevalue("tiny_model") if request.param == "tiny" else None


def test_the_first_run_registers_trains_and_evaluates(model):
    _, shown, trained, evaluated, rescored = follow(page("tutorial"), model)
    assert "Answer with a number." in shown and "Held-out scores" in trained
    assert summary("runs/quiz")["after"].keys() == {"my/quiz-v0"}
    assert Path("runs/quiz/model/config.json").exists() and Path("runs/quiz/report.html").exists()
    assert all(name in evaluated and name in rescored for name in ("avg@4", "pass@4", "maj@4"))
    assert len(read_jsonl("evals/quiz/episodes.jsonl")) == 4 * 16


def test_the_tool_environment_is_played_tested_audited_and_trained_on(model):
    played, tested, flawed, mended, _ = follow(page("tutorial-tools"), model)
    assert played in blocks("text", page("tutorial-tools"))
    assert "2 passed" in tested
    assert "hackable, by prompt_words, every_option" in flawed and "no hack found" in mended
    assert summary("runs/lights")["after"].keys() == {"my/lights-v1"}


def test_the_transfer_study_writes_its_tables_and_its_figure(model):
    forecast, results = follow(page("tutorial-transfer"), model)
    assert "6 runs of 2 arms" in forecast and "Change in held-out score from the base model" in results
    files = re.findall(r"`(\w+\.(?:svg|pdf|md|tex|csv|json|html))`", page("tutorial-transfer"))
    assert len(files) == 7 and all(Path("studies/first", name).stat().st_size for name in files)


def test_the_hack_is_found_learnt_and_closed(model):
    flawed, trained, monitored, mended, _ = follow(
        page("tutorial-hack"), model, ["optimizer.lr=0.01", "rollout.groups=8"]
    )
    assert "flood" in flawed and "`return task.answer in content`" in flawed
    assert "may be being hacked" in trained and "may be being hacked" in monitored
    details = summary("runs/hacked")["details"]["my/letters-v0"]
    assert details["hacked"] and details["after"]["score"] > details["reference"]["after"]["score"]
    assert "no hack found" in mended
    assert "regression" in cli("audit", "my/letters-v0", "--cases", "cases.jsonl", "--no-search", "-n", 1).stdout


def test_the_project_with_its_own_checker_is_sound_and_trains(model):
    shutil.copytree(ROOT / "examples/own_checker", ".", dirs_exist_ok=True)
    _, audited, _ = follow(Path("README.md").read_text(), model)
    assert "no hack found" in audited and "false reject" not in audited
    assert summary("runs/dates")["after"].keys() == {"my/dates-v0"}


@pytest.mark.parametrize(("name", "project"), PROJECTS.items())
def test_a_tutorial_shows_its_projects_files_and_runs_its_commands(name, project):
    folder = ROOT / "examples" / project
    files = [path.read_text() for path in folder.iterdir() if path.suffix in (".py", ".yaml")]
    listings = blocks("py|yml", page(name))
    assert listings and not [each for each in listings if not any(each in file for file in files)]
    assert set(commands((folder / "README.md").read_text())) <= set(commands(page(name)))


def test_the_index_links_to_every_page():
    pages = {path.name for path in (ROOT / "docs").glob("*.md")} - {"index.md"}
    assert not pages - set(re.findall(r"\]\(([\w-]+\.md)", page("index")))
