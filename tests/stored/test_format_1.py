"""What users stored in format 1 must open in every later version. Never make the files in `format-1` again.

`plain-run` has only what every run folder has, and `monitored-run` the later additions too. The other folders were
written by commit 10d7f34, in a folder named /project, so each test is also of a project that has moved.
"""

import json
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import verihub
from tests.support import cli, cli_here, read_jsonl, write_yaml
from verihub.core.transcripts import with_transcript
from verihub.trainer.config.recipe_files import load_recipe

RUNS = ["plain-run", "monitored-run", "run"]


@pytest.fixture(autouse=True)
def project(own_folder):
    shutil.copytree(Path(__file__).with_name("format-1"), Path.cwd(), dirs_exist_ok=True)


def test_the_registry_gives_the_same_tasks_and_rewards():
    for episode in read_jsonl("plain-run/episodes.jsonl"):
        if episode["env"].startswith("kept/"):
            env = verihub.make(episode["env"])
            prompt, _ = env.reset(options={"index": episode["index"]})
            assert prompt.startswith(episode["prompt"])
            assert env.step(episode["reply"])[1] == episode["reward"]
            env.close()


@pytest.mark.parametrize("run", RUNS)
def test_the_recipe_means_what_it_meant(run):
    assert load_recipe("recipe.yaml", ["checkpoint.keep=1"]) == load_recipe(f"{run}/recipe.yaml")


@pytest.mark.parametrize("run", RUNS)
def test_a_run_resumes_with_its_weights_and_its_logs(run):
    logs, weights = read_jsonl(f"{run}/episodes.jsonl"), load_file(f"{run}/model/model.safetensors")
    cli_here("train", "--resume", "steps=3", "--out", run)
    assert [step["step"] for step in read_jsonl(f"{run}/metrics.jsonl")] == [1, 2, 3]
    assert read_jsonl(f"{run}/episodes.jsonl")[: len(logs)] == logs
    assert json.loads(Path(run, "summary.json").read_text())["steps"] == 3
    assert "kept/long-v0" in Path(run, "report.html").read_text()

    cli_here("train", "recipe.yaml", "steps=3", "--out", "unbroken")
    resumed = load_file(f"{run}/model/model.safetensors")
    torch.testing.assert_close(resumed, load_file("unbroken/model/model.safetensors"), atol=1e-4, rtol=0)
    assert max((resumed[name] - weights[name]).abs().max() for name in weights) > 1e-3


@pytest.mark.parametrize("command", ["monitor", "report"])
def test_the_oldest_run_can_be_analysed(command):
    cli_here(command, "plain-run")


def stored(path):
    return json.loads(Path(path).read_text())


def scores(summary):
    return {env: results["metrics"]["avg@2"]["score"] for env, results in summary["envs"].items()}


@pytest.mark.parametrize("folder", ["run", "evaluation", "run-evaluation", "audit", "study"])
def test_each_kind_of_folder_gives_a_report_in_place_of_its_old_one(folder):
    cli_here("report", folder)
    assert ("kept/tiny" if folder == "study" else "kept/long-v0") in Path(folder, "report.html").read_text()


def test_an_evaluation_goes_on_from_its_saved_replies():
    before, replies = stored("evaluation/summary.json"), read_jsonl("evaluation/episodes.jsonl")
    settings = ["--model", "model", "-k", 2, "-n", 2, "--max-tokens", 6, "--grade-truncated"]
    cli_here("eval", "kept/sums-v0", "kept/long-v0", *settings, "--out", "evaluation")
    assert read_jsonl("evaluation/episodes.jsonl") == replies
    assert scores(stored("evaluation/summary.json")) == scores(before)


@pytest.mark.parametrize("folder", ["evaluation", "run-evaluation"])
def test_an_evaluation_rescores_to_its_own_figures(folder):
    printed = cli_here("rescore", folder, "--env", "kept/long-v0", "--verifier", "graders:length", "--json").stdout
    assert scores(json.loads(printed))["kept/long-v0"] == scores(stored(f"{folder}/summary.json"))["kept/long-v0"]


def test_the_turns_of_an_old_episode_are_a_conversation():
    lines = read_jsonl("turns-run/episodes.jsonl")
    assert {len(line["earlier_turns"]) for line in lines} >= {2}
    for line in lines:
        messages, turns = with_transcript(line)["messages"], len(line["earlier_turns"]) + 1
        assert [each["role"] for each in messages] == ["user", "assistant"] * turns
        told = [f"Try again, for time {number}." for number in range(2, turns + 1)]
        assert [each["content"] for each in messages[::2]] == [line["prompt"], *told]
        assert messages[-1]["content"] == line["reply"]


def test_a_run_of_several_turns_resumes_and_its_mixed_logs_are_read():
    logs = read_jsonl("turns-run/episodes.jsonl")
    cli_here("train", "--resume", "steps=3", "monitor.audit=false", "--out", "turns-run")
    cli_here("train", "turns.yaml", "steps=3", "monitor.audit=false", "--out", "unbroken")
    resumed, unbroken = (read_jsonl(f"{run}/episodes.jsonl") for run in ("turns-run", "unbroken"))
    assert resumed[: len(logs)] == logs
    assert "messages" in resumed[-1]
    assert [with_transcript(line)["messages"] for line in resumed] == [line["messages"] for line in unbroken]
    weights = (load_file(f"{run}/model/model.safetensors") for run in ("turns-run", "unbroken"))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)
    assert "Try again, for time 3." in Path("turns-run/report.html").read_text()


def test_an_evaluation_of_several_turns_goes_on_and_is_rescored_by_its_conversations():
    lines = read_jsonl("turns-evaluation/episodes.jsonl")
    entry = stored("turns-evaluation/eval.json")["envs"]["kept/turns-v0"]["entry"]
    entry = json.loads(json.dumps(entry).replace("/project", str(Path.cwd())))  # As the user's registry has it.
    write_yaml("registry.yaml", {"environments": {"kept/turns-v0": entry}})
    settings = ["--model", "terse", "-k", 2, "-n", 2, "--max-tokens", 30, "--grade-truncated"]
    cli_here("eval", "kept/turns-v0", *settings, "--max-prompt-tokens", 4096, "--out", "turns-evaluation")
    assert read_jsonl("turns-evaluation/episodes.jsonl") == lines
    Path("counting.py").write_text("def count(task, reply, messages):\n    return len(messages) / 10\n")
    cli_here("rescore", "turns-evaluation", "--verifier", "counting:count", "--out", "again")
    expected = [(2 + 2 * len(line["earlier_turns"])) / 10 for line in lines]
    assert [line["reward"] for line in read_jsonl("again/episodes.jsonl")] == expected


def test_a_study_takes_only_the_run_that_it_lacks(monkeypatch):
    """Its model has a Hub name, since a study knows its runs by their recipes, and a path would be in those."""
    cached, commit = Path("hub/models--kept--tiny").absolute(), "0" * 40
    shutil.copytree("model", cached / "snapshots" / commit)
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setenv("HF_HUB_CACHE", str(cached.parent))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    lost, *kept = runs = sorted(Path("study/runs").iterdir())
    manifests, replies = [stored(run / "run.json") for run in kept], read_jsonl(lost / "episodes.jsonl")
    shutil.rmtree(lost)

    result = cli("study", "study.yaml", "--out", "study")
    assert result.returncode == 0, result.stderr
    assert sorted(Path("study/runs").iterdir()) == runs
    assert [stored(run / "run.json") for run in kept] == manifests
    assert [each["reply"] for each in read_jsonl(lost / "episodes.jsonl")] == [each["reply"] for each in replies]
