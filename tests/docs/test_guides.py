"""verihub's side of the guides for those who come from TRL, verl and `verifiers`, at a tiny size."""

import json
import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest
import yaml

import verihub
from tests.support import ROOT, cli_here, read_jsonl
from verihub.envs.registry.locations import REGISTERED
from verihub.trainer.config.recipe import Recipe
from verihub.trainer.config.recipe_files import load_recipe

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def blocks(guide, language):
    page = (ROOT / f"docs/from-{guide}.md").read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


@pytest.fixture
def project(tiny_model, monkeypatch):
    """Copies an example into the current folder, with the tiny model in place of the real one."""

    def copy(name):
        shutil.copytree(ROOT / "examples" / name, ".", dirs_exist_ok=True)
        for file in (*Path().glob("*.py"), *Path().glob("*.yaml")):
            file.write_text(file.read_text().replace(MODEL, str(tiny_model)))

    monkeypatch.syspath_prepend(Path.cwd())
    before = set(REGISTERED)
    yield copy
    for name in ("rewards", "reward", "products"):
        sys.modules.pop(name, None)
    for name in REGISTERED.keys() - before:
        del REGISTERED[name]


@pytest.mark.parametrize(
    "file",
    [
        *(f"trl/{name}" for name in ("rewards.py", "train_with_trl.py", "train.py", "recipe.yaml")),
        *(f"verl/{name}" for name in ("reward.py", "recipe.yaml")),
    ],
)
def test_a_guide_shows_the_examples_files(file):
    assert (ROOT / f"examples/from_{file}").read_text() in blocks(file.partition("/")[0], "(?:py|yaml)")


@pytest.mark.parametrize("guide", ["trl", "verl"])
def test_the_settings_table_names_real_keys(guide):
    table = (ROOT / f"docs/from-{guide}.md").read_text().partition("## Settings")[2].partition("\n## ")[0]
    ours = " ".join(row.split(" | ")[1] for row in table.splitlines() if row.startswith("| "))
    keys = set(re.findall(r"`(\w+)\.(\w+)[`:]", ours)) - {("verihub", "train")}
    recipe = Recipe.parse({"model": "any", "envs": {"a": {}}, "lora": {"rank": 1}}, guide)
    assert len(keys) > 30
    assert [key for key in keys if key[1] not in type(getattr(recipe, key[0])).model_fields] == []


def test_the_moved_trl_script_pays_what_trls_trainer_does(project, monkeypatch):
    project("from_trl")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", Path("cache").absolute())
    script = Path("train_with_trl.py")
    script.write_text(script.read_text().replace("max_steps=4", "max_steps=1, use_cpu=True"))
    trainer = runpy.run_path(str(script))["trainer"]
    assert trainer.state.global_step == 1
    run = runpy.run_path("train.py")["run"]

    rows = read_jsonl("problems.jsonl")
    trained = list(run.episodes())
    assert len(trained) == 4 * trainer.args.generation_batch_size
    replies = [(rows[each["row"] - 1], each["reply"]) for each in trained]
    ours = [each["reward"] for each in trained]

    # A random model is seldom right, so these replies cover every value of the reward.
    written = [(row, text.format(**row)) for row in rows[:2] for text in ("{answer} kg", "{answer}", "0 kg", "No.")]
    verdicts = verihub.score([{**row, "response": text} for row, text in written], env="my/problems-v0")
    replies, ours = replies + written, ours + [verdict.reward for verdict in verdicts]
    assert set(ours) == {0, 0.25, 1, 1.25}

    inputs, completions = [row for row, _ in replies], [[{"role": "assistant", "content": text}] for _, text in replies]
    theirs = trainer._calculate_rewards(inputs, [row["prompt"] for row in inputs], completions, [[]] * len(inputs))
    assert theirs.isnan().any()
    assert ours == (theirs * trainer.reward_weights).nansum(dim=1).tolist()

    cli_here("train", "recipe.yaml", "--out", "runs/file")
    from_file = list(verihub.load("runs/file").episodes())
    assert [(each["reply"], each["reward"]) for each in from_file] == [(x["reply"], x["reward"]) for x in trained]


def test_the_trl_guides_keys_keep_other_columns_out_of_the_prompt(project):
    rows = [{"prompt": "Pick one.", "context": "A long story comes first.", "choices": ["a", "b"], "answer": "B"}]
    for name, keys in {"as-given": {"prompt": "prompt", "layout": "prompt and answer"}, "found": {}}.items():
        verihub.register(f"my/{name}-v0", domain="any", tasks={"path": rows, **keys}, verifier=lambda completions: [])
        with verihub.make(f"my/{name}-v0", split="all") as env:
            assert (env.reset()[0] == "Pick one.") == bool(keys)


def test_the_moved_verl_job_pays_what_its_function_gives(project):
    project("from_verl")
    runpy.run_path("prepare.py")
    cli_here(*shlex.split(blocks("verl", "sh")[0].splitlines()[1])[1:])
    run = verihub.load("runs/products")
    assert [each["envs"]["my/products-v0"]["parts"].keys() for each in run.metrics] == [{"acc", "has_mark"}] * 4

    verifier = load_recipe("recipe.yaml").envs["my/products-v0"].verifier
    row = {"prompt": "2 times 3?", "reward_model": {"ground_truth": "6"}}
    verdicts = verihub.score([{**row, "response": text} for text in ("#### 6", "#### 7", "6")], verifier)
    assert [(each.reward, each.correct) for each in verdicts] == [(1, True), (0.1, False), (0, False)]

    cli_here(*shlex.split(blocks("verl", "sh")[1].splitlines()[0])[1:])
    assert yaml.safe_load(Path("registry.yaml").read_text())["environments"]["my/data-v0"]["tasks"]["test_path"]


def test_the_moved_verifiers_environment_plays_and_trains(project, tiny_model, capsys):
    Path("products.py").write_text(blocks("verifiers", "python")[0])
    exec(blocks("verifiers", "py")[1].replace(MODEL, str(tiny_model)).replace("64", "4"), {})
    assert capsys.readouterr().out == blocks("verifiers", "text")[0]
    [summary] = Path("runs").glob("*/summary.json")
    assert json.loads(summary.read_text())["after"].keys() == {"my/products-v0"}
